"""How wide a deployment's intervals are, by the evidence of its engines and chips."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from infer.compiler.intervals.coverage import Gap, acceptance_doubt, gaps_of, regime_of
from infer.compiler.intervals.setups import own_evidence, pools_of
from infer.dsl.resolution.nodes import Node

SOURCES = ("step", "throughput", "offered", "ttft", "ttft_p99", "tpot_p99", "drawn_energy")
"""What can be in doubt: the time of a step, and what that leaves unexplained of each measured metric.

`offered` is the throughput under an open load, where a benchmark's window never holds quite the stated rate.
"""
WIDENINGS = {"step": "step_widening", "ttft": "ttft_widening", "ttft_p99": "ttft_widening"}
"""The field of a chip's evidence that scales a source's width."""
_P90_TO_P80 = 1.282 / 1.645
"""For a normal error, the size that one in five exceeds over the size that one in ten does."""
_NEW_REGIME = 0.12
"""Judged: what an engine adds in a regime that only other engines have runs in, in the logarithm of a step's time."""


class Width(NamedTuple):
    """How far an interval reaches on either side, in natural logarithms. Neither is negative."""

    below: float = 0.0
    above: float = 0.0

    def widened(self, *others: float) -> "Width":
        """Independent doubts add in quadrature."""
        return Width(*(math.hypot(side, *others) for side in self))

    def times(self, factor: float) -> "Width":
        return Width(*(side * factor for side in self))


Widths: TypeAlias = Mapping[str, Width]
"""By source."""


def widths_of(deployment: Node) -> Widths | str:
    """Those of its most doubtful pool, or why no runs justify any."""
    pools = []
    for _, chip, engine in pools_of(deployment):
        if engine.at("ideal") is True:
            return f"`{engine.label}` gives a bound that no real server reaches, not a prediction"
        own = _in_regime(own_evidence(deployment, chip, engine), "regime", regime_of(deployment))
        if own is None and chip.at("evidence") is None:
            return f"no measurements stand behind the chip `{chip.label}`"
        pools.append(_read(own) if own else _of_catalogue(deployment, chip, engine))
        if "step" not in pools[-1]:
            return f"no measurements that were left out of a fit stand behind the engine `{engine.label}`"
    widths = {
        name: Width(*map(max, zip(*(pool.get(name, Width()) for pool in pools), strict=True))) for name in SOURCES
    }
    if not any(widths["ttft_p99"]):
        widths["ttft_p99"] = widths["ttft"]
    extra = [gap.width for gap in open_gaps(deployment)]
    return widths | {"step": widths["step"].widened(acceptance_doubt(deployment), *extra)}


def open_gaps(deployment: Node) -> list[Gap]:
    """The parts that no runs stand behind. A user's own runs of the setup in this regime stand behind them all."""
    regime, pools = regime_of(deployment), list(pools_of(deployment))
    if all(_in_regime(own_evidence(deployment, chip, engine), "regime", regime) for _, chip, engine in pools):
        return []
    borrowed = [
        Gap(f"`{engine.label}` in the regime `{regime}`", _NEW_REGIME)
        for _, _, engine in pools
        if engine.at(f"evidence.regime.{regime}.runs") == 0
    ]
    return list(dict.fromkeys([*gaps_of(deployment), *borrowed]))


def _of_catalogue(deployment: Node, chip: Node, engine: Node) -> Widths:
    found = _in_regime(engine, "evidence.regime", regime_of(deployment))
    widths = _read(found) if found else _of_absolute_errors(engine)
    widenings = {name: chip.at(f"evidence.{field}") for name, field in WIDENINGS.items()}
    return {
        name: width.times(by) if isinstance(by := widenings.get(name), float) else width
        for name, width in widths.items()
    }


def _in_regime(block: Node | None, group: str, regime: str) -> Node | None:
    found = block and block.at(f"{group}.{regime}")
    return found if isinstance(found, Node) else None


def _read(regime: Node) -> Widths:
    ratios = {name: (regime.at(f"{name}_low"), regime.at(f"{name}_high")) for name in SOURCES}
    return {
        name: Width(-math.log(low), math.log(high))
        for name, (low, high) in ratios.items()
        if isinstance(low, float) and isinstance(high, float)
    }


def _of_absolute_errors(engine: Node) -> Widths:
    """For evidence without regimes: symmetric widths from the errors that one run in ten exceeded."""
    errors = {name: engine.at(f"evidence.{name}_p90") for name in ("tpot", "throughput", "ttft")}
    sizes = {name: _P90_TO_P80 * math.log1p(error) for name, error in errors.items() if isinstance(error, float)}
    if (step := sizes.pop("tpot", sizes.get("throughput"))) is None:
        return {}
    sizes = {name: math.sqrt(max(size**2 - step**2, 0.0)) for name, size in sizes.items()} | {"step": step}
    return {name: Width(size, size) for name, size in sizes.items()}
