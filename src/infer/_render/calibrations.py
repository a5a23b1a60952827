"""A calibration's report."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from infer._render.sections import Line, Section, column, counted, listing, readable

if TYPE_CHECKING:
    from infer._api.calibration import Calibration
    from infer.compiler.calibration.errors import Errors

_MOST_CHANGES = 30
_SHOWN_CHANGE = 1.01


def sections(calibration: "Calibration") -> Iterator[Section]:
    stages = {"before": calibration.before, "after": calibration.after}
    stages |= {f"on {what} left out": errors for what, errors in calibration.left_out.items()}
    yield _errors(f"Median and 90th percentile errors on {counted(calibration.runs, 'run')}", stages)
    if any(calibration.elsewhere.values()):
        rows = {f"with {what}": changes for what, changes in calibration.elsewhere.items()}
        yield _errors("How far other predictions on these chips move", rows)
    if calibration.files:
        yield _scores(calibration)
    yield _moves(calibration)


def _errors(title: str, rows: Mapping[str, "Errors"]) -> Section:
    columns = [column("", rows)]
    for metric in next(iter(rows.values())):
        columns.append(column(metric, [min(errors[metric].median, 99.0) for errors in rows.values()], "%"))
        columns.append(column("p90", [min(errors[metric].p90, 99.0) for errors in rows.values()], "%"))
    return Section(title, columns)


def _scores(calibration: "Calibration") -> Section:
    rows = [(file, metric, score) for file, scores in calibration.files.items() for metric, score in scores.items()]
    columns = [column("file", [file for file, _, _ in rows]), column("metric", [metric for _, metric, _ in rows])]
    for name in ("median", "p90", "inside"):
        columns.append(column(name, [min(getattr(score, name), 99.0) for _, _, score in rows], "%"))
    columns.append(column("high / low", [score.width for _, _, score in rows]))
    return Section("Left-out runs: their errors, and the share inside the 80% interval", columns, keys=2)


def _moves(calibration: "Calibration") -> Section:
    """Every coefficient that moved, whether or not the runs single it out."""
    changes = {found: max(found.after / found.before, found.before / found.after) for found in calibration.coefficients}
    moved = sorted((found for found in changes if changes[found] >= _SHOWN_CHANGE), key=lambda found: -changes[found])
    rows = [
        (c.block, c.name, readable(c.before, c.unit), readable(c.after, c.unit), readable(c.determined))
        for c in moved[:_MOST_CHANGES]
    ]
    lines = [Line(f"... and {len(moved) - len(rows)} that moved less", "faint")] if moved[len(rows) :] else []
    lines.append(Line(f"{counted(len(changes) - len(moved), 'coefficient')} moved by under 1%.", "faint"))
    return listing("Coefficients that moved", ("block", "field", "before", "after", "determined"), rows, lines, keys=2)
