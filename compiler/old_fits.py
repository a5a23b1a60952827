"""Keeps the meaning of coefficients that release 0.1 fitted.

They absorbed costs that have terms of their own today. A block that states them all does not inherit those terms, whose
defaults give 0.1's formulas, or it would count each such cost twice.
"""

from collections.abc import Collection


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FITTED_BY_0_1 = {
    "chip": _words(
        "kernel_time narrow_kernel_time memory_efficiency cache_efficiency narrow_cache_efficiency stream_efficiency "
        "compute_efficiency narrow_efficiency unpack_efficiency expert_efficiency attention_efficiency idle_rows "
        "idle_weights softness link_efficiency link_softness collective_time"
    ),
    "engine": _words(
        "step_time sequence_time stream_time launch_time request_time tokenize_time entry_steps arrival_steps "
        "warmup_time rank_alignment hold_steps kernel_factor matmul_factor attention_factor expert_factor "
        "collective_factor expert_traffic routing_spread expert_imbalance"
    ),
}
# Still inherited are the terms of dequantizing, which replace what `idle_rows` charged for it in 0.1, and those of
# drafts, separate pools and power, for which its tables of runs had no columns.
ABSORBED = {
    "chip": _words(
        "kernel_growth port_overhead fallback_overhead expert_read_efficiency scaled_efficiency "
        "decode_attention_efficiency group_softness network_time dispatch_time"
    ),
    "engine": _words(
        "latent_kernels compressed_kernels indexer_kernels selector_kernels indexer_factor gather_factor sparse_heads "
        "recurrent_kernels scan_factor routing_kernels slice_width shared_kernels dispatch_kernels "
        "network_dispatch_factor balanced_imbalance rank_padding rank_sync_time client_warmup_time growth_factor "
        "stream_factor inner_traffic collective_delay attention_block"
    ),
}


def absorbed_by(sort: str, stated: Collection[str]) -> frozenset[str]:
    """The terms that a block with those fields does not inherit. One that states any of them is of a later release."""
    is_old = sort in ABSORBED and _FITTED_BY_0_1[sort].issubset(stated) and ABSORBED[sort].isdisjoint(stated)
    return ABSORBED[sort] if is_old else frozenset()
