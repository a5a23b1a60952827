"""How wide a deployment's intervals are, by the evidence of its engines and chips."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from infer.compiler.intervals.coverage import acceptance_doubt, gaps_of, own_regime, regime_of
from infer.compiler.intervals.setups import own_pools_of
from infer.dsl.resolution.nodes import Node

SOURCES = ("step", "throughput", "offered", "ttft", "ttft_p99", "tpot_p99", "drawn_energy")
"""What can be in doubt: the time of a step, and what that leaves unexplained of each measured metric.

`offered` is the throughput under an open load, where a benchmark's window never holds quite the stated rate.
"""
FIRST_TOKEN = ("ttft", "ttft_p99")
STEADIER = {"ttft": "dense", "ttft_p99": "dense", "tpot_p99": "open_loop"}
"""By source, the regime whose errors bound a steady load's from above. Its runs have little opening burst."""
WIDENINGS = {"step": "step_widening", "ttft": "ttft_widening", "ttft_p99": "ttft_widening"}
"""The field of a chip's evidence that scales a source's width."""
_P90_TO_P80 = 1.282 / 1.645
"""For a normal error, the size that one in five exceeds over the size that one in ten does."""


class Width(NamedTuple):
    """How far an interval reaches on either side, in natural logarithms. Neither is negative."""

    below: float = 0.0
    above: float = 0.0

    def widened(self, *others: float) -> "Width":
        """Independent doubts add in quadrature."""
        return Width(*(math.hypot(side, *others) for side in self))

    def balanced(self, least: float = 1 / 3) -> "Width":
        """With at least that share of the span on either side: the bias of a few sources is no promise to others."""
        return Width(*(max(side, least * sum(self)) for side in self))

    def times(self, factor: float) -> "Width":
        return Width(*(side * factor for side in self))


Widths: TypeAlias = Mapping[str, Width]
"""By source."""


def widths_of(deployment: Node) -> Widths | str:
    """Those of its most doubtful pool, or why no runs justify any."""
    pools = []
    for _, chip, engine in own_pools_of(deployment):
        if engine.at("ideal") is True:
            return f"`{engine.label}` gives a bound that no real server reaches, not a prediction"
        own = own_regime(deployment, chip, engine)
        if own is None and chip.at("evidence") is None:
            return f"no measurements stand behind the chip `{chip.label}`"
        pools.append(_read(own) if own else _of_catalogue(deployment, chip, engine))
        if "step" not in pools[-1]:
            return f"no measurements that were left out of a fit stand behind the engine `{engine.label}`"
    widths = {name: _widest(pool.get(name, Width()) for pool in pools) for name in SOURCES}
    if not any("ttft_p99" in pool for pool in pools):
        widths["ttft_p99"] = widths["ttft"]
    gaps = gaps_of(deployment)
    widths |= {name: widths[name].widened(*(gap.ttft_width for gap in gaps)) for name in FIRST_TOKEN}
    return widths | {"step": widths["step"].widened(*(gap.width for gap in gaps))}


def capacity_width(deployment: Node, widths: Widths) -> Width:
    """What an open load's step times leave unexplained of the most that it could finish.

    Only runs with a closed load measure that. So it is as much in doubt as the same deployment's throughput under one.
    """
    closed = widths
    if regime_of(deployment) == "open_loop":
        found = widths_of(deployment.replaced({"workload.rate": None}))
        closed = {} if isinstance(found, str) else found
    steps, own = closed.get("step", Width()), closed.get("throughput", Width())
    sides = zip(reversed(steps), own, reversed(widths["step"]), strict=True)
    return Width(*(math.sqrt(max(step**2 + more**2 - given**2, 0.0)) for step, more, given in sides))


def _widest(widths: Iterable[Width]) -> Width:
    return Width(*map(max, zip(*widths, strict=True)))


def _of_catalogue(deployment: Node, chip: Node, engine: Node) -> Widths:
    regime = engine.at(f"evidence.regime.{regime_of(deployment)}")
    widths = _read(regime) if isinstance(regime, Node) else _of_absolute_errors(engine)
    widths |= _without_warm_up(widths, engine, deployment)
    for name, field in WIDENINGS.items():
        if name in widths and isinstance(factor := chip.at(f"evidence.{field}"), float):
            widths[name] = widths[name].times(factor)
    if "step" in widths:
        widths["step"] = widths["step"].balanced().widened(acceptance_doubt(deployment))
    return widths


def feels_first_round(deployment: Node, source: str) -> bool:
    """Published runs stall for seconds in a benchmark's first round, which a steady load lacks.

    That shows in TTFT however many rounds follow. The far tails of TPOT are those of runs with a single round.
    """
    rounds = deployment.at("workload.rounds")
    return bool(rounds) and (source in FIRST_TOKEN or not isinstance(rounds, float) or rounds < 2)


def _without_warm_up(widths: Widths, engine: Node, deployment: Node) -> Widths:
    bounded = {}
    for name, steadier in STEADIER.items():
        if feels_first_round(deployment, name):
            continue
        regime = engine.at(f"evidence.regime.{steadier}")
        if name in widths and isinstance(regime, Node) and (bound := _read(regime).get(name)):
            bounded[name] = Width(widths[name].below, min(widths[name].above, bound.above))
    return bounded


def _read(regime: Node) -> dict[str, Width]:
    ratios = {name: (regime.at(f"{name}_low"), regime.at(f"{name}_high")) for name in SOURCES}
    return {
        name: Width(-math.log(low), math.log(high))
        for name, (low, high) in ratios.items()
        if isinstance(low, float) and isinstance(high, float)
    }


def _of_absolute_errors(engine: Node) -> dict[str, Width]:
    """For evidence without regimes: symmetric widths from the errors that one run in ten exceeded."""
    errors = {name: engine.at(f"evidence.{name}_p90") for name in ("tpot", "throughput", "ttft")}
    sizes = {name: _P90_TO_P80 * math.log1p(error) for name, error in errors.items() if isinstance(error, float)}
    if (step := sizes.pop("tpot", sizes.get("throughput"))) is None:
        return {}
    sizes = {name: math.sqrt(max(size**2 - step**2, 0.0)) for name, size in sizes.items()} | {"step": step}
    return {name: Width(size, size) for name, size in sizes.items()}
