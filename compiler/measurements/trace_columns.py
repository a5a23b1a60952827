"""The columns of a trace: what their headings mean, and what is read from under them."""

import re
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.measurements.prefixes import Prefixes
from infer.compiler.measurements.tables import UnusableError
from infer.compiler.measurements.timestamps import UNITS

MAX_TOKENS = 10**9
EXPECTED = "name the columns `input`, `output` and, for arrivals, `time_s`"

_TOTALS = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
"""The first cell of the row that a spreadsheet adds at the end."""
_LENGTH = "(?:n|num)?(?:{})(?:tokens?|toks?|len|length|size)*(?:count)?"
_HEADINGS = {
    "input": re.compile(_LENGTH.format("input|prompt|context|prefill|request(?=tok)|isl|tokensin")),
    "output": re.compile(_LENGTH.format("output|generated|completion|response|decode|osl|tokensout")),
    "time": re.compile(
        rf"(?:timestamp|time|datetime|date|ts|(?:arrival|start|request)time|arrival|arrivedat)(?:in)?({'|'.join(UNITS)})?"
    ),
}
_SPLITWISE = {"time": "arrivaltimestamp", "input": "promptsize", "output": "tokensize"}
"""Its `token_size` is the reply's length. Elsewhere that may be a sum."""
_IN_SECONDS = (
    {"timestamp", "requesttokens", "responsetokens"},  # BurstGPT.
    {"arrivedat", "numprefilltokens", "numdecodetokens"},  # Vidur.
    {"timestamp", "chatid", "parentchatid"},  # Qwen-Bailian.
    set(_SPLITWISE.values()),
)
_MOONCAKE = {"timestamp", "inputlength", "outputlength"}


@attrs.frozen(eq=False)
class Columns:
    """A file's requests, in its own order."""

    headings: Sequence[str]
    inputs: NDArray[np.int64]
    outputs: NDArray[np.int64]
    times: NDArray[np.float64] | None
    are_dates: bool
    """Whether the times were dates, and are now seconds. Plain numbers still have the file's unit."""
    prefixes: Prefixes | None = None


def names_both_lengths(headings: Sequence[str]) -> bool:
    return all(_matches(headings, role) for role in ("input", "output"))


def refuse_totals(first_cell: str, line: int) -> None:
    """Of a table's last row."""
    if _TOTALS.fullmatch(first_cell):
        raise UnusableError(f"line {line} is a row of totals, not a request; remove it")


def positions(headings: Sequence[str], timed: bool) -> dict[str, int]:
    """Where `input`, `output` and, if it is wanted and there, `time` are."""
    found = {role: _matches(headings, role) for role in _HEADINGS if timed or role != "time"}
    for role, (first, second, *_) in ((role, at) for role, at in found.items() if len(at) > 1):
        raise UnusableError(f"both `{headings[first]}` and `{headings[second]}` could be the {role}; rename one")
    return {role: at[0] for role, at in found.items() if at}


def stated_unit(headings: Sequence[str], heading: str) -> str | None:
    """The unit that the heading names, or that a published trace with these headings has."""
    named = _HEADINGS["time"].fullmatch(letters(heading))
    if named and named[1]:
        return named[1]
    return "s" if any(layout <= set(map(letters, headings)) for layout in _IN_SECONDS) else None


def is_like_mooncake(headings: Sequence[str]) -> bool:
    """Its times are milliseconds, but other traces have borrowed its keys for seconds."""
    return set(map(letters, headings)) >= _MOONCAKE


def _matches(headings: Sequence[str], role: str) -> list[int]:
    words = list(map(letters, headings))
    found = [index for index, word in enumerate(words) if _HEADINGS[role].fullmatch(word)]
    return found or ([words.index(_SPLITWISE[role])] if set(words) >= set(_SPLITWISE.values()) else [])


def letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
