"""Checks what a caller asks of a simulation."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from infer.compiler.measurements.traces import Trace
from infer.compiler.simulation.traffic import MAX_REQUESTS, Options
from infer.dsl import units
from infer.dsl.diagnostics import error
from infer.dsl.schema import LoadError

LIMITED = ("ttft", "tpot", "latency")

_NUMBER_AND_UNIT = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)\s*", re.ASCII)


def options(
    requests: int | None,
    seed: int,
    trace: str | os.PathLike[str] | None,
    replay: bool,
    speedup: float,
    priority: float | str,
    limits: Mapping[str, float | str],
) -> Options:
    if requests is not None and not (isinstance(requests, int) and 1 <= requests <= MAX_REQUESTS):
        raise error(f"the number of requests must be a whole number from 1 to {MAX_REQUESTS:,}, not {requests}")
    if not isinstance(seed, int) or seed < 0:
        raise error(f"the seed must be a whole number of 0 or more, not {seed}")
    if not 1e-6 <= speedup <= 1e6:
        raise error(f"the speedup must be from 0.000001 to 1,000,000, not {speedup}")
    if unknown := [name for name in limits if name not in LIMITED]:
        raise error(f"`{unknown[0]}` cannot be limited", help=f"the limits are {', '.join(LIMITED)}")
    share = _value("the priority share", priority, "", "10%")
    if share > 1:
        raise error(f"the priority share is at most 100%, not {priority}", help="write it as `10%` or `0.1`")
    times = {name: _value(f"the limit on {name}", limits[name], "s", "500ms") for name in LIMITED if name in limits}
    read = None if trace is None else _read(Path(trace), replay)
    if speedup != 1 and (read is None or read.arrivals is None):
        raise error("only a replayed trace can be sped up", help="set `workload.rate` for any other load")
    if read is not None and read.arrivals is None:  # An even sample has the lengths of the whole.
        read = read.only(slice(None, None, math.ceil(len(read.inputs) / MAX_REQUESTS)))
    if read is not None and len(read.first(requests).inputs) > MAX_REQUESTS:
        raise error(
            f"{read.name} has more than the limit of {MAX_REQUESTS:,} requests",
            help="replay its start, with `--requests 100000`",
        )
    return Options(requests=requests, seed=seed, priority=share, limits=times, trace=read, speedup=speedup)


def _read(path: Path, replay: bool) -> Trace:
    try:
        return Trace.read(path, timed=replay)
    except LoadError as problem:
        raise error(str(problem)) from None


def _value(what: str, given: float | str, unit: str, example: str) -> float:
    """A number in the JSON unit, or text with a unit."""
    value = math.nan if isinstance(given, str) else given
    if isinstance(given, str) and (match := _NUMBER_AND_UNIT.fullmatch(given)):
        try:
            size, dimension = units.parse_unit(match[2])
            value = float(match[1]) * float(size) if dimension == units.dimension_of(unit) else value
        except units.UnitError:
            pass
    if not 0 <= value < math.inf:
        raise error(f"{what} cannot be `{given}`", help=f"write it as in `{example}`")
    return float(value)
