"""What a nearly full KV cache costs: waits for room, preemption and recomputation. docs/queueing.md derives it."""

import attrs

from infer.plugin import Admission, Number, Workload, jnp
from infer.plugins.policies.queueing.finite_run import first_round_share
from infer.plugins.policies.queueing.queues import Delay, queue_wait, root, scaled

_NEVER, _ALWAYS = 7.0, 30.0
"""The load counts for at most this many widths below and above capacity, against underflow and overflow."""
_SIZES = 0.47
"""Waits begin within a width of capacity, whose square is this share of the variance of the load. Tuned."""
_WAVE, _WAVE_POWER, _UNLIKE = 0.26, 2.1, 0.3
"""Alike replies grow in waves, which widen it. Half of that is left where replies vary by the last. Tuned."""
_AT_RANDOM, _IN_WAVES = 0.46, 0.19
"""The weights of random finishes and of waves in the most that a reply is paused. Tuned."""
_RESERVE, _RESERVE_IN_WAVES = 16.0, 2.0
"""A reserve for the share r of each reply leaves exp(-this r) of the pauses, and of what waves recompute. Tuned."""
_RECOMPUTED, _YOUNGER = 0.85, 0.43
"""A request recomputes this share of a reply, over this power of E[L²] / E[L]²: varied ones are cut earlier. Tuned."""
_FREED = 1.05
"""A sequence that finishes leaves the others room to grow for about this many steps. Tuned."""


@attrs.frozen
class KVPressure:
    """A replica's KV cache under some requests. Times are in units of the time for which a request runs."""

    kept: Number
    """The running sequences, over what they would be if each always took the mean room."""
    recomputed: Number
    """The prompts' worth of work that preemption adds to a request."""
    possible_wait: Number
    """What a closed load's clients wait for room if their sizes run high."""
    _reply_square: Number
    _size_square: Number
    """E[X²] / E[X]² of the room that a sequence takes, as far as the KV cache is full."""
    _wait: Number
    _longest_pause: Number
    _first_pause: Number
    """The most that a finite run's first round adds to the mean pause."""
    _left_waiting: Number
    """Of the clients beyond the slots, the share that finds no room even while no reply has begun."""

    @classmethod
    def of(cls, admission: Admission, workload: Workload, requests: Number) -> "KVPressure":
        replica, pool, room = admission.replica, admission.replica.pool, admission.room
        reserve = pool.engine.reserved_share(workload.output)
        square, ranks = workload.outputs.square, pool.shard.attention_data
        # Sizes are in units of a prompt's KV cache.
        growth = replica.sequence_bytes(workload.length) / jnp.maximum(replica.sequence_bytes(workload.input), 1.0)
        growth = jnp.maximum(growth - 1, 1e-9)
        first, mean = 1 + reserve * growth, 1 + growth * square * (1 + reserve) / 2
        alike = 1 / (1 + (square - 1) / _UNLIKE**2)
        wave = _WAVE * alike * (growth * (1 - reserve) / 2 / mean + 1e-9) ** _WAVE_POWER
        variance = (growth / mean) ** 2 * _size_variance(workload, reserve)
        width = root(wave**2 + _SIZES * variance / room + 1e-8)
        load = jnp.minimum(requests, admission.cap) / room
        # Below capacity the odds of a full KV cache fall off as a normal variable's tail does.
        score = jnp.clip((load - 1) / width, -_NEVER, _ALWAYS)
        odds = jnp.exp(score - jnp.minimum(score, 0.0) ** 2 / 2)
        wait, is_full = jnp.maximum(width * jnp.log1p(odds), load - 1), odds / (1 + odds)

        unreserved, finishing = (1 - reserve) * jnp.exp(-_RESERVE * reserve), room / ranks * pool.gain / workload.output
        pause = growth * (_AT_RANDOM * (1 + growth) * (square * ranks) ** 1.5 / room + _IN_WAVES * alike)
        outgrown = (1 - reserve) * jnp.exp(-(_RESERVE + alike * (_RESERVE_IN_WAVES - _RESERVE)) * reserve)
        refilled = outgrown * is_full * jnp.exp(-_FREED * finishing)
        at_first = jnp.minimum(room * mean / first, admission.cap)
        beyond = admission.clients / admission.running - 1
        return cls(
            kept=jnp.maximum(load, 1.0) / (1 + wait),
            recomputed=_RECOMPUTED * refilled * growth / square**_YOUNGER,
            possible_wait=jnp.maximum(jnp.minimum(admission.clients, admission.cap) / room + 2 * width - 1, 0.0),
            reply_square=square,
            size_square=1 + is_full * variance,
            wait=wait,
            longest_pause=unreserved * pause,
            first_pause=unreserved * first_round_share(workload) * wait / 2,
            left_waiting=jnp.clip((admission.clients / at_first - 1) / (beyond + 1e-6), 0.0, 1.0),
        )

    def closed_wait(self, first: Number, later: Number, period: Number) -> tuple[Number, Number]:
        """A closed load's wait for a slot, before the first token and while preempted, where a request runs `period`.

        `first` and `later` are what the first round and the others would wait for slots of the mean size.
        """
        paused = later * self._paused_share((first + later) / period)
        at_first = jnp.minimum(first * (1 - self._left_waiting), self._first_pause * period)
        return later - paused + first * self._left_waiting, paused + at_first

    def _paused_share(self, wait: Number) -> Number:
        """The share of a `wait` for a slot that comes after the first token, while the request is preempted."""
        for_room = jnp.minimum(wait, self._wait)
        both = jnp.sqrt(for_room + 1e-9) + jnp.sqrt(self._longest_pause + 1e-9)
        return for_room / (wait + 1e-6) * self._longest_pause / both**2

    def open_wait(
        self, slots: Number, rate: Number, peak: Number, elasticity: Number, gaps: Number, peakedness: Number = 1.0
    ) -> tuple[Delay, Delay]:
        """An open load's wait for a slot: before the first token, and while preempted.

        Where the KV cache sets the slots, a long sequence takes several. That multiplies both the variance of the room
        that is taken and the work that a request waits for by E[X²] / E[X]² of a sequence's room.
        """
        sizes = self._size_square
        wait = queue_wait(slots, rate, peak, self._reply_square * sizes, elasticity, gaps, peakedness * sizes)
        paused = self._paused_share(peak / (peak - rate) / slots)  # Of those that wait at all.
        return scaled(wait, 1 - paused), scaled(wait, paused)


def preempted_share(lost: Number, total: Number) -> Number:
    """Of a reply's time. With room in the KV cache, what is `lost` is only the rounding error of a difference."""
    return jnp.where(lost > 1e-12 * total, lost / total, 0.0)


def _size_variance(workload: Workload, reserve: Number) -> Number:
    """Of the room that a running sequence takes, in mean replies.

    It is at a uniform point of its reply, and long replies stay longer, which gives them E[L] = m and E[L²] = m³.
    """
    square, of_prompt = workload.outputs.square, (workload.input / workload.output) ** 2 * (workload.prompts.square - 1)
    return of_prompt + square**3 * (1 + reserve + reserve**2) / 3 - (square * (1 + reserve) / 2) ** 2
