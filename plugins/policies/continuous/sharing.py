"""How the prompts of a closed load share its steps. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, jnp
from infer.plugins.policies.continuous.closed_holds import Hold
from infer.plugins.policies.continuous.mixed_steps import MixedStep
from infer.plugins.policies.continuous.prefill_run import PrefillRun
from infer.plugins.policies.continuous.step_count import StepCount

_CAPTURE, _CAPTURE_POWER, _RECAPTURE, _PAUSING_AGAIN = 0.66, 1.57, 0.7, 0.62
"""The constants of `Sharing.bunching`. Tuned."""
_MEETING_AGAIN = 0.82
"""Clients that stay close meet one another's prefills this much more often than at random. Tuned."""
_EARLY, _EARLY_HANDLING = 0.92, 0.33
"""The weights of a client's missed steps and of its handling in the share of a bunch that meets no prefill. Tuned."""
_WAITING = 0.42
"""A prompt waits for this share of the steps that its group takes beyond its own. Tuned."""
_MEANWHILE = 1.5
"""The weight in that group of those that finish while a prompt is tokenized, who then stay close to it. Tuned."""
_OUT_OF_TURN = 0.62
"""The share of the steps in which a rank pauses that other ranks decode in, where no hold aligns them. Tuned."""


class Sharing:
    """How prompts share steps. Each is in a step of the window with probability p = c / W: a binomial count."""

    def __init__(self, count: StepCount, crowding: Number) -> None:
        self.count, n, mixed = count, count.n, count.mixed
        # Where prefills go first, no request of its rank finishes during one, so it counts as one step of the window.
        span = 1 + count.mixes * (mixed.chunks - 1)
        window = _with_pauses(count, count.apart + span)
        (by_chance, met), hold = count.sharing_a_step(span / window), Hold.of(count, window)
        self._run = run = PrefillRun.of(count, window, hold, by_chance, crowding)

        # The requests in the mean mixed step.
        self.prefilling = jnp.maximum(count.mixes * by_chance, self._run.prefilling)
        self._variance = by_chance * (met - by_chance) * jnp.minimum(self.prefilling / by_chance, 1.0) ** 2
        self.seen_on_arrival = jnp.maximum(met, self._run.prefilling)  # Those in a new request's step, with itself.
        between = jnp.maximum(run.group / n * window - span, 0.0)  # The decode steps from one group to the next.
        self.held_steps = hold.decode_steps(count, by_chance, run.group, between)
        during = run.held * span / (span + between) * (1 - run.group / n)
        self.behind_groups = hold.mixed_steps(run.group, jnp.minimum(run.steps, 2 * mixed.chunks), during)
        self.mixed_steps = n / mixed.prompts(self.prefilling)  # M
        away = count.scatter * (count.absent + self.held_steps)
        self.decoding = n - (n - 1) * away / (count.decode_steps + away + 1e-9)  # The mean decode step's batch.
        at_first = n * mixed.chunks / (mixed.chunks + count.arrival_steps)
        self._at_first = jnp.maximum(at_first, 1 + count.wanted)  # The requests in a step of the first round.
        self.first_round_steps = jnp.maximum(n / mixed.prompts(self._at_first), mixed.chunks)

    def steps_to_price(self) -> tuple[MixedStep, MixedStep, MixedStep]:
        """The mean mixed step, a new request's, and the first round's."""
        count, mixed = self.count, self.count.mixed
        decodes = count.piggybacked_decodes(self.prefilling + count.n - self.decoding)
        together = self._variance, jnp.minimum(self._run.steps, self.mixed_steps), self._run.group, self._run.crowding
        mean, own = (mixed.holding(decodes, n, *together) for n in (self.prefilling, self.seen_on_arrival))
        # Only prompts of several chunks overlap those of other steps.
        overlapping = jnp.minimum(mixed.chunks - 1, 1.0) * count.arrival_steps
        run = jnp.minimum(self.first_round_steps, mixed.chunks + overlapping)
        # While the first round is prefilled, half of it decodes on average, with no output in the KV cache yet.
        first = mixed.holding(count.piggybacked_decodes(mixed.prompts(self._at_first)) / 2, self._at_first, 0.0, run)
        return mean, own, attrs.evolve(first, step=attrs.evolve(first.step, context=count.workload.input))

    def followed(self, advancing: Number) -> Number:
        """The chance that a mixed step follows another. Those in which few sequences advance add to the window."""
        count, chunks = self.count, self.count.mixed.chunks
        window = count.window + count.scatter * (1 - advancing) * jnp.maximum(self.mixed_steps - chunks, 0.0)
        return jnp.minimum(self.mixed_steps / window, 1.0) * (1 - self.prefilling / count.n)

    def queued_steps(self, decode_time: Number, missed: Number) -> tuple[Number, Number]:
        """The wait for the token budget: M/D/1's u / (2 (1 - u)), and a standing backlog if prefill is the bottleneck.

        Only n requests can queue, so 1 - u stops at 1 / sqrt(n).
        """
        count, n, chunks, full = self.count, self.count.n, self.count.mixed.chunks, self.count.mixed.full
        load = jnp.minimum((n - 1) / (full * count.window), 1.0)
        in_services = count.scatter * load / (2 * jnp.maximum(1 - load, 1 / jnp.sqrt(n)))
        at_random = in_services * jnp.minimum(chunks, 1 / full)
        backlog = count.steps - count.decode_steps - chunks - missed  # It moves on during the `missed` steps too.
        # Decode steps go on while the first of a bunch is handled, and those that finish in them catch up with it.
        caught_up = count.pool.engine.handling(count.workload.input) / decode_time - 1
        bunched = jnp.minimum(caught_up, (count.burst - chunks) / 2) * count.burst / count.window
        queued = jnp.where(count.mixes > 0, jnp.maximum(at_random, bunched), self._behind_its_group(decode_time))
        return queued + self.behind_groups, count.mixes * backlog

    def _behind_its_group(self, decode_time: Number) -> Number:
        """Where prefills pause decodes, the steps that a request waits for about half of its group's prompts."""
        count, n, chunks, full = self.count, self.count.n, self.count.mixed.chunks, self.count.mixed.full
        # Short outputs finish together, and so do those of the decode steps that run before the first of them is back.
        in_a_row = jnp.maximum(jnp.minimum(count.absent, count.decode_steps), 1.0)
        finished = jnp.maximum(self.seen_on_arrival / full - chunks, (count.finishing / full - chunks) * in_a_row)
        # More finish while a long prompt is tokenized, and are back before its prefill ends.
        meanwhile = (1 - count.is_queued) * (n - 1) / count.window * count.outlasted(decode_time)
        group = jnp.minimum(self._run.paused_for + _MEANWHILE * count.at_random * meanwhile, n)
        # Clients that still come as they started are one group, since no decode step finds a gap between them.
        as_started = (1 - count.at_random) * (count.burst - chunks - count.arrival_steps)
        return jnp.maximum(jnp.maximum(jnp.maximum(finished, as_started) / 2, _WAITING * (group / full - chunks)), 0.0)

    def bunching(self, decode_time: Number) -> Number:
        """The factor on a mixed step's prompts, where handling outlasts m decode steps but not a mixed one.

        Those that finished in the m steps before a mixed step all arrive during it. Where the share s of the steps
        would be mixed, that is about 1 + 0.66 m s^1.57 (1 - s), since it takes a pause between mixed steps.
        Clients that then stay close come back together, and leave such a pause again.
        """
        count = self.count
        share = jnp.clip(self.mixed_steps / count.window, 1e-9, 1 - 1e-6) * (1 - 1 / count.n + 1e-9)
        further = jnp.minimum(count.absent, 1.0) * count.scatter * count.outlasted(decode_time)
        close = count.staying_close(1 + further)
        pausing = (1 - share) ** (1 - _PAUSING_AGAIN * close)
        return 1 + _CAPTURE * further * (1 + _RECAPTURE * close) / count.mixed.chunks * share**_CAPTURE_POWER * pausing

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
        outlasted = count.outlasted(decode_time)
        early = (1 - count.scatter) * -jnp.expm1(-(_EARLY * count.absent + _EARLY_HANDLING * outlasted) / window)
        again = _MEETING_AGAIN * count.staying_close(1 + count.absent + outlasted) * outlasted / (1 + outlasted)
        share = jnp.minimum((1 + again) * mixed / window, 0.999) * (1 - 1 / count.n) * (1 - early) + 1e-9
        mean = decode_time + share * (mixed_time - decode_time)
        passed = 1 - (1 - share) * jnp.expm1(outlasted * jnp.log1p(-share)) / share
        under_way = 2 * jnp.minimum(engine.entry_steps, 0.5) * jnp.maximum(passed * mean - handling, mean / 2)
        others = jnp.clip(count.n - jnp.maximum(self.seen_on_arrival, (1 - count.mixes) * count.finishing), 0.0, 1.0)
        wait = others * (under_way + count.planned * mean)
        missed = (wait + others * handling) / mean
        return wait, missed, share * missed


def _with_pauses(count: StepCount, window: Number) -> Number:
    """The `window`, with the steps in which a request waits for its own rank's prefills while other ranks decode."""
    pool = count.pool
    on_its_rank = jnp.maximum(count.n / pool.shard.attention_data - 1, 0.0)
    paused = jnp.minimum(window, count.decode_steps) * -jnp.expm1(-on_its_rank / window)
    return window + _OUT_OF_TURN * count.free_ranks_decode * count.at_random * (1 - count.alignment.awaited) * paused
