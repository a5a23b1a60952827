"""An explanation, as sections."""

from collections.abc import Iterator, Mapping, Sequence

from infer._render import fleets
from infer._render.sections import Column, Line, Section, column, counted, readable
from infer.compiler.questions.explanations.breakdown import StepTime, TierUse
from infer.compiler.questions.explanations.caching import SHOWN
from infer.compiler.questions.explanations.explanation import Explanation
from infer.compiler.questions.explanations.sensitivities import Neighbour, Sensitivity
from infer.compiler.questions.fleets import FleetExplanation

_HEADLINE = ("chips", "running", "ttft", "tpot", "speed", "throughput", "cost", "bound")
_USES = ("capacity", "weights", "kv_cache", "workspace", "withheld", "free")
_LEAST_SHOWN = 0.005
"""In percent. Less would print as zero."""


def sections(explanation: Explanation | FleetExplanation) -> Iterator[Section]:
    if isinstance(explanation, FleetExplanation):
        yield from fleets.explanation_sections(explanation)
        return
    metrics, decode, prefill = explanation.metrics, explanation.decode, explanation.prefill
    if metrics["fits"]:
        yield Section(explanation.name, [column(name, [metrics[name]], explanation.units[name]) for name in _HEADLINE])
    else:
        yield Section(explanation.name, lines=[Line(f"It does not fit: {metrics['why']}", "warning")])
    if decode:
        size = f"a batch of {readable(decode.sequences)} at a context of {readable(decode.context, 'tok')}"
        yield _step(f"A decode step, {size}", decode, list(_step_to_tpot(explanation, decode)))
    if prefill:
        yield _step(f"A prefill step, {readable(prefill.prompt_tokens, 'tok')} of one prompt", prefill)
    if explanation.memory:
        yield _memory(explanation.memory)
    if explanation.caching:
        yield _caching(explanation)
    for title, is_fitted in (("1% more of a field", False), ("1% more of a fitted coefficient", True)):
        if rows := [row for row in explanation.sensitivities if row.fitted == is_fitted]:
            yield _sensitivities(title, rows)
    if neighbours := [row for row in explanation.neighbours if _is_visible(row.changes, 100)]:
        yield _neighbours(neighbours)
    if explanation.notes:
        yield Section(lines=[Line(f"Note: {note}", "warning") for note in explanation.notes])


def _step(title: str, step: StepTime, lines: Sequence[Line] = ()) -> Section:
    times = [*(operation.time for operation in step.operations), step.time]
    splits = [*(operation.causes for operation in step.operations), step.causes]
    columns = [
        Column("operation", [*(operation.name for operation in step.operations), "all"]),
        Column("time", [readable(time, "s") for time in times], is_numeric=True),
        _shares("share", times, step.time),
        *(_shares(cause, [split[cause] for split in splits], step.time) for cause in step.causes),
    ]
    return Section(title, columns, lines)


def _shares(heading: str, parts: Sequence[float], whole: float) -> Column:
    return Column(heading, [f"{part / whole:.1%}" if part else "" for part in parts], is_numeric=True)


def _step_to_tpot(explanation: Explanation, step: StepTime) -> Iterator[Line]:
    gain, tpot = (float(explanation.metrics[name] or 0) for name in ("tokens_per_step", "tpot"))
    if gain > 1:
        yield Line(f"A step gains {readable(gain)} tokens, so a token takes {readable(step.time / gain, 's')}.")
    if tpot > 1.005 * step.time / gain:
        causes = "other requests' prefills" + (", or drafts beyond a short reply's end" if gain > 1 else "")
        yield Line(f"Serving adds {readable(tpot - step.time / gain, 's')} to each token, chiefly {causes}.")


def _memory(tiers: Sequence[TierUse]) -> Section:
    uses = [Column(use, [readable(getattr(tier, use), "B") for tier in tiers], is_numeric=True) for use in _USES]
    return Section("Memory of the fullest chip", [Column("tier", [tier.name for tier in tiers]), *uses])


def _caching(explanation: Explanation) -> Section:
    options = explanation.caching
    columns = [column(name, [each.metrics[name] for each in options], explanation.units[name]) for name in SHOWN]
    unpriced = Line("More memory costs nothing here, unless its tier has a `price`.", "faint")
    return Section("The prefix cache", [Column("with", [each.name for each in options]), *columns], [unpriced])


def _sensitivities(title: str, rows: Sequence[Sensitivity]) -> Section:
    shown = [row for row in rows if _is_visible(row.effects, 1)]
    columns = [
        Column("field", [row.field + ("" if row.smooth else " *") for row in shown]),
        Column("now", [readable(row.value, row.unit) for row in shown], is_numeric=True),
        *_percentages([row.effects for row in shown], 1),
    ]
    lines = []
    if not all(row.smooth for row in shown):
        lines.append(Line("* Only the trend: within that 1% it moves in steps, or turns a corner.", "faint"))
    if len(rows) > len(shown):
        hidden = counted(len(rows) - len(shown), "smaller effect")
        lines.append(Line(f"`infer explain --format json` also lists {hidden}.", "faint"))
    return Section(title, columns if shown else (), lines)


def _neighbours(rows: Sequence[Neighbour]) -> Section:
    columns = [
        Column("field", [row.field for row in rows]),
        Column("now", [readable(row.value) for row in rows], is_numeric=True),
        Column("instead", [readable(row.neighbour) for row in rows], is_numeric=True),
        *_percentages([row.changes for row in rows], 100),
    ]
    return Section("The nearest whole numbers that fit", columns, keys=3)


def _is_visible(effects: Mapping[str, float], scale: float) -> bool:
    return scale * max(map(abs, effects.values())) >= _LEAST_SHOWN


def _percentages(rows: Sequence[Mapping[str, float]], scale: float) -> Iterator[Column]:
    for metric in rows[0] if rows else ():
        percents = (scale * row[metric] for row in rows)
        yield Column(metric, [f"{p:+.2f}%" if abs(p) >= _LEAST_SHOWN else "" for p in percents], is_numeric=True)
