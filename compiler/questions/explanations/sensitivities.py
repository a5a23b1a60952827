"""Sensitivity analysis: each metric's elasticity to each field, or for an integer field the nearest values that fit."""

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from infer.compiler.questions.explanations.knobs import Knob
from infer.compiler.runtime.evaluated import Evaluated, evaluate_all
from infer.compiler.runtime.programs import evaluator

_NEGLIGIBLE = 1e-6
_NUDGES = np.array([0.01, -0.01])
"""Relative steps that check a gradient. The negative one serves at an upper bound, such as a share of 100%."""
_TRIES = 64


@attrs.frozen(kw_only=True)
class Sensitivity:
    field: str
    """A field's path, or a `let`."""
    value: float
    unit: str
    fitted: bool
    """A coefficient of the cost model, which nobody can choose or buy."""
    effects: Mapping[str, float]
    """For each metric, the percent by which it changes for 1% more of the field, on the smooth model."""
    smooth: bool
    """If not, a metric moves in steps or has a corner within that 1%, and `effects` is only the trend."""


@attrs.frozen(kw_only=True)
class Neighbour:
    field: str
    value: int
    neighbour: int
    changes: Mapping[str, float]
    """For each metric, the share by which it is larger there."""


def sensitivities(knobs: Sequence[Knob], here: Evaluated, metrics: Sequence[str]) -> tuple[Sensitivity, ...]:
    directions = np.stack([knob.direction() for knob in knobs], axis=1)
    rows, by = list(map(here.outputs.metrics.index, metrics)), np.flatnonzero(directions.any(axis=1))
    values, jacobian = evaluator(here.points.structure, 1.0).jacobian(here.points.rows(), rows, by.tolist())
    with np.errstate(all="ignore"):
        elasticities = dict(zip(metrics, jacobian[:, :, 0] @ directions[by] / values[rows], strict=True))
    nudged = evaluate_all([knob.at(knob.value * (1 + _NUDGES)) for knob in knobs])
    found = {}
    for column, (knob, there) in enumerate(zip(knobs, nudged, strict=True)):
        effects = {m: float(elasticities[m][column]) for m in metrics}
        side = int(there.fits.argmax())
        real = {
            metric: change / float(_NUDGES[side]) for metric, change in _changes(here, there, side, metrics).items()
        }
        agrees = (math.isclose(real[m], effects[m], rel_tol=0.1, abs_tol=0.02) for m in metrics)
        smooth = not there.fits[side] or all(agrees)
        effects = {metric: _tidy(effect) for metric, effect in effects.items()}
        if any(effects.values()) and all(map(math.isfinite, effects.values())):
            found[knob] = Sensitivity(
                field=knob.name, value=knob.value, unit=knob.unit, fitted=knob.is_fitted, effects=effects, smooth=smooth
            )
    kept = _without_duplicates({knob: list(row.effects.values()) for knob, row in found.items()})
    return tuple(sorted((found[knob] for knob in kept), key=lambda row: -_largest(row.effects)))


def neighbours(knobs: Sequence[Knob], here: Evaluated, metrics: Sequence[str]) -> tuple[Neighbour, ...]:
    ways = [(knob, values) for knob in knobs for values in _outward(int(knob.value)) if values]
    found: dict[Knob, list[Neighbour]] = {}
    for (knob, values), there in zip(ways, evaluate_all([knob.at(values) for knob, values in ways]), strict=True):
        nearest = int(there.fits.argmax())
        changes = {metric: _tidy(change) for metric, change in _changes(here, there, nearest, metrics).items()}
        if there.fits[nearest] and any(changes.values()):
            row = Neighbour(field=knob.name, value=int(knob.value), neighbour=values[nearest], changes=changes)
            found.setdefault(knob, []).append(row)
    kept = _without_duplicates(
        {knob: [c for row in rows for c in row.changes.values()] for knob, rows in found.items()}
    )
    ranked = sorted((found[knob] for knob in kept), key=lambda rows: -max(_largest(row.changes) for row in rows))
    return tuple(row for rows in ranked for row in rows)


def _outward(value: int) -> Iterator[list[int]]:
    """The values below, then those above, the nearest first. A large value moves by about a twentieth."""
    stride = max(2 ** value.bit_length() // 32, 1)
    for sign in (-1, 1):
        yield [other for step in range(1, _TRIES + 1) if (other := value + sign * step * stride) >= 0]


def _changes(here: Evaluated, there: Evaluated, index: int, metrics: Sequence[str]) -> dict[str, float]:
    return {metric: float(there.raw(metric)[index] / here.raw(metric)[0] - 1) for metric in metrics}


def _without_duplicates(effects: Mapping[Knob, list[float]]) -> Iterator[Knob]:
    """Leave out a knob that acts only through one other, as `engine.chunk` does through `serve.chunk`."""
    reach = {knob: knob.reach for knob in effects}
    for knob, own in effects.items():
        followers = (effects[other] for other in effects if reach[other] < reach[knob])
        if not any(len(theirs) == len(own) and np.allclose(theirs, own, atol=0) for theirs in followers):
            yield knob


def _tidy(effect: float) -> float:
    return 0.0 if abs(effect) < _NEGLIGIBLE else effect


def _largest(effects: Mapping[str, float]) -> float:
    """Rounded, so that the last bits do not decide among equals."""
    return round(max(map(abs, effects.values())), 6)
