"""Sweeps that are large enough for XLA. They compute only the metrics that they show."""

import functools
from collections.abc import Collection, Sequence

import attrs

from infer.compiler.runtime.evaluated import Evaluated, Points, evaluate_all
from infer.compiler.runtime.programs import evaluator
from infer.dsl.metrics import end_of

WORTH_JITTING = 1_000_000
"""From this many points on, XLA's speed and its threads make up for importing JAX and compiling."""


@attrs.frozen(eq=False, slots=False)
class _Partial(Evaluated):
    """It has some metrics and every limit's excess. Reasons are seldom wanted, so they are worked out on demand."""

    def why(self, index: int) -> str | None:
        return None if self.fits[index] else self._whole.why(index)

    @functools.cached_property
    def _whole(self) -> Evaluated:
        return evaluate_all([self.points])[0]


def evaluate_swept(sets: Sequence[Points], reads: Collection[str], total: int) -> list[Evaluated]:
    """As `evaluate_all`, for a part of a sweep in which each set has `total` points."""
    if total < WORTH_JITTING or any(end_of(name)[0] for name in reads):
        return evaluate_all(sets, reads)
    return [_jitted(points, reads) for points in sets]


def _jitted(points: Points, reads: Collection[str]) -> Evaluated:
    program = evaluator(points.structure)
    outputs = program.metadata
    kept = tuple(name for name in outputs.metrics if name in reads)
    rows = (*map(outputs.metrics.index, kept), *range(outputs.excesses.start, outputs.excesses.stop))
    return _Partial(points, attrs.evolve(outputs, metrics=kept), program.jitted(points.rows(), rows))
