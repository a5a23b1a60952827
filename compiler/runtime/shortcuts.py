"""While a tape is traced, sends the formulas' arithmetic straight to `jax.lax`, and each operation only once.

A tracer's operators each call a `jit` that promotes their operands, which takes half of a trace's time. Floats of one
shape need no promotion. Any other operands, and any other thread, still go that way.
"""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from jax import enable_x64, lax
from jax.core import Tracer
from jax.extend.core import find_top_trace

_Operator = Callable[[Any, Any], Any]

_DIRECT: dict[str, _Operator] = {
    "__add__": lax.add,
    "__radd__": lambda right, left: lax.add(left, right),
    "__sub__": lax.sub,
    "__rsub__": lambda right, left: lax.sub(left, right),
    "__mul__": lax.mul,
    "__rmul__": lambda right, left: lax.mul(left, right),
    "__truediv__": lax.div,
    "__rtruediv__": lambda right, left: lax.div(left, right),
    "__lt__": lax.lt,
    "__le__": lax.le,
    "__gt__": lax.gt,
    "__ge__": lax.ge,
}
_FLOAT = np.dtype(float)
_ONE_THREAD = threading.RLock()


@contextlib.contextmanager
def shortcuts() -> Iterator[None]:
    """The operators are replaced for that time, since JAX has no hook for them."""
    with _ONE_THREAD, contextlib.ExitStack() as undoing:
        for name, direct in _DIRECT.items():
            undoing.callback(setattr, Tracer, name, usual := getattr(Tracer, name))
            setattr(Tracer, name, _shortcut(direct, usual))
        yield


def _shortcut(direct: _Operator, usual: _Operator) -> _Operator:
    thread, known = threading.get_ident(), dict[Hashable, tuple[Any, ...]]()

    def shortcut(own: Any, other: Any) -> Any:
        is_number = type(other) in (float, int)
        if threading.get_ident() != thread or own.aval.dtype != _FLOAT or not (is_number or _is_alike(other, own.aval)):
            return usual(own, other)
        if not enable_x64.value:  # A plugin has switched it off, and a number would be a float32.
            return usual(own, other)
        # The body of a loop is traced apart, and its results cannot be used outside it.
        key = find_top_trace(()), id(own), repr(other) if is_number else id(other)
        if key not in known:
            # The operands are kept, so that no other tracer gets their ids.
            known[key] = direct(own, float(other) if is_number else other), own, other
        return known[key][0]

    return shortcut


def _is_alike(other: Any, own: Any) -> bool:
    aval: Any = other.aval if isinstance(other, Tracer) else None
    if aval is None or aval.dtype != _FLOAT:
        return False
    return bool(aval.shape == own.shape or not aval.shape or not own.shape)
