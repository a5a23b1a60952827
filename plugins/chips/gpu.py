"""GPUs: a fixed time for each kernel, a soft roofline below the datasheet, and collectives by topology."""

from infer.plugin import Chip, Collective, Engine, Kernel, Link, Number, Time, jnp, kind, quantity, share


@kind("gpu")
class Gpu(Chip):
    """A chip that launches kernels one after another and streams their data from memory.

    The defaults are the geometric means of the fitted families.
    """

    kernel_time: Number = quantity("s", "The fixed time of a kernel.", default="4.1 us", fit=0.3)
    narrow_kernel_time: Number = quantity(
        "s",
        "What quantizing activations adds to a GEMM's `kernel_time`, for each halving of their width.",
        default="1.3 us",
        fit=0.5,
    )
    memory_efficiency: Number = share("Bandwidth reached in reading weights.", default=0.83, positive=True, fit=0.08)
    cache_efficiency: Number = share(
        "Bandwidth reached in reading the KV cache.", default=0.75, positive=True, fit=0.12
    )
    narrow_cache_efficiency: Number = share(
        "Scales `cache_efficiency` for an 8-bit KV cache.", default=0.92, positive=True, fit=0.1
    )
    stream_efficiency: Number = share("Bandwidth reached by norms and the like.", default=0.64, positive=True, fit=0.3)
    compute_efficiency: Number = share("The peak reached by 16-bit GEMMs.", default=0.67, positive=True, fit=0.12)
    narrow_efficiency: Number = share(
        "Scales `compute_efficiency` for a format with twice the peak. Four times the peak loses twice the time.",
        default=0.87,
        positive=True,
        fit=0.1,
    )
    unpack_efficiency: Number = share(
        "Scales `compute_efficiency` where weights must first be dequantized.", default=0.82, positive=True, fit=0.2
    )
    expert_efficiency: Number = share(
        "Scales `compute_efficiency` for the MoE experts' grouped GEMMs.", default=0.37, positive=True, fit=0.3
    )
    attention_efficiency: Number = share("The 16-bit peak reached by attention.", default=0.64, positive=True, fit=0.2)
    idle_rows: Number = quantity("", "Rows that partly filled tiles add to a GEMM.", default=32, fit=0.5)
    idle_weights: Number = quantity(
        "", "A GEMM of this many weights leaves half of the SMs idle.", default=2.8e6, fit=1.0
    )
    softness: Number = share("How poorly reads and arithmetic overlap.", default=0.94, fit=0.3)
    link_efficiency: Number = share("Bandwidth reached on links.", default=0.67, positive=True, fit=0.25)
    link_softness: Number = quantity(
        "", "How much slower a collective of middling size is than latency and bandwidth say.", default=3.5, fit=0.4
    )
    collective_time: Number = quantity("s", "The fixed time of a collective.", default="2.9 us", fit=0.4)

    def kernel(self, kernel: Kernel, engine: Engine) -> Time:
        """t = kernels * kernel_time + a soft roofline of bytes / reached bandwidth and FLOPs / reached peak.

        A GEMM of M rows and W weights computes (M + idle_rows) * (W + idle_weights) products, for tile and wave
        quantization.
        """
        read = kernel.bytes / kernel.bandwidth
        arithmetic = kernel.flops / kernel.peak
        each = self.kernel_time
        memory: Number
        if kernel.category == "attention":
            narrowing = 1 + jnp.clip(2 - kernel.bits / 8, 0.0, 1.0) * (self.narrow_cache_efficiency - 1)
            memory = read * engine.attention_factor / (self.cache_efficiency * narrowing)
            compute = arithmetic * engine.attention_factor / self.attention_efficiency
        elif kernel.category == "elementwise":
            memory, compute = read / self.stream_efficiency, arithmetic
        else:
            memory = read / self.memory_efficiency
            compute = arithmetic * (1 + self.idle_rows / jnp.maximum(kernel.rows, 1.0)) / self._reached(kernel, engine)
            if kernel.category == "matmul":
                weights = jnp.maximum(kernel.flops, 1.0) / (2 * jnp.maximum(kernel.rows, 1e-6))
                compute = compute * (1 + self.idle_weights / weights)
            each = each + self.narrow_kernel_time * self._doublings(kernel)
        fixed = kernel.kernels * each * engine.kernel_factor
        busy = Time.roofline(jnp.maximum(memory, read), jnp.maximum(compute, arithmetic), self.softness)
        return busy + Time(overhead=fixed)

    def collective(self, collective: Collective, engine: Engine) -> Time:
        """t = a + b + link_softness * sqrt(a * b), for a latency a and b = bytes sent / reached bandwidth.

        That is Hockney's alpha-beta model, and a term for sizes between NCCL's protocols for small and for large
        messages, where neither does well. PCIe has only one protocol, and no such term.
        """
        fixed = self.collective_time * jnp.minimum(collective.group - 1, 1.0)
        moving: Number = 0.0
        tuned: Number = 0.0
        for link, peers, sent in self.levels(collective):
            fixed += link.latency * self.hops(link, peers)
            sending = sent / (self.usable(link, peers) * self.link_efficiency)
            moving, tuned = moving + sending, tuned + link.topology.pick({"pcie": 0.0}, sending)
        between = self.link_softness * jnp.where(tuned > 0, jnp.sqrt(fixed * tuned + 1e-36), 0.0)
        return Time(network=(fixed + moving + between) * engine.collective_factor)

    def hops(self, link: Link, peers: Number) -> Number:
        """A switch lets a group meet as a tree. PCIe has only a ring."""
        return link.topology.pick({"pcie": 2 * (peers - 1)}, jnp.log2(peers))

    def usable(self, link: Link, peers: Number) -> Number:
        """The bandwidth that one of `peers` chips gets."""
        others = jnp.maximum(peers - 1, 1.0)
        # A full mesh has a wire to each other chip, and those to chips outside the group stay idle.
        # On PCIe, more than a pair share the host's bridges: an L40S gets 20, 5 and 2 GB/s among 2, 4 and 8.
        shares = {"mesh": others / jnp.maximum(link.span - 1, others), "pcie": 1 / others}
        return link.bandwidth * link.topology.pick(shares, 1.0)

    def _doublings(self, kernel: Kernel) -> Number:
        """Of the 16-bit peak, by a narrower format: 1 at twice the peak, 2 at four times and beyond."""
        gain = kernel.peak / self.compute.bf16
        return jnp.clip(jnp.minimum(gain - 1, gain / 2), 0.0, 2.0)

    def _reached(self, kernel: Kernel, engine: Engine) -> Number:
        reached = self.compute_efficiency / (1 + self._doublings(kernel) * (1 / self.narrow_efficiency - 1))
        reached *= jnp.where(kernel.unpacked, self.unpack_efficiency, 1.0)
        if kernel.category == "experts":
            return reached * self.expert_efficiency / engine.expert_factor
        return reached / engine.matmul_factor
