"""Mixture-of-experts (MoE) layers, under tensor and expert parallelism."""

from collections.abc import Iterator
from typing import ClassVar

import attrs

from infer.plugin import (
    Batch,
    Collective,
    FeedForward,
    Limit,
    Number,
    Operation,
    Site,
    Weights,
    count,
    flag,
    gemm,
    jnp,
    kind,
)

# Both are matched to uniformly random routes, and to no server.
_MAXIMUM_GROWTH = 2.4
_SKEW_DIVISOR = 12
_WIDEST_GATHER = 8
"""Between nodes an all-gather sends a token only once to each, so a wider one is priced as an all-to-all."""


@kind("moe")
class MixtureOfExperts(FeedForward):
    """Mixture of experts (MoE): a router sends each token to a few of many experts."""

    is_measured = True
    rules: ClassVar = {"active <= experts": "a token cannot choose more experts than there are"}
    experts: Number = count("Routed experts.")
    active: Number = count("Routed experts that a token chooses.")
    width: Number = count("The inner width of a routed expert.")
    shared_width: Number = count("The inner width of the shared experts together.", default=0, minimum=0)
    gated: Number = flag("Experts have three matrices, not two.", default=True)
    bias: Number = flag("The router and the routed experts have biases.")
    shared_gate: Number = flag("A learned gate scales the shared experts' output.")
    latent: Number = count("Tokens narrow to this width for the routed experts; 0 for `hidden`.", default=0, minimum=0)

    def weights(self, site: Site) -> Iterator[Weights]:
        each = self._expert_size(site)
        split = self.experts / self._on_a_rank(site) * self._slices(site)
        routed = self.active * self._token_width(site)
        yield attrs.evolve(self._routed(site, split), idle=(self.experts - self.active) * each, routed=routed)
        yield from self._dense_matrices(site)
        biases = self.bias * ((1 + self.gated) * self.width + self._token_width(site))
        yield Weights("plain", self.experts * biases, split, idle=(self.experts - self.active) * biases)
        yield Weights("plain", (site.hidden + self.bias) * self.experts + self.shared_gate * site.hidden)

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        shard, engine = site.shard, site.engine
        kernels = engine.shared_kernels * jnp.minimum(self.shared_width, 1.0)
        kernels += 2 * self.shared_gate + 2 * jnp.minimum(self.latent, 1.0)
        tokens = jnp.maximum(batch.tokens * self._shared_split(site) / shard.tensor, jnp.minimum(batch.tokens, 1.0))
        yield gemm("shared experts", tokens, self._dense_matrices(site), kernels)

        # A sequence's neighbouring tokens choose many of the same experts.
        alike = batch.all_sequences * (batch.queries - batch.queries**engine.draft_spread)
        touched = self._touched(site, batch.all_tokens - alike)
        visits = jnp.maximum(self._visits(site, batch), touched)
        size = self._expert_size(site) / self._slices(site)
        ends = self._expert_size(site) * engine.slice_width / self.width
        yield Operation(
            "routed experts",
            "experts",
            elements=touched * size,
            flops=2 * visits * (size + ends),
            activations=site.hidden * self.experts,  # The router.
            rows=visits / jnp.maximum(touched, 1e-6),
            kernels=3.0,  # Up, the activation, down.
            matrices=(self._routed(site, self.experts / touched * self._slices(site)),),
        )
        # The router, top-k, sorting and the weighted sum. Every chip that has a slice of an expert moves its tokens,
        # and its buffers have a row for each choice of the tokens that it holds, wherever those experts are.
        gathers = site.gathers_tokens * (shard.stage_chips <= _WIDEST_GATHER)
        held = jnp.where(gathers > 0, batch.all_tokens, batch.tokens)
        moved = engine.expert_traffic * jnp.maximum(visits, held * self.active) * self._token_width(site)
        has_ranks = jnp.minimum(shard.attention_data - 1, 1.0)
        # vLLM gathers tokens by the same code with and without expert parallelism (fused_moe/all2all_utils.py).
        dispatches = has_ranks * jnp.minimum(shard.expert - 1 + site.gathers_tokens, 1.0)
        kernels = engine.routing_kernels + engine.dispatch_kernels * dispatches
        yield Operation("expert routing", "plain", activations=moved, rows=batch.all_tokens, kernels=kernels)

        # With one attention rank every chip has every token already, and the all-reduce does all the combining.
        width = (engine.dispatch_bits + 16) / 16  # The mean bytes of a value, there and back.
        sent = width * self._copies(site, batch, gathers) * self._token_width(site)
        yield Collective("expert all-to-all", "all_to_all", sent, shard.stage_chips, repeats=2 * has_ranks)
        yield site.all_reduce(batch.tokens)

    def limits(self, site: Site) -> Iterator[Limit]:
        yield Limit.at_most(
            site.shard.expert, self.experts, "shard.expert = {need} is more than the {have} experts; lower it"
        )

    def _copies(self, site: Site, batch: Batch, gathers: Number) -> Number:
        """The tokens in the busiest chip's buffer for the all-to-all, with its own part.

        An all-gather takes each rank's tokens at their true count, and a link carries all but those of the lightest.
        """
        shard, chips = site.shard, site.shard.stage_chips
        ranks_hit = shard.expert * jnp.maximum(_hit(1 / shard.expert, self.active), gathers)
        copies = batch.tokens / shard.tensor * ranks_hit * self._slices(site)
        lightest = (batch.all_tokens - batch.tokens) / jnp.maximum(chips - shard.tensor, 1.0)
        gathered = (batch.all_tokens - lightest) * chips / jnp.maximum(chips - 1, 1.0)
        return jnp.where(gathers > 0, jnp.minimum(copies, gathered), copies)

    def _visits(self, site: Site, batch: Batch) -> Number:
        """The pairs of a token and an expert on the busiest of R ranks: T active (1 + imbalance log2 R) / R.

        An engine that gathers all DP attention ranks' tokens pads each rank's to the busiest one's, which raises T.
        """
        shard, engine = site.shard, site.engine
        padding = engine.rank_padding * jnp.maximum(batch.tokens * shard.attention_data - batch.all_tokens, 0.0)
        imbalance = engine.expert_imbalance * jnp.where(shard.attention_data > 1, engine.balanced_imbalance, 1.0)
        share = jnp.minimum((1 + imbalance * jnp.log2(shard.expert)) / shard.expert, 1.0)
        return (batch.all_tokens + padding) * self.active * share

    def _touched(self, site: Site, tokens: Number) -> Number:
        """The experts whose weights the busiest rank must read.

        Each of a rank's H experts is chosen with some chance p, so its count is binomial. The largest of R such counts
        is about H p + z sqrt(H p (1 - p)) + (1 - p) z^2 / 12, where z is the expected maximum of R normal draws, and
        the last term corrects for the binomial's skew.
        """
        chance = _hit(self.active / self.experts, jnp.maximum(tokens, 1e-6) ** site.engine.routing_spread)
        held = self._on_a_rank(site)
        mean, deviation = held * chance, jnp.sqrt(held * chance * (1 - chance) + 1e-12)
        z_max = jnp.sqrt(1 + _MAXIMUM_GROWTH * jnp.log(site.shard.expert)) - 1
        skew = (1 - chance) * z_max**2 / _SKEW_DIVISOR
        return site.on_busiest_rank(mean, jnp.clip(mean + z_max * deviation + skew, jnp.minimum(tokens, 1.0), held))

    def _expert_size(self, site: Site) -> Number:
        return (2 + self.gated) * self._token_width(site) * self.width

    def _token_width(self, site: Site) -> Number:
        return jnp.where(self.latent > 0, self.latent, site.hidden)

    def _routed(self, site: Site, split: Number) -> Weights:
        return Weights.matrix("experts", self._token_width(site), self.width, split, (2 + self.gated) * self.experts)

    def _dense_matrices(self, site: Site) -> Iterator[Weights]:
        """Those that every token passes: the shared experts, and the projections to and from a latent MoE."""
        yield Weights.matrix("weights", site.hidden, self.shared_width, self._shared_split(site), count=2 + self.gated)
        yield Weights.matrix("weights", site.hidden, self.latent, count=2.0)

    def _shared_split(self, site: Site) -> Number:
        """Before an all-to-all, tensor ranks may divide the tokens among them in place of the matrices."""
        shard = site.shard
        dispatches = (shard.attention_data > 1) & (shard.expert >= shard.stage_chips)
        return jnp.where(dispatches & (site.rule("replicates_shared_experts") > 0), 1.0, shard.tensor)

    def _on_a_rank(self, site: Site) -> Number:
        return site.rounding.up(self.experts / site.shard.expert)

    def _slices(self, site: Site) -> Number:
        """The chips that split each expert."""
        return jnp.maximum(site.shard.stage_chips / site.shard.expert, 1.0)


def _hit(chance: Number, draws: Number) -> Number:
    """The chance of at least one success."""
    return 1 - jnp.maximum(1 - chance, 1e-9) ** draws
