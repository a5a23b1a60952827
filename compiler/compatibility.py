"""Lets outside plugins and specs keep the names that they used before those were built in.

A built-in name that release 0.1 did not have gives way to an outside plugin's, and a spec's own declaration comes
before such a field or metric. So a feature adds names freely, and the list below never changes.
"""

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from infer.compiler.ir.added_fields import declarer, is_outside
from infer.compiler.serving.deployment import Deployment, Technique
from infer.dsl.metrics import Metric
from infer.dsl.schema import Block, fields_of

# Each sort, its `:kinds`, and their fields. A deployment's metrics share the names of its fields.
_WORDS_OF_0_1 = """
deployment: :deployment model chip engine workload shard place serve deterministic refine network agent quantization
  speculative prefix_cache fits why ttft tpot ttft_p99 tpot_p99 latency decode_step speed throughput chip_throughput
  request_rate cost input_cost output_cost request_cost hourly_cost power energy chips running utilization memory
  weight_memory kv_per_token kv_capacity kv_per_sequence parameters active_parameters tokens_per_step bound
  sequential_tokens total_tokens task_time task_cost task_success
model: :model :huggingface hidden vocabulary context tied_embeddings other_parameters layers pattern checkpoint source
  config repo
layers: :layers norms other_parameters attention ffn count
checkpoint: :checkpoint weights attention experts head state
format: :format bits group scale_bits arithmetic source caveat
compute: :compute bf16 fp16 fp32 fp8 int8 fp4 nvfp4 mxfp4
memory: :memory capacity bandwidth latency energy price
link: :link bandwidth latency span topology
engine: :engine ideal source evidence max_batch chunk memory_fraction reserved_memory activation_copies logit_copies
  reserves_output reserves_windows mixes_prefill overlap dispatch_bits step_time sequence_time stream_time launch_time
  request_time tokenize_time entry_steps arrival_steps warmup_time rank_alignment hold_steps kernel_factor matmul_factor
  attention_factor expert_factor collective_factor expert_traffic routing_spread expert_imbalance
workload: :workload :trace input output spread input_sigma output_sigma max_length cached concurrency rounds rate file
shard: :shard tensor attention_data pipeline replicas expert context
place: :place weights kv_cache
evidence: :evidence runs chips left_out tpot throughput ttft tpot_p90 throughput_p90 ttft_p90
chip: :gpu :tpu :wafer compute memory link price price_basis price_source power lifetime engine source evidence caveat
  kernel_time narrow_kernel_time memory_efficiency cache_efficiency narrow_cache_efficiency stream_efficiency
  compute_efficiency narrow_efficiency unpack_efficiency expert_efficiency attention_efficiency idle_rows idle_weights
  softness link_efficiency link_softness collective_time dimensions wraparound reduction_time width_exponent
attention: :gqa :sparse_gqa :mla :sparse_mla :compressed :mamba2 :gated_delta heads kv_heads head_dim qkv_bias
  output_bias qk_norm joint_qk_norm sinks output_gate keys_as_values borrows_cache window chunked top_k index_heads
  index_dim kv_rank query_rank rope_dim value_dim bias output_groups output_rank ratio overlap streams state_dim groups
  convolution convolution_bias decay_rank gate_rank
ffn: :gated :plain :moe width bias experts active shared_width gated shared_gate latent
serve: :continuous :static :disaggregated batch chunk memory_fraction timeout prefill transfer
prefill: :prefill chip engine shard place chunk memory_fraction
deterministic: :deterministic matmul_slowdown attention_slowdown source caveat
refine: :refine rounds width workspace
network: :network round_trip handshake persistent
agent: :agent steps tool_time growth success recovery noticed candidates independence selection council prepared guesses
  escalation
escalation: :escalation to success share
quantization: :quantization weights attention experts head activations kv_cache state
speculative: :draft :eagle :mtp :ngram lookahead acceptance retention accepted_length model layers vocabulary
  lookup_time
prefix_cache: :prefix_cache tier resident
"""
RELEASED = {
    sort.removesuffix(":"): frozenset(words)
    for sort, *words in map(str.split, _WORDS_OF_0_1.replace("\n ", "").strip().splitlines())
}
RELEASED_ADAPTERS = {"vllm", "sglang", "trtllm", "vllm bench serve", "SGLang's bench_serving", "AIPerf", "GuideLLM"}
"""Exporters and readers."""


@attrs.frozen
class Taken:
    """The names that outside plugins use, and 0.1 did not have."""

    sorts: set[str]
    kinds: set[tuple[str, str]]
    names: set[str]
    """Of a deployment's techniques and metrics."""
    built_in_metrics: set[Metric]

    @classmethod
    def among(cls, kinds: Collection[type[Block]]) -> "Taken":
        outside = list(filter(is_outside, kinds))
        # A kind that inherits its sort from a built-in base joins that sort.
        founders = [kind for kind in outside if is_outside(declarer(kind, "sort")) and kind.sort not in RELEASED]
        built_in = {metric for kind in kinds if not is_outside(kind) for metric in kind.metrics}
        names = {metric.name for kind in outside for metric in kind.metrics if metric not in built_in}
        names |= {kind.sort for kind in founders if issubclass(kind, Technique)}
        return cls(
            {kind.sort for kind in founders},
            {(kind.sort, kind.kind) for kind in outside if f":{kind.kind}" not in RELEASED.get(kind.sort, ())},
            names - RELEASED["deployment"],
            built_in,
        )

    def hides(self, metric: Metric) -> bool:
        return metric.name in self.names and metric in self.built_in_metrics

    def displaces(self, kind: type[Block]) -> bool:
        is_taken = kind.sort in self.sorts or (kind.sort, kind.kind) in self.kinds
        return not is_outside(kind) and (is_taken or (issubclass(kind, Technique) and kind.sort in self.names))


def added_names(providers: Collection[type[Block]], taken: Taken) -> frozenset[tuple[type[Block], str]]:
    """The built-in fields and metrics that a sort of 0.1 has gained since, with each kind that has them."""
    fields = {
        (kind, name)
        for kind in providers
        if kind.sort in RELEASED
        for name in fields_of(kind).keys() - RELEASED[kind.sort]
        if not is_outside(declarer(kind, name))
    }
    built_in = [kind for kind in providers if not is_outside(kind)]
    names = {metric.name for kind in built_in for metric in kind.metrics}
    names |= {kind.sort for kind in built_in if issubclass(kind, Technique)}
    added = fields | {(Deployment, name) for name in names - RELEASED["deployment"]}
    return frozenset(added - {(Deployment, name) for name in taken.names})


def outside_first(adapters: Mapping[Any, str]) -> dict[Any, str]:
    """Exporters or readers. A newer built-in one comes last, and not at all where an outside one has its name."""
    taken = {getattr(cls, "name", None) for cls in adapters if is_outside(cls)}
    newer = [cls for cls in adapters if not is_outside(cls) and cls.name not in RELEASED_ADAPTERS]
    kept = [cls for cls in adapters if cls not in newer] + [cls for cls in newer if cls.name not in taken]
    return {cls: adapters[cls] for cls in kept}
