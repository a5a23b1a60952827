"""From the errors on left-out runs to the widths of intervals. docs/intervals.md describes the method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.calibration.predictor import COLUMNS, Array
from infer.compiler.intervals.coverage import REGIMES, SIBLING_CHIP, SIBLING_TTFT
from infer.compiler.intervals.widths import FIRST_TOKEN, SOURCES, STEADIER, WIDENINGS, Width, Widths

_TAIL, _SMALLEST_TAIL = 0.1, 0.08
_POOLED_SERIES = 6
"""An engine's or a chip's own residuals count as much as everyone's once they span this many series."""
_NARROWEST_STEP = 0.03
"""Two runs of one server differ by about this much."""
_LEAST_TTFT_SIDE = 1 / 4
"""Of the span. It is less than the steps' third, since first tokens really are more often late than early."""
_FEWEST_RUNS = 20
_MANY_SERIES = 12
"""From here on, step times and throughput need no small-sample correction: with it they held on over 90% of runs."""
_NEW_REGIME_TAIL = 0.04
"""Where other regimes' runs stand in. With 0.1, the TTFTs of separate pools held on two runs in three."""
_LARGEST_ERROR = 3.0
_PRIOR_RUNS, _WITHIN_A_SERIES = 3, 0.65
"""A user's runs weigh against this many of the catalogue's, whose scatter within a series is this share of all."""
_UNSURE_OF_CORRECTION = 0.4
"""One run does not tell which costs its error lies in, so at other loads this share of the correction is in doubt."""
_UNSEEN_SERIES = {"step_widening": 3, "ttft_widening": 1}
"""A family with n series has its variance raised by this over n, since so few tell its bias and spread poorly.

That it is predicted worse is already in its left-out residuals. The steps' interval score (Gneiting and Raftery, JASA
102, 2007) on left-out runs is level from 1 to 3, and rises from there. TTFT needs less, as its percentiles are already
taken further out.
"""
_Z_90 = 1.282

Labels: TypeAlias = NDArray[np.str_]


@attrs.frozen(kw_only=True)
class Residuals:
    """One row for each prediction of a left-out run."""

    errors: Array
    """By column, the logarithm of prediction over measurement."""
    elasticities: Array
    """By column, how the logarithm of the prediction moves with that of the step times."""
    acceptance: Array
    """The doubt that its interval gets anyway, for an acceptance that it does not state."""
    is_new_chip: NDArray[np.bool_]
    """Whether its chip was left out, so that its interval is that of a chip without runs."""
    has_rounds: NDArray[np.bool_]
    has_one_round: NDArray[np.bool_]
    engine: Labels
    chip: Labels
    regime: Labels
    series: Labels

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> "Residuals":
        return Residuals(**{name: values[rows] for name, values in attrs.asdict(self, recurse=False).items()})

    def surprise(self, name: str) -> Array:
        """The logarithm of measurement over prediction. For `step`, the change in step times that would explain it."""
        if name != "step":
            return np.clip(-self.errors[:, COLUMNS.index(name)], -_LARGEST_ERROR, _LARGEST_ERROR)
        tpot = self.surprise("tpot") / np.maximum(self.elasticity("tpot"), 0.5)
        return np.where(np.isnan(tpot), -self.surprise("throughput"), tpot)

    def elasticity(self, name: str) -> Array:
        return self.elasticities[:, COLUMNS.index(name)]

    def carried(self, name: str, steps: Array) -> Array:
        """The width that a metric gets from the steps' widths, both as two rows: below and above."""
        elasticity = self.elasticity(name)
        return np.abs(elasticity) * np.where(elasticity >= 0, steps, steps[::-1])


@attrs.frozen
class FittedWidths:
    by_regime: Mapping[tuple[str, str], dict[str, Width]]
    """By engine and regime, then by source."""
    widenings: Mapping[str, dict[str, float]]
    """By the field of a chip's evidence, then by chip."""

    @classmethod
    def of(cls, runs: Residuals) -> "FittedWidths":
        """For chips that have runs. Others' intervals are widened, so left-out chips count only for want of more."""
        runs = runs if runs.is_new_chip.all() else runs[~runs.is_new_chip]
        fitted = cls({(engine, regime): {} for engine in set(runs.engine.tolist()) for regime in REGIMES}, {})
        for source in SOURCES:
            given = np.stack([runs.acceptance] * 2) if source == "step" else runs.carried(source, fitted.steps(runs))
            needed = _beyond(runs.surprise(source), given)
            field = WIDENINGS.get(source)
            if field and field not in fitted.widenings:
                fitted._fit(source, runs, needed)
                by_chip = _widenings(runs, needed, fitted._sides(source, runs), _UNSEEN_SERIES[field])
                fitted = attrs.evolve(fitted, widenings={**fitted.widenings, field: by_chip})
            fitted._fit(source, runs, needed / fitted._widening(source, runs))
        return fitted

    def steps(self, runs: Residuals) -> Array:
        balanced = np.reshape([Width(*sides).balanced() for sides in self._sides("step", runs).T.tolist()], (-1, 2))
        steps: Array = np.hypot(balanced.T, runs.acceptance)
        return steps

    def sides(self, name: str, runs: Residuals) -> Array:
        """Each run's interval for a column, with the queues taken as linear."""
        steps = np.hypot(self.steps(runs), SIBLING_CHIP * runs.is_new_chip)
        own = self._sides(name, runs)
        if name in STEADIER:  # As `widths_of` bounds and widens them.
            steady = self._sides(name, attrs.evolve(runs, regime=np.full(len(runs.regime), STEADIER[name])))
            feels_first_round = runs.has_rounds if name in FIRST_TOKEN else runs.has_one_round
            own[1] = np.where(feels_first_round, own[1], np.minimum(own[1], steady[1]))
        if name in FIRST_TOKEN:
            own = np.hypot(own, SIBLING_TTFT * runs.is_new_chip)
        return np.hypot(runs.carried(name, steps), own)

    def _sides(self, source: str, runs: Residuals) -> Array:
        keys = zip(runs.engine.tolist(), runs.regime.tolist(), strict=True)
        widths = np.reshape([self.by_regime.get(key, {}).get(source, Width()) for key in keys], (-1, 2))
        sides: Array = widths.T * self._widening(source, runs)
        return sides

    def _widening(self, source: str, runs: Residuals) -> Array:
        by_chip = self.widenings.get(WIDENINGS.get(source, ""), {})
        return np.array([by_chip.get(chip, 1.0) for chip in runs.chip.tolist()])

    def _fit(self, source: str, runs: Residuals, needed: Array) -> None:
        known = ~np.isnan(needed)
        for (engine, regime), widths in self.by_regime.items() if known.sum() >= _FEWEST_RUNS else ():
            alike = known & (runs.regime == regime)
            own, series = alike & (runs.engine == engine), len(set(runs.series[alike].tolist()))
            if alike.sum() < _FEWEST_RUNS or series < _POOLED_SERIES:
                pooled, tail = known, _NEW_REGIME_TAIL
            else:
                is_well_measured = source in ("step", "throughput") and series >= _MANY_SERIES
                pooled, tail = alike, _TAIL if is_well_measured else _tail(series)
            low, high = _quantiles(needed, own, pooled, runs.series, (tail, 1 - tail))
            floor = _NARROWEST_STEP * (source == "step")
            width = Width(max(-low, floor), max(high, floor))
            widths[source] = width.balanced(_LEAST_TTFT_SIDE) if source in FIRST_TOKEN else width


def narrowed(prior: Widths, runs: Residuals, count: int, correction: float) -> dict[str, Width]:
    """The widths for a setup that a user has `count` different runs of, with these left-out residuals.

        width² = (k (s w)² (1 + 1 / n) + z² sum of r²) / (k + m)

    The fit has taken out the setup's bias, and leaves the share s of the catalogue's width w, plus the doubt in a
    mean of n runs. That counts as k runs beside the m left-out residuals r. z is the normal's 90th percentile.
    Step times are also in doubt by a share of the logarithm of the fit's `correction`, over n. What the runs
    did not measure keeps the catalogue's width.
    """

    def width(source: str, needed: Array) -> Width:
        known = needed[~np.isnan(needed)]
        if not len(known):
            return prior.get(source, Width())
        left = (_WITHIN_A_SERIES * np.array(prior.get(source, Width()))) ** 2 * (1 + 1 / count)
        repeats = max(len(runs.errors) / count, 1)  # Each way of leaving runs out predicts them all again.
        seen = np.sum(known**2) / repeats
        weight = len(known) / repeats * (count > 1)  # A fit meets a single run, so a small error there proves nothing.
        return Width(*np.sqrt((_PRIOR_RUNS * left + _Z_90**2 * seen) / (_PRIOR_RUNS + weight)).tolist())

    witnesses = 1 if np.isnan(runs.surprise("step")).all() else count
    step = width("step", runs.surprise("step")).widened(_UNSURE_OF_CORRECTION * correction / witnesses)
    steps = np.array(step)[:, None] * np.ones(len(runs.errors))
    needs = {source: _beyond(runs.surprise(source), runs.carried(source, steps)) for source in SOURCES[1:]}
    return {"step": step, **{source: width(source, needed) for source, needed in needs.items()}}


def coverage(runs: Residuals, folds: Sequence[str]) -> Iterator[tuple[str, Array, Array]]:
    """For each column: whether each run lies in the interval that the other folds give, and its high over low."""
    sides, fold_of = np.zeros((len(COLUMNS), 2, len(runs.errors))), np.array(folds)
    for fold in set(folds):
        own = fold_of == fold
        fitted = FittedWidths.of(runs[~own])
        sides[:, :, own] = [fitted.sides(name, runs[own]) for name in COLUMNS]
    for name, (below, above) in zip(COLUMNS, sides, strict=True):
        surprise = runs.surprise(name)
        inside = np.where(np.isnan(surprise), np.nan, (-below <= surprise) & (surprise <= above))
        yield name, inside, np.exp(below + above)


def _tail(series: int) -> float:
    """A new series passes the quantile q of n others more often than 1 - q, so take q (1 + 1 / n) instead.

    That is the correction of split conformal prediction.
    """
    return max(1 - (1 - _TAIL) * (1 + 1 / series), _SMALLEST_TAIL)


def _beyond(surprise: Array, given: Array) -> Array:
    """The signed width that, in quadrature with the `given` one on that side, would just reach each run."""
    side = np.where(surprise > 0, given[1], given[0])
    beyond: Array = np.sign(surprise) * np.sqrt(np.maximum(surprise**2 - side**2, 0))
    return beyond


def _widenings(runs: Residuals, needed: Array, sides: Array, unseen: float) -> dict[str, float]:
    """By chip, the factor on these sides that takes in 80% of its runs, and of those that it has yet to see."""
    reach = np.abs(needed) / np.maximum(np.where(needed > 0, *sides[::-1]), _NARROWEST_STEP)
    known = ~np.isnan(reach)

    def widening(own: NDArray[np.bool_]) -> float:
        (seen,) = _quantiles(reach, own, known, runs.series, (1 - 2 * _TAIL,))
        return max(seen, 0.5) * math.sqrt(1 + unseen / max(len(set(runs.series[own].tolist())), 1))

    chips = set(runs.chip.tolist()) if known.sum() >= _FEWEST_RUNS else ()
    return {chip: widening(known & (runs.chip == chip)) for chip in chips}


def _quantiles(
    values: Array, own: NDArray[np.bool_], pooled: NDArray[np.bool_], series: Labels, at: Sequence[float]
) -> list[float]:
    """Of a mixture of some runs' own values and the pooled ones. A series errs as one, so series are what counts."""
    count = len(set(series[own].tolist()))
    weights = own * count / max(own.sum(), 1) + _POOLED_SERIES / pooled.sum()
    found: list[float] = np.quantile(values[pooled], at, weights=weights[pooled], method="inverted_cdf").tolist()
    return found
