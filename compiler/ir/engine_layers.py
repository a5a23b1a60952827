"""What an engine's kernels cost for each kind of layer, beyond what the chip makes of their bytes and FLOPs."""

from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.dsl.fields import flag, quantity, share
from infer.dsl.schema import Block, kind


@kind()
class LayerCosts(Block):
    """A count of kernels is fitted, so it stands for their fixed time: one slow kernel counts as several."""

    is_native: Number = flag("It was written for the chips that it runs on, and is spared their `port_overhead`.")
    dequantizes: Number = flag("GEMMs widen narrow weights to 16 bits, whatever formats the chip computes in.")
    has_packed_gemv: Number = flag("For a few rows, dense GEMMs multiply narrow weights without dequantizing them.")
    quantizes_head: Number = flag(
        "The embedding and the output head are as narrow as the other matrices, the head down to 6.6 bits."
    )
    absorbs_prefill: Number = flag("Latent attention (MLA) prefills in the absorbed form too, which takes more FLOPs.")
    ring_slack: Number = quantity(
        "tok", "A sliding window's keys lie in a ring with this many more, which a decode reads and masks.", default=0
    )
    attention_block: Number = quantity(
        "", "GQA's decode kernel takes each sequence's KV cache in whole blocks of this many values.", default=0
    )
    tile_rows: Number = quantity(
        "", "A dense GEMM reads its weights again for each this many rows. Unset, once.", minimum=1, unset=UNLIMITED
    )

    latent_kernels: Number = quantity(
        "", "Kernels around latent attention (MLA), without a query bottleneck's two.", default=7, fit=0.25
    )
    compressed_kernels: Number = quantity(
        "", "Kernels around compressed attention, without the three that pool tokens.", default=8, fit=0.4
    )
    indexer_kernels: Number = quantity(
        "", "Kernels of the indexer and the top-k of sparse MLA and compressed attention.", default=6, fit=0.3
    )
    selector_kernels: Number = quantity("", "Kernels of sparse GQA's indexer and its top-k.", default=3, fit=0.3)
    indexer_factor: Number = quantity("", "Scales an indexer's bytes and FLOPs.", default=1, minimum=1, fit=0.15)
    gather_factor: Number = quantity(
        "", "Scales the KV cache reads of sparse GQA, which gathers short rows.", default=1, minimum=1, fit=0.2
    )
    sparse_heads: Number = quantity(
        "", "Sparse MLA and compressed attention pad a chip's query heads to this many.", default=0, fit=0.15
    )
    recurrent_kernels: Number = quantity("", "Kernels around a recurrent layer's state.", default=3, fit=0.4)
    copies_accepted_state: Number = flag("After verifying drafts, the accepted recurrent state is copied into place.")
    scan_factor: Number = quantity(
        "", "Scales the bytes and FLOPs of a recurrent layer's chunked prefill.", default=1, minimum=1, fit=0.2
    )

    routing_kernels: Number = quantity(
        "", "Kernels of an MoE layer's router, top-k, sorting and weighted sum.", default=4, fit=0.4
    )
    draft_spread: Number = share(
        "The Q tokens that verify one sequence's drafts touch as many experts as Q to this power would.",
        default=1,
        fit=0.2,
    )
    slice_width: Number = quantity(
        "", "An expert's GEMMs start and end as if its slice on a chip were this much wider.", default=0, fit=0.55
    )
    shared_kernels: Number = quantity("", "Kernels of an MoE layer's shared experts.", default=3, fit=0.15)
    dispatch_kernels: Number = quantity(
        "",
        "Kernels that DP attention adds to each MoE layer, with expert parallelism or `gathers_tokens`.",
        default=0,
        fit=1.0,
    )
    gathers_tokens: Number = flag(
        "With DP attention and no `overlap`, every rank gets every token, by an all-gather. Beyond eight chips that "
        "takes room, and the time of an all-to-all."
    )
    quantizes_dispatch: Number = flag("The MoE dispatch is as narrow as the format that the experts multiply in.")
    network_dispatch_factor: Number = quantity(
        "",
        "Scales the bytes of an MoE all-to-all that leave the chip's first link.",
        default=1,
        minimum=1,
        maximum=5,
        fit=0.9,
    )
    balanced_imbalance: Number = share(
        "What is left of `expert_imbalance` with DP attention, where servers balance their experts (EPLB).",
        default=1,
        fit=0.5,
    )
    rank_padding: Number = share(
        "With DP attention, how far the experts' batch is padded as if every rank had the busiest one's tokens.",
        default=0,
        fit=0.2,
    )
