"""Request traces, in the layouts of the published ones or in any table with a column for each length."""

import os
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.measurements.prefix_tree import Segments, prefix_paths
from infer.compiler.measurements.tables import UnusableError
from infer.compiler.measurements.timestamps import UNITS, ambiguous, epoch_unit
from infer.compiler.measurements.trace_columns import Columns, is_like_mooncake, positions, stated_unit
from infer.compiler.measurements.trace_notes import FEWEST_FOR_A_RATE, doubts
from infer.dsl.schema import LoadError
from infer.dsl.text.source import UnreadableError

STREAMED_FROM = 2**20
"""Bytes. A smaller file is read whole in under a second."""
_FASTEST_IN_MS = 100
"""Requests a second. Mooncake's traces have under 10, and seconds that are taken for milliseconds give thousands."""
_LONGEST = 10 * 365 * 86_400
"""Seconds. A longer span comes from a time that was left at 0, or from two units in one column."""


@attrs.frozen(eq=False)
class Trace:
    """Requests in the order of their arrival."""

    name: str
    inputs: NDArray[np.int64]
    outputs: NDArray[np.int64]
    arrivals: NDArray[np.float64] | None = None
    """Seconds since the first request."""
    notes: tuple[str, ...] = ()
    hashes: NDArray[np.object_] | None = None
    """For each request, an int64 array that names its prompt's blocks. Two prompts share their equal leading blocks."""
    block_size: int | None = None
    """Tokens in a hashed block. A prompt's last block may be partial."""
    conversations: NDArray[np.int64] | None = None
    """A number that the turns of one conversation share."""
    turns: NDArray[np.int64] | None = None
    """Each request's position in its conversation, from 0."""

    @classmethod
    def read(cls, path: Path, *, timed: bool = True) -> "Trace":
        """Raises `LoadError`. Unless it is `timed`, timestamps are not read."""
        try:
            return _trace(path.name, _columns(path, timed), timed)
        except (UnusableError, UnreadableError) as problem:
            raise LoadError(f"cannot use the trace {path}: {problem}") from None

    def prefix_paths(self) -> list[Segments]:
        """Each prompt's path in the radix tree of the block hashes. There are none without hashes."""
        if self.hashes is None or self.block_size is None:
            return []
        return prefix_paths(list(self.hashes), self.inputs.tolist(), self.block_size)

    def first(self, count: int | None) -> "Trace":
        return self if self.arrivals is None else self.only(slice(count))

    def only(self, chosen: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Trace":
        fields = attrs.asdict(self, recurse=False).items()
        columns: dict[str, Any] = {name: value[chosen] for name, value in fields if isinstance(value, np.ndarray)}
        return attrs.evolve(self, **columns)


def _columns(path: Path, timed: bool) -> Columns:
    from infer.compiler.measurements import trace_tables  # Every command imports `Trace`, and few read one.

    size = path.stat().st_size if os.path.isfile(path) else 0  # noqa: PTH113 (this one never raises)
    if size >= STREAMED_FROM:
        from infer.compiler.measurements.trace_streams import NotPlainError, streamed

        try:
            return streamed(path, timed)
        except NotPlainError as reason:
            if size > trace_tables.MAX_BYTES:
                limit = f"{trace_tables.MAX_BYTES // 2**20} MiB"
                raise UnusableError(f"{reason}; a file over {limit} must be plain CSV or JSON lines") from None
    return trace_tables.whole(path, timed)


def _trace(name: str, columns: Columns, timed: bool) -> Trace:
    served = (columns.inputs > 0) & (columns.outputs > 0)
    if not served.any():
        raise UnusableError("no request has both a prompt and a reply")
    notes = (
        [] if served.all() else [f"Left out: {(~served).sum():,} of the trace's requests, which have a length of 0."]
    )
    if columns.prefixes and columns.prefixes.has_bad_ids:
        notes.append(f"The `hash_ids` of {name} are not lists of whole numbers, and are not used.")
    elif not columns.prefixes and (hashes := [each for each in columns.headings if each.endswith("hash_ids")]):
        notes.append(f"The `{hashes[0]}` of {name} are not used: save it as JSON lines, with `hash_ids` as lists.")
    notes += doubts(name, columns)
    times = columns.times
    if times is None and timed:
        notes.append(f"{name} has no column of times, such as `time_s`, so the load is the deployment's.")
    if times is not None:  # In place, since a column can take hundreds of megabytes.
        unit = 1.0 if columns.are_dates else _unit(name, columns, times, notes)
        times -= times.min(where=served, initial=np.inf)
        times *= unit
        if times.max(where=served, initial=0) > _LONGEST:
            first, last = (1 + pick(np.where(served, times, np.nan)) for pick in (np.nanargmin, np.nanargmax))
            apart = f"requests {first:,} and {last:,} are over ten years apart"
            raise UnusableError(f"{apart}; give every request its own time, in one unit")
    shared = columns.prefixes.fields(columns.inputs) if columns.prefixes else {}
    trace = Trace(name, columns.inputs, columns.outputs, times, tuple(notes), **shared)
    if times is not None and np.any(times[1:] < times[:-1]):
        order = np.argsort(times, kind="stable")
        return trace.only(order[served[order]])
    return trace if served.all() else trace.only(served)


def _unit(name: str, columns: Columns, times: NDArray[np.float64], notes: list[str]) -> float:
    """The seconds in one of the file's units. A unit that is only likely gets a note."""
    heading = columns.headings[positions(columns.headings, timed=True)["time"]]
    stated, by_epoch = stated_unit(columns.headings, heading), epoch_unit(times)
    if stated and by_epoch and UNITS[by_epoch] < UNITS[stated]:
        raise UnusableError(
            f"`{heading}` means {stated}, but holds Unix times in {by_epoch}; name it `time_{by_epoch}`"
        )
    if stated and by_epoch and UNITS[by_epoch] > UNITS[stated]:
        notes.append(f"`{heading}` in {name} is taken as {stated}. For Unix times, name it `time_{by_epoch}`.")
    if unit := stated or by_epoch:
        return UNITS[unit]
    span = np.ptp(times) * UNITS["ms"]
    rate = len(times) / span if span else 0.0
    if (rate > _FASTEST_IN_MS and len(times) >= FEWEST_FOR_A_RATE) or not is_like_mooncake(columns.headings):
        raise ambiguous(heading)
    # No rate proves the unit: a quiet service in seconds, or a busy one in microseconds, can look like Mooncake's.
    notes.append(
        f"`{heading}` in {name} is taken as milliseconds, as Mooncake's is, so the trace spans {span:,.6g} s. "
        "Name it `time_ms` to say so, or `time_s` or `time_us` for another unit."
    )
    return UNITS["ms"]
