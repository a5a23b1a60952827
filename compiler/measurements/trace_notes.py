"""Signs that a trace's columns, although they can be read, may not mean what their headings suggest."""

from collections.abc import Iterator

import numpy as np

from infer.compiler.measurements.trace_columns import Columns, letters, positions

FEWEST_FOR_A_RATE = 20
_COUNTS = ("numrequests", "nummodelrequests", "nrequests", "requestcount")
_IMAGES = ("numimages", "nimages", "imagecount", "images")
_COUNTED_APART = {
    "cachereadinputtokens": "input",  # Anthropic's API.
    "cachecreationinputtokens": "input",
    "thoughtstokencount": "output",  # Gemini's.
}


def doubts(name: str, columns: Columns) -> Iterator[str]:
    for heading in columns.headings:
        if letters(heading) in _COUNTS:
            yield f"Each row of {name} is taken as one request, whatever its `{heading}`. A sum of several is too long."
        if letters(heading) in _IMAGES:
            yield f"`{heading}` in {name} is not used. If the input leaves them out, set `workload.images` to its mean."
        if side := _COUNTED_APART.get(letters(heading)):
            yield f"`{heading}` in {name} is not used. If the {side} leaves those tokens out, add them to it."
    times = columns.times
    if times is None or columns.are_dates or len(times) < FEWEST_FOR_A_RATE:
        return
    # A log that is written as requests end goes back as often, but only by a small part of its span.
    first = times[:10_000]
    steps = np.diff(first)
    if min(np.mean(steps < 0), np.mean(steps > 0)) > 0.25 and np.abs(steps).mean() > 0.05 * np.ptp(first):
        heading = columns.headings[positions(columns.headings, timed=True)["time"]]
        yield f"`{heading}` in {name} is in no order. It is taken as each arrival, and must not be a duration or a gap."
