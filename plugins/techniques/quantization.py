"""Quantization: other formats than the checkpoint's."""

import attrs

from infer.plugin import Deployment, Format, Pool, Technique, block, jnp, kind

_NARROWEST_HEAD = 6.5625
"""The bits of Q6_K, in which llama.cpp keeps the output head of a narrower model."""


@kind("quantization")
class Quantization(Technique):
    """The formats of weights, activations and KV cache. Embeddings, norms and routers stay as they are stored."""

    sort = "quantization"
    stage = "graph"
    order = 10  # First, since other passes read the formats.
    always = True
    is_measured = True
    weights: Format = block("format", "Dense and shared matrices.", default="model.checkpoint.weights")
    attention: Format = block(
        "format", "The matrices of attention.", default="model.checkpoint.attention", follows="weights"
    )
    experts: Format = block("format", "Routed experts.", default="model.checkpoint.experts", follows="weights")
    head: Format = block("format", "The output head.", default="model.checkpoint.head")
    activations: Format | None = block(
        "format", "Unset, each matrix's own format where the chip computes in it, else 16 bits.", optional=True
    )
    kv_cache: Format = block("format", "The KV cache (`kv_cache_dtype`).", default="bf16")
    state: Format = block("format", "The state of recurrent layers.", default="model.checkpoint.state")

    def lower(self, pool: Pool, deployment: Deployment) -> Pool:
        narrowed = jnp.minimum(self.head.bits, jnp.maximum(8 * self.weights.bytes, _NARROWEST_HEAD))
        head = self.head.replaced(bits=jnp.where(pool.engine.quantizes_head > 0, narrowed, self.head.bits))
        formats = vars(self) | {"head": head, "embedding": self._embedding(pool, head)}
        precision = attrs.evolve(pool.decoder.precision, **formats, dequantizes=pool.engine.dequantizes)
        engine, (peak, is_widened) = pool.engine, precision.arithmetic("experts", pool.chip.compute)
        is_wider = (is_widened > 0) | ((self.experts.bits < 8) & (peak <= pool.chip.compute.fp8))  # Or fp4 times fp8.
        bits = jnp.where(is_wider, jnp.where(peak > pool.chip.compute.bf16, 8.0, 16.0), 8 * self.experts.bytes)
        bits = jnp.where(engine.quantizes_dispatch > 0, jnp.minimum(bits, 16.0), engine.dispatch_bits)
        site = attrs.evolve(pool.decoder.site, engine=engine.replaced(dispatch_bits=bits))
        return attrs.evolve(pool, decoder=attrs.evolve(pool.decoder, site=site, precision=precision))

    def _embedding(self, pool: Pool, head: Format) -> Format:
        """What a value of it takes in the chip's memory. One that is tied is the output head."""
        stored, site = pool.decoder.precision.embedding, pool.decoder.site
        is_tied = pool.decoder.model.tied_embeddings > 0
        narrowed = jnp.minimum(stored.bits, jnp.where(is_tied, head.bits, 8 * self.weights.bytes))
        bits = jnp.where(pool.engine.quantizes_head > 0, narrowed, stored.bits)
        return stored.replaced(bits=jnp.where(is_tied, bits, bits * (1 - site.rule("embeds_on_host"))))
