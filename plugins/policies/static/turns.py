"""The clients of one replica, which take turns in its static batches. docs/queueing.md derives it."""

import attrs

from infer.plugin import Admission, Number, Workload, as_tree, jnp, reply_steps
from infer.plugins.policies.queueing.finite_run import first_round_share, longest_reply, slowest_of, warmup
from infer.plugins.policies.queueing.queues import Delay, root
from infer.plugins.policies.static.batch import StaticBatch, between, static_batches

NEVER = 1e9
"""Stands for no timeout. Infinity would turn gradients into NaN."""

_SHORTEST_EXPONENT = -1.3
"""Where the longest log-normal output of a batch is l times the mean, the shortest is about l^-1.3 times it. Tuned."""
_UNIFORM_P99 = 1.7
"""The 99th percentile of a uniform variable, in standard deviations: 0.98 sqrt(3)."""
_CORRELATED = 0.4
"""The correlation of a request's wait within its turn with the duration of the batches. Tuned."""
_ENDLESS = 1000.0
"""The rounds that stand for a load without end."""


@as_tree
@attrs.frozen(kw_only=True)
class Turns:
    batch: StaticBatch
    """The mean request's."""
    ttft: Number
    excess: Number
    """The p99 of TTFT less its mean."""
    cycle: Number
    """The time in which each client sends once. In a run of `rounds`, its share of the whole run."""


def in_turns(admission: Admission, workload: Workload, timeout: Number, clients: Number, replicas: Number) -> Turns:
    """Of a replica with that many clients. A run of `rounds` ends with the slowest of that many `replicas`."""
    own = _Replica(admission, workload, timeout, clients, replicas)
    ttft = own.ttft() + own.batch.prefill_tail(workload)
    cycle = jnp.where(workload.rounds > 0, own.run() / own.rounds, own.latency)
    return Turns(batch=own.batch, ttft=ttft.mean, excess=ttft.excess, cycle=cycle)


class _Replica:
    """N clients in batches of n each send once in N / n batches."""

    def __init__(
        self, admission: Admission, workload: Workload, timeout: Number, clients: Number, replicas: Number
    ) -> None:
        self._admission, self._workload, self._clients, self._replicas = admission, workload, clients, replicas
        pool, size = admission.replica.pool, jnp.minimum(clients, admission.slots)
        self.rounds, self._rounding = jnp.maximum(workload.rounds, 1.0), pool.decoder.site.rounding
        self._timeout = jnp.where(timeout < NEVER, timeout, 0.0)  # Without one, a batch waits only for its clients.
        (self._whole,) = static_batches(admission.replica, workload, size)
        ends, is_queued = Ends.of(self._whole, admission, workload), clients > size
        misses = ends.left_behind(timeout, is_queued, jnp.where(workload.rounds > 0, self.rounds - 1, _ENDLESS))
        fewer = jnp.clip(clients - 1 - (size - 1) * ends.tied, 1.0, size)
        shortened = misses / (1 + ends.tied * jnp.clip(clients - 2, 0.0, 1.0))  # A short batch leaves fewer behind.
        mean_size = size + shortened * (fewer - size)
        self._turns = clients / mean_size

        # A finite run ends with batches that are not full: what is left over, and the clients that waited most often.
        later = (self.rounds * clients - size) / mean_size
        self._later = self._rounding.down(later)
        left = jnp.maximum(later - self._later, 0.0)
        lag = (1 - ends.tied) * _lag(jnp.maximum(self.rounds - 1 - is_queued, 0.0), self._turns, clients * replicas)
        self._last_count = jnp.maximum(left + lag, jnp.minimum(left * mean_size, 1.0))
        last_size = jnp.maximum(left * mean_size / jnp.maximum(self._last_count, 1.0), 1.0)
        short, self._last = static_batches(admission.replica, workload, fewer, last_size)

        # A load that cannot fill the batch waits out the rest of the timeout, unless one has waited since the last.
        opening, handling = (size < admission.slots) * self._timeout, pool.engine.handling(workload.input)
        idle = (1 - misses) * jnp.maximum(opening - ends.apart, 0.0)
        period = between(self._whole.duration, short.duration, shortened) + idle
        self.latency = jnp.maximum(period + handling, self._turns * period)
        self.batch = between(self._whole, short, (1 - first_round_share(workload)) * shortened * fewer / mean_size)
        self._start = warmup(admission, workload) + handling + opening
        self._most_ahead = self._rounding.up(clients / size) - 1
        # The first of the last batches has spent some of its timeout behind others.
        self._closing = jnp.maximum(self._timeout - jnp.maximum(self._most_ahead, 1.0) * self._whole.duration, 0.0)

    def run(self) -> Number:
        """The first batch, the later ones, the last ones with their timeouts, and the slowest replica's lag."""
        whole, turns, count = self._whole, self._turns, self._last_count
        further = jnp.maximum(self._timeout - Ends.of(self._last, self._admission, self._workload).apart, 0.0)
        timeouts = jnp.minimum(count, 1.0) * self._closing + jnp.maximum(count - 1, 0.0) * further
        slowest = slowest_of(self._workload, self._replicas, whole.variance / turns) * turns * whole.duration
        batches = whole.duration + self._later * self.latency / turns + count * self._last.duration
        return self._start + batches + timeouts + slowest

    def ttft(self) -> Delay:
        """The first round's requests all come at once, and wait only for the full batches ahead of them."""
        whole, ahead, first_round = self._whole, self._most_ahead, first_round_share(self._workload)
        first = (
            self._start + whole.prefill + ahead * (1 - (ahead + 1) / 2 * whole.size / self._clients) * whole.duration
        )
        first_p99 = self._start + whole.prefill + ahead * whole.duration + whole.overrun * root(ahead)
        later, at_end = self._later_ttft(), first_round * self._last_count * self._last.size / self._clients
        mean = between(later.mean, first, first_round) + at_end * self._closing
        p99 = jnp.maximum((first_round < 1) * later.p99, (first_round > 0.01) * first_p99)
        return Delay(mean, jnp.maximum(p99 + (at_end > 0.01) * self._closing - mean, 0.0))

    def _later_ttft(self) -> Delay:
        """The p99 follows a short output, a turn that is rounded up for over 1% of requests, or slow batches."""
        batch, turns, pool = self.batch, self._turns, self._admission.replica.pool
        decoding = batch.decoding(pool, self._workload)
        replies, late = reply_steps(pool, self._workload), jnp.maximum(turns - jnp.floor(turns + 1e-9), 0.0)
        others = 1 - 1 / self._clients**2  # A client does not wait for its own reply, however long.
        short_output = others * decoding * jnp.minimum(_UNIFORM_P99 * root(replies.square - 1), 1.0)
        # The share `late` waits a further turn. Those came back last, so their longer replies took part of it.
        rank = jnp.clip(1 - late, 1e-3, 1 - 1e-3)
        longer = (1 + replies.spread * (2 * rank - 1)) * jnp.exp(replies.sigma * (_score(rank) - replies.sigma / 2))
        extra_turn = jnp.minimum(100 * late, 1.0) * ((1 - late) * batch.duration - (longer - 1) * decoding)
        own = jnp.maximum(jnp.maximum(short_output - late * batch.duration, extra_turn), 0.0)
        slow = others * batch.overrun * jnp.sqrt(turns)
        excess = root(own**2 + slow**2 + 2 * _CORRELATED * own * slow)
        return Delay(self.latency - decoding, excess)


@attrs.frozen(kw_only=True)
class Ends:
    """When the replies of a batch end."""

    batch: StaticBatch
    apart: Number
    """From the first to the last."""
    deviation: Number
    """Of that time."""
    tied: Number
    """The share of the others that end so near the last that their clients are not back before the batch is over."""

    @classmethod
    def of(cls, batch: StaticBatch, admission: Admission, workload: Workload) -> "Ends":
        pool, decoding = admission.replica.pool, batch.duration - batch.prefill
        replies = reply_steps(pool, workload)
        longest = longest_reply(pool, workload, batch.size)
        shortest = jnp.maximum(2 - longest, longest**_SHORTEST_EXPONENT) / longest
        apart, late = decoding * (1 - shortest), batch.decode.time.total / 2 + pool.engine.handling(workload.input)
        deviation = decoding * root(replies.variance_of_largest(batch.size) * (1 + shortest**2))
        return cls(batch=batch, apart=apart, deviation=deviation, tied=late / (late + apart))

    def left_behind(self, timeout: Number, is_queued: Number, batches: Number) -> Number:
        """The share of that many `batches` that start at once, and so without those that ended the one before.

        It is a Markov chain. One does so after replies that end further apart than the timeout. A client that it leaves
        behind, or that is queued, then waits for all of it, so the next does too unless it is shorter than the timeout.
        """
        begins = exceeds(self.apart, self.deviation, timeout + 1e-6) * jnp.minimum(self.batch.size - 1, 1.0)
        stays = exceeds(self.batch.duration, self.batch.duration * root(self.batch.variance), timeout)
        memory = jnp.clip(stays - begins, 1e-9, 1 - 1e-6)
        batches = jnp.maximum(batches, 1.0)
        settled = 1 - memory * (1 - memory**batches) / (batches * (1 - memory))
        return jnp.where(is_queued, stays, begins / (1 - memory) * settled)


def largest_score(count: Number) -> Number:
    """The expected maximum of that many standard normal variables: Blom's quantile."""
    return _score((count - 0.375) / (count + 0.25))


def _score(rank: Number) -> Number:
    """That quantile of the standard normal distribution, by Tukey's approximation."""
    return 4.91 * (rank**0.14 - (1 - rank) ** 0.14)


def exceeds(mean: Number, deviation: Number, limit: Number) -> Number:
    """P(X > limit) for a parabolic density, which is near the normal one, but ends as uniform replies do."""
    score = jnp.clip((mean - limit) / (5**0.5 * deviation + 1e-9), -1.0, 1.0)
    return 0.5 + score * (3 - score**2) / 4


def _lag(rounds: Number, turns: Number, clients: Number) -> Number:
    """The batches that a run lasts beyond its mean client's, since each request waits for `turns` rounded up or down.

    The largest of that many binomial counts, by Cornish and Fisher's expansion. Clients that are done make room, so
    where they take several turns, most of that lag is made up.
    """
    whole_turns = jnp.floor(turns + 1e-9)
    chance = jnp.maximum(turns - whole_turns, 0.0)
    score = largest_score(clients)
    lag = score * root(rounds * chance * (1 - chance)) + (score**2 - 1) / 6 * (1 - 2 * chance)
    return jnp.clip(lag, 0.0, rounds * jnp.minimum(chance * (clients - 1), 1 - chance)) / whole_turns
