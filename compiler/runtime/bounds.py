"""Interval arithmetic (Moore, 1966) behind NumPy's own functions, so that tapes and terms run on boxes of points.

Rounding is monotonic, so the ends, computed in floats, bound what floats compute at every point of a box.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_LAST_BITS = 1e-15  # Exponentials and logarithms are monotonic only to within this share.


@attrs.frozen(eq=False, slots=False)
class Bounds(NDArrayOperatorsMixin):
    """For each box, the least and the greatest value other than NaN. False is 0 and true is 1."""

    low: Any = -np.inf
    high: Any = np.inf
    may_be_nan: Any = np.True_
    ndim = 1

    @classmethod
    def of(cls, value: Any) -> "Bounds":
        return value if isinstance(value, Bounds) else cls.between(value, value)

    @classmethod
    def between(cls, low: Any, high: Any, may_be_nan: Any = False) -> "Bounds":
        """An end that is NaN is open. Whatever may be infinite counts as a possible NaN, as inf - inf will be."""
        low, high = np.fmax(low, -np.inf), np.fmin(high, np.inf)
        return cls(low, high, may_be_nan | ~np.isfinite(high - low))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "Bounds":
        rule = _RULES.get(ufunc.__name__)
        return rule(*map(Bounds.of, operands)) if rule else Bounds()

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "Bounds":
        return {np.where: _where, np.round: _RULES["rint"]}[function](*map(Bounds.of, operands))

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("bounds are no array")


def _corners(function: Any, x: Bounds, y: Bounds, is_open: Any = False) -> Bounds:
    """Of a function that is monotonic in each operand, except where it `is_open`."""
    corners = [function(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
    low, high = (functools.reduce(extreme, corners) for extreme in (np.minimum, np.maximum))
    if is_open is not False:
        low, high = np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)
    return Bounds.between(low, high, x.may_be_nan | y.may_be_nan)


def _product(x: Bounds, y: Bounds) -> Bounds:
    product = _corners(np.multiply, x, y)
    return attrs.evolve(product, low=np.maximum(product.low, 0.0)) if x is y else product


def _power(x: Bounds, y: Bounds) -> Bounds:
    """pow(1, NaN) and pow(NaN, 0) are 1, and pow(-0.0, -1) is -inf."""
    is_open = (x.low < 0) | ((x.low == 0) & (y.low < 0)) | x.may_be_nan | y.may_be_nan
    return _widened(_corners(np.power, x, y, is_open))


def _rising(function: Any, *operands: Bounds) -> Bounds:
    low, high = function(*(x.low for x in operands)), function(*(x.high for x in operands))
    return Bounds.between(low, high, operands[0].may_be_nan | operands[-1].may_be_nan)


def _nearly_rising(function: Any, x: Bounds) -> Bounds:
    return _widened(_rising(function, x))


def _from_zero(x: Bounds) -> Bounds:
    """For a function that is NaN below zero."""
    return Bounds(np.maximum(x.low, 0.0), x.high, x.may_be_nan | (x.low < 0))


def _widened(x: Bounds) -> Bounds:
    return Bounds.between(x.low - _LAST_BITS * abs(x.low), x.high + _LAST_BITS * abs(x.high), x.may_be_nan)


def _below(compare: Any, x: Bounds, y: Bounds) -> Bounds:
    """A comparison with NaN is false."""
    return Bounds.between(compare(x.high, y.low) & ~(x.may_be_nan | y.may_be_nan), compare(x.low, y.high))


def _where(which: Bounds, yes: Bounds, no: Bounds) -> Bounds:
    may_be_yes, may_be_no = which.high > 0, which.low <= 0
    return Bounds(
        np.minimum(np.where(may_be_yes, yes.low, np.inf), np.where(may_be_no, no.low, np.inf)),
        np.maximum(np.where(may_be_yes, yes.high, -np.inf), np.where(may_be_no, no.high, -np.inf)),
        (may_be_yes & yes.may_be_nan) | (may_be_no & no.may_be_nan),
    )


_RULES: Mapping[str, Callable[..., Bounds]] = {
    **{
        name: functools.partial(_rising, getattr(np, name))
        for name in ("add", "maximum", "minimum", "ceil", "floor", "rint", "trunc", "sign")
    },
    **{name: functools.partial(_nearly_rising, getattr(np, name)) for name in ("exp", "expm1", "log1p", "tanh")},
    "negative": lambda x: Bounds(-x.high, -x.low, x.may_be_nan),
    "subtract": lambda x, y: x + -y,
    "absolute": lambda x: np.maximum(np.maximum(x, -x), 0.0),
    "multiply": _product,
    "divide": lambda x, y: _corners(np.divide, x, y, (y.low <= 0) & (y.high >= 0)),
    "power": _power,
    "sqrt": lambda x: _rising(np.sqrt, _from_zero(x)),
    "log": lambda x: _nearly_rising(np.log, _from_zero(x)),
    "less": functools.partial(_below, np.less),
    "less_equal": functools.partial(_below, np.less_equal),
    "greater": lambda x, y: y < x,
    "greater_equal": lambda x, y: y <= x,
    "equal": lambda x, y: (x <= y) & (y <= x),
    "not_equal": lambda x, y: ~(x == y),
    **dict.fromkeys(("logical_and", "bitwise_and"), functools.partial(_rising, np.minimum)),
    **dict.fromkeys(("logical_or", "bitwise_or"), functools.partial(_rising, np.maximum)),
    **dict.fromkeys(("logical_not", "invert"), lambda x: 1.0 - x),
}
