"""What refinement and agents share: calls that run side by side, and calls that are longer than the mean."""

import attrs

from infer.plugin import Deployment, Limit, Number, Outcome, Step, Workload, jnp


def longest_output(workload: Workload, count: Number) -> Number:
    """The expected longest of that many replies, which is the one to wait for."""
    return workload.output * workload.outputs.largest_of(count)


def room_for_width(deployment: Deployment, outcome: Outcome, width: Number, field: str) -> Limit:
    message = (
        f"`{field}` runs {{need}} calls at once, and the batch and its KV cache have room for {{have}}; "
        "lower it, raise `serve.batch` or add chips"
    )
    room = deployment.shard.replicas * deployment.rounding.down(_slots(deployment, outcome))
    return Limit.at_most(width, room, message)


def step_with(deployment: Deployment, outcome: Outcome, siblings: Number) -> Step:
    """A replica's decode step with that many more sequences, as far as it has room."""
    step = outcome.service.step
    most = jnp.maximum(_slots(deployment, outcome), step.sequences)
    return attrs.evolve(step, sequences=jnp.clip(step.sequences + siblings, step.sequences, most))


def with_longest_call(deployment: Deployment, outcome: Outcome, more: Number, call: str, advice: str) -> Outcome:
    """The server saw only the mean call. One with `more` tokens than the workload's longest must fit too."""
    workload = deployment.workload
    replica, length = outcome.service.replica, workload.longest + more
    context = Limit.at_most(
        length,
        deployment.model.context,
        f"{call} of {{need:tok}} is longer than the model's context of {{have:tok}}; {advice}",
    )
    message = f"{call} of {{length:tok}} needs {{need:B}} of KV cache on a chip, and the weights leave {{have:B}}; "
    message += advice
    caches = [Limit.at_most(replica.pool.cache_bytes(length), replica.memory.cache_room, message, length=length)]
    if prefiller := outcome.service.prefiller:
        reply = workload.output * (1 + workload.spread) * (1 - prefiller.pool.engine.prefills_whole_requests)
        need, have = prefiller.pool.cache_bytes(length - reply), prefiller.memory.cache_room
        caches.append(Limit.at_most(need, have, message, length=length).about("prefill pool"))
    caches = [limit.only_if(more > 0) for limit in caches]
    return attrs.evolve(outcome, limits=(context.only_if(more > 0), *outcome.limits, *caches))


def _slots(deployment: Deployment, outcome: Outcome) -> Number:
    """The most calls that one replica runs at once."""
    room = jnp.maximum(outcome.service.replica.room_for(deployment.workload.length), 1.0)
    return jnp.where(deployment.serve.batch > 0, jnp.minimum(deployment.serve.batch, room), room)
