"""Signs that a trace's columns, although they can be read, may not mean what their headings suggest."""

import re
from collections.abc import Iterator

import numpy as np

from infer.compiler.measurements.trace_columns import Columns, letters, positions

FEWEST_FOR_A_RATE = 20
_SAMPLE = 10_000
_CROWDED = 20
"""Requests for each distinct time. Mooncake's traces, which are published with a coarse clock, have fewer."""
_APART = "{0} is not used. If the {1} leaves those tokens out, add them to it."
_UNREAD = {
    r"(num|n|total)?(model)?(requests|reqs|calls|invocations)|(request|req|call|invocation)?count|n|weight|frequency": (
        "{0} is not used: each row is taken as one request. Repeat a row that stands for several, and split a sum."
    ),
    r"(num|n)?images|imagecount": "{0} is not used. If the input leaves them out, set `workload.images` to its mean.",
    # Anthropic's API and Bedrock count these beside the input, and OpenAI's, Gemini's and DeepSeek's within it.
    r".*cache(read|write|creation)(input)?token(s|count)": _APART.format("{0}", "input"),
    r".*(cached|cachehit).*(tokens?|count|len|length)|.*tokenscached|cached|(prompt|input)tokensdetails": (
        "{0} is not used. To skip cached tokens, set `workload.cached` to their share of the input."
    ),
    r".*thoughtstokencount": _APART.format("{0}", "output"),  # Gemini's.
}
"""Notes, by the `letters` of the headings that get them."""


def doubts(name: str, columns: Columns) -> Iterator[str]:
    for heading in columns.headings:
        for pattern, note in _UNREAD.items():
            if re.fullmatch(pattern, letters(heading)[-100:]):
                yield note.format(f"`{heading}` in {name}")
    for role, at in positions(columns.headings, timed=columns.times is not None).items():
        heading = columns.headings[at]
        if doubt := _of_times(columns) if role == "time" else _of_lengths(letters(heading), columns):
            yield f"`{heading}` in {name} {doubt}"


def _of_lengths(word: str, columns: Columns) -> str | None:
    if word in ("prefill", "decode"):
        return f"is taken as tokens, and must not be a duration. Name it `{word}_tokens` to say so."
    first = columns.inputs[:_SAMPLE]
    is_round = np.all((first % 1000 == 0) | (first % 1024 == 0))
    if re.fullmatch("n?context(len|length|size)?", word) and (is_round or (len(first) > 1 and not np.ptp(first))):
        return "is taken as each prompt's length, but looks like a model's limit. Name the prompts' column `input`."
    return None


def _of_times(columns: Columns) -> str | None:
    assert columns.times is not None
    first = columns.times[:_SAMPLE]
    distinct = len(np.unique(first))
    if distinct == 1 < len(first) or len(first) >= _CROWDED * distinct:
        return (
            f"gives {len(first) / distinct:,.0f} requests the same time, so they arrive at once. If a spreadsheet or a "
            "log rounded the times, export them with all of their digits."
        )
    if columns.are_dates or len(first) < FEWEST_FOR_A_RATE:
        return None
    # A log that is written as requests end goes back as often, but only by a small part of its span.
    steps = np.diff(first)
    if min(np.mean(steps < 0), np.mean(steps > 0)) > 0.25 and np.abs(steps).mean() > 0.05 * np.ptp(first):
        return "is in no order. It is taken as each arrival, and must not be a duration or a gap."
    return None
