"""The layouts and settings that an engine will not start with."""

from infer.compiler.ir.numbers import Number
from infer.dsl.fields import flag, quantity, text
from infer.dsl.schema import Block, kind

_CHIPS = "the catalogue's chips, their families or their `software`, between commas."
_FAMILIES = "parts of their `family`, or kinds of their layers, between commas."


@kind()
class StartUpRules(Block):
    """They are read from an engine's source, and the defaults switch every one off.

    An export holds a deployment to these of its target, whichever engine it was planned with.
    """

    runs_on: str | None = text("The `software` of the chips that it runs on, between commas. Empty for any.")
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
    weight_formats: str | None = text("The catalogue's formats that it loads weights in, likewise. Empty for any.")
    lacks_mxfp4_on: str | None = text(f"Where it has no kernels for weights in mxfp4: {_CHIPS}")
    lacks_fp8_experts_on: str | None = text(f"Where it has no kernels for MoE experts in fp8: {_CHIPS}")
    lacks_nvfp4_experts_on: str | None = text(f"Where it has no kernels for MoE experts in nvfp4: {_CHIPS}")
    lacks_int8_on: str | None = text(f"Where it has no kernels for weights and activations in int8: {_CHIPS}")
    lacks_sparse_mla_on: str | None = text(f"Where it has no kernels for sparse MLA or compressed attention: {_CHIPS}")
    lacks_tensor_for: str | None = text(f"The models that it has no tensor parallelism for: {_FAMILIES}")
    lacks_attention_data_for: str | None = text(f"The MoE models that it has no DP attention for: {_FAMILIES}")
    lacks_all_to_all_for: str | None = text(f"Those for which its attention ranks have no all-to-all: {_FAMILIES}")
    lacks_overlap_for: str | None = text(f"The models that it has no two-batch overlap for: {_FAMILIES}")
    lacks_determinism_for: str | None = text(f"The models that it has no batch-invariant kernels for: {_FAMILIES}")
    lacks_lora_for: str | None = text(f"The models that it has no LoRA for: {_FAMILIES}")
    lacks_drafters_for: str | None = text(f"The models for which only their own MTP layers draft: {_FAMILIES}")
    lacks_eagle_in_pipelines_for: str | None = text(f"Those with no EAGLE head in a pipeline: {_FAMILIES}")
    lacks_context_in_pools_for: str | None = text(f"Those with no `shard.context` in separate pools: {_FAMILIES}")
    deep_ep_ranks: str | None = text(
        "The numbers of chips that its all-to-all takes prefills on, between commas. Empty if it needs no DeepEP."
    )
    least_chunk_reserve: Number = quantity(
        "B/tok", "What its fraction must leave free for each token of a chunk above its default.", default=0
    )
    needs_plain_latent_cache: Number = flag("MLA's KV cache is in 16 bits or in fp8.")
    needs_native_fp8_cache: Number = flag("On CUDA, an fp8 KV cache of MLA or with sinks needs a chip that has fp8.")
    needs_wide_state: Number = flag("Recurrent state is kept in 16 or 32 bits.")
    needs_whole_sequences: Number = flag("The engine has no decode context parallelism over its tensor ranks.")
    needs_plain_attention_for_context: Number = flag(
        "`shard.context` takes only some kinds of attention, drafts and tiers of prefixes, on some chips (SGLang)."
    )
    needs_all_to_all_to_overlap: Number = flag("`overlap` needs DP attention and full expert parallelism.")
    needs_plain_model_to_overlap: Number = flag("`overlap` takes no pipeline, LoRA, vision tower or recurrent layers.")
    needs_own_indexers_to_overlap: Number = flag("`overlap` takes no sparse MLA that reuses another layer's picks.")
    needs_one_stage_to_receive: Number = flag(
        "Of separate pools only the prefill pool can be a pipeline, and only for a model without recurrent layers."
    )
    keeps_stages_together: Number = flag(
        "An attention rank's pipeline stages get neighbouring chips, so a stage's ranks do not."
    )
    needs_matching_stages: Number = flag(
        "A decode pool has one pipeline stage, or as many as its prefill pool. "
        "A pipeline sends sliding windows only to the same number of tensor ranks."
    )
    needs_nested_ranks: Number = flag(
        "One pool's `shard.tensor` divides the other's. A prefill pool that repeats GQA's KV heads is not the wider. "
        "A pool's `shard.context` is 1 or its `shard.tensor`."
    )
    lacks_overlap: Number = flag("The engine has no two-batch overlap.")
    lacks_determinism: Number = flag("The engine has no batch-invariant kernels.")
    lora_ranks: str | None = text("The only ranks that it makes room for adapters at, between commas. Empty for any.")
    needs_plain_layout_on_tpus: Number = flag(
        "On a TPU, MLA takes no `shard.tensor`, and LoRA no `shard.attention_data`."
    )
    needs_one_stage_for_drafters: Number = flag("In a pipeline, only a model's own MTP layers draft.")
    needs_one_host: Number = flag("One pool, whose replicas are tensor-parallel or a pipeline within one host.")
    needs_whole_layers: Number = flag("Chips join only as a pipeline, with no tensor parallelism for any model.")
    needs_fp8_compressed_cache: Number = flag("Compressed attention (DeepSeek-V4) keeps its KV cache only in fp8.")
    needs_even_experts: Number = flag("`shard.expert` divides the experts, except behind DeepEP's all-to-all.")
    needs_whole_groups: Number = flag("Tensor parallelism must divide a recurrent layer's `groups`, if it has several.")
    needs_native_nvfp4_cache: Number = flag("A KV cache in nvfp4 needs a chip that computes in that format.")
    needs_native_weights: Number = flag("Weights that are multiplied in fp8 or nvfp4 need a chip that computes in it.")
