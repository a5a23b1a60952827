"""A workload as a policy sees it, once the router and the caches have had their say."""

import functools

import attrs

from infer.compiler.ir.numbers import Number
from infer.compiler.serving.reuse.sharing import SharedPrefixes
from infer.compiler.serving.workload import Lengths, Workload
from infer.dsl.schema import kind


@attrs.frozen
class TierReads:
    """What the mean request reads from one of the slower tiers."""

    tokens: Number
    chance: Number
    """The share of requests that read any."""


@attrs.frozen(kw_only=True)
class Reuse:
    """What follows from the hits, besides their share."""

    work: Lengths
    prompts: Lengths
    span: tuple[Number, Number]
    longest: Number
    reads: tuple[TierReads, ...]
    lifetime: Number
    """Of an unused prefix in the last tier."""
    is_derived: Number
    """False where the hit rate is stated after all."""


@kind()
class Settled(Workload):
    routed: Number | None = None
    prefixes_on_a_rank: SharedPrefixes | None = None
    reuse: Reuse | None = None

    @classmethod
    def of(cls, workload: Workload) -> "Settled":
        """An outside kind of workload keeps its own fields and formulas."""
        kind: type = type(workload)
        return _settled_kind(kind)(**{field.alias: getattr(workload, field.name) for field in attrs.fields(kind)})

    @property
    def inputs(self) -> Lengths:
        """Policies queue the tokens that are computed, and those vary far more than whole prompts do."""
        return self.reuse.work if self.reuse else super().inputs

    @property
    def prompts(self) -> Lengths:
        return self.reuse.prompts if self.reuse else super().prompts

    @property
    def prefill_span(self) -> tuple[Number, Number]:
        return self.reuse.span if self.reuse else super().prefill_span

    @property
    def longest(self) -> Number:
        return self.reuse.longest if self.reuse else super().longest

    @property
    def balanced(self) -> Number | None:
        return self.routed

    @property
    def shared(self) -> SharedPrefixes | None:
        return self.prefixes_on_a_rank


@functools.cache
def _settled_kind(own: type[Workload]) -> type[Settled]:
    if issubclass(own, Settled):
        return own
    return Settled if own is Workload else kind()(type("Settled", (Settled, own), {"__module__": __name__}))
