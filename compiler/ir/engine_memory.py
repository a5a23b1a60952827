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
