"""Chooses how a search runs, and runs it."""

from collections.abc import Callable

from infer.compiler.fleets.blocks import is_fleet
from infer.compiler.fleets.evaluated import MAX_FLEETS
from infer.compiler.search import compass, starts
from infer.compiler.search.archive import Archive
from infer.compiler.search.driver import optimize
from infer.compiler.search.enumeration import enumerated, narrowed
from infer.compiler.search.problem import Problem, Scores
from infer.compiler.search.space import Space
from infer.dsl.diagnostics import error
from infer.dsl.resolution.questions import MAX_ROWS
from infer.dsl.text.source import Span

ENUMERATED_UP_TO = 100_000
_FLEETS_ENUMERATED = 300
_BOUNDED_BELOW = 10 * MAX_ROWS
_TOO_MANY = "use `--method local`, or shorten its ranges"


def chosen(method: str, space: Space, span: Span) -> str:
    """Past enumeration, `auto` takes descent for continuous knobs that move together, and else local search."""
    size = space.size
    if _solves_fleets(space):
        if method == "gradient" or (method == "exhaustive" and (size or 0) > MAX_FLEETS):
            message = f"a fleet has no gradient, and at most {MAX_FLEETS:,} of them are enumerated"
            raise error(message, span, help="use `--method local`")
        if method == "auto":
            return "exhaustive" if size is not None and size <= _FLEETS_ENUMERATED else "local"
    if method == "auto" and size is not None and size <= ENUMERATED_UP_TO:
        return "exhaustive"
    if method == "auto":
        return "gradient" if space.is_coupled else "local"
    if method == "exhaustive" and size is None:
        axis = space.knobs[space.continuous[0]].numbers
        advice = "use `--method gradient`, or list its values with `steps(first, last, count)`"
        raise error(
            f"`{axis.name}` is continuous, so it cannot be enumerated", axis.placeholder.value.span, help=advice
        )
    if method == "exhaustive" and size is not None and size >= _BOUNDED_BELOW:
        message = f"this search has {size:,} points, and `exhaustive` takes fewer than {_BOUNDED_BELOW:,}"
        raise error(message, span, help=_TOO_MANY)
    return method


def run(
    method: str, problem: Problem, on_progress: Callable[[int, int | None], None], span: Span | None = None
) -> tuple[Scores, int]:
    """The scores of the best points, among others, and the number of evaluations.

    `on_progress` is called with the points evaluated so far, and their total if that is known.
    """
    archive = Archive(problem, lambda done: on_progress(done, None))
    if method == "exhaustive":
        boxes = narrowed(archive)
        if (left := int(boxes.sizes.sum())) > MAX_ROWS:
            message = f"bounds leave {left:,} of this search's points, and `exhaustive` evaluates at most {MAX_ROWS:,}"
            raise error(message, span, help=_TOO_MANY)
        scores = enumerated(problem, boxes, archive.scores, lambda done: on_progress(done, left))
        return scores, archive.evaluations + left
    if _solves_fleets(problem.space):
        scores = compass.searched(problem, lambda done: on_progress(done, None))
        return scores, len(scores)
    descends = method == "gradient"
    optimize(archive, starts.by_descent(archive) if descends else starts.by_sampling(archive), descends)
    return archive.scores, archive.evaluations


def _solves_fleets(space: Space) -> bool:
    return any(is_fleet(node) for variant in space.variants for node in variant.nodes)
