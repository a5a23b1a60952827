"""Fits coefficients to measured runs: robust least squares on log errors, with a Gaussian prior.

    minimize over x:  sum_i w_i (log(1 + s_i^2) - log(1 + (s_i / WILD)^2))  +  |x|^2 / 2

s_i is log(predicted / measured) / NOISE for one metric of one run, and w_i is the run's weight. The first term is the
Cauchy loss, and the second makes it level off, so that a gross outlier has no influence. The coefficients are
start * exp(D x). D gives each one a factor that all chips (or engines) share for that field, and a smaller one of its
own, so that measurements of one chip also inform a chip that has few runs.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.coefficients import METRICS, Array, Predictor

NOISE = np.array([0.05, 0.05, 0.2])
"""For each metric, the scale of the Cauchy loss: the log error past which a run's influence falls."""
WILD = 8
"""The loss levels off at this many times `NOISE`."""
OWN_SPREAD = 0.6
"""The prior spread of a chip's or an engine's own factor, as a share of the field's spread."""
SERIES_WORTH = 4
"""Errors in a series are correlated, so weights fall with the square root of its length beyond this."""
OUTLIER = 3.0
"""A run whose TPOT or throughput is still off by this factor is dropped, and the fit repeated."""
_DECODE_METRICS = [METRICS.index("tpot"), METRICS.index("throughput")]
_TOLERANCE = 2e-4  # Of the loss's relative change in a step.
_MAX_EVALUATIONS = 30

Mask = NDArray[np.bool_]


@attrs.frozen(eq=False)
class Fit:
    factors: Array
    slopes: Array
    certainty: Array
    """For each coefficient, one minus the ratio of its posterior to its prior standard deviation."""


class Fitter:
    def __init__(self, predictor: Predictor, cases: Sequence[Case]) -> None:
        self.predictor = predictor
        self.measured = np.log([[case.run.measured.get(name, np.nan) for name in METRICS] for case in cases])
        sizes = Counter(case.series for case in cases)
        self._weights = np.array([min(SERIES_WORTH / sizes[case.series], 1.0) ** 0.5 for case in cases])

        coefficients = predictor.coefficients
        fields = {(found.sort, found.name): found.field.fit or 0.0 for found in coefficients}
        shared = [
            [spread * (key == (found.sort, found.name)) for key, spread in fields.items()] for found in coefficients
        ]
        own = np.diag([OWN_SPREAD * (found.field.fit or 0.0) for found in coefficients])
        self._design = np.hstack([np.array(shared).reshape(len(own), len(fields)), own])
        """From factors, in units of their spreads, to the logarithms by which the coefficients move."""
        self._start = np.array([found.start for found in coefficients])
        self._bounds = np.array([(found.field.minimum, found.field.maximum) for found in coefficients]).reshape(-1, 2).T

    @property
    def prior(self) -> Array:
        return np.zeros(self._design.shape[1])

    def values(self, factors: Array) -> Array:
        values: Array = np.clip(self._start * np.exp(self._design @ factors), *self._bounds)
        return values

    def errors(self, factors: Array) -> Array:
        """Logarithms of prediction over measurement: NaN where nothing was measured, infinite where it does not fit."""
        logs, fits = self.predictor.predict(self.values(factors))
        return np.where(fits[:, None], logs, np.inf) - self.measured

    def fit(self, used: Mask, fixed: Array | None = None, on_step: Callable[[], None] = lambda: None) -> Fit:
        """Fit to the `used` runs. `fixed` is a Jacobian to reuse, which makes cross-validation cheap."""
        fit = self._solve(used, fixed, on_step)
        is_outlier = used & (np.abs(self.errors(fit.factors)[:, _DECODE_METRICS]) > np.log(OUTLIER)).any(axis=1)
        return self._solve(used & ~is_outlier, fixed, on_step) if is_outlier.any() else fit

    def _solve(self, used: Mask, fixed: Array | None, on_step: Callable[[], None]) -> Fit:
        from scipy.optimize import least_squares

        counted = used[:, None] & np.isfinite(self.errors(self.prior))
        weights = 2 * self._weights[counted.nonzero()[0]]
        slopes = np.empty(0)

        def residuals(factors: Array) -> Array:
            return np.concatenate([np.nan_to_num((self.errors(factors) / NOISE)[counted], posinf=1e3), factors])

        def jacobian(factors: Array) -> Array:
            nonlocal slopes
            on_step()
            values = self.values(factors)
            slopes = self.predictor.slopes(values) if fixed is None else fixed
            rows = (slopes * (values < self._bounds[1]) / NOISE[:, None])[counted]
            return np.vstack([rows @ self._design, np.eye(len(factors))])

        def loss(squares: Array) -> Array:
            """Its value and two derivatives. The second is left at zero, which keeps the Hessian positive definite."""
            rho, runs = np.stack([squares, np.ones_like(squares), np.zeros_like(squares)]), squares[: len(weights)]
            rho[0, : len(runs)] = weights * (np.log1p(runs) - np.log1p(runs / WILD**2))
            rho[1, : len(runs)] = weights * (1 / (1 + runs) - 1 / (WILD**2 + runs))
            return rho

        # LSMR, since the default solver's SVD of the Jacobian takes several times as long as the model does.
        found = least_squares(
            residuals, self.prior, jacobian, loss=loss, ftol=_TOLERANCE, max_nfev=_MAX_EVALUATIONS, tr_solver="lsmr"
        )
        variance = np.einsum("ij,ji->i", self._design, np.linalg.solve(found.jac.T @ found.jac, self._design.T))
        return Fit(found.x, slopes, 1 - np.sqrt(variance / np.square(self._design).sum(axis=1)))
