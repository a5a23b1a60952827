"""A plan for someone who has no spec yet: it writes one, and runs it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from infer._api.planning.request import MAX_CHIPS, Price, Request
from infer._api.planning.verification import Verification
from infer._api.planning.writing import SEARCHES, Traits, called, chosen, deployments, has_small_chip, searches
from infer._api.spec import Spec, checked
from infer.compiler.intervals.setups import pools_of
from infer.compiler.questions.context import Progress, silent
from infer.compiler.questions.error_estimates import Intervals, intervals_of
from infer.compiler.questions.results import Results
from infer.compiler.search.goals import tied
from infer.compiler.search.refusals import needs_fp8_cache, stand_in
from infer.dsl.diagnostics import error
from infer.dsl.resolution.nodes import Node
from infer.dsl.text.formatter import formatted
from infer.dsl.text.source import Source

_MORE_CHIPS = 32


@attrs.frozen(eq=False)
class Plan:
    spec: str
    """The text that it ran, and the best layout as the deployment `chosen`."""
    results: Results
    """With the searches `aggregated` and `disaggregated`; for several chips, `aggregated_h100_sxm` and so on."""
    best: str | None
    """The search whose layout costs least, or None if none found anything."""
    verification: Verification | None = None
    """With `verify`: the `simulation` of that one, and the SLOs that it `misses`."""
    intervals: Intervals | None = None
    """For each metric of that layout, its 80% interval."""


def plan(
    model: str | os.PathLike[str],
    chip: str | Sequence[str],
    *,
    input: int | str,
    output: int | str,
    ttft: float | str | None = None,
    tpot: float | str | None = None,
    max_chips: int = 32,
    rate: float | str | None = None,
    concurrency: int | None = None,
    engine: str | None = None,
    weights: str | None = None,
    kv_cache: str | None = None,
    safe: bool = False,
    verify: bool = False,
    price: Price | Mapping[str, Price] | None = None,
    cached: float | str | None = None,
    prefix: int | str | None = None,
    prefixes: int | None = None,
    turns: int | None = None,
    pause: float | str | None = None,
    percentile: float | str | None = None,
    speculation: str = "auto",
) -> Plan:
    """The cheapest aggregated and disaggregated layouts that keep to the limits, on each chip.

    `model` is a name in the catalogue, a config.json or its folder, or a repository as org/name. A quantity is a
    number in its JSON unit, or text as in a spec: `tpot=0.025` or `tpot="25 ms"`. `price` is in USD for a chip and an
    hour, by name where there are several chips. The limits hold for the means, or for the `percentile` of requests;
    with `safe`, at the bad end of each interval. With `verify`, the best layout is also simulated. `speculation` is
    "auto" for the model's own MTP layers if it has any, "none", "mtp", "eagle" or a draft model in the catalogue.
    """
    load = {"input": input, "output": output, "rate": rate, "concurrency": concurrency}
    reuse = {"cached": cached, "prefix": prefix, "prefixes": prefixes, "turns": turns, "pause": pause}
    limits = {"ttft": ttft, "tpot": tpot, "percentile": percentile, "max_chips": max_chips}
    names = {"engine": engine, "weights": weights, "kv_cache": kv_cache, "speculation": speculation}
    given: dict[str, Any] = {**load, **reuse, **limits, **names}
    return planned(Request.of(model, safe, chip=chip, price=price, **given), verify=verify)


def planned(request: Request, path: Path | None = None, progress: Progress = silent, verify: bool = False) -> Plan:
    """The spec's own paths are written as seen from `path`."""

    def loaded(text: str) -> Spec:
        return checked(Source("<plan>", text, path), progress=progress)

    bases = {chip: called("one_pool", chip, request) for chip in request.chips}
    context = loaded(text := deployments(request, path))._context()
    nodes = [context.document.node(context.point(base)) for base in bases.values()]
    asked, request = request, _in_engines_formats(request, nodes)
    if nodes[0].at("model.vision") is not None and any(map(has_small_chip, nodes)):
        request = attrs.evolve(request, drops_tower=True)
    if (drafter := _drafter(request, nodes[0])) or request is not asked:
        context = loaded(text := deployments(request, path, drafter))._context()
    bare = context.evaluated(list(bases.values()))
    traits = {chip: Traits.of(bare[base]) for chip, base in bases.items()}
    if len(traits) > 1 and (unpriced := [chip for chip, own in traits.items() if not own.has_price]):
        advice = f"give it one, as in `--price {unpriced[0]}=2.50`"
        raise error(f"chips are compared by cost, and `{unpriced[0]}` has no price", help=advice)
    text += "".join(searches(request, chip, own) for chip, own in traits.items())
    spec = loaded(text)
    names = [called(search, chip, request) for chip in request.chips for search in SEARCHES]
    results = spec.compile(only=names, method="local")
    intervals = None
    if best := _better(results):
        text += chosen(request, best, results.searches[best].points[0].settings)
        context = results._context
        intervals = intervals_of(context.evaluated([best]), context.document.schema.metrics)[best]
    verification = Verification.of(spec, best, request) if verify and best else None
    return Plan(formatted(Source("<plan>", text)), results, best, verification, intervals)


def fewest_chips(request: Request, progress: Progress = silent) -> tuple[int | None, int]:
    """For a plan that found nothing: how many chips would keep to its limits, if any do, and the most that it tried."""
    most = min(_MORE_CHIPS * max(request.max_chips, 32), MAX_CHIPS)
    larger = planned(attrs.evolve(request, max_chips=most, minimizes_chips=True), progress=progress)
    if larger.best is None:
        return None, most
    return int(larger.results.searches[larger.best].points[0].objectives["chips"] or 0), most


def _in_engines_formats(request: Request, deployments: Sequence[Node]) -> Request:
    """With the formats that the servers will have, where an engine lacks the ones that were asked for or assumed."""
    if request.kv_cache is None and any(map(needs_fp8_cache, deployments)):
        request = attrs.evolve(request, kv_cache="fp8")
    weights, *others = {stand_in(request.weights, engine) for node in deployments for _, _, engine in pools_of(node)}
    return attrs.evolve(request, weights=weights) if weights and not others else request


def _drafter(request: Request, deployment: Node) -> str | None:
    if request.speculation == "auto":
        return "mtp" if deployment.number("model.mtp_layers") > 0 else None
    return None if request.speculation == "none" else request.speculation


def _better(results: Results) -> str | None:
    """Of equals the first, so that two pools are never chosen for the last bits of a cost."""
    signed = {
        name: float(search.points[0].objectives[objective.name] or 0) * (1 if objective.goal == "minimize" else -1)
        for name, search in results.searches.items()
        for objective in search.objectives
        if search.points
    }
    return min(signed, key=lambda name: float(tied(np.array(signed[name]))), default=None)
