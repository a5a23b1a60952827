"""Disaggregated serving: one pool computes prompts and sends their cache to another, which only decodes."""

import attrs
import jax.numpy as jnp

from infer.plugin import (
    Block,
    Chip,
    Deployment,
    Engine,
    Limit,
    Link,
    Number,
    Place,
    Policy,
    Replica,
    Schedule,
    Service,
    Shard,
    Workload,
    admit,
    block,
    kind,
    quantity,
    share,
)
from infer.plugins.policies.matching import Handover, Pools, Supply
from infer.plugins.schedulers.disaggregated import disaggregated


@kind("prefill")
class Prefill(Block):
    """The pool that computes prompts."""

    sort = "prefill"
    chip: Chip = block("chip", "Its accelerator.", default="chip")
    engine: Engine = block("engine", "Its serving software.", default="chip.engine", follows="engine")
    shard: Shard = block("shard", "Its layout.", default="shard")
    place: Place = block("place", "Which of its memory tiers hold what.", default="place")
    chunk: Number = quantity(
        "tok", "The most tokens that an attention rank passes in a step.", default="engine.chunk", whole=True, minimum=1
    )
    memory_fraction: Number = share(
        "The share of the main memory that the engine may use.", default="engine.memory_fraction", positive=True
    )

    def replica(self, deployment: Deployment) -> Replica:
        moved = deployment.replaced(chip=self.chip, engine=self.engine, shard=self.shard, place=self.place)
        workload = deployment.workload
        held = self.shard.attention_data * self.shard.pipeline * jnp.maximum(self.chunk / workload.fresh, 1.0)
        return Replica.holding(moved.pool(), held, workload.input, self.chunk, self.memory_fraction)


@kind("disaggregated")
class Disaggregated(Policy):
    """The deployment's `chip` and `shard` decode, and a second pool computes the prompts."""

    prefill: Prefill = block("prefill", "The pool that computes prompts.", default="prefill")
    transfer: Number = quantity(
        "B/s",
        "What one chip sends or takes of the cache. Unset, the widest link's bandwidth.",
        positive=True,
        unset=0.0,
    )

    def serve(self, deployment: Deployment) -> Service:
        workload, admission = deployment.workload, admit(self, deployment)
        decoder, prefiller = admission.replica, self.prefill.replica(deployment)
        supply = Supply.of(prefiller, workload, self.handover(prefiller, decoder, workload))
        pools = Pools(admission, workload, supply)
        service = pools.closed() if workload.rate is None else pools.open(workload.rate)
        money = [pool.chips * (pool.chip.hourly_cost + 1e-12) for pool in (prefiller.pool, decoder.pool)]
        own_limits = (limit.about("prefill pool") for limit in self.limits(prefiller, workload))
        return attrs.evolve(
            service,
            prefill_share=money[0] / sum(money),
            limits=(*admission.limits, *own_limits, *service.limits),
            other_pools=(prefiller.pool,),
            prefiller=prefiller,
        )

    def schedule(self, deployment: Deployment) -> Schedule:
        workload, admission, prefiller = deployment.workload, admit(self, deployment), self.prefill.replica(deployment)
        handover = attrs.asdict(self.handover(prefiller, admission.replica, workload))
        return Schedule(
            replicas=(admission.replica, prefiller),
            slots=admission.slots,
            settings={"batch": admission.cap, "size": prefiller.pool.cache_bytes(workload.input), **handover},
            scheduler=disaggregated,
        )

    def handover(self, prefiller: Replica, decoder: Replica, workload: Workload) -> Handover:
        """Every chip of an attention rank moves its own part of a cache, and the slower pool sets the pace."""
        times, latencies, rates = [], [], []
        for pool in (prefiller.pool, decoder.pool):
            link, is_real = _widest(pool.chip.link), 1 - pool.engine.ideal
            bandwidth = jnp.where(self.transfer > 0, self.transfer, link.bandwidth if link else 1.0)
            times.append(is_real * pool.cache_bytes(workload.input) / bandwidth + 1e-12)
            latencies.append(is_real * (link.latency if link else 0.0))
            rates.append(pool.shard.replicas * pool.shard.attention_data / times[-1])
        sending = jnp.maximum(*times)
        return Handover(sending=sending, latency=jnp.maximum(*latencies), links=sending * jnp.minimum(*rates))

    def limits(self, prefiller: Replica, workload: Workload) -> list[Limit]:
        prompt = Limit.at_most(
            prefiller.pool.cache_bytes(workload.longest - workload.output * (1 + workload.spread)),
            prefiller.memory.cache_room,
            "one prompt needs {need:B} of cache on a chip, and the weights leave {have:B}; shard it over more chips",
        )
        linked = Limit.at_most(2.0, prefiller.pool.chip.reach, "its chip has no link to another; add a `link`")
        return [*prefiller.limits(), prompt, linked.only_if(self.transfer == 0)]


def _widest(links: tuple[Link, ...]) -> Link | None:
    """Pools are taken to lie in different nodes or racks."""
    widest = links[0] if links else None
    for link in links[1:]:
        assert widest is not None
        wider = link.span >= widest.span
        chosen = {
            name: jnp.where(wider, getattr(link, name), getattr(widest, name))
            for name in ("bandwidth", "latency", "span")
        }
        widest = link.replaced(**chosen)
    return widest
