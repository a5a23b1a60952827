"""Whatever a search picks, the engine that it was planned for starts with."""

import random

import pytest

import infer
from infer import plugin
from support import DENSE, notes_of

AXES = {
    "shard.tensor": [1, 4, 16],
    "shard.attention_data": [1, 4],
    "shard.expert": [1, 2, 16],
    "shard.context": [1, 2],
    "shard.pipeline": [1, 2],
    "serve.batch": [8, 300, 5000],
    "serve.chunk": [256, 8192],
    "engine.overlap": [0, 1],
}
CACHES = ["bf16", "fp32", "fp8", "int4", "q8_0", "mxfp4", "nvfp4"]


def searched(members, axes):
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}\nsearch best of it {{ {axes} }}")
    return spec, spec.compile(only="best").searches["best"]


@pytest.mark.parametrize("model", ["llama_3_1_70b", "qwen3_235b_a22b"])
@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm", "llama_cpp"])
def test_a_search_that_is_drawn_to_the_corners_exports(engine, model):
    draw = random.Random(f"{engine} {model}")
    for _ in range(3):
        axes = [f"vary {path} in {values}" for path, values in AXES.items()]
        axes.append(f"vary quantization.kv_cache in [fp16, {draw.choice(CACHES)}]")
        pulls = [f"{draw.uniform(-0.3, 1) / max(values):.9f} * {path}" for path, values in AXES.items()]
        axes.append(f"maximize {' + '.join(pulls)} + abs(quantization.kv_cache.bits - 16)")
        spec, search = searched(f"model = {model}, chip = h200_sxm, engine = {engine}", "; ".join(axes))
        assert search.points
        assert "file.gguf" in spec.export("best", to=engine, model="file.gguf")


@pytest.mark.parametrize(
    ("members", "axis", "cause"),
    [
        ("model = deepseek_v4_flash, chip = b200", "quantization.kv_cache in [bf16, fp16]", "only in fp8"),
        ("engine = trtllm", "shard.context in [2, 4]", "`shard.context` to 1"),
        ("engine = trtllm, deterministic { }", "serve.batch in [8, 16]", "remove `deterministic`"),
        ("engine = llama_cpp, serve : disaggregated { }", "serve.batch in [8, 16]", "no separate pools"),
        ("model = gpt_oss_120b, chip = a100_sxm_80gb, engine = trtllm", "serve.batch in [8, 16]", "in mxfp4 on"),
        ("quantization.weights = q4_k", "serve.batch in [8, 16]", "`vllm` loads no weights in q4_k: choose another"),
        ("lora { adapters = 2, rank = 8 }", "lora.rank in [12, 24]", "raise `lora.rank`"),
    ],
)
def test_a_search_of_nothing_that_starts_says_why(members, axis, cause):
    _, search = searched(members, f"vary {axis}; maximize throughput")
    assert not search.points
    assert cause in search.why


def test_a_format_that_builds_on_the_catalogues_starts_where_its_base_does():
    own = "format scaled : fp8 { group = 64, scale_bits = 16 }\nformat packed : q4_0 { }"
    axes = "vary quantization.kv_cache in [bf16, scaled, packed]; maximize kv_capacity"
    spec = infer.loads(f"{DENSE}{own}\nsearch best of base {{ {axes} }}")
    assert spec.compile(only="best").searches["best"].points[0].settings == {"quantization.kv_cache": "scaled"}
    assert "--kv-cache-dtype fp8" in spec.export("best", to="vllm", model="org/name")


def test_a_stated_deployment_that_would_not_start_gets_a_note():
    noted = [
        any("`shard.context` to 1" in note for note in notes_of(f"engine = trtllm, shard.context = {ranks}"))
        for ranks in (1, 2)
    ]
    assert noted == [False, True]


def test_each_slot_of_llama_cpp_holds_its_longest_request_in_steps_of_256():
    """1,000 + 500 tokens take a slot of 1,536, and 1,000 + 600 one of 1,792."""
    members = "engine = llama_cpp, shard.tensor = 2, serve.batch = 256, workload.concurrency = 256"
    for output, slot in ((500, 1536), (600, 1792)):
        text = f"{DENSE}\ndeployment it : base {{ {members}, workload.output = {output} }}"
        found = infer.loads(text).compile(only="it").deployments["it"]
        assert found["running"] == pytest.approx(found["kv_capacity"] // slot)


@pytest.mark.parametrize(
    ("engine", "runs", "lacks"),
    [
        ("trtllm", "b200 dgx_spark", "mi300x tpu_v6e gaudi_3 trainium_2 m2_ultra wse_3"),
        ("sglang", "mi300x tpu_v6e gaudi_3 m3_ultra", "trainium_2"),
        ("nim", "h100_sxm", "mi300x tpu_v6e"),
        ("atom", "mi300x mi355x", "h100_sxm"),
        ("llama_cpp", "rtx_4090 mi300x m3_ultra", "tpu_v6e gaudi_3"),
        ("vllm", "tpu_v6e gaudi_3 trainium_2 m3_ultra", "wse_3 groq_lpu sn40l"),
        ("cerebras_cloud", "wse_2", "h100_sxm groq_lpu"),
    ],
)
def test_an_engine_runs_only_on_chips_that_it_has_kernels_for(engine, runs, lacks):
    def is_refused(chip):
        return any("does not run on" in note for note in notes_of(f"chip = {chip}, engine = {engine}"))

    assert [chip for chip in f"{runs} {lacks}".split() if is_refused(chip)] == lacks.split()


@pytest.mark.parametrize(
    ("members", "cause", "runs", "lacks"),
    [
        ("engine = trtllm, model = gpt_oss_20b", "weights in mxfp4", "h100_sxm b200 rtx_5090", "a10 l4 l40s"),
        ("engine = sglang, model = gpt_oss_20b", "weights in mxfp4", "h100_sxm mi355x", "a10 l40s mi300x mi325x"),
        ("engine = vllm, model = gpt_oss_20b", "weights in mxfp4", "a10 mi300x", ""),
        ("engine = sglang, model = deepseek_v3, quantization.experts = nvfp4", "experts in nvfp4", "b200", "mi355x"),
        ("engine = sglang, model = deepseek_v3", "experts in fp8", "l40s mi300x", "a100_sxm_80gb"),
        ("engine = llama_cpp, quantization.weights = int4", "no weights in", "h100_sxm", ""),
        ("engine = trtllm, model = kimi_k3", "weights in mxfp4", "h200_sxm", "l40s"),
        ("engine = trtllm, quantization.weights = int8", "in int8", "", "a100_sxm_80gb h100_sxm"),
        ("engine = trtllm, quantization { weights = int8, activations = bf16 }", "in int8", "h100_sxm", ""),
        ("quantization.weights = int8", "in int8", "a10 h100_sxm mi300x", "b200 rtx_5090 dgx_spark"),
        ("model = deepseek_v3_2", "sparse attention", "h20 b200 mi300x", "a100_sxm_80gb l40s"),
        ("engine = sglang, model = deepseek_v4_flash", "sparse attention", "h200_sxm", "a100_sxm_80gb"),
        ("model = deepseek_v3", "sparse attention", "a100_sxm_80gb", ""),
        ("model = deepseek_v3, quantization.kv_cache = fp8", "no KV cache in fp8", "l40s h20", "a100_sxm_80gb"),
        ("model = gpt_oss_20b, quantization.kv_cache = fp8", "no KV cache in fp8", "l4 tpu_v5e", "a10"),
        ("quantization.kv_cache = fp8", "no KV cache in fp8", "a10", ""),
        ("model = deepseek_v3, quantization.kv_cache = nvfp4", "latent attention", "", "b200"),
        ("engine = sglang, model = glm_5, quantization.kv_cache = nvfp4", "latent attention", "", "b200"),
        ("engine = trtllm, model = deepseek_v3, quantization.kv_cache = nvfp4", "latent attention", "", "b200"),
        ("engine = vllm, model = deepseek_v3", "MLA only with DP attention", "b200", "tpu_v6e tpu_v7"),
        ("engine = vllm, model = deepseek_v3, shard { tensor = 1, attention_data = 8 }", "MLA only", "tpu_v7", ""),
        ("quantization.weights = q4_k", "no weights in q4_k", "", "h100_sxm"),
        ("engine = sglang, quantization.weights = q4_k", "no weights in", "h100_sxm", ""),
        ("engine = llama_cpp, model = deepseek_v3", "no weights in fp8", "", "h100_sxm"),
        ("engine = llama_cpp, model = gpt_oss_20b, quantization.attention = q8_0", "no weights in", "h100_sxm", ""),
    ],
)
def test_formats_and_layers_start_only_where_the_engine_has_kernels_for_them(members, cause, runs, lacks):
    def is_refused(chip):  # A chip that builds on the catalogue's is of its family.
        return any(cause in note for note in notes_of(f"chip : {chip} {{ price = 1 USD/h }}, {members}"))

    assert [chip for chip in f"{runs} {lacks}".split() if is_refused(chip)] == lacks.split()


@pytest.mark.parametrize(
    ("members", "starts"),
    [
        ("engine = vllm", [(1, 1), (2, 1)]),
        ("engine = vllm, model = qwen3_next_80b_a3b", [(1, 1)]),
        ("engine = sglang", [(1, 1), (2, 1), (2, 2)]),
    ],
)
def test_separate_pools_are_pipelines_only_where_the_engine_moves_kv_cache_between_them(members, starts):
    def moves(prefill, decode):
        pools = f"shard.pipeline = {decode}, serve : disaggregated {{ prefill {{ shard.pipeline = {prefill} }} }}"
        return not any("The engine moves" in note for note in notes_of(f"{members}, {pools}"))

    assert [stages for stages in [(1, 1), (1, 2), (2, 1), (2, 2)] if moves(*stages)] == starts


@pytest.mark.parametrize(
    ("model", "tensor", "moves"), [("gpt_oss_20b", 2, False), ("gpt_oss_20b", 8, True), ("mistral_7b", 2, True)]
)
def test_sglang_moves_a_pipelines_pool_of_windows_only_to_as_many_tensor_ranks(model, tensor, moves):
    pools = f"serve : disaggregated {{ prefill {{ shard {{ pipeline = 2, tensor = {tensor} }} }} }}"
    assert any("sliding windows" in note for note in notes_of(f"engine = sglang, model = {model}, {pools}")) != moves


@pytest.mark.parametrize(
    ("model", "refused"),
    [("qwen3_235b_a22b", [(8, 4), (3, 2)]), ("llama_3_1_70b", [(3, 2)]), ("deepseek_v3", [(3, 2)])],
)
def test_vllm_moves_kv_cache_only_between_tensor_ranks_that_nest(model, refused):
    """Qwen3 has 4 KV heads, Llama 8, and latent attention none to split."""

    def is_refused(prefill, decode):
        pools = f"shard.tensor = {decode}, serve : disaggregated {{ prefill {{ shard.tensor = {prefill} }} }}"
        return any("The engine moves" in note for note in notes_of(f"model = {model}, {pools}"))

    assert [ranks for ranks in [(8, 4), (8, 8), (4, 1), (3, 2)] if is_refused(*ranks)] == refused


@pytest.mark.parametrize(
    ("members", "runs", "lacks"),
    [
        ("engine = vllm, deterministic { }", "deepseek_v3", "glm_5 deepseek_v4_flash qwen3_next_80b_a3b"),
        ("engine = sglang, deterministic { }", "qwen3_next_80b_a3b", "glm_5 deepseek_v4_flash"),
        ("engine = vllm, lora { adapters = 2 }", "kimi_k2", "kimi_k2_5 minimax_m3"),
        ("engine = sglang, engine.overlap = 1", "kimi_k2 qwen3_30b_a3b", "glm_4_5 qwen3_next_80b_a3b"),
        ("engine = sglang, speculative : ngram { lookahead = 2 }", "glm_5", "deepseek_v4_flash"),
        ("engine = vllm, shard.context = 8, serve : disaggregated { }", "glm_5", "qwen3_30b_a3b"),
        ("engine = sglang, shard.context = 8, serve : disaggregated { }", "deepseek_v3", "glm_5"),
    ],
)
def test_a_technique_starts_only_for_the_models_that_the_engine_has_it_for(members, runs, lacks):
    def is_refused(model):
        return any("For this model the engine has no" in note for note in notes_of(f"model = {model}, {members}"))

    assert [model for model in f"{runs} {lacks}".split() if is_refused(model)] == lacks.split()


@pytest.mark.parametrize(("context", "is_refused"), [(2, True), (8, False)])
def test_vllm_moves_a_kv_cache_that_is_split_among_all_tensor_ranks_or_none(context, is_refused):
    notes = notes_of(f"model = deepseek_v3, shard.context = {context}, serve : disaggregated {{ }}")
    assert any("all tensor ranks or none" in note for note in notes) == is_refused


def test_vllm_overlaps_half_batches_only_in_a_plain_replica():
    ranks = "model = qwen3_235b_a22b, engine.overlap = 1, shard { tensor = 1, attention_data = 8, expert = 8 }"
    others = ["", "shard.pipeline = 2", "lora { adapters = 2 }", "model.vision = kimi_k2_5.vision"]
    noted = [any("overlap" in note for note in notes_of(f"{ranks}\n{other}")) for other in others]
    assert noted == [False, True, True, True]


def test_a_search_and_an_export_keep_to_the_formats_that_the_engine_loads(refusal):
    _, search = searched("", "vary quantization.weights in [q2_k, int4, fp8]; minimize weight_memory")
    assert search.points[0].settings == {"quantization.weights": "int4"}
    assert "no weights in q4_k" in refusal("trtllm", "quantization.weights = q4_k", model="org/name")


@pytest.mark.parametrize(("engine", "most"), [("vllm", 0.98), ("sglang", 0.96), ("trtllm", 0.99)])
def test_a_search_keeps_a_fraction_to_what_the_engine_can_take(engine, most):
    """Of an H100's 79.2 GiB, vLLM's 1 GiB is 1.3% and SGLang's 3 GiB is 3.8%. TensorRT-LLM takes all but 100%."""
    axis = "vary serve.engine_fraction in [90 %, 96 %, 97 %, 98 %, 99 %, 100 %]; maximize serve.engine_fraction"
    _, search = searched(f"engine = {engine}", axis)
    assert search.points[0].settings == {"serve.engine_fraction": pytest.approx(most)}


@pytest.mark.parametrize(
    ("serve", "is_told"),
    [
        ("serve.memory_fraction = 98 %", False),
        ("serve.memory_fraction = 100 %", True),
        ("serve : disaggregated { prefill { shard.tensor = 8, engine_fraction = 98 % } }", True),  # NCCL counts too.
    ],
)
def test_a_stated_fraction_that_leaves_too_little_gets_a_note_and_a_warning(export, serve, is_told):
    told = ["may stop at start-up" in text for text in (" ".join(notes_of(serve)), export("vllm", serve))]
    assert told == [is_told] * 2


def test_a_chip_that_is_said_to_run_rocm_takes_its_engines():
    assert not any("does not run on" in note for note in notes_of("chip.runs_rocm = true, engine = atom"))


def test_a_search_pairs_an_engine_with_a_chip_of_its_own_or_of_the_users():
    own = "chip own : gpu { compute.bf16 = 1 PFLOP/s, memory hbm { capacity = 80 GB, bandwidth = 3 TB/s }, link all { "
    axes = "vary chip in [own, gaudi_3]; maximize kv_capacity; vary engine in [trtllm, atom]"
    spec = infer.loads(f"{DENSE}{own} bandwidth = 400 GB/s }} }}\nsearch best of base {{ {axes} }}")
    assert spec.compile(only="best").searches["best"].points[0].settings["chip"] == "own"


@pytest.mark.parametrize(("engine", "stages"), [("vllm", 2), ("sglang", 4)])
def test_vllm_has_attention_ranks_in_a_pipeline_only_within_a_node(engine, stages):
    """vLLM numbers chips by attention rank first: of four ranks with four stages, a node of eight has two."""
    members = f"model = qwen3_235b_a22b, chip = h200_sxm, engine = {engine}, shard {{ tensor = 1, attention_data = 4 }}"
    _, search = searched(members, "vary shard.pipeline in [1, 2, 4]; maximize shard.pipeline")
    assert search.points[0].settings == {"shard.pipeline": stages}


def test_sglang_has_its_all_to_all_only_with_experts_on_every_rank():
    ranks = "model = qwen3_235b_a22b, chip = h200_sxm, engine = sglang, shard { tensor = 1, attention_data = 8 }"
    _, chosen = searched(ranks, "vary shard.expert in [2, 4, 8]; minimize shard.expert")
    assert chosen.points[0].settings == {"shard.expert": 8}
    _, stated = searched(ranks, "vary serve.batch in [8, 16]; maximize throughput")
    assert stated.points
    noted = [any("gathers every" in note for note in notes_of(f"{ranks}, shard.expert = {size}")) for size in (1, 4, 8)]
    assert noted == [False, True, False]  # Without expert parallelism, the figures are of a gather.


@pytest.mark.parametrize(("model", "departs"), [("deepseek_v3", True), ("qwen3_235b_a22b", False)])
def test_sglang_splits_dense_layers_and_shared_experts_within_no_attention_rank(model, departs):
    members = f"model = {model}, engine = sglang, shard {{ tensor = 2, attention_data = 8, expert = 16 }}"
    assert any("shared experts" in note for note in notes_of(members)) == departs


def test_a_search_of_the_ranks_keeps_them_within_the_stated_experts():
    ranks = "model = qwen3_235b_a22b, chip = h200_sxm, engine = sglang, shard { tensor = 1, expert = 8 }"
    _, search = searched(ranks, "vary shard.attention_data in [8, 16]; maximize chips")
    assert search.points[0].settings == {"shard.attention_data": 8}


@pytest.mark.parametrize(("fraction", "chunk"), [("", 16384), (", serve.engine_fraction = 65 %", 32768)])
def test_a_search_keeps_sglangs_chunk_within_what_its_fraction_leaves(fraction, chunk):
    """At 0.75 MiB a token, 32,768 take 24 GiB. An H100 has 15 GiB left by default, and 27.7 GiB at 65%."""
    members = f"chip = h100_sxm, engine = sglang{fraction}"
    spec, search = searched(members, "vary serve.chunk in powers(4Ki, 32Ki); maximize serve.chunk")
    assert search.points[0].settings == {"serve.chunk": chunk}
    assert any("100% better was left out" in text and "lower `serve.chunk`" in text for text in search.warnings) == (
        not fraction
    )
    assert "little room" not in spec.export("best", to="sglang")


def test_a_stated_chunk_beyond_sglangs_fraction_gets_a_note_and_keeps_its_search():
    members = "model = qwen3_235b_a22b, chip = h200_sxm, engine = sglang, serve.chunk = 32Ki, shard.expert = 8"
    assert any("lower `serve.chunk`, or `serve.engine_fraction` to 82%" in note for note in notes_of(members))
    assert searched(f"{members}, shard.tensor = 1", "vary shard.attention_data in [4, 8]; maximize chips")[1].points


@pytest.mark.parametrize(
    "members",
    [
        "model = glm_5, chip = b200, serve { chunk = 32Ki, engine_fraction = 85 % }",
        "model = deepseek_r1, chip = h200_sxm, serve { chunk = 32Ki, engine_fraction = 82 % }",
    ],
)
def test_the_chunks_of_inferencexs_launch_scripts_have_room(members):
    assert not any("little room" in note for note in notes_of(f"engine = sglang, {members}"))


@pytest.mark.parametrize("sizes", ["[8, 16]", "[4, 8]"])
def test_a_search_of_layouts_that_sglang_runs_otherwise_gives_a_way_out_that_works(sizes):
    """Of the second list, 4 ranks run as planned and miss the requirement."""

    def with_experts_on(ranks):
        members = f"model = qwen3_235b_a22b, chip = h200_sxm, engine = sglang, shard {{ tensor = 1, {ranks} }}"
        return searched(members, f"vary shard.attention_data in {sizes}; minimize chips; require chips >= 8")[1]

    failed, advice = with_experts_on("expert = 4"), "expert = tensor * attention_data"
    assert not failed.points and "gathers every token" in failed.why and advice in failed.why
    assert with_experts_on(advice).points[0].settings == {"shard.attention_data": 8}


def test_an_outside_engines_own_fields_are_no_rules_of_the_same_name():
    @plugin.kind("own")
    class Own(plugin.Engine):
        chunk_reserve, least_free = (plugin.count("Its own.", default=10**12) for _ in range(2))
        needs_one_host = plugin.flag("Its own.", default=True)

    class Kinds:
        @plugin.hook
        def infer_kinds(self):
            return [Own]

    search = "search best of it { vary serve.chunk in [2Ki, 4Ki]; maximize serve.chunk }"
    members = "engine : own { }, shard.pipeline = 2"
    spec = infer.loads(f"{DENSE}deployment it : base {{ {members} }}\n{search}", plugins=[Kinds()])
    assert spec.compile(only="best").searches["best"].points[0].settings == {"serve.chunk": 4096}


MTP = "speculative : mtp { lookahead = 1 }"
HOST = "chip.memory.host { capacity = 64 GiB, bandwidth = 64 GB/s }, prefix_cache { tier = host }"


@pytest.mark.parametrize(
    ("members", "obstacle"),
    [
        ("model = qwen3_30b_a3b", None),  # Two of the eight ranks have each of its four KV heads.
        ("model = llama_3_1_70b", "over this model's KV heads"),
        ("model = qwen3_5_397b_a17b, shard.context = 8", None),
        ("model = gpt_oss_120b, shard.tensor = 16", "sliding windows"),
        ("model = glm_5", "sparse MLA on `h100_sxm`"),
        ("model = glm_5, chip = b200", None),
        (f"model = deepseek_v3, {MTP}", "MLA with speculative decoding"),
        (f"model = deepseek_v3, chip = b200, {MTP}", None),
        (f"model = deepseek_v3, {HOST}", None),
        ("model = qwen3_30b_a3b, prefix_cache { block = 32 }", None),
        (f"model = qwen3_30b_a3b, {HOST}", "this model with `prefix_cache.tier`"),
        (f"model = deepseek_v3, chip = b200, {MTP}, {HOST}", "both speculative decoding and"),
    ],
)
def test_sglang_splits_only_some_kv_caches_along_the_sequence(members, obstacle):
    document = f"engine = sglang, {members}" + ("" if "shard.context" in members else ", shard.context = 2")
    found = [note for note in notes_of(document) if "no decode context parallelism" in note]
    assert [obstacle in note for note in found] == [True] if obstacle else not found
