"""A solved fleet's pools as plain deployments, for export."""

from collections.abc import Iterator

import numpy as np

from infer.compiler.fleets.accounts import Accounts
from infer.compiler.fleets.loads import TRICKLE, Loads
from infer.dsl.resolution.nodes import Node


def pools_at_their_peaks(accounts: Accounts) -> Iterator[tuple[str, Node, tuple[int, ...]]]:
    """Each pool that has chips: its name, its deployment in its busiest period, and each phase's fewest replicas."""
    problem, plan = accounts.problem, accounts.plan
    for index, (pool, replicas) in enumerate(zip(problem.pools, problem.replicas(plan.units), strict=True)):
        if not replicas.any():
            continue
        rates = plan.rates[index, :, accounts.busy_chips[index].argmax()].copy()
        if not rates.any():  # Its replicas are stated, and the plan gives it no load.
            rates[problem.allowed[index].argmax()] = TRICKLE
        peak = Loads(np.array([index]), rates[None], np.array([rates.argmax()]), replicas.max(axis=1)[None])
        yield pool.name, accounts.pools.under(peak).deployment(0), tuple(map(round, replicas.min(axis=1).tolist()))
