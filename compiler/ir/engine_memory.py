"""An engine's rules for memory."""

from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.dsl.fields import count, flag, quantity, share
from infer.dsl.schema import Block, kind


@kind()
class MemoryRules(Block):
    """The part of an engine that is read from its source, and never fitted. The defaults switch every rule off."""

    shared_chunk: Number = quantity(
        "tok", "A default token budget that attention ranks divide among them. Only `chunk` reads it.", unset=0.0
    )
    expert_buffer_share: Number = share(
        "Of the memory, what a default chunk lets all attention ranks' MoE buffers take. Only `chunk` reads it.",
        default=1,
    )
    chunk_reserve: Number = quantity(
        "B/tok", "What its own default fraction leaves free for each token of a chunk.", default=0
    )
    engine_fraction: Number = share("The default of `serve.engine_fraction`.", positive=True, unset=0.0)
    static_fraction: Number = flag(
        "The engine's fraction covers only weights and KV cache, and leaves activations outside (SGLang)."
    )
    free_fraction: Number = flag(
        "The engine's fraction is the KV cache's share of what weights and workspace leave (TensorRT-LLM)."
    )
    headroom: Number = quantity("B", "Memory that the engine leaves free at any fraction.", default=0)
    least_free: Number = quantity(
        "B", "What a fraction above its default must leave, for the engine to hold what was planned.", default=0
    )
    collective_memory: Number = quantity("B", "NCCL's and other buffers, where a replica has several chips.", default=0)
    expert_copies: Number = quantity(
        "", "Vectors kept for each expert that a token of a chunk uses, on any rank with `gathers_tokens`.", default=0
    )
    inner_copies: Number = quantity(
        "", "Copies of a token's inner activations, in the feed-forward or attention block that has most.", default=0
    )
    sampler_reuses_memory: Number = flag(
        "The sampler runs after the forward pass has freed its activations, so only the larger of the two counts."
    )
    expanded_tokens: Number = quantity(
        "tok", "Cached tokens that a prefill of MLA expands into keys and values at once.", default=0
    )
    dispatch_copies: Number = quantity(
        "", "Vectors that the MoE all-to-all keeps for every expert and each token of a decode step.", default=0
    )

    replicates_shared_experts: Number = flag(
        "With DP attention and experts spread over all chips, each chip has the shared experts whole."
    )
    copies_absorbed_weights: Number = flag("MLA keeps a second, 16-bit copy of the matrix that expands its latent.")
    embeds_on_host: Number = flag("An embedding that is not also the output head stays in the host's memory.")
    padded_width: Number = count("A chip's slice of an mxfp4 expert is padded to a multiple of this width.", default=1)
    padded_hidden: Number = count("An mxfp4 expert's hidden size is padded to a multiple of this.", default=1)

    cache_word: Number = quantity(
        "B",
        "On a `tpu`, heads are padded to 128 lanes, in which a token's keys and values fill whole words of this size.",
        unset=0.0,
    )
    packs_sparse_cache: Number = flag("Sparse MLA's rows in fp8 have scales, and keep their rotary part in 16 bits.")
    index_key_bits: Number = quantity(
        "",
        "Bits of a value in the index keys of sparse MLA and compressed attention. Unset, `kv_cache`'s.",
        unset=0.0,
    )
    selector_key_bits: Number = quantity("", "The same for sparse GQA.", unset=0.0)
    compressor_states: Number = quantity(
        "", "Room for a running sequence of compressed attention, in sets of tokens that wait to be pooled.", default=0
    )
    replicates_side_caches: Number = flag(
        "`shard.context` splits neither sparse MLA's index keys nor a drafter's KV cache."
    )
    pads_layer_groups: Number = flag(
        "Sliding-window and recurrent layers are padded to a multiple of the number of layers with full attention."
    )

    state_copies: Number = quantity(
        "", "The room that a sequence's recurrent state takes, over its size.", default=1, minimum=1
    )
    prefix_states: Number = quantity(
        "", "Further copies of a running sequence's recurrent state, where prefixes are cached.", default=0
    )
    caches_in_decode_pool: Number = flag(
        "A decode pool has `prefix_states` with any reuse, and not only with a `prefix` or a `prefix_cache`.",
        default=True,
    )
    draft_states: Number = flag("Speculative decoding keeps a copy of the recurrent state for each verified token.")
    window_slack: Number = quantity("tok", "Tokens past a sliding window that wait to be evicted.", default=0)
    window_pool: Number = flag(
        "Sliding-window layers have a pool of their own, with room for one prefill chunk. "
        "A model without full attention gets no such pool, and keeps its whole KV cache."
    )

    profiles_tower: Number = flag(
        "With a vision tower, it keeps room to encode and to cache a chunk of images, or the largest one, on any load."
    )
    replicates_tower: Number = flag("Every tensor rank has the whole vision tower.")
    spreads_images: Number = flag(
        "With `replicates_tower`, the ranks share out a step's images. Otherwise all encode all."
    )

    reserves_expert_adapters: Number = flag("Each LoRA slot has room for the routed experts, even if none is adapted.")

    slot_multiple: Number = quantity(
        "tok", "Each slot holds the longest request from the start, rounded up to a multiple of this.", unset=0.0
    )
    slot_limit: Number = count("The most slots that the engine can be started with.", unset=UNLIMITED)
    prefills_whole_requests: Number = flag(
        "A prefill pool's server starts only if its KV cache holds the longest request, reply included."
    )
    batch_within_chunk: Number = flag("An attention rank runs no more sequences than its chunk has tokens.")
    dispatch_tokens: Number = quantity(
        "tok", "The most that a chip sends into the MoE all-to-all of a decode step (DeepEP).", unset=0.0
    )
