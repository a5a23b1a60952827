"""What a picture shows, before it is drawn. All text here is plain, and numbers are in the JSON units."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.dsl import units

MAX_SERIES = 8
"""As many as there are colours to tell apart."""
MAX_DASHES = 3
MAX_POINTS = 256

Values = NDArray[np.float64]


@attrs.frozen
class Quantity:
    name: str
    unit: str = ""

    def scaled(self, typical: float) -> tuple[str, float]:
        """Its label in the unit that suits a typical value, and what to divide values by."""
        unit, size = units.readable_unit(typical, self.unit)
        return f"{self.name} ({unit})" if unit else self.name, size


@attrs.frozen(eq=False)
class Series:
    """Points, with NaN for a gap."""

    label: str
    x: Values
    y: Values
    marks: Sequence[str] = ()
    """A word to stand beside each point, where there is room."""
    look: tuple[int, int] | None = None
    """The index of its colour and that of its dashes. By default each series has the next colour, and a solid line."""


@attrs.frozen(eq=False, kw_only=True)
class Chart:
    name: tuple[str, ...]
    """The words of its file's name."""
    title: str
    remarks: Sequence[str] = ()
    """These are drawn in the picture, so that a file does not lose them."""


@attrs.frozen(eq=False, kw_only=True)
class Plot(Chart):
    x: Quantity
    y: Quantity
    series: Sequence[Series] = ()
    legend: str = ""
    """What tells the series apart."""
    is_joined: bool = True
    front: Series | None = None
    cloud: Series | None = None
    """Points that only give the background."""


@attrs.frozen(eq=False, kw_only=True)
class Bars(Chart):
    quantity: Quantity
    rows: Sequence[str]
    parts: Mapping[str, Sequence[float]]
    """A value for each row."""
    is_stacked: bool = True
    totals: Sequence[str] = ()
    """A word to stand at the end of each row. Bars of one part have their value there."""
    capacities: Sequence[float] = ()


@attrs.frozen(eq=False, kw_only=True)
class Stack(Chart):
    quantity: Quantity
    parts: Mapping[str, Sequence[float]]
    """A value for each of some equal periods of a day."""
    rest: tuple[str, Sequence[float]] | None = None
    """A faint part on top."""


def spread(count: int, most: int) -> NDArray[np.int64]:
    """Evenly spaced positions among `count`, with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)
