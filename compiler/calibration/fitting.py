"""Fits coefficients to measured runs: robust least squares on log errors, with a Gaussian prior.

    minimize over x:  sum_i w_i (log(1 + s_i^2) - log(1 + (s_i / WILD)^2))  +  |x|^2 / 2

s_i is log(predicted / measured) / NOISE for one metric of one run, and w_i is the run's weight. The first term is the
Cauchy loss, and the second makes it level off, so that a gross outlier has no influence. That loss has many minima,
and at the start every run of a badly predicted setup looks like an outlier. So a user's fit starts with the
convex loss 2 sqrt(1 + s^2), which draws it toward most runs however far they are. The catalogue's fit does not: its
outliers would draw shared coefficients away, and its left-out errors were larger that way.

The coefficients are start * exp(D x). D gives each one a factor of its own, and may give it others that all chips (or
engines) or one vendor's share for that field, so that measurements of one chip also inform a chip that has few runs.

Running the model is nearly all of the cost. So each round takes one Jacobian, and SciPy minimizes the robust loss
of the linearized model to the end: `least_squares` would run the model again for each change of the weights.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.predictor import COLUMNS, Array, Predictor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NOISE = {"tpot": 0.035, "throughput": 0.035, "ttft": 0.06, "ttft_p99": 0.3, "tpot_p99": 0.15, "drawn_energy": 0.1}
"""For each metric, the scale of the Cauchy loss: the log error past which a run's influence falls."""
_OWN_NOISE = {"tpot": 0.04, "throughput": 0.04, "ttft": 0.08, "ttft_p99": 0.2}
"""One user's runs share a client and a warm-up, which is where published tails differ most. They are too few to
outvote a narrow loss on steps."""
_VOLATILE_NOISE = 0.085
"""In the catalogue's fit, the scale for the TPOT and throughput of a run that `is_volatile`.

With the narrow loss such series fall into a fast group and outliers, and the fit follows the fast group alone.
"""
WILD = 20
"""The loss levels off at this many times `NOISE`. Most large misses are slow runs, and at 8 the fit ignored them."""
SERIES_WORTH = 3
"""Errors in a series are correlated, so weights fall with the square root of its length beyond this."""
OUTLIER = 3.0
"""A run whose TPOT or throughput is off by this factor, after any convex rounds, has no say in any metric."""
DECODE_COLUMNS = [COLUMNS.index("tpot"), COLUMNS.index("throughput")]
_UNFIT = 2.0
"""The log error that a run counts for where the coefficients overload it."""
_CONVEX_ROUNDS, _LAST_ROUNDS, _RETRIES = 3, 10, 5
_FIRST_DAMPING = 4.0
_FEWEST_TO_OUTVOTE = 3
"""With fewer runs none can be called an outlier, so the loss stays convex."""
_TOLERANCE = 1e-3  # Of the relative gain that the linearized model still promises.
_FOLD_ROUNDS, _FOLD_TOLERANCE = 8, 5e-4
_LARGE_FOLD = 0.04
"""A fold with less than this share of the runs is not worth a run of the real model on all of the others."""
_CORNER = 0.03

Mask: TypeAlias = NDArray[np.bool_]
Loss: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""From s to the loss and its derivative over s, which is the weight that least squares would give."""


def _convex(scaled: Array) -> tuple[Array, Array]:
    root = np.sqrt(1 + scaled**2)
    return 2 * (root - 1), 2 / root


def _robust(scaled: Array) -> tuple[Array, Array]:
    squares = scaled**2
    return np.log1p(squares) - np.log1p(squares / WILD**2), 2 / (1 + squares) - 2 / (WILD**2 + squares)


def _next_damping(damping: float, gained: float, hoped: float) -> float:
    """Marquardt's rule: more where the real model gave little of what the linearized one promised.

    The loss has flat, curved valleys. Undamped steps wander along them and gain nothing, far from the minimum.
    """
    if gained < hoped / 4:
        return 4 * damping + 1
    return damping / 2 if gained > 3 * hoped / 4 else damping


@attrs.frozen(eq=False)
class Fit:
    factors: Array
    errors: Array
    slopes: "csr_array"
    """The Jacobian of the flattened errors by the moves, at or near these factors."""


class Fitter:
    def __init__(self, predictor: Predictor, cases: Sequence[Case], is_trusting: bool = False) -> None:
        """A user's fit `is_trusting`: it starts with the convex loss, and has scales of its own."""
        from scipy import sparse

        self.predictor, coefficients = predictor, predictor.coefficients
        self._is_trusting = is_trusting
        sizes = Counter(case.series for case in cases)
        self._weights = np.array([min(SERIES_WORTH / sizes[case.series], 1.0) ** 0.5 for case in cases])
        noise = NOISE | _OWN_NOISE if is_trusting else NOISE
        last = _convex if is_trusting and len(cases) < _FEWEST_TO_OUTVOTE else _robust
        self._stages = ((_convex, _CONVEX_ROUNDS * is_trusting), (last, _LAST_ROUNDS))
        scales = np.tile([noise.get(name, np.inf) for name in COLUMNS], (len(cases), 1))
        if not is_trusting:
            scales[np.ix_([case.is_volatile for case in cases], DECODE_COLUMNS)] = _VOLATILE_NOISE
        self._noise = scales.ravel()

        groups = dict.fromkeys((group, found.name) for found in coefficients for group in found.shared_spreads)
        shared = [[c.shared_spreads.get(group, 0.0) * (name == c.name) for group, name in groups] for c in coefficients]
        own = sparse.diags_array([found.own_spread for found in coefficients])
        design = sparse.hstack([sparse.csr_array(np.reshape(shared, (len(coefficients), -1))), own]).tocsr()
        self._design = design[:, np.flatnonzero(design.sum(axis=0))]  # A factor with no spread would only cost time.
        """From factors, in units of their spreads, to the logarithms by which the coefficients move."""
        with np.errstate(divide="ignore"):
            self._bounds = np.log([(c.field.minimum / c.start, c.field.maximum / c.start) for c in coefficients]).T

    def moves(self, factors: Array) -> Array:
        moves: Array = np.clip(self._design @ factors, *self._bounds)
        return moves

    def fit(self, before: Array, on_round: Callable[[], None], first: Array | None = None) -> Fit:
        """Levenberg-Marquardt rounds, from the errors at the coefficients' starts, or from the `first` moves."""
        factors, errors, damping = np.zeros(self._design.shape[1]), before, _FIRST_DAMPING
        if first is not None:
            factors = self._design.T @ (first / np.maximum(self._design.power(2).sum(axis=1), 1e-12))
            errors = self.predictor.errors(self.moves(factors))
        used = np.ones(len(errors), bool)
        for loss, rounds in self._stages:
            for _ in range(rounds):
                on_round()
                fit = Fit(factors, errors, self.predictor.slopes(self.moves(factors)))
                used = self._inliers(errors) if loss is _robust else used
                start = self._value(factors, errors, used, loss)
                for _ in range(_RETRIES):
                    tried = self._minimum(fit, used, loss, damping)
                    found = self.predictor.errors(self.moves(tried))
                    hoped = start - self._value(tried, self._shifted(fit, tried).errors, used, loss)
                    gained = start - self._value(tried, found, used, loss)
                    damping = _next_damping(damping, gained, hoped)
                    if gained >= 0:
                        factors, errors = tried, found
                        break
                if hoped <= _TOLERANCE * start:
                    break
        return Fit(factors, errors, fit.slopes)

    def without(self, whole: Fit, left_out: Mask) -> Fit:
        """The fit without some runs, on the model as linearized at the `whole` fit.

        The catalogue's starts afresh and runs to the end, or it would stay near a minimum that those runs chose.
        """
        used = self._inliers(whole.errors) & ~left_out
        if self._is_trusting:
            return self._shifted(whole, self._minimum(whole, used, _robust, 0.0))
        fit, lowest = self._shifted(whole, np.zeros_like(whole.factors)), np.inf
        for _ in range(_FOLD_ROUNDS):
            fit = self._shifted(whole, self._minimum(fit, used, _robust, 0.0))
            before, lowest = lowest, self._value(fit.factors, fit.errors, used, _robust)
            if before - lowest <= _FOLD_TOLERANCE * lowest:
                break
        return fit

    def corrected(self, whole: Fit, folds: Sequence[Fit], left_out: Sequence[Mask]) -> Array:
        """The moves of those fits `without` some runs, after one more round from the real model's errors.

        A step's time is a sum, so it is convex in the logarithms of the coefficients. A fit that trades one cost for
        another on the linearized model therefore comes out too slow on the real one, by up to a tenth.
        """
        moves = np.array([self.moves(fit.factors) for fit in folds])
        large = [] if self._is_trusting else [fold for fold, runs in enumerate(left_out) if runs.mean() >= _LARGE_FOLD]
        for fold, errors in zip(large, self.predictor.errors_at_each(moves[large]), strict=True):
            used = self._inliers(whole.errors) & ~left_out[fold]
            moves[fold] = self.moves(self._minimum(attrs.evolve(folds[fold], errors=errors), used, _robust, 1.0))
        return moves

    def certainty(self, fit: Fit) -> Array:
        """For each coefficient, one minus the ratio of its posterior to its prior standard deviation."""
        posterior = self._design @ self._whitener(fit, self._inliers(fit.errors), _robust, 0.0)
        prior = self._design.power(2).sum(axis=1)
        left = np.divide(np.square(posterior).sum(axis=1), prior, out=np.ones(len(prior)), where=prior > 0)
        found: Array = 1 - np.sqrt(left)
        return found

    def _rounded(self, factors: Array) -> tuple[Array, Array]:
        """`moves` with a parabola for the corner at each bound, where L-BFGS would stall, and their slopes."""
        free = self._design @ factors
        past = np.stack([self._bounds[0] - free, free - self._bounds[1]])
        held = np.clip((past + _CORNER) / (2 * _CORNER), 0.0, 1.0)
        below, above = _CORNER * held**2 + np.maximum(past - _CORNER, 0.0)
        return free + below - above, 1 - held.sum(axis=0)

    def _shifted(self, fit: Fit, factors: Array) -> Fit:
        """The same linearized model, at other factors."""
        changes = fit.slopes @ (self.moves(factors) - self.moves(fit.factors))
        return Fit(factors, fit.errors + changes.reshape(fit.errors.shape), fit.slopes)

    def _inliers(self, errors: Array) -> Mask:
        return np.asarray(~(np.abs(errors[:, DECODE_COLUMNS]) > np.log(OUTLIER)).any(axis=1))

    def _counted(self, errors: Array, used: Mask) -> tuple[NDArray[np.int64], Array, Array]:
        """The flattened errors that count: their places, their s and their weights."""
        places = np.flatnonzero(used[:, None] & ~np.isnan(errors))
        scaled = np.nan_to_num(errors.ravel()[places], posinf=_UNFIT) / self._noise[places]
        return places, scaled, self._weights[places // len(COLUMNS)]

    def _value(self, factors: Array, errors: Array, used: Mask, loss: Loss) -> float:
        _, scaled, weights = self._counted(errors, used)
        return float(weights @ loss(scaled)[0] + factors @ factors / 2)

    def _whitener(self, fit: Fit, used: Mask, loss: Loss, damping: float) -> Array:
        """W with W W' the inverse of the Gauss-Newton Hessian. In its coordinates the loss is nearly round."""
        from scipy import linalg, sparse

        places, scaled, weights = self._counted(fit.errors, used)
        rows = sparse.diags_array(np.sqrt(weights * loss(scaled)[1]) / self._noise[places]) @ fit.slopes[places]
        hessian = (self._design.T @ (rows.T @ rows) @ self._design).toarray()
        unit = np.eye(len(hessian))
        whitener: Array = linalg.solve_triangular(linalg.cholesky(hessian + (1 + damping) * unit), unit)
        return whitener

    def _minimum(self, fit: Fit, used: Mask, loss: Loss, damping: float) -> Array:
        """The best factors on the linearized model. `damping` holds them near those of `fit`."""
        from scipy.optimize import minimize

        places, scaled, weights = self._counted(fit.errors, used)
        slopes, noise, around = fit.slopes[places], self._noise[places], self._rounded(fit.factors)[0]
        origin, whitener = fit.factors, self._whitener(fit, used, loss, damping)

        def with_gradient(step: Array) -> tuple[float, Array]:
            factors = origin + whitener @ step
            (moves, freedom), away = self._rounded(factors), factors - origin
            errors = scaled + slopes @ (moves - around) / noise
            losses, rates = loss(errors)
            by_moves = freedom * ((weights * rates * errors / noise) @ slopes)
            gradient = by_moves @ self._design + factors + damping * away
            return float(weights @ losses + (factors @ factors + damping * away @ away) / 2), gradient @ whitener

        options = {"maxiter": 80, "gtol": 1e-2, "ftol": 1e-6}
        found = minimize(with_gradient, np.zeros_like(origin), jac=True, method="L-BFGS-B", options=options)
        best: Array = origin + whitener @ found.x
        return best
