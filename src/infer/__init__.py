"""A language and compiler for planning LLM inference.

This module and `infer.plugin` are public. Everything else in the package may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from infer import _symlinks

if TYPE_CHECKING:
    from infer._api.calibration import Calibration, calibrate
    from infer._api.diff.comparison import Diff, diff
    from infer._api.planning.plans import Plan, plan
    from infer._api.spec import Spec, load, loads
    from infer.compiler.questions.explanations.explanation import Explanation
    from infer.compiler.questions.results import Results
    from infer.dsl.diagnostics import SpecError

_symlinks.explain_if_missing()

__version__ = "0.1.0"
__all__ = [
    "Calibration",
    "Diff",
    "Explanation",
    "Plan",
    "Results",
    "Spec",
    "SpecError",
    "__version__",
    "calibrate",
    "diff",
    "load",
    "loads",
    "plan",
]

# Imported on first use, so that `infer --help` does not wait for JAX.
_HOMES = {
    "Calibration": "infer._api.calibration",
    "calibrate": "infer._api.calibration",
    "Diff": "infer._api.diff.comparison",
    "Explanation": "infer.compiler.questions.explanations.explanation",
    "Plan": "infer._api.planning.plans",
    "Results": "infer.compiler.questions.results",
    "Spec": "infer._api.spec",
    "SpecError": "infer.dsl.diagnostics",
    "diff": "infer._api.diff.comparison",
    "load": "infer._api.spec",
    "loads": "infer._api.spec",
    "plan": "infer._api.planning.plans",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'infer' has no attribute {name!r}")
    if name != "SpecError":
        # Results know no renderer, so this is where they get one.
        importlib.import_module("infer._render.html.notebook")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
