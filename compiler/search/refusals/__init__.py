"""Settings that have figures, and that the engine has no way to start with.

A stated deployment keeps its figures as a what-if, with a note. A search never picks one. What leaves a deployment
without figures is a `Limit` (lowering/loading.py).
"""

from collections.abc import Iterator, Mapping

from infer.compiler.fleets.blocks import deployments_in
from infer.compiler.intervals.setups import pools_of
from infer.compiler.search.refusals.attention_ranks import of_attention_ranks
from infer.compiler.search.refusals.conditions import Departure, Rule
from infer.compiler.search.refusals.context_parallelism import of_context
from infer.compiler.search.refusals.kernels import (
    needs_fp8_cache,
    of_chip,
    of_formats,
    of_stand_ins,
    of_super_blocks,
    of_techniques,
    stand_in,
)
from infer.compiler.search.refusals.layouts import of_handoff, of_layout, of_placement, of_slices
from infer.compiler.search.refusals.memory import of_chunk, of_free_fraction, of_headroom
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Apply, Input, Term, apply

__all__ = ["departures", "needs_fp8_cache", "never_picked", "refusals", "stand_in"]


def refusals(subject: Node) -> Mapping[str, Term]:
    """For each reason that may apply to a deployment or a fleet, the condition under which it does."""
    found: dict[str, Term] = {}
    for deployment in deployments_in(subject):
        for applies, reason in _of_deployment(deployment):
            if applies is not False:
                found[reason] = apply("or", found.get(reason, False), applies)
    return found


def departures(deployment: Node) -> Iterator[Departure]:
    """Settings that start, and run otherwise than they are priced."""
    for at, chip, engine in pools_of(deployment):
        yield from of_attention_ranks(deployment, at, chip, engine)
        yield from of_placement(deployment, at, chip, engine)
        yield from of_chunk(deployment, at, chip, engine)
        yield of_headroom(deployment, at, chip, engine)
        yield from of_stand_ins(deployment, engine)
        yield from of_super_blocks(deployment, engine)


def never_picked(subject: Node) -> dict[str, Term]:
    """The `refusals`, and those `departures` that depend on what the search varies."""
    found = dict(refusals(subject))
    for deployment in deployments_in(subject):
        for applies, reason, *_ in departures(deployment):
            if isinstance(applies, Input | Apply):
                found[reason] = apply("or", found.get(reason, False), applies)
    return found


def _of_deployment(deployment: Node) -> Iterator[Rule]:
    for at, chip, engine in pools_of(deployment):
        yield from of_chip(deployment, at, chip, engine)
        yield from of_formats(deployment, chip, engine)
        yield from of_techniques(deployment, at, engine)
        yield from of_layout(deployment, at, chip, engine)
        yield from of_context(deployment, at, chip, engine)
        yield from of_slices(deployment, at, chip, engine)
        yield of_free_fraction(deployment, at, engine)
    yield from of_handoff(deployment)
