"""Which sets of classes each pool may serve together."""

import itertools
from collections.abc import Iterator

import attrs
import numpy as np

from infer.compiler.fleets.capacity import Capacities, Cut
from infer.compiler.fleets.problem import Day, Flags, Floats, Indices
from infer.compiler.fleets.program import Mode, Plan, Program

MAX_CHOICES = 160
"""Up to this many modes over all pools and periods, the solver chooses among every set of classes in each period."""
_FEW_CLASSES = 3  # Beyond this many on a pool, a large fleet tries only nested sets.
_PACES = 6  # The most nested sets on a pool.
_COARSE_PERIODS = 4
EXACT_GAP, _LARGE_GAP = 1e-4, 5e-3


def program_of(capacities: Capacities, weights: Floats) -> tuple[Program, float | None]:
    """The program, and for a large fleet a lower bound on the cost that holds whatever modes its pools have."""
    problem, counts = capacities.pools.problem, capacities.eligible.sum(axis=1).tolist()
    day = problem.day
    if sum(2**count - 1 for count in counts if count > 1) * len(day.weights) <= MAX_CHOICES:
        return Program(problem, day, weights, _modes(capacities, day, max(counts)), EXACT_GAP), None
    coarse = _coarser(day, capacities.work.max(axis=0))
    relaxed = Program(problem, coarse, weights, _modes(capacities, coarse, _FEW_CLASSES), _LARGE_GAP, is_whole=False)
    plan = relaxed.solve()
    daily = [_mode(mode.pool, mode.admitted, mode.cuts[0], day) for mode in _settled(relaxed, plan)]
    return Program(problem, day, weights, daily, _LARGE_GAP), plan.cost if plan else 0.0


def _settled(program: Program, plan: Plan | None) -> list[Mode]:
    """One mode for each pool, by diving: the dearest pool that the linear program splits keeps its best part only."""
    while plan is not None:
        used = list(dict.fromkeys(mode for mode, _ in plan.modes))
        costs = np.einsum("ps,pst,t->p", program.weights, plan.units, program.day.weights)
        split = [pool for pool in np.argsort(-costs) if sum(mode.pool == pool for mode in used) > 1]
        if not split:
            return list({mode.pool: mode for mode in (*program.modes, *used)}.values())
        own, others = ([mode for mode in program.modes if (mode.pool == split[0]) == it] for it in (True, False))
        branches = [attrs.evolve(program, modes=[*others, mode]) for mode in own if mode in used]
        solved = [(branch, branch.solve()) for branch in branches]
        program, plan = min(solved, key=lambda pair: pair[1].cost if pair[1] else np.inf)
    return list({mode.pool: mode for mode in program.modes}.values())


def _modes(capacities: Capacities, day: Day, few: int) -> list[Mode]:
    """Each pool's modes, with the one that admits all of its classes last."""
    eligible = capacities.eligible
    strictness = capacities.strictness() if eligible.sum(axis=1).max() > few else np.zeros(eligible.shape)
    sets = [
        (pool, admitted, leaders)
        for pool, own in enumerate(eligible)
        for admitted, leaders in (_subsets(own) if own.sum() <= few else _nested(own, strictness[pool]))
    ]
    paces = sorted({(pool, leader) for pool, _, leaders in sets for leader in leaders})
    pools, leaders = np.array(paces).T
    cuts = dict(zip(paces, capacities.first_cuts(pools, leaders, eligible[pools]), strict=True))
    modes = []
    for pool, admitted, own in sets:
        first = [cut for leader in own for cut in cuts[pool, leader]]
        if len(own) < admitted.sum():  # The others have no cuts of their own, so the leader's must cover them.
            first = [Cut(np.maximum(cut.needs, capacities.alone[pool] @ cut.gives), cut.gives) for cut in first]
        modes.append(_mode(pool, admitted, first, day))
    return modes


def _mode(pool: int, admitted: Flags, cuts: list[Cut], day: Day) -> Mode:
    return Mode(pool, admitted, [list(cuts) for _ in day.weights], np.zeros(len(day.weights), np.int64))


def _subsets(eligible: Flags) -> Iterator[tuple[Flags, list[int]]]:
    classes = np.flatnonzero(eligible).tolist()
    for size in range(1, len(classes) + 1):
        for subset in itertools.combinations(classes, size):
            yield np.isin(np.arange(len(eligible)), subset), list(subset)


def _nested(eligible: Flags, strictness: Floats) -> Iterator[tuple[Flags, list[int]]]:
    """A leader, which sets the pool's pace, with all classes that are no stricter."""
    rising = [traffic for traffic in np.argsort(strictness, kind="stable").tolist() if eligible[traffic]]
    leaders = list({strictness[traffic]: traffic for traffic in rising}.values())
    for position in np.unique(np.linspace(len(leaders) - 1, 0, _PACES).round().astype(int)):
        yield eligible & (strictness <= strictness[leaders[position]]), [leaders[position]]


def _coarser(day: Day, work: Floats) -> Day:
    """The busiest period, and the means of groups of the others. A plan for the whole day also serves this one."""
    busiest, *others = np.argsort(-work @ day.demand, kind="stable")
    groups: list[Indices] = [
        np.array([busiest]),
        *filter(len, np.array_split(np.array(others, int), _COARSE_PERIODS - 1)),
    ]
    demand = np.stack([day.demand[:, group].mean(axis=1) for group in groups], axis=1)
    return Day(demand, np.array([day.weights[group].sum() for group in groups]))
