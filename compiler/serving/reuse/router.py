"""The interface of routers, which choose a replica for each request."""

import random
from collections.abc import Callable, Sequence
from typing import ClassVar

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.engine import Engine
from infer.compiler.ir.numbers import Number
from infer.compiler.serving.deployment import Deployment, Technique
from infer.dsl.schema import kind


@kind()
class Router(Technique):
    """How requests find a replica, and with separate pools a prefill replica."""

    sort = "router"
    picks_rank: ClassVar[bool] = False
    """It routes to DP attention ranks, each of which has its own KV cache. Otherwise the engine picks the rank."""

    def affinity(self) -> Number:
        """For the closed forms: the chance that a request follows its prefix. The others find it only by luck."""
        return 0.0

    def balanced(self, has_prefix: Number) -> Number:
        """For the closed forms: the share of requests that go to the least loaded replica.

        The share `has_prefix` of them would find a longer prefix on one replica than on the others.
        """
        return 0.0

    def route(self, loads: Sequence[int], hit: Callable[[int], int], rng: random.Random) -> int:
        """For the simulator: a position in `loads`, the requests in flight. `hit` gives the tokens cached at one."""
        raise NotImplementedError

    @staticmethod
    def of(deployment: Deployment) -> "Router | None":
        return next((technique for technique in deployment.techniques if isinstance(technique, Router)), None)


def reaches_ranks(router: Router | None, engine: Engine) -> Number:
    """1 where it is the router that chooses a request's DP attention rank."""
    return 1 - added_field(engine, "routes_only_to_replicas") if router and router.picks_rank else 0.0
