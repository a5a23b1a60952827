"""Dense feed-forward blocks."""

from collections.abc import Iterator
from typing import ClassVar

from infer.plugin import Batch, Collective, FeedForward, Number, Operation, Site, Weights, count, flag, gemm, kind


@kind()
class Dense(FeedForward):
    is_measured = True
    matrices: ClassVar[int]
    width: Number = count("The inner width.")
    bias: Number = flag("Every matrix has a bias.")

    def weights(self, site: Site) -> Iterator[Weights]:
        yield from self._matrices(site)
        yield Weights("plain", self.bias * ((self.matrices - 1) * self.width + site.hidden))

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        yield gemm("feed-forward", batch.tokens, self._matrices(site), kernels=3.0)  # Up, the activation, down.
        yield site.all_reduce(batch.tokens)

    def _matrices(self, site: Site) -> Iterator[Weights]:
        yield Weights.matrix("weights", site.hidden, self.width, site.shard.tensor, count=self.matrices - 1)
        yield Weights.matrix("weights", self.width, site.hidden, site.shard.tensor)


@kind("gated")
class Gated(Dense):
    """Gate, up and down matrices, as in SwiGLU."""

    matrices = 3


@kind("plain")
class Plain(Dense):
    """Up and down matrices."""

    matrices = 2
