"""Explains one deployment: its metrics, step times, memory use and sensitivities."""

from collections.abc import Mapping

import attrs

from infer.compiler.metrics.declared import METRICS
from infer.compiler.questions.cache_notes import cache_notes
from infer.compiler.questions.context import Context
from infer.compiler.questions.display import Displayed
from infer.compiler.questions.explanations.breakdown import StepTime, TierUse, breakdown, padding_notes
from infer.compiler.questions.explanations.caching import CacheOption, cache_options
from infer.compiler.questions.explanations.knobs import knobs_of
from infer.compiler.questions.explanations.sensitivities import Neighbour, Sensitivity, neighbours, sensitivities
from infer.compiler.questions.load_notes import load_notes
from infer.compiler.questions.notes import notes_on, unreached_chip_notes
from infer.compiler.runtime.evaluated import Cell, Points, evaluate_all
from infer.dsl.resolution.points import Point

_WATCHED = ("tpot", "ttft", "throughput", "cost")


@attrs.frozen(kw_only=True)
class Explanation(Displayed):
    """What `infer explain` prints, in the JSON units. A deployment that does not fit has only metrics and memory."""

    name: str
    metrics: Mapping[str, Cell]
    units: Mapping[str, str]
    decode: StepTime | None
    prefill: StepTime | None
    memory: tuple[TierUse, ...]
    sensitivities: tuple[Sensitivity, ...] = ()
    """The largest first, as are `neighbours`."""
    neighbours: tuple[Neighbour, ...] = ()
    caching: tuple[CacheOption, ...] = ()
    """Where the hit rate follows from the traffic: the deployment as it is, and with more cache or a router."""
    notes: tuple[str, ...]


def explained(context: Context, name: str, point: Point) -> Explanation:
    document = context.document
    node, declared = document.node(point), document.schema.metrics
    context.progress("Compiling", 0, None)
    (here,) = evaluate_all([Points(node)])
    metrics = here.metrics(declared.values())
    decode, prefill, memory = breakdown(here.points) if here.in_range[0] else (None, None, ())
    explanation = Explanation(
        name=name,
        metrics=metrics,
        units={metric.name: metric.unit for metric in declared.values()},
        decode=None,
        prefill=None,
        memory=memory,
        notes=(
            *notes_on([(name, node)]),
            *load_notes([(name, here)]),
            *cache_notes({name: here}),
            *unreached_chip_notes([(name, node)], document),
        ),
    )
    if not metrics["fits"]:
        return explanation

    added = [m.name for m in declared.values() if m not in METRICS and m.type == "number" and not m.always]
    watched = [metric for metric in (*_WATCHED, *added) if metrics[metric]]
    context.progress("Computing sensitivities", 0, None)
    knobs = knobs_of(document, point)
    return attrs.evolve(
        explanation,
        decode=decode,
        prefill=prefill,
        notes=(*explanation.notes, *padding_notes(here.points)),
        caching=cache_options(document, point),
        sensitivities=sensitivities([knob for knob in knobs if not knob.is_whole], here, watched),
        neighbours=neighbours([knob for knob in knobs if knob.is_whole], here, watched),
    )
