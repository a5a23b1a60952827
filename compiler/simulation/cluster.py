"""What a policy's scheduler works with: requests, machines and a clock. All numbers here are plain floats."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import simpy

if TYPE_CHECKING:
    from infer.compiler.measurements.prefix_tree import Segments
    from infer.compiler.simulation.caches import BlockCache
    from infer.compiler.simulation.steps import StepTimes


@attrs.define(eq=False, kw_only=True)
class Request:
    number: int
    input: int
    output: int
    cached: int
    """The tokens of its prompt that hit the prefix cache, and need no prefill."""
    steps: int
    """The decode steps after its first token."""
    replica: int
    """The replica that it is routed to: the router's choice, or else its client's or one at random."""
    rank: int | None = None
    """The DP attention rank, where the router has chosen that too."""
    segments: "Segments" = ()
    """What its prompt and reply share with others, for the prefix caches."""
    is_priority: bool = False
    arrival: float = 0.0
    first_token: float | None = None
    end: float | None = None
    prefilled: int = 0
    """The scheduler adds each prompt token that it computes, so that none is lost or done twice."""
    stepped: int = 0
    """The decode steps that the scheduler has run for it."""
    preemptions: int = 0


@attrs.frozen(kw_only=True)
class Machine:
    """A pool's replicas, as its scheduler sees them. The fields describe one replica."""

    replicas: int
    ranks: int
    """DP attention ranks. Each has its own sequences and KV cache, and all step together."""
    stages: int
    stage_share: float
    """The longest pipeline stage's share of a forward pass."""
    chunk: int
    """The token budget of a rank's step (`max_num_batched_tokens`)."""
    micro_batch_tokens: float = math.inf
    """A pipeline spreads a few prompts over its stages, in chunks of at least this."""
    queries: float
    """The tokens that a decoding sequence passes in a step: more than one with speculative decoding."""
    entry_steps: float
    arrival_steps: float = 0.0
    """It is zero except in a run of `rounds`, whose clients all start at once."""
    rank_alignment: float = 0.0
    hold_steps: float = 0.0
    holds_beside_decodes: bool = False
    mixes_prefill: bool
    reserves_output: bool
    output_reserve: float = 0.0
    """Otherwise admission keeps room for this share of what is left of each reply."""
    cache_room: float
    """The KV cache's capacity on one chip, in bytes."""
    cache_bytes: Callable[[float], float]
    """The KV cache bytes on one chip for a sequence of that length."""
    times: "StepTimes"
    caches: Sequence[Sequence["BlockCache"]] = ()
    """The prefix cache of each replica's each rank. There are none where requests have no `segments`."""

    def caches_of(self, replica: int) -> Sequence["BlockCache"]:
        return self.caches[replica] if self.caches else ()


@attrs.define(kw_only=True)
class Cluster:
    clock: simpy.Environment
    machines: tuple[Machine, ...]
    """One for each of the schedule's replicas."""
    settings: Mapping[str, float]
    clients: Counter[int] = attrs.field(factory=Counter)
    """The clients of a closed load that still send requests, by replica."""
    finish: Callable[[Request], None]
    """The scheduler calls this at a request's last token."""
    stalled: simpy.Event
    """Fires, and is replaced, when requests wait and nothing else is going to happen."""
    prefilled: Callable[[Request], None] | None = None
    """Set where a router chooses the replicas. A prefill pool calls it as a request leaves a replica."""
