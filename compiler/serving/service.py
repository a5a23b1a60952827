"""What a serving policy works out: the figures from which every metric follows."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.pool import Pool, Step
from infer.compiler.lowering.pricing import Cost
from infer.compiler.lowering.replica import Replica


@attrs.frozen(kw_only=True)
class Service:
    replica: Replica
    """One of the replicas that decode."""
    step: Step
    """Its step with no prefill."""
    step_cost: Cost
    running: Number
    memory: Number
    """Bytes in use on its fullest chip."""
    ttft: Number
    tpot: Number
    ttft_p99: Number | None = None
    tpot_p99: Number | None = None
    ttft_p90: Number | None = None
    tpot_p90: Number | None = None
    """With the means and the p99s, these give `attainment` the shape of each distribution."""
    request_rate: Number
    """Over all replicas, as is `peak_rate`."""
    peak_rate: Number
    prefill_share: Number
    """The share of the money that goes to prefill."""
    limits: tuple[Limit, ...] = ()
    """The policy's own. The core adds those of the layout and the memory."""
    other_pools: tuple[Pool, ...] = ()
    prefiller: Replica | None = None
    """One of the replicas that prefill, where `replica` does not."""
    extra: Mapping[str, Number] = attrs.field(factory=dict)
    """Further metrics, by name."""


@attrs.frozen(kw_only=True)
class Schedule:
    """What a policy tells the simulator."""

    replicas: tuple[Replica, ...]
    """One of each pool, and first the one that decodes."""
    slots: Number
    """About the most sequences that this one runs. Without a load, it gets as many clients."""
    settings: Mapping[str, Number]
    """The scheduler gets these as floats."""
    in_step: bool = False
    """Clients that send without end stay in step under this policy, so they are not started at scattered times."""
    scheduler: Callable[[Any], Callable[[Any], None]]
    """It takes a `Cluster`, starts its processes, and gives the function that takes each `Request`."""
