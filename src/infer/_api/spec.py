"""Loading a spec, and what can be asked of it."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from infer.compiler.questions.context import Context, Progress, silent
from infer.compiler.questions.results import Results, compile_document, run_searches
from infer.compiler.registry import Registry
from infer.dsl.diagnostics import error
from infer.dsl.document import Document
from infer.dsl.resolution.points import Point
from infer.dsl.text.source import Source, UnreadableError

if TYPE_CHECKING:  # Methods import these stages as they need them, so that a plain compile starts sooner.
    from infer._api.function import Function
    from infer.compiler.questions.explanations.explanation import Explanation
    from infer.compiler.questions.fleets import FleetExplanation
    from infer.compiler.simulation.fleets import FleetSimulation
    from infer.compiler.simulation.report import Simulation

Overrides = Mapping[str, str | float | bool]


class Spec:
    """A checked spec. `load` and `loads` make one."""

    def __init__(self, document: Document, registry: Registry, progress: Progress = silent) -> None:
        self._document, self._registry, self._progress = document, registry, progress

    def compile(self, *, only: str | Iterable[str] = (), method: str = "auto") -> Results:
        """Evaluate its deployments, fleets, searches, tables and assertions, or `only` those with these names."""
        return compile_document(self._context(), [only] if isinstance(only, str) else list(only), method)

    def function(self, name: str, *, smooth: bool = False, xla: bool = False, intervals: bool = False) -> "Function":
        """A deployment, or a search's result, as a pure JAX function from {field path: value} to {metric: array}.

        The `smooth` model rounds nothing to whole sequences, chunks or layers, so its slopes show trends, as `explain`
        does. With `xla`, the formulas are compiled into the caller's program, and not called back on the host. With
        `intervals`, it also gives ends such as `high(tpot)`.
        """
        from infer._api.function import Function
        from infer.compiler.questions.fleets import names_a_fleet

        context, point = self._subject(name)
        if names_a_fleet(context, name):
            advice = "its counts are whole numbers; sweep it in a `table`, or read the slopes that `explain` gives"
            raise error(f"`{name}` is a fleet, which has no gradient", help=advice)
        return Function(context.document, point, smooth, xla, intervals)

    def explain(self, name: str, *, method: str = "auto") -> "Explanation | FleetExplanation":
        """Where the time, memory or money of a deployment, a fleet or a search's result go, and what would help."""
        from infer.compiler.questions.explanations.explanation import explained
        from infer.compiler.questions.fleets import fleet_explained, names_a_fleet

        context, point = self._subject(name, method)
        return fleet_explained(context, name) if names_a_fleet(context, name) else explained(context, name, point)

    def export(
        self,
        name: str,
        *,
        to: str,
        form: str = "script",
        model: str | None = None,
        draft_model: str | None = None,
        method: str = "auto",
    ) -> str:
        """What starts a deployment, a fleet's pools or a search's result on the engine `to`.

        `form` is the packaging: "script", "kubernetes", "dynamo", "llm-d" or "benchmark".
        `model` and `draft_model` name checkpoints, where the spec's `source` is not the one to serve.
        """
        from infer._api.export import Export, subjects

        export = Export.of(self._registry, to, form, model, draft_model)
        context, point = self._subject(name, method)
        declared = self._document.find(name, *self._document.schema.subjects, "search").word.span
        return export.text(context.document, declared, subjects(name, context.document.node(point), declared))

    def simulate(
        self,
        name: str,
        *,
        requests: int | None = None,
        seed: int = 0,
        trace: str | os.PathLike[str] | None = None,
        lengths_only: bool = False,
        speedup: float = 1.0,
        priority: float | str = 0.0,
        limits: Mapping[str, float | str] | None = None,
        method: str = "auto",
    ) -> "Simulation | FleetSimulation":
        """Send requests through the scheduler of a deployment, or of a search's result, as `infer simulate` does.

        A fleet replays its busiest period. `limits` on `ttft`, `tpot` and `latency` are seconds, or text with a unit:
        `{"ttft": "500 ms"}`.
        """
        from infer._api.simulate import options
        from infer.compiler.questions.fleets import names_a_fleet, solved_in
        from infer.compiler.simulation.fleets import simulated
        from infer.compiler.simulation.simulate import Simulator

        asked = options(requests, seed, trace, not lengths_only, speedup, priority, limits or {})
        context, point = self._subject(name, method)
        if names_a_fleet(context, name):
            return simulated(name, solved_in(context, name), asked, self._progress)
        return Simulator(name, context.document.node(point), asked, self._progress).simulate()

    def _context(self) -> Context:
        return Context(self._document, self._progress)

    def _subject(self, name: str, method: str = "auto") -> tuple[Context, Point]:
        """A deployment or a fleet by name, or the result of a search, which this runs."""
        declaration, context = self._document.find(name, *self._document.schema.subjects, "search"), self._context()
        searches = run_searches(context, self._document.search_order([name]), method)
        if name in searches and len(searches[name].points) != 1:
            several = "it has one for each swept value" if searches[name].parts else "it is a frontier of several"
            raise error(
                f"the search `{name}` gives no one deployment: {searches[name].why or several}", declaration.word.span
            )
        if why := context.why_absent(name):
            raise error(f"there is no deployment `{name}`: {why}", declaration.word.span)
        return context, context.point(name)


def load(path: str | os.PathLike[str], *, set: Overrides | None = None, plugins: Iterable[object] = ()) -> Spec:
    """Read and check a spec. Raises `SpecError` with everything that is wrong in it.

    `set` overrides lets and fields as `--set` does: `{"serve.batch": 8, "chip.price": "3 USD/h"}`.
    `plugins` are modules to use beside the installed plugins.
    """
    return checked(read_source(Path(path)), _settings(set), plugins)


def loads(text: str, *, set: Overrides | None = None, plugins: Iterable[object] = ()) -> Spec:
    """As `load`, from text. Its paths are relative to the working folder."""
    return checked(Source("<text>", text), _settings(set), plugins)


def read_source(path: Path) -> Source:
    try:
        return Source.given(path)
    except UnreadableError as problem:
        meant = f"{path}.infer"
        advice = f"did you mean `{meant}`?" if os.path.isfile(meant) else None  # noqa: PTH113 (this one never raises)
        raise error(f"cannot read {path}: {problem}", help=advice) from None


def checked(
    source: Source, settings: Iterable[str] = (), plugins: Iterable[object] = (), progress: Progress = silent
) -> Spec:
    found = registry(*plugins)
    return Spec(Document(source, found.language, settings), found, progress)


@functools.cache
def registry(*plugins: object) -> Registry:
    return Registry.load(plugins)


def _settings(overrides: Overrides | None) -> list[str]:
    spelled = {
        name: str(value).lower() if isinstance(value, bool) else value for name, value in (overrides or {}).items()
    }
    return [f"{name} = {value}" for name, value in spelled.items()]
