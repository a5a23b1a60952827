"""Speculative decoding: something cheap drafts tokens, and the model verifies them all in one step."""

from collections.abc import Iterator
from typing import ClassVar

import attrs

from infer.plugin import (
    Batch,
    Choice,
    Collective,
    Companion,
    Decoder,
    Deployment,
    Format,
    Limit,
    Model,
    Number,
    Operation,
    Pool,
    Precision,
    Service,
    Step,
    Technique,
    Time,
    block,
    count,
    jnp,
    kind,
    quantity,
    share,
)
from infer.plugins.layers.compressed import Compressed
from infer.plugins.layers.dense import Gated
from infer.plugins.layers.experts import MixtureOfExperts
from infer.plugins.layers.recurrent import Mamba2

MAX_LOOKAHEAD = 32
_NVFP4_GROUP = 16
_EAGLE_WIDTH = 3
"""The inner width of an MoE model's EAGLE head, over `hidden`. Assumed, as in most dense models."""
TYPICAL_ACCEPTANCE, TYPICAL_RETENTION = 0.825, 0.949
"""Fitted to the mean of InferenceX's 14 tables of MTP, EAGLE-3 and DSpark acceptance lengths, for 1 to 8 drafts."""


@kind()
class Speculation(Technique):
    """Speculative decoding."""

    sort = "speculative"
    stage = "step"
    order = 30  # Before other steps' techniques, so that they see its drafter.
    rules: ClassVar = {
        "accepted_length <= lookahead + 1 or lookahead == 0": "a step gains at most `lookahead` + 1 tokens"
    }
    lookahead: Number = count("Tokens drafted in a step; 0 is off.", minimum=0, maximum=MAX_LOOKAHEAD)
    acceptance: Number = share(
        "The chance for a token, given that those before it passed. It is not the share that engines log. "
        "With neither this nor `accepted_length`, it is typical of MTP and EAGLE heads on coding prompts.",
        unset=-1.0,
        excludes=("accepted_length",),
    )
    retention: Number = share("The factor on `acceptance` from one position to the next.", default=1)
    accepted_length: Number = quantity(
        "", "Measured tokens for a step, the model's own one included.", minimum=1, unset=0.0, excludes=("acceptance",)
    )

    @property
    def gain(self) -> Number:
        """The acceptance length: 1 + the sum over positions i of a^i r^(i (i - 1) / 2).

        Each term is the chance that all drafts up to i pass, for an `acceptance` a and a `retention` r. With r = 1
        it is equation 1 of Leviathan et al. (arXiv:2211.17192).
        """
        position = jnp.arange(1.0, MAX_LOOKAHEAD + 1)
        is_stated = self.acceptance >= 0
        acceptance = jnp.where(is_stated, self.acceptance, TYPICAL_ACCEPTANCE)
        retention = self.retention * jnp.where(is_stated, 1.0, TYPICAL_RETENTION)
        logs = [jnp.log(jnp.maximum(chance, 1e-30)) for chance in (acceptance, retention)]
        survival = jnp.exp(position * logs[0] + position * (position - 1) / 2 * logs[1])
        expected = jnp.sum(jnp.clip(self.lookahead - position + 1, 0.0, 1.0) * survival)
        return 1 + jnp.where(self.accepted_length > 0, self._is_on * (self.accepted_length - 1), expected)

    @property
    def _is_on(self) -> Number:
        return jnp.minimum(self.lookahead, 1.0)

    def lower(self, pool: Pool, deployment: Deployment) -> Pool:
        is_typical = (self.acceptance < 0) & (self.accepted_length <= 0)
        gain = jnp.where(is_typical, 1 + pool.engine.acceptance_factor * (self.gain - 1), self.gain)
        gain = jnp.minimum(gain, jnp.maximum(deployment.workload.output - 1, 1.0))  # No step is a fraction.
        return self.drafting(attrs.evolve(pool, queries=1 + self.lookahead, gain=gain))

    def drafting(self, pool: Pool) -> Pool:
        raise NotImplementedError

    def service_limits(self, deployment: Deployment, service: Service) -> Iterator[Limit]:
        for pool in () if isinstance(self, Head) else (service.replica.pool, *service.other_pools):
            refused = pool.engine.needs_head_for_attention_data * (pool.shard.attention_data - 1) * self._is_on
            message = "with DP attention, the engine drafts only with `mtp` or `eagle`; set `attention_data` to 1"
            yield Limit(refused - 1e-6, message, {}, smooth=False)

    def _with_drafter(self, pool: Pool, drafter: Decoder, weight_bytes: Number) -> Pool:
        passes = jnp.maximum(self.lookahead, 1.0)

        def one_pass(batch: Batch) -> Batch:
            """Between them, the passes also take in the prompt and the tokens that the last step gained."""
            return attrs.evolve(
                batch,
                queries=1 + (pool.gain - 1) / passes,
                prefill=batch.prefill / passes,
                prompts=batch.prompts / passes,
                all_prefill=batch.all_prefill / passes,
            )

        companion = Companion("drafter", drafter, self._is_on * weight_bytes, self.lookahead, one_pass)
        return attrs.evolve(pool, companions=(*pool.companions, companion))

    def _beside(self, pool: Pool, model: Model, precision: Precision) -> Decoder:
        """A drafter lives in the last stage, on the same tensor ranks."""
        site = pool.decoder.site
        context = jnp.where(site.rule("replicates_side_caches") > 0, 1.0, pool.shard.context)
        site = attrs.evolve(site, hidden=model.hidden, shard=pool.shard.replaced(pipeline=1.0, context=context))
        return attrs.evolve(pool.decoder, model=model, site=site, precision=precision)


@kind("draft")
class Draft(Speculation):
    """A small model drafts, in its checkpoint's formats."""

    model: Model = block("model", "The drafter.")

    def drafting(self, pool: Pool) -> Pool:
        own = attrs.evolve(Precision.published(self.model.checkpoint), kv_cache=pool.decoder.precision.kv_cache)
        drafter = self._beside(pool, self.model, own)
        return self._with_drafter(pool, drafter, drafter.weight_bytes)

    def service_limits(self, deployment: Deployment, service: Service) -> Iterator[Limit]:
        yield from super().service_limits(deployment, service)
        message = (
            "a request of {need:tok} is longer than the drafter's context of {have:tok}; "
            "shorten it or choose another `speculative.model`"
        )
        context = Limit.at_most(deployment.workload.longest, self.model.context, message)
        yield context.only_if(self.lookahead > 0)


@kind()
class Head(Speculation):
    """Layers like the model's last read its hidden state, and share its embedding."""

    layers: Number = count("The drafter's layers.", default=1)

    def _head(self, pool: Pool, model: Model, precision: Precision) -> Pool:
        joining = 2 * model.hidden**2 / pool.shard.tensor  # The matrix that makes one vector of state and token.

        def joined(work: Operation | Collective) -> Operation | Collective:
            """It runs once in a pass, as the output head does, so it is priced with that."""
            if isinstance(work, Collective) or work.role != "head":
                return work
            return attrs.evolve(work, elements=work.elements + joining, flops=work.flops + 2 * work.rows * joining)

        drafter = self._beside(pool, model, precision).rewritten(joined)
        own_bytes = joining * precision.head.bytes + self._own_head_bytes(drafter)
        return self._with_drafter(pool, drafter, drafter.layer_bytes + own_bytes)

    def _own_head_bytes(self, drafter: Decoder) -> Number:
        return 0.0

    def _like_the_last(self, model: Model) -> Model:
        return model.replaced(layers=(model.layers[-1].replaced(count=self.layers),), pattern=None)


@kind("mtp")
class MultiToken(Head):
    """The model's own multi-token prediction layer drafts, through the model's output head."""

    def drafting(self, pool: Pool) -> Pool:
        model, precision = self._like_the_last(pool.decoder.model), pool.decoder.precision
        last = model.layers[0]
        # ModelOpt leaves this layer out of a checkpoint in nvfp4, and SGLang then builds all of it in 16 bits. It has
        # no such rule for DeepSeek-V4 or Nemotron-H.
        if not any(isinstance(layers.attention, Compressed | Mamba2) for layers in pool.decoder.model.layers):
            main = precision.experts if isinstance(last.ffn, MixtureOfExperts) else precision.weights
            is_nvfp4 = (main.group == _NVFP4_GROUP) & (main.scale_bits == 8)
            own = (precision.attention, precision.weights, precision.experts)
            attention, weights, experts = (_either(is_nvfp4, precision.of("plain"), format) for format in own)
            precision = attrs.evolve(precision, attention=attention, weights=weights, experts=experts)
        return self._head(pool, model, precision)


def _either(condition: Number, one: Format, other: Format) -> Format:
    sizes = {name: jnp.where(condition, getattr(one, name), getattr(other, name)) for name in ("bits", "scale_bits")}
    index = jnp.where(condition, one.arithmetic.index, other.arithmetic.index)
    return other.replaced(**sizes, arithmetic=Choice(index, other.arithmetic.options))


@kind("eagle")
class Eagle(Head):
    """An EAGLE head drafts: a dense layer like the model's last, in 16 bits, with a small output head of its own."""

    vocabulary: Number = count("The tokens that it can draft.", default="min(32_000, model.vocabulary)")

    def drafting(self, pool: Pool) -> Pool:
        plain = pool.decoder.precision.of("plain")
        precision = attrs.evolve(pool.decoder.precision, attention=plain, weights=plain, head=plain, activations=None)
        model = self._like_the_last(pool.decoder.model).replaced(vocabulary=self.vocabulary)
        if isinstance(model.layers[0].ffn, MixtureOfExperts):
            model = model.replaced(layers=(model.layers[0].replaced(ffn=Gated(width=_EAGLE_WIDTH * model.hidden)),))
        return self._head(pool, model, precision)

    def _own_head_bytes(self, drafter: Decoder) -> Number:
        return 2 * self.vocabulary * drafter.model.hidden / drafter.site.shard.tensor


@kind("ngram")
class Ngram(Speculation):
    """The host drafts by looking up the last tokens in the context."""

    lookup_time: Number = quantity("s", "Host time for each sequence of a step.", default="10 us")

    def drafting(self, pool: Pool) -> Pool:
        def lookup(step: Step) -> Time:
            each = self._is_on * self.lookup_time
            on_a_rank = step.sequences / pool.shard.attention_data
            return Time(overhead=each * on_a_rank / jnp.clip(on_a_rank, 1.0, pool.shard.pipeline))

        return attrs.evolve(pool, delays=(*pool.delays, ("n-gram lookup", lookup)))
