"""A plan for someone who has no spec yet: it writes one, and runs it."""

import os
from pathlib import Path

import attrs

from infer._api.planning.request import Request
from infer._api.planning.verification import Verification
from infer._api.planning.writing import Traits, deployments, searches
from infer._api.spec import checked
from infer.compiler.questions.context import Progress, silent
from infer.compiler.questions.results import Results
from infer.dsl.text.source import Source

SEARCHES = ("aggregated", "disaggregated")


@attrs.frozen(eq=False)
class Plan:
    spec: str
    """The text that it ran."""
    results: Results
    """With the searches `aggregated` and `disaggregated`."""
    best: str | None
    """The one of the two that costs less, or None if neither found anything."""
    verification: Verification | None = None
    """With `verify`: the `simulation` of that one, and the SLOs that it `misses`."""


def plan(
    model: str | os.PathLike[str],
    chip: str,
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
) -> Plan:
    """The cheapest aggregated and disaggregated layouts that keep to the limits.

    `model` is a name in the catalogue, a config.json or its folder, or a repository as org/name. A quantity is a
    number in its JSON unit, or text as in a spec: `tpot=0.025` or `tpot="25 ms"`. With `safe`, the limits hold at
    the bad end of each interval. With `verify`, the better layout is also simulated.
    """
    lengths = {"input": input, "output": output, "rate": rate, "concurrency": concurrency}
    names = {"engine": engine, "weights": weights, "kv_cache": kv_cache}
    request = Request.of(model, safe, chip=chip, ttft=ttft, tpot=tpot, max_chips=max_chips, **lengths, **names)
    return planned(request, verify=verify)


def planned(request: Request, path: Path | None = None, progress: Progress = silent, verify: bool = False) -> Plan:
    """The spec's own paths are written as seen from `path`."""
    text = deployments(request, path)
    bare = checked(Source("<plan>", text, path), progress=progress)._context().evaluated(["one_pool"])
    text += searches(request, Traits.of(bare["one_pool"]))
    spec = checked(Source("<plan>", text, path), progress=progress)
    results = spec.compile(only=SEARCHES, method="local")
    best = _better(results)
    return Plan(text, results, best, Verification.of(spec, best, request) if verify and best else None)


def _better(results: Results) -> str | None:
    signed = {
        name: float(search.points[0].objectives[objective.name] or 0) * (1 if objective.goal == "minimize" else -1)
        for name, search in results.searches.items()
        for objective in search.objectives
        if search.points
    }
    return min(signed, key=signed.__getitem__, default=None)
