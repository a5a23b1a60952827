"""Chips that run a model, as techniques see and change them."""

from collections.abc import Callable, Iterable, Iterator

import attrs

from infer.compiler.ir.engine import Engine
from infer.compiler.ir.hardware import Chip
from infer.compiler.ir.ideal import unless_ideal
from infer.compiler.ir.layout import Place, Shard
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.model import Batch
from infer.compiler.ir.numbers import Number, as_tree
from infer.compiler.ir.operations import Time
from infer.compiler.lowering.decoder import Decoder, Pass, Work


@as_tree
@attrs.frozen(kw_only=True)
class Step:
    """What one replica does in a step: each of its sequences decodes, beside a chunk of prefill."""

    sequences: Number = 0.0
    context: Number = 0.0
    """The mean tokens that those sequences have in the KV cache."""
    prefill: Number = 0.0
    """Prompt tokens in all."""
    prompts: Number = 0.0
    """The prompts that they belong to."""
    start: Number = 0.0
    end: Number = 0.0
    """Those tokens lie evenly between these positions in their prompts."""


@attrs.frozen
class Companion:
    """A second model that runs in every step on the same chips, such as the drafter of speculative decoding."""

    name: str
    decoder: Decoder
    weight_bytes: Number
    """What it adds on the fullest chip."""
    passes: Number
    """Its forward passes in each step. With none, it has no KV cache either."""
    batch: Callable[[Batch], Batch]
    """What one of those passes holds, from the main model's pass."""


@attrs.frozen
class Reservation:
    """Memory that a technique takes on the fullest chip, before the KV cache gets the rest."""

    name: str
    weights: Number = 0.0
    """Bytes that lie with the model's weights, and count as `weight_memory`."""
    workspace: Number = 0.0
    """Bytes of buffers in the main memory."""


@attrs.frozen
class Pool:
    """Replicas of one model on one sort of chip."""

    chip: Chip
    place: Place
    decoder: Decoder
    queries: Number = 1.0
    """Tokens that each decoding sequence passes in a step."""
    gain: Number = 1.0
    """Tokens that it keeps of them."""
    companions: tuple[Companion, ...] = ()
    delays: tuple[tuple[str, Callable[[Step], Time]], ...] = ()
    """Named times that a step takes besides its passes."""
    reservations: tuple[Reservation, ...] = ()

    def rewritten(self, rewrite: Pass) -> "Pool":
        """With a pass over the main model's operations, which may change them and add others."""
        return attrs.evolve(self, decoder=self.decoder.rewritten(rewrite))

    def adding(self, work: Callable[[Batch], Iterable[Work]]) -> "Pool":
        """With more operations in each forward pass of the main model."""
        return attrs.evolve(self, decoder=attrs.evolve(self.decoder, additions=(*self.decoder.additions, work)))

    def reserving(self, name: str, *, weights: Number = 0.0, workspace: Number = 0.0) -> "Pool":
        """With that many more bytes of weights and of buffers on the fullest chip."""
        return attrs.evolve(self, reservations=(*self.reservations, Reservation(name, weights, workspace)))

    @property
    def shard(self) -> Shard:
        return self.decoder.site.shard

    @property
    def engine(self) -> Engine:
        return self.decoder.site.engine

    @property
    def chips(self) -> Number:
        return self.shard.replica_chips * self.shard.replicas

    @property
    def weight_bytes(self) -> Number:
        others = [*(each.weight_bytes for each in self.companions), *(each.weights for each in self.reservations)]
        return sum(others, self.decoder.weight_bytes)

    def cache_bytes(self, length: Number) -> Number:
        return self._cached(lambda decoder: decoder.cache_bytes(length))

    @property
    def token_bytes(self) -> Number:
        return self._cached(lambda decoder: decoder.token_bytes)

    def pipeline_passes(self, chunks: Number, stages: Number) -> Number:
        """Prefill of c chunks over p stages takes (c + p - 1) / p forward passes (GPipe, arXiv:1811.06965)."""
        return (chunks + unless_ideal(self.engine, stages - 1)) / stages

    def transfer_time(self, size: Number, bandwidth: Number, latency: Number = 0.0) -> Number:
        """Seconds to send `size` bytes from one of its chips to another pool."""
        return unless_ideal(self.engine, latency + size / bandwidth)

    def limits(self) -> Iterator[Limit]:
        yield from self.shard.limits()
        message = "a replica of {need} chips is wider than the {have} that the chip's links join; add a `link`"
        yield Limit.at_most(self.shard.replica_chips, self.chip.reach, message)
        yield from self.decoder.limits()
        for companion in self.companions:
            for limit in companion.decoder.limits():
                yield limit.about(companion.name).only_if(companion.passes > 0)

    def _cached(self, size: Callable[[Decoder], Number]) -> Number:
        others = (jnp.minimum(companion.passes, 1.0) * size(companion.decoder) for companion in self.companions)
        return sum(others, size(self.decoder))
