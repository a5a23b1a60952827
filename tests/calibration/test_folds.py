"""Fits without some runs, on a model small enough to know: a run of size x takes a + b x."""

from types import SimpleNamespace

import numpy as np
from scipy.sparse import csr_array

from infer.compiler.calibration.coefficients import Coefficient
from infer.compiler.calibration.fitting import Fit, Fitter
from infer.compiler.calibration.predictor import COLUMNS
from infer.dsl.fields import NumberField

SIZES = np.geomspace(0.5, 2, 40)
MEASURED = 0.6 + 1.4 * SIZES


def errors(moves):
    found = np.full((len(SIZES), len(COLUMNS)), np.nan)
    found[:, 0] = np.log((np.exp(moves[0]) + np.exp(moves[1]) * SIZES) / MEASURED)
    return found


def test_a_fold_that_trades_one_cost_for_another_does_not_stay_too_slow():
    """From a = b = 1, the linearized fit moves their logarithms by -0.4 and 0.4, which gives 0.67 and 1.49."""
    field = NumberField(doc="", minimum=0.0)
    predictor = SimpleNamespace(
        coefficients=[Coefficient("chip", "it", name, 1.0, field, 1.0) for name in "ab"],
        errors_at_each=lambda moves: np.array([errors(own) for own in moves]),
    )
    slopes = np.zeros((len(SIZES), len(COLUMNS), 2))
    slopes[:, 0] = np.stack([1 / (1 + SIZES), SIZES / (1 + SIZES)], axis=1)
    whole = Fit(np.zeros(2), errors(np.zeros(2)), csr_array(slopes.reshape(-1, 2)))
    fitter = Fitter(predictor, [SimpleNamespace(series=size, is_volatile=False) for size in SIZES])
    left_out = np.arange(len(SIZES)) % 2 == 0

    fold = fitter.without(whole, left_out)
    (moves,) = fitter.corrected(whole, [fold], [left_out])
    assert errors(fitter.moves(fold.factors))[left_out, 0].min() > 0.06
    assert np.abs(errors(moves)[left_out, 0]).max() < 0.015
