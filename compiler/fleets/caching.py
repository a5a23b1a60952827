"""Classes that share a pool share its prefix cache, so whatever goes unused there has one lifetime for all of them.

A class's hits in a mix are those of the class alone, at the rate that fills the pool as the mix does, and with its time
stretched until the cache keeps as many of its pauses as the mix's does. docs/fleets.md has the error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from infer.compiler.fleets.problem import Flags, Floats, Indices
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.serving.deployment import Deployment, Technique
from infer.compiler.serving.outcome import Outcome
from infer.compiler.serving.reuse.hits import settled
from infer.compiler.serving.reuse.prefix_cache import PrefixCache
from infer.compiler.serving.reuse.router import Router
from infer.compiler.serving.reuse.settled import Settled
from infer.dsl.fields import quantity
from infer.dsl.schema import kind

_ROUNDS = 4
_CLOSE = 0.02  # Lifetimes that differ by less than this share count as equal.


class Hits(NamedTuple):
    """What the prefix cache spares a request. The last axis runs over the classes."""

    hit_tokens: Floats
    loaded_tokens: Floats
    """Those of them that come from a slower tier."""
    fresh_square: Floats
    """The mean square of the tokens that are computed, in units of their squared mean."""
    prompt_square: Floats
    """The same of whole prompts."""
    fresh_position: Floats
    """Where the mean token that is computed lies in its prompt."""
    balanced: Floats
    """The share of requests that a router sends to the least loaded replica, and not after their prefixes."""

    def only(self, rows: Indices | Flags) -> "Hits":
        return Hits(*(values[rows] for values in self))


@kind()
class _OfAMix(Router):
    """A mix states its hit rate, so the pool's own router would take none of its requests to follow a prefix."""

    share: Number = quantity("", "The mean of its classes' `balanced`.")

    def balanced(self, has_prefix: Number) -> Number:
        return self.share


@kind("cache_share")
class CacheShare(Technique):
    """A class's part of a prefix cache that others may share. It reports the class's `Hits`."""

    sort = "cache_share"
    order = 0  # Innermost, so that it sees the conversations that an agent makes.
    stretch: Number = quantity("", "The lifetime that the class has alone, over the one in the mix.", default=1)
    part: Number = quantity("", "The class's share of the mix's work.", default=1)
    balanced: Number | None = quantity("", "Of a mix, the mean of its classes'.", optional=True)

    def serve(self, deployment: Deployment, inner: Callable[[Deployment], Outcome]) -> Outcome:
        own = deployment.workload
        prefixes = jnp.maximum(own.prefixes * self.stretch / self.part, 1.0)
        deployment = deployment.replaced(workload=own.replaced(pause=own.pause * self.stretch, prefixes=prefixes))
        if self.balanced is not None and Router.of(deployment):
            deployment = deployment.replaced(techniques=(_OfAMix(share=self.balanced), *deployment.techniques))
        workload, cache = settled(deployment).workload, PrefixCache.of(deployment)
        reuse = workload.reuse if isinstance(workload, Settled) else None
        reads = reuse.reads if reuse else [cache.stated_reads(workload) for _ in cache.tier or ()]
        return inner(deployment).with_metrics(
            hit_tokens=workload.input - workload.fresh,
            loaded_tokens=reads[0].tokens if reads else 0.0,
            fresh_square=workload.inputs.square,
            prompt_square=workload.prompts.square,
            fresh_position=sum(workload.prefill_span) / 2,
            balanced=0.0 if workload.balanced is None else workload.balanced,
            hits_follow_load=reuse.is_derived * 1.0 if reuse else 0.0,
        )


def stretches(lifetimes: Callable[[Floats], Floats], parts: Floats, mix: Indices) -> Floats:
    """For each class of each `mix`: the stretch k at which all have the same lifetime T, and together fill the cache.

    Alone, a class has `lifetimes`(k) = k T. In the mix it holds its part / k of the cache, and those add up to 1. A
    lifetime can fall steeply with k, so each round takes a shorter step.
    """
    stretch = np.ones(len(mix))
    for done in range(_ROUNDS):
        own = lifetimes(stretch)
        off = np.log(own * np.bincount(mix, parts / own)[mix] / stretch)
        if not (is_off := np.abs(off) > _CLOSE).any():
            break
        stretch[is_off] *= np.exp(off[is_off] / (done + 1))
    return stretch
