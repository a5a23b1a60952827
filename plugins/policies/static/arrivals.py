"""A replica's static batches under a stream of arrivals: how they gather, and what a request waits for."""

import math

import attrs

from infer.plugin import Number, jnp
from infer.plugins.policies.queueing.fixed_point import LinearizedStep
from infer.plugins.policies.queueing.queues import (
    Delay,
    emptiness,
    expected_min,
    in_burst,
    on_arrival,
    relative_variance,
    root,
    shows_in_p99,
)
from infer.plugins.policies.static.batch import StaticBatch, between

_LEAP = 2.0
"""A round of Newton's method goes to at most this many times what came during the present batch. The longest output
grows fastest in a small batch, whose slope would send it back to a full one."""
_FILLING_DEVIATIONS = 1.5
"""The p99 wait for a batch to fill lies this many standard deviations above its first request's mean wait. Tuned."""
_RARER = 0.2
"""Where few requests find a batch in progress, the p99 has this power of their share of its overrun. Tuned."""


@attrs.frozen(kw_only=True)
class Arrivals:
    rate: Number
    gaps: Number
    """Their relative variance."""
    timeout: Number
    slots: Number
    met: Number = 1.0
    """The share of the others that a request meets, which is lower behind a router that balances."""

    def gathered(self, batch: StaticBatch, larger: StaticBatch) -> "Gathered":
        """As if a batch had no limit, where its duration is on the line through those of these two."""
        rate, gaps, line = self.met * self.rate, self.gaps, linearized_duration(batch, larger)
        timeout = jnp.minimum(self.timeout, 100 * self.slots / rate) + 1e-9  # By then any batch is full.
        meanwhile = jnp.clip(line.occupancy(rate, own=0.0), 1e-9, _LEAP * rate * line.time)
        count = jnp.minimum(jnp.maximum(1 + rate * timeout, meanwhile), self.slots)
        duration = jnp.minimum(line(count), _LEAP * line.time)
        # A long batch gathers a large one, which is long in turn: an autoregressive series.
        from_count = line.slope**2 * jnp.minimum(gaps * meanwhile, count * (self.slots - count))
        feedback = line.feedback(rate) * jnp.minimum(meanwhile / count, 1.0) * (1 - count / self.slots)
        variance = (batch.variance * duration**2 + from_count) / (1 - feedback**2)
        varies = variance / duration**2

        # A batch outlasts the timeout by `beyond`. One that comes in that time is held for the rest of it.
        beyond = duration - expected_min(duration, timeout, root(variance) / duration) + 1e-9
        variance *= beyond / (beyond + root(variance / (2 * math.pi)))  # Half of it where the two are equal.
        mates, in_time = (in_burst(rate * span, gaps) for span in (timeout + beyond, timeout))
        bursts = rate / (1 + mates)
        empty = emptiness(bursts * beyond, variance / beyond**2)
        held = beyond + jnp.expm1(-empty) / bursts
        # What the requests of one batch wait in all, E[Y] + rate E[Y²] / 2, with each burst as one.
        total = timeout + bursts * ((timeout**2 + beyond**2 + variance) / 2 + timeout * held)
        # The rest of a burst that opens a batch misses it.
        total += jnp.exp(-empty) * jnp.maximum(mates - in_time, 0.0) / (1 + mates) * beyond * gaps / (1 + gaps)
        opened = 1 + bursts * (timeout + held)
        # Even arrivals find no batch in progress while it is shorter than their gaps.
        evenness = jnp.clip(1 / self._blurred(batch) - 1, 0.0, 10.0)
        finding = (jnp.minimum(rate * (timeout + beyond), 1.0) + 1e-30) ** evenness
        wait = between(timeout * (1 + 1 / (1 + bursts * timeout)) / 2, total / opened, finding)
        # As many came before a request as come while it waits.
        size = 1 + 2 * (rate * wait + in_burst(rate * wait, gaps))
        return Gathered(wait=wait, size=size, busy=jnp.minimum(bursts * duration / opened, 1.0), variance=varies)

    def balanced(self, diverted: Number, own_time: Number, batch: StaticBatch, larger: StaticBatch) -> "Arrivals":
        """With n requests in flight on each replica, a request meets min(n, `diverted`) fewer than n."""
        in_flight = self.rate * (own_time + jnp.minimum(self.gathered(batch, larger).wait, self.slots / self.rate / 2))
        return attrs.evolve(self, met=jnp.maximum(1 - expected_min(in_flight, diverted + 1e-12, 1.0) / in_flight, 1e-3))

    def wait(self, batch: StaticBatch, larger: StaticBatch, full: StaticBatch) -> Delay:
        """Until a request's batch starts: for it to gather or to fill, and then behind full ones."""
        gathered, rate, slots = self.gathered(batch, larger), self.rate, self.slots
        filling = (slots - 1) / rate
        mean = expected_min(gathered.wait + 1e-12, filling / 2 + 1e-12, root(jnp.minimum(self.gaps / slots, 1.0)))
        slow_filling = filling + _FILLING_DEVIATIONS * root(self.gaps * (slots - 1)) / rate
        # Where every batch fills in time, the one in progress is part of the queue of full batches.
        times_out = jnp.clip(slots - 1 - rate * self.timeout, 0.0, 1.0)
        found = times_out * on_arrival(gathered.busy, self._blurred(batch))
        overrun = attrs.evolve(batch, variance=gathered.variance).overrun * (found + 1e-9) ** _RARER
        in_progress = shows_in_p99(found) * (batch.duration + overrun)
        p99 = jnp.maximum(jnp.minimum(self.timeout, slow_filling), in_progress)
        return Delay(mean, jnp.maximum(p99 - mean, 0.0)) + self._behind_full_batches(full)

    def _blurred(self, batch: StaticBatch) -> Number:
        """The gaps' variance as a batch sees it. Even arrivals miss every batch only if batches are even too."""
        return jnp.maximum(self.gaps, relative_variance(self.gaps, 1 + batch.variance))

    def _behind_full_batches(self, full: StaticBatch) -> Delay:
        """Full batches queue as in G/G/1: Kingman's formula, with Kraemer and Langenbach-Belz's factor g.

            W = D u / (1 - u) * (a + s) / 2 * g,   g = exp(-2 (1 - u) (1 - a)² / (3 u (a + s))) for a < 1

        D is a batch's duration and u the load. a and s are the relative variances of n gaps together and of D.
        """
        load, gaps = self.rate * full.duration / full.size, self.gaps / full.size
        variance, even, bursty = gaps + full.variance, jnp.maximum(1 - gaps, 0.0), jnp.maximum(gaps - 1, 0.0)
        factor = jnp.exp((load - 1) * (2 * even**2 / (3 * load * variance) + bursty / (gaps + 4 * full.variance)))
        return Delay.in_queue(full.duration * load / (1 - load) * variance / 2 * factor, load * factor)


@attrs.frozen(kw_only=True)
class Gathered:
    wait: Number
    """The mean request's, until its batch starts."""
    size: Number
    """Of the mean request's batch: E[n²] / E[n]."""
    busy: Number
    """The share of the time in which a batch runs."""
    variance: Number
    """The relative variance of a batch's duration, with what its size adds."""


def linearized_duration(batch: StaticBatch, more: StaticBatch) -> LinearizedStep:
    """Prefill and decoding apart, or one more prompt on a rank would hide what even a small batch takes to decode."""
    prefill = LinearizedStep.through(batch.size, batch.prefill, more.prefill)
    decoding = LinearizedStep.through(batch.size, batch.duration - batch.prefill, more.duration - more.prefill)
    return LinearizedStep(batch.size, batch.duration, prefill.slope + decoding.slope)
