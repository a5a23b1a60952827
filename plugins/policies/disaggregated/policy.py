"""Disaggregated serving: one pool prefills and sends each KV cache to another, which only decodes."""

import attrs

from infer.plugin import (
    Admission,
    Block,
    Chip,
    Deployment,
    Engine,
    Limit,
    Number,
    Place,
    Policy,
    Replica,
    Schedule,
    Service,
    Shard,
    admit,
    block,
    jnp,
    kind,
    quantity,
    share,
)
from infer.plugins.policies.continuous.scheduler import max_num_seqs
from infer.plugins.policies.disaggregated.prefill_pool import KVTransfer, PrefillPool
from infer.plugins.policies.disaggregated.rate_matching import RateMatching
from infer.plugins.policies.disaggregated.scheduler import disaggregated


@kind("prefill")
class Prefill(Block):
    """The prefill pool of a disaggregated deployment."""

    sort = "prefill"
    chip: Chip = block("chip", "The prefill pool's accelerator.", default="chip")
    engine: Engine = block("engine", "The prefill pool's serving engine.", default="chip.engine", follows="engine")
    shard: Shard = block("shard", "The prefill pool's parallelism and replicas.", default="shard")
    place: Place = block("place", "Which of the prefill pool's memory tiers hold what.", default="place")
    chunk: Number = quantity(
        "tok", "A step's token budget (`max_num_batched_tokens`).", default="engine.chunk", whole=True, minimum=1
    )
    memory_fraction: Number = share(
        "The share of the main memory for weights, workspace and KV cache, where no `engine_fraction` applies.",
        default="engine.memory_fraction",
        positive=True,
        excludes=("engine_fraction",),
    )
    engine_fraction: Number = share(
        "The engine's own memory flag in the prefill pool, in that engine's meaning.",
        default="engine.engine_fraction",
        positive=True,
        unset=0.0,
        excludes=("memory_fraction",),
    )

    def replica(self, deployment: Deployment) -> Replica:
        # Without decode steps it has no low-latency all-to-all, nor the buffers of one.
        engine = self.engine.replaced(
            slowdown=self.engine.slowdown * self.engine.prefill_pool_factor, dispatch_copies=0.0
        )
        moved = deployment.replaced(chip=self.chip, engine=engine, shard=self.shard, place=self.place)
        workload = deployment.workload
        held = self.shard.attention_data * self.shard.pipeline * jnp.maximum(self.chunk / workload.fresh, 1.0)
        return Replica.holding(
            moved.pool(), held, workload.input, self.chunk, self.memory_fraction, engine_fraction=self.engine_fraction
        )


@kind("disaggregated")
class Disaggregated(Policy):
    """Disaggregated prefill and decode: the deployment's `chip` and `shard` decode, and a second pool prefills."""

    prefill: Prefill = block("prefill", "The prefill pool.", default="prefill")
    transfer: Number = quantity(
        "B/s", "One chip's bandwidth for KV cache transfer. Unset, that of its widest link.", positive=True, unset=0.0
    )

    def serve(self, deployment: Deployment) -> Service:
        workload, admission = deployment.workload, self._admit(deployment)
        decoder, prefiller = admission.replica, self.prefill.replica(deployment)
        transfer = KVTransfer.between((prefiller.pool, decoder.pool), workload, self.transfer)
        pools = RateMatching(admission, workload, PrefillPool(prefiller, workload, transfer))
        service = pools.closed_loop() if workload.rate is None else pools.open_loop(workload.rate)
        money = [pool.chips * (pool.chip.hourly_cost + 1e-12) for pool in (prefiller.pool, decoder.pool)]
        linked = Limit.at_most(2.0, prefiller.pool.chip.reach, "its chip has no link to another; add a `link`")
        return attrs.evolve(
            service,
            prefill_share=money[0] / sum(money),
            limits=(*admission.limits, linked.only_if(self.transfer == 0).about("prefill pool"), *service.limits),
            other_pools=(prefiller.pool,),
            prefiller=prefiller,
        )

    def prefill_replica(self, deployment: Deployment) -> Replica:
        return self.prefill.replica(deployment)

    def schedule(self, deployment: Deployment) -> Schedule:
        workload, admission, prefiller = deployment.workload, self._admit(deployment), self.prefill.replica(deployment)
        transfer = attrs.asdict(KVTransfer.between((prefiller.pool, admission.replica.pool), workload, self.transfer))
        return Schedule(
            replicas=(admission.replica, prefiller),
            slots=admission.slots,
            settings={"batch": max_num_seqs(admission), "size": prefiller.pool.cache_bytes(workload.input), **transfer},
            scheduler=disaggregated,
        )

    def _admit(self, deployment: Deployment) -> Admission:
        engine, states = deployment.engine, deployment.engine.prefix_states * _caches_in_decode_pool(deployment)
        engine = engine.replaced(slowdown=engine.slowdown * engine.decode_pool_factor, prefix_states=states)
        return admit(self, deployment.replaced(engine=engine))


def _caches_in_decode_pool(deployment: Deployment) -> Number:
    """Any decode pool needs a prefix cache to hold one copy of a shared prefix."""
    if any(technique.sort == "prefix_cache" for technique in deployment.techniques):
        return 1.0
    workload, unasked = deployment.workload, deployment.engine.caches_in_decode_pool
    if workload.shared is None or workload.prefix is None:
        return unasked
    return jnp.where(workload.prefix > 0, 1.0, unasked)
