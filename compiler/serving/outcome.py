"""From what a policy works out, through usage and prices, to a deployment's metrics and limits."""

from collections.abc import Iterator, Mapping

import attrs

from infer.compiler.economics import costs
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.stacking import as_vector
from infer.compiler.metrics import derived
from infer.compiler.serving.acceptance import step_variance
from infer.compiler.serving.power import drawn_power
from infer.compiler.serving.reuse.hit_cost import hit_cost_ratio
from infer.compiler.serving.service import Service
from infer.compiler.serving.workload import Z_99, Workload


@attrs.frozen(kw_only=True)
class Usage:
    """What a request takes of a deployment, beyond what the metrics say. Derived metrics follow from both."""

    input_tokens: Number
    output_tokens: Number
    """Tokens read and written for a request, in all of its calls to the model."""
    reply_tokens: Number
    """The tokens that its user waits for."""
    prefill_share: Number
    """The share of the chips' cost that goes to prefill."""
    peak_rate: Number
    """The most requests a second that the deployment could finish."""
    hit_cost_ratio: Number = 0.0
    """What a prompt token that hits the prefix cache costs, over one that misses."""


@attrs.frozen
class Outcome:
    """A deployment's metrics, in their JSON units, and the limits that it must keep to."""

    metrics: Mapping[str, Number]
    limits: tuple[Limit, ...]
    service: Service
    usage: Usage | None = None

    @classmethod
    def of(cls, service: Service, workload: Workload) -> "Outcome":
        """The core's limits come first. Policies of 0.1 had to return them too, and those copies are dropped."""
        enforced = tuple(_enforced_limits(service, workload))
        messages = {limit.message for limit in enforced}
        own = (limit for limit in service.limits if limit.message not in messages)
        usage = Usage(
            input_tokens=workload.input,
            output_tokens=workload.output,
            reply_tokens=workload.output,
            prefill_share=service.prefill_share,
            peak_rate=service.peak_rate,
            hit_cost_ratio=hit_cost_ratio(service, workload),
        )
        outcome = cls({}, (*enforced, *own, _running_fit(service, workload)), service, usage)
        return outcome.with_metrics(
            **{**_times(service, workload), **_sizes(service, workload), **_bill(service), **service.extra}
        )

    def __getitem__(self, name: str) -> Number:
        return self.metrics[name]

    def with_metrics(self, **metrics: Number) -> "Outcome":
        """Every metric that follows from these moves with them, as `cost` does with `hourly_cost`."""
        return self._updated(metrics, self.usage)

    def with_limits(self, *limits: Limit) -> "Outcome":
        return attrs.evolve(self, limits=(*self.limits, *limits))

    def in_calls(self, calls: Number, reply_tokens: Number) -> "Outcome":
        """Where a request is now made of that many of the old ones, and its user waits for a reply of that length."""
        usage = self.usage and attrs.evolve(
            self.usage,
            input_tokens=self.usage.input_tokens * calls,
            output_tokens=self.usage.output_tokens * calls,
            reply_tokens=reply_tokens,
            peak_rate=self.usage.peak_rate / calls,
        )
        return self._updated({"request_rate": self["request_rate"] / calls}, usage)

    def _updated(self, metrics: Mapping[str, Number], usage: Usage | None) -> "Outcome":
        before, after = (attrs.asdict(each, recurse=False) if each else {} for each in (self.usage, usage))
        changes = {**metrics, **{name: value for name, value in after.items() if value is not before.get(name)}}
        changed = derived.updated({**self.metrics, **before}, changes)
        following = {name: value for name, value in changed.items() if name in metrics or name not in after}
        return attrs.evolve(self, metrics={**self.metrics, **following}, usage=usage)


def _enforced_limits(service: Service, workload: Workload) -> Iterator[Limit]:
    """They hold whatever limits a policy returns."""
    replica = service.replica
    yield Limit.at_most(
        workload.longest,
        replica.pool.decoder.model.context,
        "a request of {need:tok} is longer than the model's context of {have:tok}; shorten it or raise `model.context`",
    )
    yield from replica.limits_for(workload.longest)
    if prefiller := service.prefiller:
        reply = workload.output * (1 + workload.spread) * (1 - prefiller.pool.engine.prefills_whole_requests)
        prompt = Limit.at_most(
            prefiller.pool.cache_bytes(workload.longest - reply),
            prefiller.memory.cache_room,
            "one prompt needs {need:B} of KV cache on a chip, and the weights leave {have:B}; shard over more chips",
        )
        yield from (limit.about("prefill pool") for limit in (*prefiller.limits(), prompt))
    for pool in service.other_pools:
        if not prefiller or pool is not prefiller.pool:
            yield from (limit.about("another pool") for limit in pool.limits())


def _running_fit(service: Service, workload: Workload) -> Limit:
    """Admission leaves more room than this, so only a policy that ignores memory breaks it."""
    limit = Limit.at_most(
        service.running * service.replica.pool.cache_bytes(workload.fresh) / service.replica.pool.shard.attention_data,
        service.replica.memory.cache_room * (1 + 1e-6),
        "the policy runs {running} sequences, whose prompts need {need:B} of KV cache on a chip, "
        "and the weights leave {have:B}; lower `serve.batch` or shard over more chips",
        running=service.running,
    )
    return attrs.evolve(limit, smooth=False)


def _tpot_p99(service: Service, workload: Workload) -> Number | None:
    """A policy's tail is that of the steps' times. With speculative decoding their number varies too."""
    if service.tpot_p99 is None:
        return None
    pool = service.replica.pool
    from_drafts = (Z_99 * service.tpot) ** 2 * step_variance(workload.output, pool.gain, pool.queries)
    return service.tpot + jnp.sqrt((service.tpot_p99 - service.tpot) ** 2 + from_drafts + 1e-40)


def _times(service: Service, workload: Workload) -> dict[str, Number]:
    step, tails = service.step_cost.time, {"ttft_p99": service.ttft_p99, "tpot_p99": _tpot_p99(service, workload)}
    return {
        "ttft": service.ttft,
        "tpot": service.tpot,
        **{name: tail for name, tail in tails.items() if tail is not None},
        "request_rate": service.request_rate,
        "decode_step": step.total,
        "bound": jnp.argmax(as_vector(step.causes)).astype(float),  # A position in `CAUSES`.
    }


def _sizes(service: Service, workload: Workload) -> dict[str, Number]:
    replica, pool, decoder = service.replica, service.replica.pool, service.replica.pool.decoder
    return {
        "running": service.running,
        "memory": service.memory,
        "weight_memory": replica.memory.weight_bytes,
        "kv_per_token": (pool.cache_bytes(workload.length) - pool.cache_bytes(0.0)) / workload.length,
        "kv_capacity": decoder.site.rounding.down(replica.room_for(workload.length) * workload.length),
        "kv_per_sequence": decoder.sequence_bytes(workload.length, laid_out=False),
        "parameters": decoder.parameters,
        "active_parameters": decoder.parameters - decoder.idle_parameters,
        "tokens_per_step": pool.gain,
        "hit_rate": workload.hit_rate,
    }


def _bill(service: Service) -> dict[str, Number]:
    replica, pool, step = service.replica, service.replica.pool, service.step_cost
    pools = (pool, *service.other_pools)
    # A step's reads are those of one chip in each stage, for one of the micro-batches in flight.
    reading = replica.micro_batches(service.running) * pool.chips / pool.shard.pipeline * step.joules / step.time.total
    return {
        "chips": sum(pool.chips for pool in pools),
        "power": sum(pool.chips * pool.chip.power for pool in pools) + reading,
        "drawn_power": drawn_power(service) + reading,
        "hourly_cost": costs.hourly_cost(pools),
    }
