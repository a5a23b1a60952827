"""How a metric is declared, and how the ends of its interval are named."""

from collections.abc import Iterable, Mapping

import attrs


@attrs.frozen
class Metric:
    """A figure that evaluation gives."""

    name: str
    unit: str
    doc: str
    always: bool = attrs.field(default=False, kw_only=True)
    """Sizes and counts are given even where the deployment does not fit."""
    needs: str | None = attrs.field(default=None, kw_only=True)
    """The metric is null where a chip leaves this field unset."""
    type: str = attrs.field(default="number", kw_only=True)


ENDS = ("low", "high")
"""The ends of a metric's interval."""


def end_of(name: str) -> tuple[str | None, str]:
    """The end and the metric in a name such as `high(tpot)`. A plain metric has no end."""
    end, bracket, metric = name.partition("(")
    return (end, metric.removesuffix(")")) if bracket else (None, name)


class Metrics(dict[str, Metric]):
    """The root's metrics by name. Others can be looked up too, but are not listed: the ends of intervals, such as
    `high(tpot)`, and those of `Measured` blocks, such as `pool.main.chips`."""

    def __init__(self, listed: Mapping[str, Metric], measured: Iterable[Metric] = ()) -> None:
        super().__init__(listed)
        self.measured = {metric.name: metric for metric in measured}

    def __missing__(self, name: str) -> Metric:
        end, metric = end_of(name)
        return attrs.evolve(self[metric] if end else self.measured[name.rpartition(".")[2]], name=name)
