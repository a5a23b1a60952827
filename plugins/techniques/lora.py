"""Multi-LoRA serving: each request adds its own low-rank product to every matrix (Punica, arXiv:2310.18547)."""

from collections.abc import Iterator

from infer.plugin import Batch, Deployment, Number, Operation, Pool, Technique, Weights, count, flag, jnp, kind

_KERNELS = 8.0
"""In a layer: a shrink and an expand kernel beside each of its four fused GEMMs."""


@kind("lora")
class LoRA(Technique):
    """LoRA adapters that stay in memory, in 16 bits, and that requests use evenly."""

    sort = "lora"
    stage = "graph"
    order = 35  # After speculation, whose drafter has no adapters.
    adapters: Number = count("Resident adapters (`max_loras`); 0 is off.", minimum=0)
    rank: Number = count("The rank of each adapter (`max_lora_rank`).", default=16)
    experts: Number = flag("Routed MoE experts are adapted too, besides attention and the dense matrices.")

    def lower(self, pool: Pool, deployment: Deployment) -> Pool:
        decoder, is_on = pool.decoder, jnp.minimum(self.adapters, 1.0)
        held = decoder.on_a_stage(lambda part: self._size(part, pool, self.experts))
        unchosen = decoder.on_a_stage(
            lambda part: self._size(part, pool, self.experts) * part.idle / jnp.maximum(part.total, 1.0)
        )
        with_experts = jnp.maximum(self.experts, decoder.site.rule("reserves_expert_adapters"))
        slot = decoder.on_a_stage(lambda part: self._size(part, pool, with_experts))
        in_a_layer = (held - unchosen) / decoder.stage_layers

        def products(batch: Batch) -> Iterator[Operation]:
            """n requests use A (1 - (1 - 1 / A)^n) of A adapters, and only those are read."""
            missed = jnp.maximum(1 - 1 / jnp.maximum(self.adapters, 1.0), 1e-9) ** (batch.sequences + batch.prompts)
            used = jnp.maximum(self.adapters * (1 - missed), 1.0)
            yield Operation(
                "LoRA adapters",
                "unquantized",
                elements=jnp.minimum(used * held / decoder.stage_layers, batch.tokens * in_a_layer),
                flops=2 * batch.tokens * in_a_layer,
                rows=batch.tokens / used,
                kernels=_KERNELS,
                repeats=is_on * decoder.model.depth,
            )

        return pool.adding(products).reserving("LoRA adapters", weights=2 * self.adapters * slot)

    def _size(self, part: Weights, pool: Pool, experts: Number) -> Number:
        """One adapter's parameters on a chip: rank * (K + N) for each K x N matrix.

        Tensor ranks split the side that they split in the matrix, and each has the whole of the residual stream's side.
        """
        matrices = part.total / jnp.maximum(part.inputs * part.outputs, 1.0)
        both, hidden = part.inputs + part.outputs, pool.decoder.model.hidden
        if part.role == "experts":
            slices = jnp.maximum(pool.shard.stage_chips / pool.shard.expert, 1.0)
            return experts * matrices * self.rank * (slices * part.inputs + part.outputs) / part.split
        whole = jnp.where((part.inputs == hidden) | (part.outputs != hidden), part.inputs, part.outputs)
        return matrices * self.rank * (whole + (both - whole) / part.split)
