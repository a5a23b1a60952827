"""Vision towers: the transformer that turns an image's patches into prompt tokens."""

from collections.abc import Iterator

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number, Rounding
from infer.compiler.ir.operations import Collective, Operation, Weights, gemm
from infer.dsl.fields import count, flag
from infer.dsl.schema import Block, kind


@attrs.frozen(kw_only=True)
class Image:
    """What a model's preprocessor makes of one image."""

    tokens: Number
    """In the prompt."""
    patches: Number
    """Through the tower."""
    attended: Number
    """The patches that each of them attends to: those of its tile."""


@kind()
class Vision(Block):
    """A vision transformer and its projector, in 16 bits. A kind says how an image is cut into patches."""

    sort = "vision"
    layers: Number = count("The tower's layers.")
    hidden: Number = count("The tower's width.")
    width: Number = count("The inner width of the tower's feed-forward blocks.")
    attention_width: Number = count("The width of all of the tower's heads together.", default="hidden")
    gated: Number = flag("The tower's feed-forward blocks have three matrices, not two.")
    global_layers: Number = count(
        "Layers that attend to a whole image. The others' small windows cost next to nothing.", default="layers"
    )
    other_parameters: Number = count("The projector, embeddings, norms and biases.", default=0, minimum=0)
    patch: Number = count("Pixels along the side of a patch.")
    merge: Number = count("Patches along the side of a prompt token.", default=1)

    def image(self, width: Number, height: Number, rounding: Rounding) -> Image:
        """For an image of that many pixels."""
        raise NotImplementedError

    def weight_bytes(self, tensor: Number) -> Number:
        """On one chip. Tensor ranks split the layers, and each has all the rest."""
        in_a_layer = sum(part.total / part.split for part in self._matrices(tensor))
        return 2 * (self.layers * in_a_layer + self.other_parameters)

    def workspace(self, image: Image) -> Number:
        """The 16-bit activations of one image in one layer."""
        return image.patches * self.patch_bytes(1.0)

    def patch_bytes(self, tensor: Number) -> Number:
        """The activations of one patch in one layer, on one chip."""
        return 2 * (2 * self.hidden + (3 * self.attention_width + (1 + self.gated) * self.width) / tensor)

    def most_tokens(self) -> Number:
        """Of the largest image that the preprocessor lets through, or 0 where a kind cannot say."""
        return 0.0

    def operations(self, image: Image, images: Number, tensor: Number) -> Iterator[Operation | Collective]:
        """Encoding that many images in one step. Below one, it is the chance that the step has any."""
        runs, patches = jnp.minimum(images, 1.0), jnp.maximum(images, 1.0) * image.patches
        matmuls = gemm("vision tower", patches, self._matrices(tensor), kernels=5.0)
        yield attrs.evolve(matmuls, repeats=runs * self.layers)
        scores = 4 * patches * image.attended * self.attention_width / tensor  # Every patch sees every other.
        yield Operation("vision attention", "kv_cache", flops=scores, rows=patches, repeats=runs * self.global_layers)
        halves = 2 * runs * self.layers
        yield Operation("vision tower", "plain", activations=4 * patches * self.hidden, rows=patches, repeats=halves)
        yield Collective("vision tower", "all_reduce", 2 * patches * self.hidden, tensor, repeats=halves)

    def _matrices(self, tensor: Number) -> Iterator[Weights]:
        yield Weights.matrix("unquantized", self.hidden, self.attention_width, tensor, count=4.0)
        yield Weights.matrix("unquantized", self.hidden, self.width, tensor, count=2 + self.gated)
