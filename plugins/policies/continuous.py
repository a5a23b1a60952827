"""Continuous batching: a sequence joins the batch as soon as there is room, and its prompt rides along in chunks."""

from typing import Any

import attrs
import jax
import jax.numpy as jnp

from infer.plugin import Admission, Cost, Deployment, Number, Policy, Schedule, Service, Step, Workload, admit, kind
from infer.plugins.policies.arrivals import Replicas
from infer.plugins.policies.cycle import Cycle, cycle, first_round, last_batch
from infer.plugins.policies.tails import closed_tails
from infer.plugins.schedulers.continuous import continuous


@kind("continuous", default=True)
class Continuous(Policy):
    """Sequences join and leave the batch at every step."""

    is_measured = True

    def serve(self, deployment: Deployment) -> Service:
        admission, workload = admit(self, deployment), deployment.workload
        if workload.rate is None:
            return closed_service(admission, deployment)
        return Replicas(admission, workload).serve(workload.rate)

    def schedule(self, deployment: Deployment) -> Schedule:
        admission = admit(self, deployment)
        settings = {"batch": admission.cap}
        return Schedule(replicas=(admission.replica,), slots=admission.slots, settings=settings, scheduler=continuous)


def closed_service(admission: Admission, deployment: Deployment) -> Service:
    workload, replica = deployment.workload, admission.replica
    clients, running = admission.clients, admission.running
    own, fullest = _cycles(admission, workload)

    opening_share = first_round(workload)
    engine = replica.pool.engine
    handling = engine.handling(workload.input)
    # The step that a request waits for is a step of the others' decoding: only the handling is lost to the server.
    unqueued = own.period + handling + own.entry
    lap = jnp.maximum(unqueued, clients / running * own.period)
    waiting = handling + own.entry + (lap - unqueued) * (1 - opening_share / 2)
    # A finite run warms up, and those in its last batch wait for a whole one, however few they are.
    empty, warmup = last_batch(replica, workload, clients / running), engine.warmup_time * jnp.minimum(clients - 1, 1.0)
    waiting += opening_share * (warmup + empty * (1 - empty) / 2 * running / clients * own.period)
    first_token = own.first_token + opening_share * jnp.maximum(own.opening - own.first_token, 0.0)

    # Prefills that pass before a request's first token do not stall its later ones.
    least = own.decode.time.total / replica.pool.gain
    fastest = (workload.output - 1) * own.fastest / replica.pool.gain
    first_token = jnp.minimum(first_token, jnp.maximum(own.period - fastest, own.first_token))
    later = (own.period - first_token) / jnp.maximum(workload.output - 1, 1e-9)
    tpot = jnp.where(workload.output > 1, later, least)
    replicas = jnp.where(workload.concurrency > 0, workload.concurrency / clients, replica.pool.shard.replicas)
    rate = replicas * clients / (lap + opening_share * (own.ramps + empty * fastest + warmup))
    ttft_p99, tpot_p99 = closed_tails(admission, workload, own, waiting + first_token, tpot)
    return Service(
        replica=replica,
        step=Step(sequences=running, context=workload.mean_context),
        step_cost=own.decode,
        running=running,
        memory=admission.memory(running),
        ttft=waiting + first_token,
        tpot=tpot,
        ttft_p99=ttft_p99,
        tpot_p99=tpot_p99,
        request_rate=rate,
        peak_rate=jnp.maximum(replica.pool.shard.replicas * admission.slots / fullest.period, rate),
        prefill_share=own.prefill_time / own.period,
        limits=admission.limits,
    )


def _cycles(admission: Admission, workload: Workload) -> tuple[Cycle, Cycle]:
    """Under the load, and with every slot taken. Both are compiled once, and run once where they are the same."""
    running, is_queued = admission.running, admission.clients > admission.running
    is_full = is_queued | ((running >= admission.slots) & (workload.rounds == 0))
    zeros: dict[str, Any] = {**dict.fromkeys(attrs.fields_dict(Cycle), 0.0), "decode": Cost()}
    blank = Cycle(**zeros)

    def one(load: tuple[Number, Number, Number]) -> Cycle:
        found: Cycle = jax.lax.cond(load[0], lambda: cycle(admission.replica, workload, *load[1:]), lambda: blank)
        return found

    loads = ((True, ~is_full), (running, admission.slots), (is_queued, True))
    both = jax.lax.map(one, tuple(map(jnp.stack, loads)))
    return jax.tree.map(lambda pair: pair[0], both), jax.tree.map(lambda pair: jnp.where(is_full, *pair), both)
