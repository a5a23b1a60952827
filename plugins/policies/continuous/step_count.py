"""The steps of a closed load's cycle, and how its prompts share them. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, Replica, Workload, jnp
from infer.plugins.policies.continuous.mixed_steps import Hold, MixedStep, MixedSteps
from infer.plugins.policies.queueing.finite_run import slowest_of
from infer.plugins.policies.queueing.queues import busy_period

_MIXING_STEPS = 3
"""Clients that have drifted by this many steps no longer come in the order in which they started."""
_CAPTURE = 0.36
"""With the powers in `Sharing.bunching`, it fits a Markov chain of the steps within a tenth."""
_HOLD_REACH, _REACH_BY_SPREAD = 0.7, 0.35
"""A hold ends when no sequence runs any more: after this share of the window, and more if outputs vary. Tuned."""
_HELD_SHARE = 0.35
"""The other clients are held too, for this share of the longest hold, which spreads their arrivals. Tuned."""
_LEFT_BEHIND = 0.6
"""The chance that the last client's next prompt misses a hold that waits for all of them. Tuned."""


class StepCount:
    """The steps of a cycle, and the window of them in which requests arrive."""

    def __init__(self, replica: Replica, workload: Workload, running: Number, is_queued: Number) -> None:
        pool, self.mixed = replica.pool, MixedSteps(replica, workload, running, running - 1)
        self.pool, self.workload, self.n, self.mixes = pool, workload, running, pool.engine.mixes_prefill
        chunks = self.mixed.chunks  # c
        # The other ranks' prompts that one is held for.
        self.wanted = pool.engine.rank_alignment * (jnp.minimum(pool.shard.attention_data, self.n) - 1)
        self.decode_steps = jnp.maximum(workload.output - 1, 0.0) / pool.gain  # K
        self.finishing = self.n / jnp.maximum(self.decode_steps, 0.5)  # In one decode step.
        self.burst = jnp.maximum(self.n / self.mixed.full, chunks)  # The steps that prefill all n.
        self.steps = jnp.maximum(self.decode_steps + chunks, self.burst)  # S

        # Clients that start at once stay as bunched as the first round's prefills left them. Varied output lengths
        # and speculative decoding move them apart as a random walk, and a waiting queue scatters them fully.
        self.spread = jnp.sqrt(3 * (workload.outputs.square - 1) + 1e-18)  # Of uniform lengths with that variance.
        self.rounds = jnp.maximum(workload.rounds, 1.0)
        speculation = jnp.maximum(pool.gain - 1, 0.0) / jnp.sqrt(self.decode_steps + 1)
        drift = jnp.minimum(self.spread * jnp.sqrt(2 * self.rounds) + speculation, 1.0)
        self.scatter = jnp.where(jnp.logical_or(workload.rounds <= 0, is_queued), 1.0, drift)
        # The steps between a client's last token and its next prefill, without its handling.
        # With replies of one token, all clients finish in one step, and no other is under way.
        entry, others = pool.engine.entry_steps, jnp.minimum(self.n - 1, 1.0) * jnp.minimum(self.decode_steps, 1.0)
        self.absent = (1 - is_queued) * (entry + jnp.minimum(entry, 0.5)) * others
        whole = jnp.maximum(self.decode_steps + chunks + self.absent, self.mixes * self.burst)
        bunched = jnp.minimum(chunks + self.mixes * (self.burst - chunks) + pool.engine.arrival_steps, whole)
        self.window = bunched + self.scatter * (whole - bunched)  # W
        self._at_random = jnp.minimum((self.window - bunched) / _MIXING_STEPS + (self.scatter >= 1), 1.0)

    def sharing_a_step(self, chance: Number) -> tuple[Number, Number]:
        """The requests in a step that has any, and in that of a given one, where each is in it with that `chance`.

        The count is binomial, unless the clients still come one after another as they started.
        """
        n, chance = self.n, jnp.minimum(chance, 1 - 1e-7)  # Still below 1 in 32 bits.
        even = jnp.maximum(n * chance, 1.0)
        binomial = n * chance / -jnp.expm1(n * jnp.log1p(-chance)), 1 + (n - 1) * chance
        mean, met = (even + self._at_random * (count - even) for count in binomial)
        return mean, met

    def outlasted(self, decode_time: Number) -> Number:
        """The whole decode steps that a request's handling outlasts, on average."""
        return jnp.maximum(self.pool.engine.handling(self.workload.input) / decode_time - 0.5, 0.0)

    def piggybacked_decodes(self, prefilling: Number) -> Number:
        """The decodes in a mixed step: those not in prefill, and no more than full steps can keep supplied."""
        return self.mixes * jnp.clip(self.n - prefilling, 0.0, self.decode_steps * self.mixed.full)

    def ramp_steps(self) -> Number:
        """The first prefills, and the lag of the slowest client of all replicas."""
        slowest = slowest_of(self.workload, self.n * self.pool.shard.replicas, self.workload.outputs.square - 1)
        return self.mixes * (self.burst - self.mixed.chunks) + slowest * self.decode_steps


class Sharing:
    """How prompts share steps. Each is in a step of the window with probability p = c / W: a binomial count."""

    def __init__(self, count: StepCount, crowding: Number) -> None:
        self.count, n, mixed = count, count.n, count.mixed
        # Where prefills go first, no request finishes during one, so it counts as one step of the window.
        span = 1 + count.mixes * (mixed.chunks - 1)
        window = count.window - mixed.chunks + span
        (by_chance, met), rate = count.sharing_a_step(span / window), (n - 1) / window

        hold, held = self._hold(window)
        # Those that are already on their way join a prefill of several steps too.
        on_their_way = count.absent + (1 - count.scatter) * count.pool.engine.arrival_steps
        late = (1 - count.mixes) * jnp.minimum(mixed.chunks - 1, on_their_way)
        together, with_one = count.sharing_a_step(1 / window)
        self._group = jnp.minimum(jnp.maximum(held, together) + rate * late, n)
        self._crowding = crowding * (1 - jnp.maximum(by_chance, self._group) / n)
        joining, staggered = count.mixes * rate + 1e-9, -late * jnp.expm1(-rate)
        extended = busy_period(joining, mixed.chunks) - mixed.chunks
        uneven = jnp.where(together < n * (1 - 1e-6), together * (with_one - together), 0.0)  # All n are always n.
        steps = mixed.steps_of(self._group, uneven, self._crowding)
        steps = jnp.maximum(steps, mixed.chunks + staggered) + extended
        # The further steps of a group that overflows have room for about half of those on their way.
        later = (1 - count.mixes) * jnp.minimum(steps - mixed.chunks - staggered, on_their_way - late) / 2
        aligned = jnp.clip((self._group + joining * (steps - 1) + rate * later) * mixed.chunks / steps, 1.0, n)

        self.prefilling = jnp.maximum(count.mixes * by_chance, aligned)  # The requests in the mean mixed step.
        self._variance = by_chance * (met - by_chance) * jnp.minimum(self.prefilling / by_chance, 1.0) ** 2
        self.seen_on_arrival = jnp.maximum(met, aligned)  # Those in a new request's step, with itself.
        self.held_steps = hold.steps * jnp.maximum(1 - (by_chance - 1) / (hold.joined + 1e-9), 0.0)
        self.mixed_steps = n / mixed.prompts(self.prefilling)  # M
        self._run = jnp.minimum(steps, self.mixed_steps)
        self.followed = jnp.minimum(self.mixed_steps / count.window, 1.0) * (1 - self.prefilling / n)
        away = count.scatter * (count.absent + self.held_steps)
        self.decoding = n - (n - 1) * away / (count.decode_steps + away + 1e-9)  # The mean decode step's batch.
        at_first = n * mixed.chunks / (mixed.chunks + count.pool.engine.arrival_steps)
        self._at_first = jnp.maximum(at_first, 1 + count.wanted)  # The requests in a step of the first round.
        self.first_round_steps = jnp.maximum(n / mixed.prompts(self._at_first), mixed.chunks)

    def _hold(self, window: Number) -> tuple[Hold, Number]:
        """With the group that it gathers, whose last step brings half a step's prompts more than are wanted."""
        count, n, wanted = self.count, self.count.n, self.count.wanted
        reach, rate = window * (_HOLD_REACH + _REACH_BY_SPREAD * count.spread), (n - 1) / window
        limit = jnp.minimum(count.pool.engine.hold_steps, reach)
        hold = Hold.until(wanted, (n - 1) / (window + count.scatter * _HELD_SHARE * limit) * limit, limit)
        # A hold for all the others ends as the last of them finishes, and before that one is back.
        joined = hold.joined * (1 - _LEFT_BEHIND * jnp.clip(wanted - (n - 2), 0.0, 1.0) / jnp.maximum(n - 1, 1.0))
        return hold, jnp.minimum(1 + joined + jnp.minimum(wanted, 1.0) * rate / 2, n)

    def steps_to_price(self) -> tuple[MixedStep, MixedStep, MixedStep]:
        """The mean mixed step, a new request's, and the first round's."""
        count, mixed = self.count, self.count.mixed
        decodes = count.piggybacked_decodes(self.prefilling + count.n - self.decoding)
        together = self._variance, self._run, self._group, self._crowding
        mean, own = (mixed.holding(decodes, n, *together) for n in (self.prefilling, self.seen_on_arrival))
        run = jnp.minimum(self.first_round_steps, mixed.chunks + count.pool.engine.arrival_steps)
        # While the first round is prefilled, half of it decodes on average, with no output in the KV cache yet.
        first = mixed.holding(count.piggybacked_decodes(mixed.prompts(self._at_first)) / 2, self._at_first, 0.0, run)
        return mean, own, attrs.evolve(first, step=attrs.evolve(first.step, context=count.workload.input))

    def queued_steps(self, decode_time: Number, missed: Number) -> tuple[Number, Number]:
        """The wait for the token budget: M/D/1's u / (2 (1 - u)), and a standing backlog if prefill is the bottleneck.

        Only n requests can queue, so 1 - u stops at 1 / sqrt(n).
        """
        count, n, chunks, full = self.count, self.count.n, self.count.mixed.chunks, self.count.mixed.full
        load = jnp.minimum((n - 1) / (full * count.window), 1.0)
        in_services = count.scatter * load / (2 * jnp.maximum(1 - load, 1 / jnp.sqrt(n)))
        at_random = in_services * jnp.minimum(chunks, 1 / full)
        # Where prefills pause decodes, short outputs finish together, and a request waits for half of their prompts.
        # So do those of the decode steps that run before the first of them is back.
        in_a_row = jnp.maximum(jnp.minimum(count.absent, count.decode_steps), 1.0)
        paused = jnp.maximum(self.seen_on_arrival / full - chunks, (count.finishing / full - chunks) * in_a_row)
        paused = jnp.maximum(paused, 0.0) / 2
        backlog = count.steps - count.decode_steps - chunks - missed  # It moves on during the `missed` steps too.
        # Decode steps go on while the first of a bunch is handled, and those that finish in them catch up with it.
        caught_up = count.pool.engine.handling(count.workload.input) / decode_time - 1
        bunched = jnp.minimum(caught_up, (count.burst - chunks) / 2) * count.burst / count.window
        return jnp.where(count.mixes > 0, jnp.maximum(at_random, bunched), paused), count.mixes * backlog

    def bunching(self, decode_time: Number) -> Number:
        """The factor on a mixed step's prompts, where handling outlasts m decode steps but not a mixed one.

        Those that finished in the m steps before a mixed step all arrive during it. Where the share s of the steps
        would be mixed, that is about 1 + 0.36 m s^1.3 (1 - s)^0.2.
        """
        count = self.count
        share = jnp.clip(self.mixed_steps / count.window, 1e-9, 1 - 1e-6) * (1 - 1 / count.n + 1e-9)
        further = jnp.minimum(count.absent, 1.0) * count.scatter * count.outlasted(decode_time)
        return 1 + _CAPTURE * further / count.mixed.chunks * share**1.3 * (1 - share) ** 0.2

    def steps_missed(
        self, mixed: Number, mixed_time: Number, decode_time: Number, advancing: Number
    ) -> tuple[Number, Number, Number]:
        """A new request's wait for steps under way or planned, the steps that its client misses, and the mixed ones.

        A client sends as a step ends, so it meets mixed steps as often as they occur, s, and not by their length.
        Its handling ends in the first step, or after m more decode steps unless a mixed one comes first, so by Wald's
        identity (1 + (1 - s) (1 - (1 - s)^m) / s) mean steps pass. It waits for none if all the others are waiting too.
        """
        count, engine = self.count, self.count.pool.engine
        handling = engine.handling(count.workload.input)
        window = count.window + (1 - advancing) * (mixed - count.mixed.chunks)
        # The first of a bunch finish before any of its prompts has come.
        early = (1 - count.scatter) * count.absent / (2 * window + count.absent)
        share = jnp.minimum(mixed / window, 0.999) * (1 - 1 / count.n) * (1 - early) + 1e-9
        mean = decode_time + share * (mixed_time - decode_time)
        passed = 1 - (1 - share) * jnp.expm1(count.outlasted(decode_time) * jnp.log1p(-share)) / share
        under_way = 2 * jnp.minimum(engine.entry_steps, 0.5) * jnp.maximum(passed * mean - handling, mean / 2)
        others = jnp.clip(count.n - jnp.maximum(self.seen_on_arrival, (1 - count.mixes) * count.finishing), 0.0, 1.0)
        wait = others * (under_way + jnp.maximum(engine.entry_steps - 0.5, 0.0) * mean)
        missed = (wait + others * handling) / mean
        return wait, missed, share * missed
