"""Wafers: every layer stays in the SRAM of its own cores, and tokens flow across the mesh from one to the next."""

from infer.plugin import Chip, Collective, Engine, Kernel, Number, Time, block, jnp, kind, quantity, share, text

REFERENCE_WIDTH = 4096


@kind("wafer")
class Wafer(Chip):
    """A mesh of small cores whose first memory tier is spread among them. Wafers join as a pipeline."""

    engine: Engine = block("engine", "The engine of a deployment that names none.", default="cerebras")
    caveat: str | None = text(
        "A warning that is printed with every result on this chip.",
        default="Little data stands behind wafers: one user's speeds, and no batch or long context, so throughput and "
        "cost may be off severalfold. The engine `cerebras_cloud` drafts only where the weights leave room for a "
        "drafter: where `tokens_per_step` is 1, add a wafer.",
    )
    kernel_time: Number = quantity("s", "The fixed time of a kernel.", default="0.674 us", fit=0.5)
    reduction_time: Number = quantity(
        "s", "A kernel's reduction across the mesh, for each 4096 of the model's width.", default="0.185 us", fit=0.5
    )
    compute_efficiency: Number = share(
        "The peak reached when tokens keep every layer busy, at a width of 4096.",
        default=0.0556,
        positive=True,
        fit=0.5,
    )
    width_exponent: Number = share(
        "`compute_efficiency` grows with the width to this power, as each core's tile does.", default=0.573, fit=0.3
    )

    def kernel(self, kernel: Kernel, engine: Engine) -> Time:
        layers = jnp.maximum(kernel.depth, 1.0)
        # A layer has only its own cores' share of the SRAM's bandwidth. Tiers off the wafer are not divided so.
        memory = kernel.bytes / kernel.bandwidth + (layers - 1) * kernel.bytes / self.memory[0].bandwidth
        compute = kernel.flops / kernel.peak * self._slowdown(kernel, layers, engine)

        reduction = self.reduction_time * kernel.hidden / REFERENCE_WIDTH
        latency = Time(overhead=self.kernel_time, network=reduction) * (kernel.kernels * engine.kernel_factor)
        return Time.roofline(memory, compute) + latency

    def collective(self, collective: Collective, engine: Engine) -> Time:
        return super().collective(collective, engine) * engine.collective_factor

    def _slowdown(self, kernel: Kernel, layers: Number, engine: Engine) -> Number:
        """How many times longer the arithmetic takes than at the whole wafer's peak.

        The first token has its layer's cores alone. The others follow it from layer to layer, so each adds only its
        share of the time of a wafer that is kept busy.
        """
        reached = self.compute_efficiency * (kernel.hidden / REFERENCE_WIDTH) ** self.width_exponent
        first, following = layers, 1 / reached
        if kernel.category != "matmul":
            # Sequences do not share a KV cache, and seldom an expert, so a whole batch would count as first tokens.
            first = jnp.maximum(first, following)
        slowdown = following + (first - following) / jnp.maximum(kernel.rows, 1.0)
        factors = {"attention": engine.attention_factor, "experts": engine.expert_factor}
        return jnp.maximum(slowdown * factors.get(kernel.category, engine.matmul_factor), 1.0)
