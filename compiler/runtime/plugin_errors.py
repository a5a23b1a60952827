"""Turns a failure in an outside plugin's formulas into a message that names its kind."""

import contextlib
import traceback
from collections.abc import Iterator

from infer.compiler.ir.added_fields import is_outside
from infer.compiler.runtime.structure import Structure
from infer.dsl.diagnostics import SpecError, error
from infer.dsl.schema import Block


@contextlib.contextmanager
def blaming_plugins(structure: Structure) -> Iterator[None]:
    """Wraps the tracing of a structure. The original exception stays as the error's `__cause__`."""
    try:
        yield
    except SpecError:
        raise
    except Exception as failure:
        suspects = [kind for kind in dict.fromkeys(structure.kinds()) if is_outside(kind)]
        if not suspects:
            raise
        raise _blamed(failure, suspects) from failure


def _blamed(failure: Exception, suspects: list[type[Block]]) -> SpecError:
    """The innermost method of a suspect is to blame. Where there is none, one of them returned something wrong."""
    culprit = anyone = f"a deployment with {' and '.join(map(_named, suspects))}"
    for frame, line in traceback.walk_tb(failure.__traceback__):
        kind = type(frame.f_locals.get("self"))
        if kind in suspects:
            place = "" if frame.f_globals["__name__"].startswith("infer.") else f" at {frame.f_code.co_filename}:{line}"
            culprit = f"`{frame.f_code.co_name}` of {_named(kind)}{place}"
        elif frame.f_code.co_name == "serve":  # The techniques before it only passed the call on.
            culprit = anyone
    cause = ": ".join([type(failure).__name__, *str(failure).splitlines()[:1]])
    advice = "fix the plugin: formulas get traced numbers, so they need `jnp` in place of `if`, `max` or `math`"
    return error(f"{culprit} failed: {cause}", help=advice if "Tracer" in cause else "fix or uninstall the plugin")


def _named(kind: type[Block]) -> str:
    return f"the {kind.sort} kind `{kind.kind}` (from {kind.__module__})"
