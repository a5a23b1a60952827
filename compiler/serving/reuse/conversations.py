"""What the turns of conversations can reuse, and what is then left to compute."""

from collections.abc import Iterator

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
from infer.compiler.serving.workload import Workload


@attrs.frozen(kw_only=True)
class Conversations:
    """Turn k of T has the prompt `prefix` + `first` + (k - 1) `growth`. A single request is a conversation of one."""

    turns: Number
    prefix: Number
    first: Number
    growth: Number
    reply: Number
    """The part of `growth` that is the last reply."""

    @classmethod
    def of(cls, workload: Workload) -> "Conversations":
        """Without a `growth`, every turn adds u tokens, and the mean prompt is P + u (T + 1) / 2 + O (T - 1) / 2."""
        workload = workload.user_requests or workload
        turns = 1.0 if workload.turns is None else workload.turns
        prefix = 0.0 if workload.prefix is None else workload.prefix
        own, earlier = workload.input - prefix, (turns - 1) / 2
        alike = jnp.maximum((own - earlier * workload.output) / (earlier + 1), 1.0) + workload.output
        growth = jnp.where(workload.growth > 0, workload.growth, alike)
        first, reply = jnp.maximum(own - earlier * growth, 1.0), jnp.minimum(workload.output, growth - 1)
        return cls(turns=turns, prefix=prefix, first=first, growth=growth, reply=reply)

    @property
    def earlier(self) -> Number:
        """The mean number of turns before a request."""
        return (self.turns - 1) / 2

    @property
    def added(self) -> Number:
        """The tokens of the mean prompt that its user wrote. Only they vary from one conversation to another."""
        return self.first + self.earlier * (self.growth - self.reply)

    def prompt_square(self, workload: Workload) -> Number:
        """E[I²] / E[I]² of whole prompts."""
        variance = self.growth**2 * (self.turns**2 - 1) / 12 + (workload.inputs.square - 1) * self.added**2
        return 1 + variance / workload.input**2

    def limits(self, workload: Workload) -> Iterator[Limit]:
        workload = workload.user_requests or workload
        message = (
            "the prefix and the earlier turns make the mean prompt at least {need:tok}, and `workload.input` is "
            "{have:tok}; raise it, since it counts the whole prompt"
        )
        least = self.prefix + 1 + self.earlier * self.growth
        yield Limit.at_most(least, workload.input * (1 + 1e-9), message)
        message = "a conversation has {need} turns, and a client sends only {have} requests; raise `workload.rounds`"
        yield Limit.at_most(self.turns, workload.rounds, message).only_if(workload.rounds > 0)

    def longest(self, workload: Workload) -> Number:
        """The last turn with its reply. The prefix's length does not vary."""
        last = self.first + (jnp.ceil(self.turns) - 1) * self.growth + unshared(workload)
        stated = jnp.where(workload.max_length > 0, jnp.maximum(workload.max_length - self.prefix, 1.0), 0.0)
        return self.prefix + workload.replaced(input=last, max_length=stated).longest


def unshared(workload: Workload) -> Number:
    """The tokens that a technique puts after the user's prompt, which no later request repeats."""
    return workload.input - workload.user_requests.input if workload.user_requests else 0.0


@attrs.frozen
class Visits:
    """Conversations whose every turn comes to the cache that served a given earlier one with the chance p."""

    conversations: Conversations
    chance: Number
    lost: Number
    """What a turn cannot reuse of the last, besides its new tokens: a part of a block, or a reply in another pool."""
    unshared: Number = 0.0

    @property
    def returning(self) -> Number:
        """B, the share of turns whose cache has served an earlier one: the mean over k of 1 - (1 - p)^(k - 1)."""
        turns, p = self.conversations.turns, jnp.minimum(self.chance, 1 - 1e-7)
        return jnp.maximum(1 + jnp.expm1(turns * jnp.log1p(-p)) / (p * turns), 0.0)

    @property
    def skipped(self) -> Number:
        """The mean number of turns that other caches have served since then: B (1 - p) / p."""
        return jnp.minimum(self.returning * (1 - self.chance) / self.chance, self.conversations.earlier)

    @property
    def reusable(self) -> Number:
        """The mean tokens after the prefix that a turn finds, if nothing is evicted."""
        shape = self.conversations
        turns_found = shape.earlier - self.skipped
        return jnp.maximum(self.returning * (shape.first - self._new) + turns_found * shape.growth, 0.0)

    @property
    def next_chance(self) -> Number:
        """The share of that which comes from the very last turn. Older turns are taken to follow geometrically."""
        always = attrs.evolve(self, chance=1.0)
        return jnp.clip((self.chance * always.reusable + 1e-9) / (self.reusable + 1e-9), self.chance, 1.0)

    def fresh(self, kept: Number, prefix_lost: Number, square: Number) -> "Fresh":
        """The tokens to compute, where a conversation is `kept` until it returns with that chance.

            F = u + Z (f - u + Y P) + X d

        u is what a turn adds to the last, f the first turn, P the prefix and d the growth. Z is 1 where nothing of the
        conversation is found, Y is 1 where the prefix is then missing too, and X counts the earlier turns that are
        computed again. `prefix_lost` is the mean of Y, and `square` the mean square of a conversation's size.
        """
        shape, u, d, skipped = self.conversations, self._new + self.unshared, self.conversations.growth, self.skipped
        turns, earlier, prefix, opening = shape.turns, shape.earlier, shape.prefix, shape.first - self._new
        z, x = 1 - kept * self.returning, (1 - kept) * earlier + kept * skipped
        xz = (1 - kept) * earlier + kept * skipped * (1 - self.returning)
        # E[X²] / E[X] is that of a uniform variable for evicted turns, and of a geometric one for skipped turns.
        uniform, geometric = (2 * turns - 1) / 3, (2 - self.chance) / self.chance
        xx = (1 - kept) * earlier * uniform + kept * skipped * jnp.maximum((uniform**-2 + geometric**-2) ** -0.5, 1.0)
        start = opening + prefix_lost * prefix
        start_square = opening**2 + prefix_lost * prefix * (2 * opening + prefix)
        mean = jnp.maximum(u + z * start + x * d, 1.0)
        second = u * (2 * mean - u) + z * start_square + 2 * d * start * xz + d * d * xx

        varying = mean - z * prefix_lost * prefix - x * shape.reply
        second *= 1 + (square - 1) * (varying / mean) ** 2
        turn_variance = (turns**2 - 1) / 12 * (1 - kept + kept * (skipped / (earlier + 1e-9)) ** 2)
        with_prompt = d * (d * turn_variance + start * (xz - z * earlier))
        with_prompt += (square - 1) * varying * shape.added
        prompt = prefix + shape.first + earlier * d + self.unshared
        second = jnp.maximum(second, mean**2)
        return Fresh(mean, second / mean**2, jnp.maximum(prompt + (with_prompt - second / 2) / mean, mean / 2))

    @property
    def _new(self) -> Number:
        shape = self.conversations
        return jnp.minimum(shape.growth - shape.reply + self.lost, shape.first + shape.growth)


@attrs.frozen
class Fresh:
    """The prompt tokens that a request computes."""

    mean: Number
    square: Number
    """E[F²] / E[F]². Hits and misses together make it large, and so the queue long."""
    position: Number
    """Where the mean such token lies in its prompt."""

    @property
    def span(self) -> tuple[Number, Number]:
        half = jnp.minimum(self.mean * self.square / 2, self.position)
        return self.position - half, self.position + half
