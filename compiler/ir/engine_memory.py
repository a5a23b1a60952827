"""An engine's rules for memory, and the layouts that it will not start with."""

from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.dsl.fields import count, flag, quantity, share, text
from infer.dsl.schema import Block, kind


@kind()
class MemoryRules(Block):
    """The part of an engine that is read from its source, and never fitted. The defaults switch every rule off."""

    shared_chunk: Number = quantity(
        "tok", "A default token budget that attention ranks divide among them. Only `chunk` reads it.", unset=0.0
    )
    engine_fraction: Number = share("The default of `serve.engine_fraction`.", positive=True, unset=0.0)
    static_fraction: Number = flag(
        "The engine's fraction covers only weights and KV cache, and leaves activations outside (SGLang)."
    )
    free_fraction: Number = flag(
        "The engine's fraction is the KV cache's share of what weights and workspace leave (TensorRT-LLM)."
    )
    headroom: Number = quantity("B", "Memory that the engine leaves free at any fraction.", default=0)
    collective_memory: Number = quantity("B", "NCCL's and other buffers, where a replica has several chips.", default=0)
    expert_copies: Number = quantity("", "Vectors kept for each expert that a token of a chunk uses.", default=0)
    inner_copies: Number = quantity(
        "", "Copies of a token's inner activations, in the feed-forward or attention block that has most.", default=0
    )
    sampler_reuses_memory: Number = flag(
        "The sampler runs after the forward pass has freed its activations, so only the larger of the two counts."
    )

    padded_width: Number = count("A chip's slice of an mxfp4 expert is padded to a multiple of this width.", default=1)
    padded_hidden: Number = count("An mxfp4 expert's hidden size is padded to a multiple of this.", default=1)

    state_copies: Number = quantity(
        "", "The room that a sequence's recurrent state takes, over its size.", default=1, minimum=1
    )
    prefix_states: Number = quantity(
        "", "Further copies of a running sequence's recurrent state, where prefixes are cached.", default=0
    )
    draft_states: Number = flag("Speculative decoding keeps a copy of the recurrent state for each verified token.")
    window_slack: Number = quantity("tok", "Tokens past a sliding window that wait to be evicted.", default=0)
    window_pool: Number = flag(
        "Sliding-window layers have a pool of their own, with room for one prefill chunk. "
        "A model without full attention gets no such pool, and keeps its whole KV cache."
    )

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

    needs_cuda: Number = flag("The engine has no kernels for a chip that `runs_rocm`.")
    needs_float_cache: Number = flag("The engine has no KV cache in integers.")
    needs_whole_blocks: Number = flag("Tensor parallelism must not cut through a checkpoint's blocks of scales.")
    needs_full_expert_parallel: Number = flag("Expert parallelism spans all of a stage's chips, or is off.")
    needs_one_attention_split: Number = flag("Attention is tensor-parallel or data-parallel, never both.")
    needs_experts_for_attention_data: Number = flag("Only MoE models run with DP attention.")
    needs_one_stage_to_speculate: Number = flag("Speculative decoding does not run with pipeline parallelism.")
    needs_head_for_attention_data: Number = flag("With DP attention, only MTP and EAGLE heads draft.")
    needs_repeated_heads_for_context: Number = flag(
        "Decode context parallelism splits a sequence only among ranks that would hold the same KV head."
    )

    cache_formats: str | None = text(
        "The catalogue's formats that it has a KV cache in, between commas. Empty for any."
    )
    needs_wide_state: Number = flag("Recurrent state is kept in 16 or 32 bits.")
    needs_whole_sequences: Number = flag("The engine has no decode context parallelism over its tensor ranks.")
    needs_all_to_all_to_overlap: Number = flag("`overlap` needs DP attention and full expert parallelism.")
    lacks_overlap: Number = flag("The engine has no two-batch overlap.")
    lacks_determinism: Number = flag("The engine has no batch-invariant kernels.")
    lora_ranks: str | None = text("The only ranks that it makes room for adapters at, between commas. Empty for any.")
    needs_one_host: Number = flag("One pool, whose replicas are tensor-parallel or a pipeline within one host.")
    needs_fp8_compressed_cache: Number = flag("Compressed attention (DeepSeek-V4) keeps its KV cache only in fp8.")
    needs_even_experts: Number = flag("Every rank of expert parallelism holds the same number of experts.")
    needs_whole_groups: Number = flag("Tensor parallelism must divide a recurrent layer's `groups`, if it has several.")
    needs_native_nvfp4_cache: Number = flag("A KV cache in nvfp4 needs a chip that computes in that format.")
    needs_native_weights: Number = flag("Weights that are multiplied in fp8 or nvfp4 need a chip that computes in it.")
