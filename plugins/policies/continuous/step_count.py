"""The steps of a closed load's cycle, and the window in which its requests arrive. docs/queueing.md derives it."""

from infer.plugin import Number, Replica, Workload, jnp, reply_steps
from infer.plugins.policies.continuous.alignment import Alignment
from infer.plugins.policies.continuous.mixed_steps import MixedSteps
from infer.plugins.policies.queueing.finite_run import slowest_client
from infer.plugins.policies.queueing.steps import free_ranks_decode, reply_gain, sparsity

_MIXING_STEPS = 3
"""Clients that have drifted by this many steps no longer come in the order in which they started."""
_HELD_APART, _WALK = 2.51, 1.27
"""In units of `hold_steps`, how far holds move a few clients apart, and unequal ones in each cycle. Tuned."""
_UNEQUAL = 0.05
"""From this `spread` on, a client is in another place of its group in each cycle."""
_PAUSED_APART = 15.0
"""Ranks whose prefills take every step drift apart by this many prompts' steps. Tuned."""
_LEAST_SPREAD = 0.17
"""The clients of an endless load are independent, as if their replies had at least this `spread`. Tuned."""
_TIGHTEST, _OUTRUN = 0.68, 2.19
"""A convoy spans at least so many steps, and lasts with the chance exp(-`_OUTRUN` drift / `hold_steps`). Tuned."""
_JOINING, _MIXED = 0.022, 0.096
"""How fast further chunks let a convoy's last clients join it, and what adds to that in full groups. Tuned."""
_DRAINING, _SHARED = 0.7, 9.0
"""A draining batch still reads this share of a full one's experts, or half that at so many tokens each. Tuned."""
_CLOSE = 0.44
"""Half of the clients that share a step meet again where replies vary by this share of the steps they miss. Tuned."""


class StepCount:
    """The steps of a cycle, and the window of them in which requests arrive."""

    def __init__(self, replica: Replica, workload: Workload, running: Number, batches: Number, rounds: Number) -> None:
        pool, self.alignment = replica.pool, Alignment.of_clients(replica.pool, running)
        self.mixed = MixedSteps(replica, workload, running, running - 1, self.alignment.held)
        self.pool, self.workload, self.n, self.mixes = pool, workload, running, pool.engine.mixes_prefill
        self.free_ranks_decode = free_ranks_decode(pool)
        self.is_queued, chunks = batches > 1, self.mixed.chunks  # c
        # Of more clients than slots, the first to come take them.
        self.arrival_steps = jnp.maximum((1 + pool.engine.arrival_steps) / batches - 1, 0.0)
        # The other ranks' prompts that one is held for. That needs running sequences, and one-token replies leave none.
        decodes = jnp.clip(workload.output - 1, 0.0, 1.0)
        self.wanted = decodes * self.alignment.awaited * (jnp.minimum(pool.shard.attention_data, self.n) - 1)
        self.decode_steps = jnp.maximum(workload.output - 1, 0.0) / reply_gain(pool, workload)  # K
        self.finishing = self.n / jnp.maximum(self.decode_steps, 0.5)  # In one decode step.
        self.burst = jnp.maximum(self.n / self.mixed.full, chunks)  # The steps that prefill all n.
        self.steps = jnp.maximum(self.decode_steps + chunks, self.burst)  # S

        # Nor do those leave a step to plan ahead, unless a run's clients still come one after another.
        entry = pool.engine.entry_steps
        self.planned = jnp.maximum(entry - 0.5, 0.0) * jnp.where(rounds > 0, 1.0, decodes)
        # Clients take turns even so. A batch of them that no clients send is refilled as a whole.
        others = jnp.minimum(self.n - 1, 1.0) * jnp.where(workload.concurrency > 0, 1.0, decodes)
        # The steps between a client's last token and its next prefill, without its handling.
        self.absent = (1 - self.is_queued) * (2 * jnp.minimum(entry, 0.5) + self.planned) * others
        # Of uniform replies whose steps vary as much.
        self.spread = jnp.sqrt(3 * (reply_steps(pool, workload).square - 1) + 1e-18)
        self.scatter = jnp.where(rounds <= 0, 1.0, self._scattered(rounds * batches))
        self._filling = self._steps_filled()

        whole = jnp.maximum(self.decode_steps + self.absent, self._filling)
        bunched = jnp.minimum(self._filling + self.arrival_steps, whole)
        apart = bunched + self.scatter * (whole - bunched)
        self.at_random = jnp.minimum((apart - bunched) / _MIXING_STEPS + (self.scatter >= 1), 1.0)
        varying = jnp.maximum(self.spread**2, (rounds <= 0) * _LEAST_SPREAD**2)
        self.apart = self._in_convoy(apart, self.decode_steps * jnp.sqrt(varying))
        self.window = chunks + self.apart  # W
        self.drift = self.decode_steps * self.spread  # Of a client, in a cycle.

    def _scattered(self, cycles: Number) -> Number:
        """The share of the cycle over which clients that start at once have spread, in a run of that many `cycles`.

        Varied output lengths and speculative decoding move them apart as a random walk. So do holds, where the first of
        a few clients has begun to decode when the others come. A queue always has prompts ready, so there holds keep
        the slots together. Ranks that pause for their own prompts only drift apart too, where those take most steps.
        """
        engine, few = self.pool.engine, jnp.minimum(self.pool.shard.attention_data / self.n, 1.0)
        held = self.alignment.awaited * jnp.minimum(self.wanted, 1.0) * engine.hold_steps / self.steps
        walking = jnp.sqrt(jnp.maximum(cycles, 1.0)) * jnp.minimum(self.spread / _UNEQUAL, 1.0)
        held *= _HELD_APART * (1 - self.is_queued) * few**2 / jnp.sqrt(self.mixed.chunks) + _WALK * walking
        paused = _PAUSED_APART * self.free_ranks_decode * (1 - few) * (self.mixed.chunks - 1) / self.steps
        paused *= (self.burst / (self.burst + self.decode_steps)) ** 2
        return jnp.minimum(self.spread * jnp.sqrt(2 * jnp.maximum(cycles, 1.0)) + held + paused, 1.0)

    def _steps_filled(self) -> Number:
        """The steps that all prompts take beyond one prompt's, which 32 bits would lose beside very many chunks."""
        # On DP attention ranks, a few prompts more than ranks take as many steps again.
        waves = (self.pool.shard.attention_data > 1) * jnp.maximum(self.mixed.steps_of(self.n) - self.burst, 0.0)
        return self.mixes * (self.burst - self.mixed.chunks + (1 - self.scatter) * waves)

    def _in_convoy(self, apart: Number, drift: Number) -> Number:
        """The steps over which clients stay `apart` with holds, where a cycle moves each by up to `drift` steps.

        A hold lets the first clients wait for the next, and those on their way then join a prefill of several steps.
        That gathers the share q of a uniform window, which keeps (1 - q)³ (1 + 3 q) of its variance. The window
        settles where the drift makes up for the rest, unless the drift outruns the longest hold.
        """
        engine, share = self.pool.engine, jnp.minimum((1 + self.wanted) / self.n, 1.0)
        settled = self._filling + _TIGHTEST + drift / jnp.sqrt(1 - (1 - share) ** 3 * (1 + 3 * share) + 1e-9)
        joining = _JOINING + _MIXED * self.mixes * (1 - share) ** 2  # Groups that fill at once overlap in mixed steps.
        joins = -jnp.expm1(-joining * (self.mixed.chunks - 1) / jnp.maximum(share, 1e-3) ** 2)
        lasts = jnp.exp(-_OUTRUN * drift / (engine.hold_steps + 1e-9)) * jnp.minimum(self.wanted, 1.0)
        return apart - lasts * joins * jnp.maximum(apart - settled, 0.0)

    def sharing_a_step(self, chance: Number) -> tuple[Number, Number]:
        """The requests in a step that has any, and in that of a given one, where each is in it with that `chance`.

        The count is binomial, unless the clients still come one after another as they started.
        """
        n, chance = self.n, jnp.minimum(chance, 1 - 1e-7)  # Still below 1 in 32 bits.
        even = jnp.maximum(n * chance, 1.0)
        binomial = n * chance / -jnp.expm1(n * jnp.log1p(-chance)), 1 + (n - 1) * chance
        mean, met = (even + self.at_random * (count - even) for count in binomial)
        return mean, met

    def outlasted(self, decode_time: Number) -> Number:
        """The whole decode steps that a request's handling outlasts, on average."""
        return jnp.maximum(self.pool.engine.handling(self.workload.input) / decode_time - 0.5, 0.0)

    def staying_close(self, steps: Number) -> Number:
        """The chance that scattered clients which shared a step come back within that many steps of one another."""
        return self.scatter / (1 + (self.decode_steps * self.spread / (_CLOSE * steps)) ** 2 / 3)

    def piggybacked_decodes(self, prefilling: Number) -> Number:
        """The decodes in a mixed step: those not in prefill, and no more than full steps can keep supplied."""
        return self.mixes * jnp.clip(self.n - prefilling, 0.0, self.decode_steps * self.mixed.full)

    def ramps(self, solo_time: Number, decode_time: Number) -> Number:
        """The first prefills, and the lag of the slowest client of all replicas."""
        slowest = slowest_client(self.pool, self.workload, self.n * self.pool.shard.replicas)
        sparse = sparsity(self.pool)
        each_expert = self.n * self.pool.queries * (1 - sparse)  # Its tokens in a full batch.
        still_read = _DRAINING * sparse * each_expert / (each_expert + _SHARED) / self.workload.outputs.square
        draining = solo_time + still_read * (decode_time - solo_time)
        return self._filling * solo_time + slowest * self.decode_steps * draining
