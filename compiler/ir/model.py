"""Models, and the interface of the layers that they are made of."""

from collections.abc import Iterable

import attrs

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.engine import Engine
from infer.compiler.ir.formats import Checkpoint
from infer.compiler.ir.ideal import unless_ideal
from infer.compiler.ir.layout import Shard
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import UNLIMITED, Number, Rounding
from infer.compiler.ir.operations import Collective, Operation, State, Weights
from infer.compiler.ir.vision import Vision
from infer.dsl.fields import block, count, flag, group, members, quantity, text
from infer.dsl.schema import Block, kind

_MOST_GROUPS = 4096
"""More than release 0.1 read in a minute. Those that differ have a lower limit, once a deployment is evaluated."""


@attrs.frozen
class Site:
    """Where a layer runs."""

    hidden: Number
    shard: Shard
    engine: Engine
    rounding: Rounding
    unfused: Number = 1.0
    """The factor on the engine's counts of kernels for the newer kinds of attention, on this chip."""
    tiles_arrays: bool = False
    """As the chip's kind does."""

    @property
    def ring_slack(self) -> Number:
        return self.rule("ring_slack")

    @property
    def attention_block(self) -> Number:
        return self.rule("attention_block")

    @property
    def gathers_tokens(self) -> Number:
        """Above zero where attention ranks share their tokens by an all-gather. Overlap needs an all-to-all."""
        return self.rule("gathers_tokens") * (self.engine.overlap <= 0)

    def rule(self, name: str) -> Number:
        """A field that engines gained after 0.1, whatever an outside engine means by that name."""
        value: Number = added_field(self.engine, name)
        return value

    def all_reduce(self, tokens: Number) -> Collective:
        """Sum the tensor ranks' partial outputs, which travel in 16 bits."""
        return Collective("all-reduce", "all_reduce", 2 * tokens * self.hidden, self.shard.tensor)

    def on_busiest_rank(self, mean: Number, busiest: Number) -> Number:
        """Ranks step together, so work that falls on them at random counts as that of the busiest."""
        return unless_ideal(self.engine, busiest, mean)


@attrs.frozen(kw_only=True)
class Batch:
    """One forward pass, as the busiest attention rank sees it."""

    sequences: Number
    """Sequences that decode."""
    queries: Number
    """Tokens that each of them passes: one, or more where drafts are verified."""
    context: Number
    """Tokens that each of them has in the KV cache."""
    prefill: Number
    """Prompt tokens."""
    prompts: Number
    """The prompts that those tokens belong to."""
    prefill_start: Number
    prefill_end: Number
    """Those tokens lie evenly between these positions in their prompts."""
    all_sequences: Number
    all_prefill: Number
    """`sequences` and `prefill` over all attention ranks."""

    @property
    def tokens(self) -> Number:
        return self.sequences * self.queries + self.prefill

    @property
    def all_tokens(self) -> Number:
        return self.all_sequences * self.queries + self.all_prefill

    def prefill_reach(self, window: Number = UNLIMITED) -> Number:
        """The mean number of tokens that a prompt token attends to: the mean of min(position, window)."""
        start, end = self.prefill_start, self.prefill_end
        knee = jnp.clip(window, start, end)
        rising = (knee - start) / jnp.maximum(end - start, 1e-6)
        return rising * (start + knee) / 2 + (1 - rising) * jnp.minimum(window, end)


@kind()
class Layer(Block):
    """Half of a decoder layer. It describes its work, and knows nothing of the chip or of formats."""

    def weights(self, site: Site) -> Iterable[Weights]:
        raise NotImplementedError

    def state(self, site: Site) -> Iterable[State]:
        return ()

    def operations(self, site: Site, batch: Batch) -> Iterable[Operation | Collective]:
        raise NotImplementedError

    def limits(self, site: Site) -> Iterable[Limit]:
        return ()


@kind()
class Attention(Layer):
    """The half that mixes tokens: attention or a recurrence."""

    sort = "attention"


@kind()
class FeedForward(Layer):
    """The half that works on each token alone."""

    sort = "ffn"


@kind("layers")
class Layers(Block):
    """Layers of one shape."""

    sort = "layers"
    norms: Number = count("Vectors of `hidden` in a layer's norms, their biases included.", default=2, minimum=0)
    other_parameters: Number = count("Small parameters of a layer that no other field counts.", default=0, minimum=0)
    attention: Attention | None = block("attention", "The layers' attention or recurrence.", optional=True)
    ffn: FeedForward | None = block("ffn", "The layers' feed-forward block, dense or MoE.", optional=True)
    count: Number = count("Layers in the group.")

    @property
    def halves(self) -> list[Layer]:
        return [half for half in (self.attention, self.ffn) if half is not None]


@kind("model")
class Model(Block):
    """A decoder-only language model."""

    sort = "model"
    hidden: Number = count("The width of the residual stream.")
    vocabulary: Number = count("Rows of the embedding.")
    context: Number = quantity("tok", "The longest sequence.", whole=True, minimum=1, unset=UNLIMITED)
    tied_embeddings: Number = flag("The output head is the embedding.")
    other_parameters: Number = count(
        "Parameters outside the layers, embedding and head: the last norm, learned positions.",
        default="hidden",
        minimum=0,
    )
    layers: tuple[Layers, ...] = group(
        "layers", "Groups of layers. They follow one another unless `pattern` is set.", most=_MOST_GROUPS
    )
    pattern: tuple[int, ...] | None = members("layers", "Groups in turn, repeated until their counts are used up.")
    mtp_layers: Number = count(
        "Multi-token prediction layers in the checkpoint. They count only under `speculative : mtp`.",
        default=0,
        minimum=0,
    )
    vision: Vision | None = block("vision", "The vision tower, which a server loads with the model.", optional=True)
    checkpoint: Checkpoint = block("checkpoint", "The formats of the published weights.", default="checkpoint")
    scale_block: Number = count(
        "Rows and columns that share a scale where the checkpoint is in fp8: 1 for a scale by channel or by tensor.",
        default=128,
    )
    family: str | None = text("Its config's `model_type`. Engines have rules for some. Unset, its names stand for it.")
    source: str | None = text("Where the figures come from.")
    caveat: str | None = text("A warning that is printed with every result on this model.")

    @property
    def depth(self) -> Number:
        return jnp.sum(jnp.stack([layers.count for layers in self.layers]))
