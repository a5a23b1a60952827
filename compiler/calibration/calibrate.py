"""Runs a calibration: the fit, its cross-validated errors, and how well each coefficient is determined."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.coefficients import Coefficient, Owner, SetupKey
from infer.compiler.calibration.fitting import DECODE_COLUMNS, Fitter
from infer.compiler.calibration.overloads import starting_moves, with_faster_steps
from infer.compiler.calibration.predictor import Array, Predictor
from infer.compiler.calibration.residuals import Residuals
from infer.compiler.calibration.warnings import about_the_fit
from infer.compiler.intervals.coverage import acceptance_doubt, regime_of
from infer.compiler.intervals.setups import pools_of
from infer.compiler.intervals.widths import feels_first_round
from infer.compiler.questions.context import Progress, silent
from infer.compiler.runtime.evaluated import Evaluated, Points, evaluate_all
from infer.dsl.diagnostics import error
from infer.dsl.resolution.nodes import Node

LEAVE_OUT = {"run": "runs", "series": "series", "model": "models", "chip": "chips"}
MAX_FOLDS = 10
IMPLAUSIBLE = 20.0
"""A TPOT or throughput that is off by this factor is a mistake in units or set-up. A TTFT may really be that late."""
_POSSIBLE_EXTRAS = dict.fromkeys(("ttft_p99", "tpot_p99"), (1 / IMPLAUSIBLE, math.inf)) | {"drawn_energy": (0.2, 5.0)}
"""Measurement over prediction. The loss of a few runs is convex, so a wrong unit would pull on every coefficient."""
_DETERMINED = 0.2
_NOTICEABLE = 0.005
_OUT_OF_AN_OVERLOAD = math.log(2)
"""The correction that a run counts for if it overloaded the model before the fit. Judged."""
_SLOWER = 1.1
"""Elasticities are secants to steps that take this many times as long."""
_MAX_ELASTICITY = 10.0


@attrs.frozen
class Fitted:
    coefficient: Coefficient
    value: float
    certainty: float
    """One minus the ratio of its posterior to its prior standard deviation."""

    @property
    def is_determined(self) -> bool:
        return self.certainty >= _DETERMINED

    @property
    def has_moved(self) -> bool:
        return abs(self.value / self.coefficient.start - 1) >= _NOTICEABLE


@attrs.frozen(eq=False, kw_only=True)
class Findings:
    cases: Sequence[Case]
    fitted: tuple[Fitted, ...]
    before: Array
    after: Array
    left_out: Mapping[str, Array]
    """Like `before` and `after`: the logarithm of prediction over measurement, by case and column."""
    elasticities: Array
    """Likewise, how the logarithm of a prediction moves with that of the step times."""
    elsewhere: Mapping[str, Array]
    """Likewise, how far the prediction would have moved for another model, and for another engine."""
    warnings: tuple[str, ...]

    def correction(self, rows: Sequence[int]) -> float:
        """How far the fit moved those cases' TPOT or throughput, or else any metric: a median of logarithms."""
        with np.errstate(invalid="ignore"):
            moves = np.abs(self.after - self.before)[list(rows)]
        moves[np.isinf(self.before[list(rows)])] = _OUT_OF_AN_OVERLOAD
        sizes = (own[np.isfinite(own)] for own in (moves[:, DECODE_COLUMNS], moves))
        return next((float(np.median(own)) for own in sizes if len(own)), 0.0)

    def residuals(self, owner: Owner) -> tuple[Residuals, np.ndarray]:
        """The left-out errors that intervals rest on, and the case of each. With none, the fitted errors stand in.

        A chip that was alone in its family has no sibling to be predicted from. No user meets that case, since a
        chip without evidence gets no interval, so those errors are passed over.
        """
        nodes = [case.node for case in self.cases]
        pools = [next(pools_of(node)) for node in nodes]
        families = [owner(chip).name for _, chip, _ in pools]
        members = {(family, case.chip) for family, case in zip(families, self.cases, strict=True)}
        has_sibling = np.array([sum(own == family for own, _ in members) > 1 for family in families])
        stages = self.left_out or {"nothing": self.after}
        kept = {what: np.flatnonzero(has_sibling | (what != "chips")) for what in stages}
        rows = np.concatenate(list(kept.values()))
        residuals = Residuals(
            errors=np.concatenate([stages[what][own] for what, own in kept.items()]),
            elasticities=self.elasticities[rows],
            acceptance=np.array([acceptance_doubt(node) for node in nodes])[rows],
            is_new_chip=np.concatenate([np.full(len(own), what == "chips") for what, own in kept.items()]),
            has_rounds=np.array([feels_first_round(node, "ttft") for node in nodes])[rows],
            has_one_round=np.array([feels_first_round(node, "tpot_p99") for node in nodes])[rows],
            engine=np.array([owner(engine).name for _, _, engine in pools])[rows],
            chip=np.array(families)[rows],
            regime=np.array([regime_of(node) for node in nodes])[rows],
            series=np.array([" ".join(case.series[:3]) for case in self.cases])[rows],
        )
        return residuals, rows


def calibrate(
    cases: Sequence[Case],
    owner: Owner,
    is_shipped: Callable[[Node], bool] | None,
    leave_out: Sequence[str],
    progress: Progress = silent,
) -> Findings:
    """`is_shipped` tells the catalogue's engines in a user's fit, and is None in the catalogue's own."""
    progress("Compiling", 0, None)
    cases, speedups, warnings = _usable(cases, is_users=is_shipped is not None)
    if unclear := {case for case in cases if "drawn_energy" in case.run.measured and _has_pools(case)}:
        warnings.append(
            f"the energy of {len(unclear)} runs with separate pools is not used: it may count one pool only"
        )
        cases = [_without(case, "drawn_energy") if case in unclear else case for case in cases]
    predictor = Predictor.of(cases, owner, is_shipped)
    if not predictor.coefficients:
        raise error("these runs' chips and engines have no coefficient to fit", help="name a real chip and engine")
    fitter = Fitter(predictor, cases, is_trusting=is_shipped is not None)
    before = predictor.errors(np.zeros(len(predictor.coefficients)))
    first = starting_moves(predictor.coefficients, speedups) if speedups else None
    fit = fitter.fit(before, lambda: progress("Fitting", 0, None), first)
    left_out = {}
    for what in dict.fromkeys(leave_out):
        folds = _folds(cases, what)
        if (count := int(folds.max()) + 1) == 1:
            repeats = ", with its repeats" * (what == "run" and len(cases) > 1)
            warnings.append(f"there is only one {what}{repeats}, so none could be left out to check the fit")
            continue
        each, runs = [], [folds == fold for fold in range(count)]
        for fold, own in enumerate(runs):
            progress(f"Leaving out {LEAVE_OUT[what]}", fold, count)
            each.append(fitter.without(fit, own))
        left_out[LEAVE_OUT[what]] = predictor.errors(fitter.corrected(fit, each, runs), folds)

    moves = fitter.moves(fit.factors)
    values = [found.start * math.exp(move) for found, move in zip(predictor.coefficients, moves, strict=True)]
    with np.errstate(invalid="ignore"):
        elasticities = (predictor.errors(moves, slowdown=_SLOWER) - fit.errors) / math.log(_SLOWER)
    return Findings(
        cases=cases,
        fitted=tuple(map(Fitted, predictor.coefficients, values, fitter.certainty(fit).tolist())),
        before=before,
        after=fit.errors,
        left_out=left_out,
        elasticities=np.clip(np.nan_to_num(elasticities, nan=1.0), -_MAX_ELASTICITY, _MAX_ELASTICITY),
        elsewhere=_elsewhere(predictor, moves, before) if is_shipped else {},
        warnings=(*warnings, *about_the_fit(cases, before, fit.errors, left_out, is_users=is_shipped is not None)),
    )


def _usable(cases: Sequence[Case], is_users: bool) -> tuple[list[Case], dict[Case, float], list[str]]:
    """Also the factor on step times that each needs, where the model is overloaded and the server was not."""
    kept, speedups, warnings = [], {}, []
    for case, result in zip(cases, evaluate_all([Points(case.node) for case in cases]), strict=True):
        faster = with_faster_steps(case, result) if is_users and not result.fits[0] else None
        result = faster[1] if faster else result
        problem = result.why(0) and f"the model says that it cannot run: {result.why(0)}"
        if case.node.at("engine.ideal") is True:
            problem = "its engine is a bound, not a server"
        for name in (name for name in ("tpot", "throughput", "ttft") if name in case.run.measured):
            ratio = case.run.measured[name] / float(result.raw(name)[0])
            if not problem and (ratio < 1 / IMPLAUSIBLE or (ratio > IMPLAUSIBLE and name != "ttft")):
                problem = f"its {name} is {ratio:.3g} times the model's; check its unit, chip and layout"
        if problem:
            warnings.append(f"{case.run.place}: left out: {problem}")
            continue
        own = case
        for name, ratio in _wrong_extras(case, result) if is_users else ():
            warnings.append(f"{case.run.place}: its {name} is not used: it is {ratio:.3g} times the model's")
            own = _without(own, name)
        kept.append(own)
        if faster:
            speedups[own] = faster[0]
            warnings.append(f"{case.run.place}: its load overloads the model before the fit, but its server kept up")
    if not kept:
        raise error("no run can be used", help="; ".join(warnings[:3]) or "give a file with at least one run")
    return kept, speedups, warnings


def _wrong_extras(case: Case, result: Evaluated) -> Iterator[tuple[str, float]]:
    for name, (least, most) in _POSSIBLE_EXTRAS.items():
        if name in case.run.measured and name in result.outputs.metrics and (given := result.raw(name)[0]) > 0:
            ratio = case.run.measured[name] / given
            if not least <= ratio <= most:
                yield name, ratio


def _has_pools(case: Case) -> bool:
    return regime_of(case.node) == "disaggregated"


def _without(case: Case, metric: str) -> Case:
    measured = {name: value for name, value in case.run.measured.items() if name != metric}
    return attrs.evolve(case, run=attrs.evolve(case.run, measured=measured))


def _folds(cases: Sequence[Case], what: str) -> np.ndarray:
    """Repeats of a run are left out together, or each would be predicted from its twins."""
    keys = [getattr(case, "load" if what == "run" else what) for case in cases]
    order = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    count = MAX_FOLDS if what in ("run", "series") else len(order)
    return np.array([order[key] % count for key in keys])


def _elsewhere(predictor: Predictor, moves: Array, before: Array) -> dict[str, Array]:
    owners = [found.owner for found in predictor.coefficients]
    reaching = {
        "another model": [not (isinstance(owner, SetupKey) and owner.shape) for owner in owners],
        "another engine": [found.sort == "chip" for found in predictor.coefficients],
    }
    before = np.where(np.isinf(before), np.nan, before)  # An overload has no prediction to move.
    return {what: predictor.errors(moves * reaches) - before for what, reaches in reaching.items()}
