"""What a search reports. Numbers are in the JSON units."""

from collections.abc import Mapping

import attrs

from infer.compiler.questions.display import Displayed
from infer.compiler.runtime.evaluated import Cell


@attrs.frozen
class Objective:
    goal: str
    """`minimize` or `maximize`."""
    name: str


@attrs.frozen
class Found:
    settings: Mapping[str, Cell]
    objectives: Mapping[str, Cell]
    metrics: Mapping[str, Cell]
    required: Mapping[str, Cell] = attrs.field(factory=dict, kw_only=True)
    """The value of each quantity that a requirement compares with a limit."""


@attrs.frozen
class Standing:
    """A constraint's value and limit at one point. Both are None unless it compares two numbers."""

    requirement: str
    value: Cell
    limit: Cell
    unit: str


@attrs.frozen
class Binding(Standing):
    gain: float | None
    """The share by which the objective would improve with the limit 10% looser. None if the objective is zero."""
    relaxed: Found
    """The optimum with the limit 10% looser."""


@attrs.frozen
class Nearest(Found):
    misses: tuple[Standing, ...]


@attrs.frozen(kw_only=True)
class Search(Displayed):
    method: str
    """`gradient`, `exhaustive` or `local`."""
    evaluations: int
    size: int | None = None
    """The points of its space. None if a knob is continuous."""
    proven: bool = False
    """Whether no point of the space can be better."""
    why: str | None = None
    """Why it found nothing."""
    objectives: tuple[Objective, ...] = ()
    requirements: tuple[str, ...] = ()
    """As they are written, with those of the searches that it is built on."""
    units: Mapping[str, str] = attrs.field(factory=dict)
    """The unit of each setting, objective and required quantity."""
    points: tuple[Found, ...] = ()
    """The best one, or the frontier from the best in the first objective to the best in the second."""
    runners_up: tuple[Found, ...] = ()
    """The best points with other choices or another parallelism."""
    binding: tuple[Binding, ...] = ()
    nearest: Nearest | None = None
    """The point closest to feasible, if the search found nothing."""
    warnings: tuple[str, ...] = ()
    swept: Mapping[str, Cell] = attrs.field(factory=dict)
    """Of a search in another's `parts`: the value of each `sweep`."""
    parts: "tuple[Search, ...]" = ()
    """With a `sweep`: the search of each combination, with the first sweep outermost. `points` joins theirs."""
