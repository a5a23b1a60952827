"""How fast requests pass a cache, as a function of their prefill time.

The hit rate depends on the request rate and the batch, and those on the hit rate. Solving that with the policy's own
closed form would trace it once for each round, so the rounds use Little's law on five priced steps instead.
"""

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.pool import Step
from infer.compiler.lowering.replica import Replica
from infer.compiler.serving.admission import Admission
from infer.compiler.serving.reuse.conversations import Fresh
from infer.compiler.serving.workload import Workload

_KNEE = 0.6
"""The middle of the three priced batches is the full one to this power: 28 of 256."""
_MAX_LOAD = 0.97
"""Keeps the wait of an overloaded round finite, so that later rounds can come back from it."""


@attrs.frozen(kw_only=True)
class Flow:
    """The requests of one cache."""

    rate: Number
    running: Number
    """Those that hold KV cache in it."""
    pause: Number
    """From a reply to the next turn."""
    wait: Number
    """The further time for which a conversation's KV cache lies unused: in a queue, or while another pool decodes."""
    latency: Number


class FlowModel:
    def __init__(
        self, admission: Admission, prefiller: Replica | None, workload: Workload, best: Fresh, worst: Fresh
    ) -> None:
        """`best` and `worst` are the tokens to compute with a cache of no limit, and with none."""
        self._admission, self._prefiller, self._workload = admission, prefiller, workload
        self._best, self._worst = best, worst
        replica, self._batch = admission.replica, admission.running
        self._steps = jnp.maximum(workload.output - 1, 1e-3) / replica.pool.gain
        # An MoE's step rises steeply until its batch touches most experts, so one line would not do.
        self._knee = self._batch**_KNEE
        decodes = [Step(sequences=size, context=workload.mean_context) for size in (1.0, self._knee, self._batch)]
        prefills = [self._prefill_step(fresh) for fresh in (best, worst)]
        costs = [*replica.costs(*decodes), *prefiller.costs(*prefills)] if prefiller else None
        solo, middle, full, *mixed = (cost.time.total for cost in costs or replica.costs(*decodes, *prefills))
        self._middle, self._full = self._steps * middle, self._steps * full
        self._slopes = [
            self._steps * jnp.maximum(rise, 0.0) / jnp.maximum(run, 1e-3)
            for rise, run in ((middle - solo, self._knee - 1), (full - middle, self._batch - self._knee))
        ]
        decoding = 0.0 if prefiller else replica.pool.engine.mixes_prefill * full
        self._prefill_times = [
            jnp.maximum(time - decoding, 1e-9) * fresh.mean / step.prefill
            for time, step, fresh in zip(mixed, prefills, (best, worst), strict=True)
        ]

    def prefill_time(self, fresh: Number) -> Number:
        """What a request takes of its replica. Requests hit or miss whole, so it is linear between the two."""
        missed = jnp.clip((fresh - self._best.mean) / jnp.maximum(self._worst.mean - self._best.mean, 1.0), 0.0, 1.0)
        return self._prefill_times[0] + missed * (self._prefill_times[1] - self._prefill_times[0])

    def flow(self, prefill: Number, square: Number) -> Flow:
        """A batch of n holds a request for K t(n) + n p: its K decode steps, and the prefill p of each in the batch."""
        workload, shard, batch = self._workload, self._admission.replica.pool.shard, self._batch
        holder = self._prefiller.pool.shard if self._prefiller else shard
        stall = 0.0 if self._prefiller else prefill
        # The share of the prefilling replicas' time that one request a second takes, for each decode replica.
        busy = prefill * shard.replicas / holder.replicas / (holder.pipeline if self._prefiller else 1.0)
        peak = jnp.minimum(batch / (self._full + (batch - 1) * stall + prefill), 1 / busy)
        # An open load keeps its rate even past the peak. Cut to that, it would spare the cache, and seem to fit again.
        rate = peak if workload.rate is None else workload.rate / shard.replicas
        below, above = (self._running(rate, stall, slope) for slope in self._slopes)
        running = jnp.minimum(jnp.where(below + 1 < self._knee, below, jnp.maximum(above, self._knee - 1)), batch)
        if workload.rate is None:
            latency = self._admission.clients / rate
            queued = jnp.maximum(latency - running / rate - (prefill - stall), 0.0)
        else:
            load = jnp.minimum(rate * busy, _MAX_LOAD)
            queued = prefill * square * load / (2 * (1 - load))  # Pollaczek and Khinchine.
            latency = queued + running / rate + prefill - stall
        per_cache = shard.replicas / holder.replicas / holder.attention_data
        return Flow(
            rate=rate * per_cache,
            running=(rate * prefill if self._prefiller else running) * per_cache,
            pause=workload.pause + self._for_a_client(rate * shard.replicas),
            wait=latency - prefill if self._prefiller else queued,
            latency=latency,
        )

    def _running(self, rate: Number, stall: Number, slope: Number) -> Number:
        """Little's law, n = rate (K t(n + 1) + (n + 1) p), on the line of that slope through the knee."""
        alone = jnp.maximum(self._middle - slope * (self._knee - 1), 1e-9) + stall
        return rate * alone / jnp.maximum(1 - rate * (stall + slope), 1e-6)

    def _for_a_client(self, rate: Number) -> Number:
        """Under a closed load a turn that is due waits for a request to end.

        The turns ahead of it are those of M/D/1 at a load of 1 - 1 / T, or the deviation of the count of pauses.
        """
        workload = self._workload
        if workload.rate is not None or workload.turns is None:
            return 0.0
        return 1 / (2 / workload.turns + 1 / jnp.sqrt(rate * workload.pause + 1e-12)) / rate

    def _prefill_step(self, fresh: Fresh) -> Step:
        """A prefill pool fills its steps. Elsewhere a chunk shares its step with those that come by chance."""
        replica = self._prefiller or self._admission.replica
        budget, chunk = replica.chunk * replica.pool.shard.attention_data, jnp.minimum(fresh.mean, replica.chunk)
        by_chance = 1 + (self._batch - 1) * fresh.mean / chunk / (self._steps + fresh.mean / chunk)
        tokens = budget if self._prefiller else jnp.minimum(by_chance * chunk, budget)
        return Step(
            sequences=0.0 if self._prefiller else replica.pool.engine.mixes_prefill * self._batch,
            context=self._workload.mean_context,
            prefill=tokens,
            prompts=tokens / chunk,
            start=fresh.span[0],
            end=fresh.span[1],
        )
