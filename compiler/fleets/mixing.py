"""Classes that share a pool share its steps. docs/fleets.md gives the model and its error against the simulator.

The pool runs one workload with the mix's mean and variance. Each class then sees that workload's queue and pace, with
its own prompt to prefill and its own reply to wait for.
"""

from collections.abc import Callable

import attrs
import numpy as np

from infer.compiler.fleets.caching import Hits
from infer.compiler.fleets.problem import Floats, Indices, Problem
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.serving.deployment import Deployment
from infer.compiler.serving.outcome import Outcome
from infer.compiler.serving.target import Percentiles, Target
from infer.compiler.serving.workload import Z_99, Workload
from infer.compiler.serving.workload import Lengths as Variation
from infer.dsl.fields import flag, quantity
from infer.dsl.schema import kind

_MAX_SIGMA = 2.0  # The widest log-normal that a workload takes.
_TAKING_OVER = 3.0  # A mix's own moments set the whole tail once its third is a third below a log-normal's. Tuned.
_OWN_SKEW, _OWN_SPREAD = 0.6, 0.25
"""Of a class's idle TTFT: its skew, and the share of its tail that counts against the room for a wait. Assumed."""


@kind("mixed")
class Mixed(Workload):
    """Several classes as one. Its `input_sigma` is that of the tokens that are computed, which misses spread widely."""

    prompt_sigma: Number = quantity("", "The `input_sigma` of whole prompts.", default=0)
    position: Number = quantity("", "Where the mean token that is computed lies, in mean prompts.", default=0.5)
    shortness: Number = quantity("", "Scales `short_reply`, for a class whose replies are not log-normal.", default=1)
    prefix_caching: Number = flag("Its pool has that on. `cached` does not tell, since it also weighs the prompts.")

    @property
    def needs_prefix_cache(self) -> Number:
        return self.prefix_caching

    @property
    def short_reply(self) -> Number:
        return self.shortness * super().short_reply

    @property
    def prompts(self) -> Variation:
        return Variation(0.0, self.prompt_sigma)

    @property
    def prefill_span(self) -> tuple[Number, Number]:
        middle = self.position * self.input
        half = jnp.minimum(self.fresh * self.inputs.square / 2, middle)
        return middle - half, middle + half


@kind("class_target")
class ClassTarget(Target):
    """One class's target on a pool that others may share. It turns the mix's times into that class's."""

    extra_ttft: Number = quantity("s", "Its mean TTFT on an idle pool, less the mix's.", default=0)
    own_tail: Number = quantity("s", "Its p99 TTFT less its mean, on an idle pool.", default=0)
    mix_tail: Number = quantity("s", "The mix's p99 TTFT less its mean, on an idle pool.", default=0)
    idle_ttft: Number = quantity("s", "Its mean TTFT on an idle pool.", default=0)
    remainder: Number = quantity("s", "E[S³] / 3 E[S²] of the mix's prefill times: the scale of a wait.", default=0)
    own_moments: Number = quantity("", "How far `remainder` sets the wait's tail, and not a log-normal.", default=0)
    widening: Number = quantity("", "Its TPOT's tail over the mix's.", default=1)
    output: Number = quantity("tok", "Its mean reply.", default=1)
    spread: Number = quantity("", "The `spread` of its lengths.", default=0)
    output_sigma: Number = quantity("", "The `output_sigma` of its replies.", default=0)

    def serve(self, deployment: Deployment, inner: Callable[[Deployment], Outcome]) -> Outcome:
        mixed, workload = inner(deployment), deployment.workload
        ttft, tpot = mixed["ttft"] + self.extra_ttft, mixed["tpot"]
        decoding = mixed["latency"] - mixed["ttft"] + (self.output - workload.output) * tpot
        times = {"ttft": ttft, "latency": ttft + decoding}
        if not mixed.metrics.keys() >= {"ttft_p99", "tpot_p99"}:
            return mixed.with_metrics(**times)
        # Squared tails add as variances do. Taking out the mix's prompts leaves the wait, which all classes share.
        waiting = jnp.maximum((mixed["ttft_p99"] - mixed["ttft"]) ** 2 - self.mix_tail**2, 0.0)
        chance, scale = self._wait(ttft)
        excess = jnp.maximum(scale * (jnp.log(jnp.maximum(100 * chance, 1.0)) - chance), 0.0)
        waiting += self.own_moments * (excess**2 - waiting)
        own = mixed.with_metrics(
            **times,
            ttft_p99=ttft + jnp.sqrt(waiting + self.own_tail**2),
            tpot_p99=tpot + self.widening * (mixed["tpot_p99"] - tpot),
        )
        lengths = workload.replaced(output=self.output, spread=self.spread, output_sigma=self.output_sigma)
        return own.with_metrics(attainment=self.attainment(own, lengths))

    def _wait(self, ttft: Number) -> tuple[Number, Number]:
        """The chance of a wait, and its mean if there is one, as an exponential with the two moments of M/G/1.

        E[W²] = 2 E[W]² + λ E[S³] / 3 (1 - load), and E[W] = λ E[S²] / 2 (1 - load), so E[W²] / 2 E[W] is this scale.
        """
        mean = jnp.maximum(ttft - self.idle_ttft, 0.0)
        scale = mean + self.remainder + 1e-9
        return mean / scale, scale

    def _first_tokens(self, ttft: Percentiles) -> Callable[[Number], Number]:
        """Behind a few long prompts most requests do not wait at all, which no log-normal time can say."""
        (chance, scale), idle = self._wait(ttft.mean), Percentiles(self.idle_ttft + 1e-9, self.own_tail, _OWN_SKEW)

        def within(limit: Number) -> Number:
            room, usual = jnp.maximum(limit - idle.mean - _OWN_SPREAD * idle.excess, 0.0), ttft.within(limit)
            return usual + self.own_moments * (idle.within(limit) * (1 - chance * jnp.exp(-room / scale)) - usual)

        return within


@attrs.frozen(eq=False)
class Lengths:
    """The classes' requests, as far as a mix of them depends on it. Each field has a value for each class."""

    input: Floats
    output: Floats
    output_square: Floats
    """The mean square, in units of the squared mean."""
    shortness: Floats
    """Its `short_reply`, over that of log-normal replies with the same mean square."""
    longest: Floats
    burstiness: Floats
    prefix: Floats
    images: Floats
    image_sizes: tuple[Floats, Floats]

    @classmethod
    def of(cls, problem: Problem) -> "Lengths":
        names = ("input", "output", "spread", "input_sigma", "output_sigma", "max_length", "burstiness")
        prompt, reply, spread, *sigmas, stated, burstiness = (problem.by_class(f"workload.{n}", 0.0) for n in names)
        square = (1 + spread**2 / 3) * np.exp(sigmas[1] ** 2)
        above = [mean * np.expm1(Z_99 * s - s**2 / 2) for mean, s in zip((prompt, reply), sigmas, strict=True)]
        tail = np.where(stated > 0, stated, prompt + reply + np.maximum(*above))
        longest = np.where(sum(sigmas) > 0, tail, (prompt + reply) * (1 + spread))
        images, width, height = (problem.by_class(f"workload.image{n}", 0.0) for n in ("s", "_width", "_height"))
        prefix = problem.by_class("workload.prefix", 0.0)
        short = problem.by_class("workload.short_output", 0.0) / reply
        short = np.where(short > 0, short, (1 - 0.95 * spread) * _short_share(sigmas[1]))
        shortness = short / _short_share(np.sqrt(np.log(square)))
        return cls(prompt, reply, square, shortness, longest, burstiness, prefix, images, (width, height))

    def blended(
        self, rates: Floats, hits: Hits, image_tokens: Floats, grown: Floats, token_time: Floats | float = 1.0
    ) -> dict[str, Floats]:
        """The fields of one workload for each row of rates by class, with `resident` and `balanced`.

        The pool adds `image_tokens` and what its agent has `grown` to every prompt, and `cached` covers those too. So
        whole prompts are blended, and what the pool will add is then taken off. Queues go with how the work varies,
        and a long prompt's tokens each take more `token_time`.
        """
        shares = rates / rates.sum(axis=1, keepdims=True)

        def mean(values: Floats) -> Floats:
            return np.asarray((shares * values).sum(axis=1))

        def sigma(means: Floats, squares: Floats) -> Floats:
            return np.minimum(np.sqrt(np.log(np.maximum(mean(means**2 * squares) / mean(means) ** 2, 1))), _MAX_SIGMA)

        prompts = self.input + image_tokens + grown[:, None]
        computed = np.maximum(prompts - hits.hit_tokens, 1.0)
        # A prompt stays in the KV cache for as long as its reply takes, so decoding sees prompts weighted by replies.
        held = np.maximum(mean(prompts * self.output) / mean(self.output), mean(computed))
        # The mix's `cached` spares images as it does text, so it gets as many as leave those that the classes encode.
        is_encoded = computed / np.maximum(prompts - self.prefix, np.maximum(computed, 1.0))
        encoded, before_hits = self.images * is_encoded, held / mean(computed)
        images = np.maximum(mean(encoded), 1e-300)
        width, height = (np.sqrt(mean(encoded * side**2) / images) for side in self.image_sizes)
        # The variances of independent streams add: of their counts, and of their work, which long prompts lead.
        of_work = 1 + mean(computed**2 * (1 / self.burstiness - 1)) / mean(computed) ** 2
        return {
            "images": mean(encoded) * before_hits,
            "image_width": np.maximum(width, 1.0),
            "image_height": np.maximum(height, 1.0),
            "input": np.maximum(held - grown - mean(image_tokens * is_encoded) * before_hits, 1.0),
            "cached": 1 - mean(computed) / held,
            "resident": 1 - np.minimum(mean(hits.loaded_tokens) / np.maximum(held - mean(computed), 1e-9), 1.0),
            "balanced": mean(hits.balanced),
            "output": mean(self.output),
            "input_sigma": sigma(computed * token_time, hits.fresh_square),
            "prompt_sigma": sigma(prompts, hits.prompt_square),
            "position": mean(computed * hits.fresh_position) / mean(computed) / held,
            "output_sigma": sigma(self.output, self.output_square),
            "max_length": np.asarray(((rates > 0) * self.longest).max(axis=1)),
            "burstiness": 1 / np.maximum(mean(1 / self.burstiness), of_work),
        }

    def widening(self, seen_by: Indices, output: Floats, sigma: Floats) -> Floats:
        """A class's tail of TPOT over that of a mix with those replies.

        TPOT is a mean over a request's tokens, so its variance goes with E[1 / reply], which is E[L²] / E[L]³.
        """
        own = (self.output_square / self.output)[seen_by]
        return np.asarray(np.sqrt(own * output / np.exp(sigma**2)))


def wait_moments(rates: Floats, computed: Floats, squares: Floats, times: Floats) -> tuple[Floats, Floats]:
    """A `ClassTarget`'s `remainder` and `own_moments`, from each class's prefill tokens, their `square` and time.

    A log-normal with the mean and variance of short prompts and a few long ones has a far longer tail than those.
    """
    shares = rates / rates.sum(axis=1, keepdims=True)
    first, second, third = (shares * computed**k * squares ** (k * (k - 1) / 2) for k in (1, 2, 3))
    of_log_normal = (second.sum(axis=1) / first.sum(axis=1)) ** 3
    remainder = np.where(shares > 0, third * times / computed, 0.0).sum(axis=1) / (3 * second.sum(axis=1))
    return remainder, np.clip(_TAKING_OVER * (1 - third.sum(axis=1) / of_log_normal), 0.0, 1.0)


def _short_share(sigma: Floats) -> Floats:
    """`Workload.short_reply` of log-normal replies, in mean replies."""
    return np.asarray(np.exp(-1.96 * sigma - sigma**2 / 2))
