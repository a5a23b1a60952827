"""The cycle of one slot under a closed load, counted in steps. docs/queueing.md derives it.

Each of n sequences is prefilled in c chunks and decodes for K steps, and then a new request takes its slot. Requests
arrive only when others finish, so the question is over how many of the cycle's steps, W, their arrivals are scattered.
That decides how many prompts share a step, and so what each waits and costs.
"""

import functools

import attrs

from infer.plugin import Cost, Number, Replica, Workload, as_tree, jnp
from infer.plugins.policies.continuous.first_round import FirstRound
from infer.plugins.policies.continuous.sharing import Sharing
from infer.plugins.policies.continuous.short_reply import ShortReply
from infer.plugins.policies.continuous.step_count import StepCount
from infer.plugins.policies.queueing.steps import decode_step, device_time

QUEUED = 2.0
"""The `batches` of an endless load that keeps every slot taken. Any number above 1 gives the same cycle."""


@as_tree
@attrs.frozen(kw_only=True)
class Cycle:
    decode: Cost
    """A decode step of the whole batch, with no prefill."""
    solo_step: Number
    """The time of a decode step of one sequence."""
    solo_decoding: Number
    """The time of a reply's decode steps, were it alone."""
    period: Number
    """From one request's admission to the next one's, in a slot that is never empty."""
    residual_step: Number
    """The wait for the step in progress, which a request from the waiting queue is spared."""
    residual_stall: Number
    """The part of that which other requests' prefills take. It is in the period too."""
    prefill: Number
    """From admission to the first token."""
    decoding: Number
    """From the first token to the last, in any round but a run's first and last."""
    first_round: FirstRound
    prefill_time: Number
    """What prefills add to the period."""
    prompt_work: Number
    """The device time of one prompt, without fixed costs."""
    recomputing: Number
    """That of as many preempted tokens. Those come a request's length at a time, which fills a pipeline better."""
    further_chunks: Number
    """The time of the steps that a prompt at the 99th percentile takes beyond the mean one's."""
    scatter: Number
    """0 while clients come in the bunch in which they started, and 1 once they are spread over the cycle."""
    ramps: Number
    """What a finite run loses while its batch fills and drains."""
    reply: ShortReply

    def with_recomputed(self, prompts: Number) -> "Cycle":
        """Where the batch computes that many preempted prompts again in a period."""
        time = prompts * self.recomputing
        return attrs.evolve(self, period=self.period + time, prefill_time=self.prefill_time + time)


def cycle(
    replica: Replica, workload: Workload, running: Number, batches: Number, rounds: Number, crowding: Number
) -> Cycle:
    """P = D t_decode + M t_mixed, where M of the cycle's steps carry a prefill.

    `batches` is the clients for each slot, and `rounds` the requests that each sends, or 0 without end.
    `crowding` is 1 where a prompt must go to the DP attention rank with a free slot, and 0 where it takes the idlest.
    """
    count = StepCount(replica, workload, running, batches, rounds)
    sharing, steps = Sharing(count, crowding), count.mixed
    mean, own, first = sharing.steps_to_price()
    plain = (decode_step(workload, sequences) for sequences in (running, 1.0))
    decode, solo, mean_cost, own_cost, first_cost = replica.costs(*plain, mean.step, own.step, first.step)
    solo_time = solo.time.total
    solo_decoding = count.decode_steps * solo_time
    left_out = (running - sharing.decoding) / jnp.maximum(running - 1, 1e-9)
    decode_time = decode.time.total + left_out * (solo_time - decode.time.total)
    followed, duration = sharing.followed(mean.advancing), functools.partial(steps.duration, decode_time=decode_time)
    mixed_time, own_time = duration(mean, mean_cost, followed), duration(own, own_cost, followed)
    mixed_steps, mixed_time = _bunched(sharing, decode_time, mixed_time, own_time)
    own_time = jnp.maximum(own_time, mixed_time)
    residual, missed, missed_mixed = sharing.steps_missed(mixed_steps, mixed_time, decode_time, mean.advancing)
    missed = jnp.where(count.is_queued, 0.0, missed)  # A waiting request takes the slot at once.
    queued, backlog = sharing.queued_steps(decode_time, missed)
    beside = mean.advancing * (mixed_steps - steps.chunks - queued)
    decode_only = jnp.maximum(count.decode_steps + sharing.held_steps - beside, -missed)
    period = decode_only * decode_time + mixed_steps * mixed_time
    prefill = (steps.chunks + jnp.maximum(queued, backlog)) * own_time + steps.lag(own, own_cost, followed, decode_time)
    decoding = jnp.maximum(period - prefill - sharing.held_steps * decode_time, solo_decoding)
    first_followed = 1 - steps.chunks / sharing.first_round_steps
    first_step = duration(first, first_cost, first_followed)
    lag = steps.lag(first, first_cost, first_followed, decode_time)
    opening = FirstRound.of(sharing, first_step, first.advancing, lag, solo_time, decode_time, own_time)
    first_round = (rounds > 0) / jnp.maximum(rounds * batches, 1.0)
    saved = first_round * jnp.maximum(1 - opening.period / period, 0.0)
    lost = first_round * opening.is_held * jnp.maximum(opening.period - period, 0.0)
    prefill, period = prefill * (1 - saved), period * (1 - saved) + lost
    added_work = jnp.maximum(device_time(own_cost) - count.mixes * device_time(decode), 0.0)
    prompt_work = added_work * own_time / own_cost.time.total / steps.prompts(sharing.seen_on_arrival)
    return Cycle(
        decode=decode,
        solo_step=solo_time,
        solo_decoding=solo_decoding,
        period=period,
        residual_step=residual,
        residual_stall=missed_mixed * jnp.maximum(mixed_time - mean.advancing * decode_time, 0.0),
        prefill=jnp.minimum(prefill + sharing.held_steps * decode_time, period - solo_decoding * (1 - 1e-9)),
        decoding=decoding,
        first_round=opening,
        prefill_time=jnp.clip(period - count.decode_steps * decode_time, 0.0, period),
        prompt_work=prompt_work,
        recomputing=prompt_work * steps.pipelining(workload.fresh + workload.output) / steps.pipelining(workload.fresh),
        further_chunks=steps.further_chunks(workload.inputs.p99) * own_time,
        scatter=count.scatter,
        ramps=count.ramps(solo_time, decode_time) + opening.at_the_end,
        reply=ShortReply.of(sharing, mixed_steps, mixed_time, decode_time, mean.advancing, queued),
    )


def _bunched(sharing: Sharing, decode_time: Number, mixed_time: Number, own_time: Number) -> tuple[Number, Number]:
    """The cycle's mixed steps and their time, with the `bunching` that only the priced steps tell."""
    steps, running = sharing.count.mixed, sharing.count.n
    prompts = steps.prompts(sharing.prefilling)
    more = steps.prompts(jnp.minimum(sharing.prefilling * sharing.bunching(decode_time), running)) - prompts
    more *= 1 - prompts / steps.full  # A step that is nearly full has little to gain.
    # Where the two priced steps are alike they give no slope, and a step's time is taken as all work.
    all_work, apart = mixed_time / prompts, steps.prompts(sharing.seen_on_arrival) - prompts
    slope = jnp.clip((own_time - mixed_time + 1e-6 * all_work) / (apart + 1e-6), 0.0, all_work)
    return running / (prompts + more), mixed_time + slope * more
