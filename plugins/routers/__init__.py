"""Routers: how requests find a replica."""

import math
import random
from collections.abc import Callable, Sequence

from infer.plugin import Number, Router, kind

_DEVIATIONS = 2.0
"""`cache_aware` passes over a replica whose load is this many deviations of a Poisson count above the mean, and one."""
_AFFINITY = 0.98
"""The share of requests whose prefix lies on a replica within that bound. Measured with the simulator."""


@kind("random")
class Random(Router):
    """Each request goes to a replica at random."""

    def route(self, loads: Sequence[int], hit: Callable[[int], int], rng: random.Random) -> int:
        return rng.randrange(len(loads))


@kind("least_loaded")
class LeastLoaded(Router):
    """Each request goes to the replica with the fewest requests in flight."""

    def balanced(self, has_prefix: Number) -> Number:
        return 1.0

    def route(self, loads: Sequence[int], hit: Callable[[int], int], rng: random.Random) -> int:
        return _least_loaded(range(len(loads)), loads, rng)


@kind("cache_aware")
class CacheAware(Router):
    """Each request goes where the most of its prompt is cached, unless that replica is overloaded."""

    picks_rank = True

    def affinity(self) -> Number:
        return _AFFINITY

    def balanced(self, has_prefix: Number) -> Number:
        return 1 - _AFFINITY * has_prefix

    def route(self, loads: Sequence[int], hit: Callable[[int], int], rng: random.Random) -> int:
        mean = sum(loads) / len(loads)
        bound = mean + _DEVIATIONS * math.sqrt(mean) + 1
        hits = [hit(index) if load <= bound else -1 for index, load in enumerate(loads)]
        most = max(hits)
        return _least_loaded([index for index, tokens in enumerate(hits) if tokens == most], loads, rng)


def _least_loaded(candidates: Sequence[int], loads: Sequence[int], rng: random.Random) -> int:
    least = min(loads[index] for index in candidates)
    return rng.choice([index for index in candidates if loads[index] == least])
