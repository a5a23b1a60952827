"""Runs a deployment's router in front of the replicas that prefill."""

import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infer.compiler.serving.reuse.router import Router
from infer.compiler.simulation.caches import BlockCache
from infer.dsl.diagnostics import error

if TYPE_CHECKING:
    from infer.compiler.simulation.cluster import Machine, Request


class Dispatcher:
    def __init__(self, router: Router, machine: "Machine", rng: random.Random, reaches_ranks: bool = True) -> None:
        self._router, self._rng = router, rng
        self._ranks = machine.ranks if router.picks_rank and reaches_ranks and machine.caches else 1
        self._caches: Sequence[Sequence[BlockCache]] = machine.caches
        if self._ranks > 1:
            self._caches = [[cache] for caches in machine.caches for cache in caches]
        self._loads, self._targets = [0] * machine.replicas * self._ranks, dict["Request", int]()

    def assign(self, request: "Request") -> None:
        def hit(target: int) -> int:
            return max([cache.hit(request.segments) for cache in self._caches[target]]) if self._caches else 0

        target = self._router.route(self._loads, hit, self._rng)
        if target not in range(len(self._loads)):
            raise error(f"the router `{self._router.kind}` chose {target!r}, which is not a position in its `loads`")
        self._loads[target] += 1
        self._targets[request] = target
        request.replica, request.rank = target // self._ranks, target % self._ranks if self._ranks > 1 else None

    def leave(self, request: "Request") -> None:
        """It no longer counts as its replica's load."""
        if (target := self._targets.pop(request, None)) is not None:
            self._loads[target] -= 1
            request.rank = None
