"""GPUs: a fixed time for each kernel, a soft roofline below the datasheet, and collectives by topology."""

from infer.plugin import Chip, Collective, Engine, Kernel, Link, Number, Time, flag, jnp, kind, quantity, share

_USUAL_BATCH = 16
"""The tokens at which a kernel's fixed time is `kernel_time`. A fit with it free left it there."""
_UNPACKING_ROWS = 10
"""Kernels that dequantize pick a tile of 8 to 64 rows by the batch, as Marlin does, so a few rows leave fewer idle."""
_LARGEST_ONE_SHOT = 8
"""Engines' own all-reduce kernels take up to this many chips."""


@kind("gpu")
class Gpu(Chip):
    """A chip that launches kernels one after another and streams their data from memory.

    The defaults are the geometric means of the fitted families.
    """

    kernel_time: Number = quantity("s", "The fixed time of a kernel.", default="4.1 us", fit=0.3)
    kernel_growth: Number = share(
        "The share by which `kernel_time` is shorter for one token, and longer for a large batch.", default=0, fit=0.4
    )
    unpack_kernel_time: Number = quantity(
        "s", "What dequantizing adds to each of the MoE experts' kernels.", default=0, fit=0.3
    )
    narrow_kernel_time: Number = quantity(
        "s",
        "What quantizing activations adds to a GEMM's `kernel_time`, for each halving of their width.",
        default="1.3 us",
        fit=1.0,
    )
    port_overhead: Number = quantity(
        "",
        "The share by which an engine that was ported to it is slower in fixed times, attention, norms and the like.",
        default=0,
        fit=1.0,
    )
    memory_efficiency: Number = share("Bandwidth reached in reading weights.", default=0.83, positive=True, fit=0.08)
    expert_read_efficiency: Number = quantity(
        "", "Scales `memory_efficiency` for the MoE experts.", default=1, positive=True, fit=0.2
    )
    unpack_read_efficiency: Number = share(
        "Scales `memory_efficiency` where weights must first be dequantized.", default=1, positive=True, fit=0.25
    )
    cache_efficiency: Number = share(
        "Bandwidth reached in reading the KV cache.", default=0.75, positive=True, fit=0.06
    )
    narrow_cache_efficiency: Number = share(
        "Scales `cache_efficiency` for an 8-bit KV cache.", default=0.92, positive=True, fit=0.05
    )
    stream_efficiency: Number = share("Bandwidth reached by norms and the like.", default=0.64, positive=True, fit=0.7)
    compute_efficiency: Number = share("The peak reached by 16-bit GEMMs.", default=0.67, positive=True, fit=0.25)
    sustained_factor: Number = quantity(
        "",
        "Scales the arithmetic of a part that throttles less or more than the measured ones of its family.",
        default=1,
        positive=True,
    )
    softmax_factor: Number = quantity(
        "",
        "Scales `attention_efficiency` in a prefill, for a part with faster exponentials than its family's.",
        default=1,
        positive=True,
    )
    accumulation_factor: Number = quantity(
        "",
        "How much higher its 16-bit and fp8 peaks are with 16-bit accumulation than with 32-bit: 2 on a GeForce.",
        default=1,
        minimum=1,
    )
    narrow_efficiency: Number = share(
        "Scales `compute_efficiency` for a format with twice the peak. Four times the peak loses twice the time.",
        default=0.87,
        positive=True,
        fit=0.3,
    )
    unpack_efficiency: Number = share(
        "Scales `compute_efficiency` where weights must first be dequantized.", default=0.82, positive=True, fit=0.45
    )
    expert_efficiency: Number = share(
        "Scales `compute_efficiency` for the MoE experts' grouped GEMMs.", default=0.37, positive=True, fit=0.3
    )
    scaled_efficiency: Number = share(
        "Scales `expert_efficiency` for experts in 8-bit arithmetic.", default=1, positive=True, fit=0.3
    )
    attention_efficiency: Number = share("The 16-bit peak reached by attention.", default=0.64, positive=True, fit=0.6)
    decode_attention_efficiency: Number = quantity(
        "",
        "Scales `attention_efficiency` in decoding, whose kernels have few queries.",
        default=1,
        positive=True,
        fit=0.6,
    )
    narrow_decode_factor: Number = quantity(
        "", "Scales `attention_efficiency` in decoding from an 8-bit KV cache, by fp8 arithmetic.", default=1, minimum=1
    )
    narrow_prefill_factor: Number = quantity("", "The same in a prefill.", default=1, minimum=1)
    idle_rows: Number = quantity("", "Rows that partly filled tiles add to a GEMM.", default=32, fit=0.25)
    expert_idle_rows: Number = quantity(
        "",
        "The same for each MoE expert, where their kernel has other tiles. Unset, `idle_rows`.",
        positive=True,
        unset=0.0,
    )
    idle_weights: Number = quantity(
        "", "A GEMM of this many weights leaves half of the SMs idle.", default=2.8e6, fit=0.7
    )
    softness: Number = share("How poorly reads and arithmetic overlap.", default=0.94, fit=0.3)
    link_efficiency: Number = share("Bandwidth reached on links.", default=0.67, positive=True, fit=0.25)
    link_softness: Number = quantity(
        "", "How much slower a collective of middling size is than latency and bandwidth say.", default=3.5, fit=0.2
    )
    group_softness: Number = quantity(
        "",
        "An all-reduce's `link_softness` is that of four chips, and grows by this power up to eight.",
        default=0,
        fit=0.4,
    )
    group_efficiency: Number = quantity(
        "",
        "On a switch, an all-reduce's `link_efficiency` is that of four chips, and grows by this power up to eight.",
        default=0,
    )
    lacks_peer_access: Number = flag("On PCIe it reaches other chips only through the host's memory (no P2P).")
    collective_time: Number = quantity("s", "The fixed time of a collective.", default="2.9 us", fit=0.2)
    network_time: Number = quantity(
        "s", "What leaving the chip's first link, for a NIC, adds to `collective_time`.", default=0, fit=0.4
    )
    dispatch_time: Number = quantity(
        "s", "What the MoE all-to-all adds to `collective_time`, for each doubling of its group.", default=0, fit=0.5
    )
    design_power: Number = quantity(
        "W",
        "The rating that its draws are shares of, where one silicon is sold at several. Unset, it is `power`.",
        positive=True,
        unset=0.0,
    )
    idle_draw: Number = share("The share of `design_power` that it draws with no work. Assumed.", default=0.17)
    waiting_draw: Number = share(
        "The share of `design_power` drawn in a step while it waits for launches or links.", default=0.4, fit=0.2
    )
    busy_draw: Number = quantity(
        "", "The share of `design_power` drawn while it reads or computes, unless it throttles.", default=0.9, fit=0.12
    )

    def kernel(self, kernel: Kernel, engine: Engine) -> Time:
        """t = kernels * kernel_time + a soft roofline of bytes / reached bandwidth and FLOPs / reached peak.

        A GEMM of M rows and W weights computes (M + idle_rows (M - 1) / (M + 1)) * (W + idle_weights) products, for
        tile and wave quantization. One row has a kernel of its own (GEMV), with no tiles. Where the weights are
        dequantized, M + 10 takes the place of M + 1. An engine with a packed GEMV spares 2 / (M + 1) of the time
        that dequantizing adds to the read.
        """
        read = kernel.bytes / kernel.bandwidth
        arithmetic = kernel.flops / kernel.peak
        # A port calls the maker's GEMMs, and lacks the original's fused and tuned kernels for the rest.
        ported = 1 + self.port_overhead * (1 - engine.is_native)
        each = self.kernel_time
        memory: Number
        compute: Number
        if kernel.category == "attention":
            narrowing = 1 + jnp.clip(2 - kernel.bits / 8, 0.0, 1.0) * (self.narrow_cache_efficiency - 1)
            memory = read * ported * engine.attention_factor / (self.cache_efficiency * narrowing)
            reached = self.attention_efficiency * self.sustained_factor
            is_narrow, is_prefill = (kernel.bits == 8) * (1 - engine.dequantizes), kernel.rows > 1
            reached *= jnp.where(is_prefill, self.softmax_factor, self.decode_attention_efficiency)
            in_fp8 = jnp.where(is_prefill, self.narrow_prefill_factor, self.narrow_decode_factor)
            reached *= 1 + is_narrow * (in_fp8 - 1)
            compute = arithmetic * ported * engine.attention_factor / (reached * self._headroom(kernel))
        elif kernel.category == "elementwise":
            memory, compute = read * ported * engine.stream_factor / self.stream_efficiency, arithmetic
        else:
            rows = jnp.maximum(kernel.rows, 1.0)
            packed = engine.has_packed_gemv * 2 / (rows + 1) if kernel.category == "matmul" else 0.0
            memory = read * engine.read_factor / self.memory_efficiency
            memory *= 1 + kernel.unpacked * (1 - packed) * (1 / self.unpack_read_efficiency - 1)
            idle = self._idle_rows(kernel) * (rows - 1) / (rows + jnp.where(kernel.unpacked, _UNPACKING_ROWS, 1.0))
            compute = arithmetic * (1 + idle / rows) / self._reached(kernel, engine)
            if kernel.category == "matmul":
                weights = jnp.maximum(kernel.flops, 1.0) / (2 * jnp.maximum(kernel.rows, 1e-6))
                compute = compute * (1 + self.idle_weights / weights)
                memory = memory * jnp.maximum(rows / engine.tile_rows, 1.0)
                each = each + self.narrow_kernel_time * jnp.minimum(self._doublings(kernel), 2.0)
            else:
                # 8-bit experts have block scales, which their kernels apply outside the tensor cores.
                scaled = jnp.maximum(1 - jnp.abs(self._doublings(kernel) - 1), 0.0)
                scaled *= jnp.where(kernel.bits < 8, kernel.unpacked, 1.0)  # Those of fp4 are applied inside.
                memory = memory / self.expert_read_efficiency
                compute = compute * (1 + scaled * (1 / self.scaled_efficiency - 1))
                each = each + self.unpack_kernel_time * kernel.unpacked
        if kernel.category in ("matmul", "elementwise"):
            # A few tokens have fused kernels of their own, and more tokens take more waves to start and drain.
            growth = jnp.minimum(self.kernel_growth * engine.growth_factor, 1.0)
            each = each * (1 + growth * (kernel.rows - _USUAL_BATCH) / (kernel.rows + _USUAL_BATCH))
        fixed = kernel.kernels * each * ported * engine.kernel_factor
        busy = Time.roofline(jnp.maximum(memory, read), jnp.maximum(compute, arithmetic), self.softness)
        return busy + Time(overhead=fixed)

    def collective(self, collective: Collective, engine: Engine) -> Time:
        """t = a + b + link_softness * sqrt(a * b) + set-up, for a latency a and b = bytes sent / reached bandwidth.

        That is Hockney's alpha-beta model, and a term for sizes between NCCL's protocols for small and for large
        messages, where neither does well. PCIe has only one protocol, and no such term. Nor has a full mesh, where a
        chip reads all its peers at once, each over a wire of its own. No factor makes a collective faster than its
        links' datasheet.
        """
        latency = (self.collective_time + engine.collective_delay) * jnp.minimum(collective.group - 1, 1.0)
        is_dispatch = collective.pattern == "all_to_all"
        set_up = self.dispatch_time * jnp.log2(collective.group) if is_dispatch else 0.0
        # A larger group's all-reduce has more channels, and the switch may sum for it. But in the one-shot protocol
        # for middling sizes, each chip reads every peer's whole message.
        size = jnp.minimum(collective.group, _LARGEST_ONE_SHOT) / 4 if collective.pattern == "all_reduce" else 1.0
        moving: Number = 0.0
        tuned: Number = 0.0
        bound: Number = 0.0
        for index, (link, peers, sent) in enumerate(self.levels(collective)):
            latency += link.latency * self.hops(link, peers)
            at_full_rate = sent / self.usable(link, peers)
            sending = at_full_rate / self.link_efficiency
            if index > 0:
                leaving = self.network_time * jnp.minimum(peers - 1, 1.0)
                if is_dispatch:  # DeepEP and its like have one protocol for all sizes.
                    set_up, sending = set_up + leaving, sending * engine.network_dispatch_factor
                else:
                    latency += leaving
            elif collective.pattern == "all_reduce":
                sending /= link.topology.pick({"switched": size**self.group_efficiency}, 1.0)
            moving, tuned = moving + sending, tuned + link.topology.pick({"pcie": 0.0, "mesh": 0.0}, sending)
            bound = jnp.maximum(bound, at_full_rate)
        softness = self.link_softness
        if collective.pattern == "all_reduce":
            softness = softness * size**self.group_softness
        between = softness * jnp.where(tuned > 0, jnp.sqrt(latency * tuned + 1e-36), 0.0)
        return Time(network=jnp.maximum((latency + moving + between + set_up) * engine.collective_factor, bound))

    def draw_at(self, in_steps: Number, busy: Number) -> Number:
        """P = (1 - s) D idle_draw + s D ((1 - b) waiting_draw + b busy_draw), for those shares s and b.

        D is the `design_power`. The silicon decides what a step draws, and `power` only where it throttles.
        """
        design = jnp.where(self.design_power > 0, self.design_power, self.power)
        in_a_step = jnp.minimum(design * ((1 - busy) * self.waiting_draw + busy * self.busy_draw), self.power)
        return (1 - in_steps) * jnp.minimum(design * self.idle_draw, self.power) + in_steps * in_a_step

    def hops(self, link: Link, peers: Number) -> Number:
        """A switch lets a group meet as a tree. PCIe has only a ring."""
        return link.topology.pick({"pcie": 2 * (peers - 1)}, jnp.log2(peers))

    def usable(self, link: Link, peers: Number) -> Number:
        """The bandwidth that one of `peers` chips gets."""
        others = jnp.maximum(peers - 1, 1.0)
        # A full mesh has a wire to each other chip, and those to chips outside the group stay idle.
        # On PCIe, more than a pair share the host's bridges: an L40S gets 20, 5 and 2 GB/s among 2, 4 and 8.
        # A copy through the host is a write and then a read: A40s get 20 GB/s so, and 40 with P2P (nccl-tests#74).
        copies = 1 + self.lacks_peer_access
        shares = {"mesh": others / jnp.maximum(link.span - 1, others), "pcie": 1 / (others * copies)}
        return link.bandwidth * link.topology.pick(shares, 1.0)

    def _idle_rows(self, kernel: Kernel) -> Number:
        if kernel.category != "experts":
            return self.idle_rows
        return jnp.where(self.expert_idle_rows > 0, self.expert_idle_rows, self.idle_rows)

    def _doublings(self, kernel: Kernel) -> Number:
        """Of the 16-bit peak, by a narrower format: 1 at twice the peak, and half the gain from there on.

        That far past the 16-bit peak, the rest of the chip sets the pace: a B300 has 1.56 times a B200's fp4 peak,
        and its GEMMs are 1.16 times as fast.
        """
        gain = kernel.peak * self._headroom(kernel) / (self.compute.bf16 * self.accumulation_factor)
        return jnp.maximum(jnp.minimum(gain - 1, gain / 2), 0.0)

    def _reached(self, kernel: Kernel, engine: Engine) -> Number:
        sustained = self.compute_efficiency * self.sustained_factor
        reached = sustained / (1 + self._doublings(kernel) * (1 / self.narrow_efficiency - 1))
        reached *= jnp.where(kernel.unpacked, self.unpack_efficiency, 1.0)
        if kernel.category == "experts":
            reached *= self.expert_efficiency / engine.expert_factor
        else:
            reached /= engine.matmul_factor
        return jnp.maximum(jnp.minimum(reached * self._headroom(kernel), 1.0), reached)

    def _headroom(self, kernel: Kernel) -> Number:
        """The silicon's peak, of which its family's efficiencies are shares, over the one that a kernel is held to.

        A GeForce halves only its 16-bit and fp8 arithmetic, so its int8 and fp4 peaks are over twice its 16-bit one.
        """
        return jnp.where(kernel.peak < 3 * self.compute.bf16, self.accumulation_factor, 1.0)
