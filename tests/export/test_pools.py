"""A server must hold what was planned. Each rule here is worked by hand from the engine's source."""

import re
from importlib import resources

import pytest

import infer
from support import DENSE, notes_of, variant

SGLANG = "engine = sglang, shard.tensor = 1, serve.memory_fraction = 90 %"
HYBRID = "model = qwen3_5_397b_a17b, chip = h200_sxm, shard.tensor = 8"
RANKS = "engine = sglang, model = deepseek_v3, chip = h200_sxm, shard { tensor = 1, attention_data = 16, expert = 16 }"


@pytest.mark.parametrize(
    ("engine", "flag"),
    [
        ("vllm", "--gpu-memory-utilization 0.83 "),
        ("sglang", "--mem-fraction-static 0.83 "),
        ("trtllm", 'fraction": 0.83}'),
    ],
)
def test_an_engines_own_fraction_reaches_its_flag_unchanged(export, engine, flag):
    assert flag in export(engine, f"engine = {engine}, serve.engine_fraction = 83 %")


@pytest.mark.parametrize(
    ("chip", "engine", "chunk", "batch"),
    [
        ("l40s", "vllm", 2048, 256),
        ("a100_sxm_80gb", "vllm", 2048, 256),
        ("h200_sxm", "vllm", 8192, 1024),
        ("b200", "vllm", 16384, 1024),
        ("l40s", "sglang", 4096, 4096),
        ("mi300x", "sglang", 16384, 4096),
    ],
)
def test_defaults_follow_the_chip(chip, engine, chunk, batch):
    text = f"{DENSE}deployment d : base {{ chip = {chip}, engine = {engine} }}"
    checks = f"assert d.serve.chunk == {chunk} and d.engine.max_batch == {batch} and vllm.chunk == 8192"
    assert infer.loads(f"{text}\n{checks}").compile().asserts[0].holds


def test_rocm_keeps_the_fraction_that_it_is_given(export):
    variable = "export SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION=1"
    assert variable in export("sglang", f"{SGLANG}, chip = mi300x")
    assert variable not in export("sglang", "engine = sglang")


@pytest.mark.parametrize(
    ("model", "layers", "token_bytes", "window", "backend"),
    [("gemma_3_27b", (10, 52), 8192, 1024, "flashinfer"), ("gpt_oss_120b", (18, 18), 2048, 128, None)],
)
def test_sglangs_two_pools_hold_the_planned_sequences(launch, model, layers, token_bytes, window, backend):
    members = f"{SGLANG}, model = {model}, workload.input = 8000, serve.batch = none"
    planned, flags = variant(members), launch("sglang", members).flags
    ratio, (full, sliding) = float(flags["--swa-full-tokens-ratio"]), layers
    cache = float(flags["--mem-fraction-static"]) * (79.2 - 1.5) * 2**30 - planned["weight_memory"]
    tokens = cache / (token_bytes * (full + ratio * sliding))
    assert tokens / 8250 >= planned["running"] > 4
    assert ratio * tokens >= (planned["running"] - 1) * (window + 128) + 8000  # One of them is being prefilled.
    assert flags.get("--attention-backend") == backend


@pytest.mark.parametrize(("cached", "slots"), [("0 %", 1), ("50 %", 5)])
def test_sglang_gets_state_slots_for_every_running_request(launch, cached, slots):
    flags = launch("sglang", f"engine = sglang, {HYBRID}, serve.batch = 64, workload.cached = {cached}").flags
    assert (flags["--max-running-requests"], flags["--max-mamba-cache-size"]) == ("64", str(64 * slots))
    assert ("--disable-radix-cache" in flags) == (slots == 1)


@pytest.mark.parametrize(("reuse", "slots"), [("cached = 50 %", 1), ("prefix = 100", 5)])
def test_sglangs_decode_pool_gets_more_state_slots_only_with_a_radix_cache(export, reuse, slots):
    pools = "serve : disaggregated { batch = 67, prefill { shard.tensor = 8 } }"
    script = export("sglang", f"engine = sglang, {HYBRID}, {pools}, workload.{reuse}")
    assert f"--max-mamba-cache-size {67 * slots} " in script.replace("\n", " ")


def test_vllm_gets_no_more_sequences_than_it_has_recurrent_states(launch):
    members = f"{HYBRID}, serve.batch = none, workload.input = 8000"
    flags = launch("vllm", members).flags
    assert int(flags["--max-num-seqs"]) == variant(members)["running"] < 1024
    assert flags["--no-enable-prefix-caching"] is True


def test_sglangs_attention_ranks_run_the_layout_that_was_priced(export, start, refusal):
    script = export("sglang", f"{RANKS}, serve.batch = 16 * 130")
    flags = start(script).flags
    assert (flags["--moe-a2a-backend"], flags["--moe-dense-tp-size"], flags["--enable-dp-lm-head"]) == (
        "deepep",
        "1",
        True,
    )
    assert flags["--chunked-prefill-size"] == "8192"  # Its default, which the ranks share.
    assert "export SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK=256\n" in script
    short = "workload { input = 10, output = 10 }"
    crowded = f"{RANKS}, {short}, serve.batch = 16 * 1025"
    assert "lower `serve.batch` to 16,384" in refusal("sglang", crowded)
    assert "at most 1024 tokens" in refusal("sglang", f"{crowded}, engine.dispatch_tokens = none")
    gathered = RANKS.replace("expert = 16", "expert = 8")
    assert "warning: the engine gathers every token" in export("sglang", gathered)
    # A chip sees its own rank's chunk behind an all-to-all, and all 16 where they are gathered.
    assert "little room" not in export("sglang", f"{RANKS}, serve.chunk = 4096")
    assert "`serve.engine_fraction` to 82%" in export("sglang", f"{RANKS}, serve.chunk = 32Ki")
    assert "`serve.engine_fraction` to 65%" in export("sglang", f"{gathered}, serve.chunk = 4096")
    assert "only for MoE models" in refusal("sglang", "shard { tensor = 4, attention_data = 2 }")


def test_sglang_overlaps_no_layers_that_share_an_indexer(refusal):
    assert "share an indexer" in refusal("sglang", f"{RANKS.replace('deepseek_v3', 'glm_5_2')}, engine.overlap = 1")


def test_moris_buffer_holds_a_ranks_chunk(export):
    ranks = "engine = sglang, model = deepseek_v3, chip = mi300x, shard { tensor = 4, attention_data = 2, expert = 8 }"
    assert "export SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK=8192\n" in export("sglang", ranks)
    assert "SGLANG_MORI" not in export("sglang", f"{ranks}, serve.chunk = 4096")


def test_vllms_cap_on_sequences_stays_within_its_chunk(export):
    script = export("vllm", "workload.concurrency = 8, serve { batch = 1024, chunk = 512 }")
    assert "--max-num-seqs 512 " in script
    assert "warning: it runs at most 512 sequences, not 1024" in script


def test_a_dropped_vision_tower_is_not_loaded(launch, export):
    text_only = "model = gemma_3_27b, model.vision = none"
    assert launch("vllm", text_only).flags["--language-model-only"] is True
    assert "--language-model-only" not in launch("vllm", "model = gemma_3_27b").flags
    assert "warning: it loads a checkpoint's vision tower" in export("sglang", text_only)


@pytest.mark.parametrize(
    ("engine", "members", "question"),
    [
        ("trtllm", "engine = trtllm", "vary chip in [h100_sxm, mi300x], maximize kv_capacity"),
        ("sglang", "engine = sglang", "vary quantization.kv_cache in [fp8, int4], maximize kv_capacity"),
        ("vllm", "", "vary shard.context in [1, 2, 4], maximize shard.context"),
        (
            "vllm",
            "shard.pipeline = 4, serve.chunk = 128",
            "vary serve.batch in [64, 128, 256, 512], maximize running",
        ),
        (
            "sglang",
            f"{RANKS}, workload {{ input = 10, output = 10 }}",
            "vary serve.batch in [8Ki, 16Ki, 32Ki], maximize running",
        ),
        (
            "sglang",
            f"{RANKS}, speculative : ngram {{ lookahead = 1, acceptance = 99 % }}",
            "vary speculative.lookahead in 0..3, maximize tokens_per_step",
        ),
    ],
)
def test_a_search_stops_at_what_the_engine_starts_with(engine, members, question):
    """Each objective is best at a point that the engine refuses."""
    spec = infer.loads(f"{DENSE}deployment it : base {{ {members} }}\nsearch best of it {{ {question} }}")
    assert "# Predicted" in spec.export("best", to=engine)


def test_sglangs_chunk_is_whole_pages(export):
    script = export("sglang", "serve.chunk = 1000")
    assert "--chunked-prefill-size 960 " in script
    assert "warning: its chunk is 960 tokens, not 1000" in script


def test_a_sixteen_bit_kv_cache_is_spelled_out_where_auto_may_mean_fp8(launch, export, refusal):
    sparse = "model = deepseek_v3_2, chip = b200"
    assert [launch(engine, sparse).flags["--kv-cache-dtype"] for engine in ("vllm", "sglang")] == ["bfloat16", "bf16"]
    assert launch("vllm", model="org/any").flags["--kv-cache-dtype"] == "bfloat16"
    assert "warning: its KV cache is in fp8" in export("trtllm", sparse)
    compressed = "model = deepseek_v4_flash, chip = b200"
    for engine, word in (("vllm", "fp8"), ("sglang", "fp8_e4m3")):
        script = export(engine, compressed)
        assert f"--kv-cache-dtype {word} " in script and "warning: the engine keeps this model's KV cache" in script
        assert "KV cache only in fp8" in refusal(engine, f"{compressed}, quantization.kv_cache = bf16")


@pytest.mark.parametrize(("model", "word"), [("deepseek_v3", "NEXTN"), ("deepseek_v4_flash", "EAGLE")])
def test_sglang_gets_the_name_for_mtp_that_a_models_checks_know(export, model, word):
    members = f"model = {model}, chip = b200, speculative : mtp {{ lookahead = 2, accepted_length = 2 }}"
    assert f"--speculative-algorithm {word} " in export("sglang", members)


@pytest.mark.parametrize(("chip", "backend"), [("b200", "triton"), ("h200_sxm", None)])
def test_sglang_gets_a_batch_invariant_backend_where_its_default_is_none(launch, chip, backend):
    flags = launch("sglang", f"model = gpt_oss_20b, chip = {chip}, deterministic {{ }}").flags
    assert flags.get("--attention-backend") == backend


def test_remote_code_is_the_users_to_allow(export, start):
    script = export("vllm", "model = kimi_k2, chip = b200")
    assert "warning: its tokenizer is code in its repository" in script
    assert "--trust-remote-code" not in start(script).flags


def test_a_gb200_host_has_four_chips(export):
    assert "spans 2 machines of 4 chips" in export("vllm", "chip = gb200")
    assert "machines" not in export("vllm")


@pytest.mark.parametrize(("tensor", "stages", "hosts"), [(4, 3, "3 machines of 4"), (2, 6, "2 machines of 6")])
def test_no_tensor_parallel_group_lies_across_two_hosts(export, tensor, stages, hosts):
    assert f"spans {hosts} chips" in export("vllm", f"shard {{ tensor = {tensor}, pipeline = {stages} }}")


def test_trtllm_gets_the_mtp_length_under_both_of_its_names(launch):
    config = launch("trtllm", "speculative : mtp { lookahead = 3, accepted_length = 2 }").config["speculative_config"]
    assert (config["max_draft_len"], config["num_nextn_predict_layers"]) == (3, 3)


def test_adapters_and_images(launch, refusal):
    members = "model = gemma_3_27b, lora { adapters = 4, rank = 32 }, workload.images = 2"
    vllm, sglang = launch("vllm", members).flags, launch("sglang", members).flags
    assert (vllm["--max-loras"], vllm["--max-lora-rank"], vllm["--limit-mm-per-prompt"]) == ("4", "32", '{"image": 2}')
    assert (sglang["--max-loras-per-batch"], sglang["--enable-lora"]) == ("4", True)
    assert sglang["--enable-multimodal"] and "--enable-multimodal" not in launch("sglang", "model = gemma_3_27b").flags
    assert "no `lora.rank` of 24" in refusal("vllm", members.replace("32", "24"))
    assert "no setting for `lora" in refusal("trtllm", members)


@pytest.mark.parametrize("has_room", ["true", "false"])
def test_slots_planned_without_room_for_experts_get_a_warning(export, has_room):
    members = f"model = qwen3_30b_a3b, lora {{ adapters = 2 }}, engine.reserves_expert_adapters = {has_room}"
    assert ("have room for experts" in export("vllm", members)) == (has_room == "false")


def test_vllms_pools_lay_recurrent_state_out_as_nixl_needs_it(export):
    pools = "serve : disaggregated { prefill { shard.tensor = 8 } }"
    scripts = [export("vllm", members) for members in (f"{HYBRID}, {pools}", HYBRID, pools)]
    assert [script.count("export VLLM_SSM_CONV_STATE_LAYOUT=DS") for script in scripts] == [2, 0, 0]


@pytest.mark.parametrize(
    ("members", "all_to_all", "kernels"),
    [
        ("", "deepep", "deep_gemm"),
        ("quantization.weights = fp8", "deepep", None),
        ("quantization.weights = nvfp4, chip = b200", "flashinfer_nvlink_one_sided", "flashinfer_cutedsl"),
        ("quantization.experts : mxfp4 { arithmetic = bf16 }, chip = b200", "deepep", "deep_gemm"),
        ("quantization.weights = nvfp4", None, None),
        ("quantization.weights = fp16", None, None),
        ("quantization.weights = int4", None, None),
        ("chip = a100_sxm_80gb", None, None),
        ("chip = h100_pcie", None, None),
        ("chip = h100_nvl", None, None),
        ("chip = dgx_spark", None, None),
    ],
)
def test_sglang_gets_an_all_to_all_only_with_kernels_for_its_experts(export, start, members, all_to_all, kernels):
    ranks = "model = qwen3_30b_a3b, engine = sglang, shard { tensor = 1, attention_data = 8, expert = 8 }"
    script = export("sglang", f"{ranks}\n{members}", model="org/name")
    flags = start(script).flags
    assert (flags.get("--moe-a2a-backend"), flags.get("--moe-runner-backend")) == (all_to_all, kernels)
    told = ["has no all-to-all" in text for text in (script, " ".join(notes_of(f"{ranks}\n{members}")))]
    assert told == [all_to_all is None] * 2


@pytest.mark.parametrize(
    ("members", "gathers"),
    [
        ("chip = b200", True),
        ("chip = gb200", False),
        ("chip = b200, serve : disaggregated { prefill { shard { attention_data = 8, expert = 8 } } }", False),
        ("chip = b200, serve : disaggregated { prefill { shard { attention_data = 16, expert = 16 } } }", True),
    ],
)
def test_sglang_prefills_with_an_all_to_all_in_nvfp4_only_within_nvlink(export, members, gathers):
    members += "\nmodel = qwen3_30b_a3b, engine = sglang, quantization.weights = nvfp4"
    members += "\nshard { tensor = 1, attention_data = 16, expert = 16 }"
    texts = export("sglang", members, model="org/name"), " ".join(notes_of(members))
    assert ["has no all-to-all" in text for text in texts] == [gathers] * 2


@pytest.mark.parametrize("model", ["gemma_4_26b_a4b", "mixtral_8x7b"])
def test_sglang_has_no_attention_ranks_for_some_families(refusal, model):
    members = f"model = {model}, engine = sglang, shard {{ tensor = 1, attention_data = 8, expert = 8 }}"
    assert "no DP attention for this model" in refusal("sglang", members)


@pytest.mark.parametrize(("model", "expert"), [("gpt_oss_20b", 1), ("gpt_oss_20b", 8), ("llama_4_scout", 8)])
def test_sglang_gathers_the_tokens_of_families_without_an_all_to_all(export, model, expert):
    script = export("sglang", f"model = {model}, shard {{ tensor = 1, attention_data = 8, expert = {expert} }}")
    assert "--attn-dp-size 8" in script and "--moe-a2a-backend" not in script
    assert ("has no all-to-all for this model" in script) == (expert > 1)


@pytest.mark.parametrize(("ranks", "redundant"), [(32, []), (40, ["24"]), (48, ["32"])])
def test_sglang_evens_out_its_ranks_with_redundant_experts(export, ranks, redundant):
    """256 experts on 40 ranks take 7 places on each, and on 48 they take 6."""
    pools = "serve : disaggregated { prefill { shard { attention_data = 8, expert = 8 } } }"
    script = export("sglang", f"{RANKS.replace('16', str(ranks))}, {pools}")
    assert re.findall(r"--ep-num-redundant-experts (\d+)", script) == redundant
    assert script.count("--deepep-mode low_latency") == 1


@pytest.mark.parametrize(("ranks", "pools"), [(40, ""), (20, ", serve : disaggregated { prefill.shard.expert = 1 }")])
def test_sglang_has_neither_deep_ep_nor_redundant_experts_on_some_numbers_of_ranks(ranks, pools):
    notes = " ".join(notes_of(RANKS.replace("16", str(ranks)) + pools))
    assert "has no all-to-all" in notes and "same number of experts" in notes


@pytest.mark.parametrize(("chip", "kernels"), [("h200_sxm", "marlin"), ("b200", None)])
def test_sglang_is_told_to_keep_mxfp4_experts_narrow_on_hopper(launch, chip, kernels):
    members = f"engine = sglang, model = qwen3_30b_a3b, quantization.experts = mxfp4, chip = {chip}"
    assert launch("sglang", members, model="org/name").flags.get("--moe-runner-backend") == kernels


def test_llama_cpp_serves_int4_as_q4_0_with_no_more_slots_than_that_leaves(export):
    members = "engine = llama_cpp, model = qwen3_32b, chip = rtx_5090, shard.tensor = 1, serve.batch = 64"
    plain, own = (
        export("llama_cpp", f"{members}, workload.concurrency = 1, quantization.weights = {format}", model="m.gguf")
        for format in ("int4", "q4_0")
    )
    assert "its weights in q4_0" in plain and "set `quantization.weights = q4_0`" in plain
    slots = [int(re.search(r"--parallel (\d+)", script)[1]) for script in (plain, own)]
    assert slots[1] - 1 <= slots[0] <= slots[1] < 64


def test_llama_cpp_gives_each_slot_room_for_a_request(export, refusal):
    members = "engine = llama_cpp, model = llama_3_1_8b, shard.tensor = 1, serve.batch = 4"
    script = export("llama_cpp", members, model="m.gguf")
    assert "--parallel 4 " in script
    assert f"--ctx-size {4 * 1792} " in script  # 1500 tokens and a tenth, in steps of 256.
    assert "GGUF" in refusal("llama_cpp", members)
    assert "its experts in mxfp4" in export("llama_cpp", members.replace("llama_3_1_8b", "gpt_oss_20b"), model="m.gguf")


@pytest.mark.parametrize(("stated", "chunk"), [("", 2048), (", serve.chunk = 512", 512)])
def test_llama_cpp_runs_a_chunk_in_one_pass_and_is_priced_with_the_ring_of_that_pass(stated, chunk):
    members = f"engine = llama_cpp, model = llama_3_1_8b, shard.tensor = 1, serve.batch = 4{stated}"
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}\nassert it.engine.ring_slack == {chunk} tok")
    assert f"--ubatch-size {chunk} " in spec.export("it", to="llama_cpp", model="m.gguf")
    assert spec.compile().asserts[0].holds


@pytest.mark.parametrize("layers", [0, 1])
def test_mtp_on_a_model_without_such_layers_gets_a_note_and_a_warning(export, layers):
    members = f"model.mtp_layers = {layers}, speculative : mtp {{ lookahead = 3, accepted_length = 2 }}"
    noted = notes_of(members)
    told = ["`mtp_layers`" in text for text in (" ".join(noted), export("vllm", members, model="org/own"))]
    assert told == [not layers] * 2
    assert "`mtp_layers`" not in " ".join(
        notes_of(f"model.mtp_layers = {layers}, speculative : mtp {{ lookahead = 0 }}")
    )


@pytest.mark.parametrize(
    ("family", "to", "members", "told"),
    [
        ("mixtral_8x7b", "sglang", "shard { tensor = 1, attention_data = 8, expert = 8 }", "no DP attention for"),
        ("gemma_4_26b_a4b", "vllm", "serve.chunk = 2048", "it takes no videos"),
        ("gemma_3_27b", "sglang", "", "--attention-backend flashinfer"),
        ("kimi_k2", "vllm", "chip = b200", "--trust-remote-code"),
    ],
)
def test_a_rule_for_a_family_holds_under_any_name_and_for_no_namesake(family, to, members, told):
    def is_told(name, declared):
        spec = infer.loads(f"{DENSE}model {name} {declared}\ndeployment it : base {{ model = {name}, {members} }}")
        try:
            return told in spec.export("it", to=to, model="org/tuned")
        except infer.SpecError as refusal:
            return told in str(refusal)

    text = "".join(file.read_text() for file in (resources.files("infer") / "specs" / "models").iterdir())
    copy = re.search(rf"^model {family} \{{\n  source = .*?\n(.*?^\}})", text, re.M | re.S)[1]
    assert is_told("ours", f"{{ {copy}")
    assert is_told(f"{family}_v2", "{ " + re.sub("family = .*", "", copy))
    assert not is_told(f"{family}_distilled", ": qwen3_30b_a3b { }")


def test_sglang_gets_kernels_that_split_a_sequence(launch):
    split = "engine = sglang, shard.context = 2"
    assert launch("sglang", f"{split}, shard.tensor = 16").flags["--attention-backend"] == "triton"
    drafts = "model = deepseek_v3, chip = b200, speculative : mtp { lookahead = 1 }"
    assert launch("sglang", f"{split}, {drafts}").flags["--attention-backend"] == "cutedsl_mla"


@pytest.mark.parametrize(
    ("members", "chunk"),
    [
        (RANKS, 1024),  # 3% of an H200 holds 1,152 tokens for each of 16 ranks, at 2 x 8 vectors of 14,336 B.
        (f"{RANKS}, engine.expert_buffer_share = 100 %", 8192),
        (f"{RANKS.replace('16', '64')}, serve.batch = 64 * 128, speculative : mtp {{ lookahead = 3 }}", 256 * 4),
        (RANKS.replace("deepseek_v3", "qwen3_30b_a3b").replace("16", "2"), 8192),
    ],
)
def test_vllms_default_chunk_leaves_room_beside_all_ranks_buffers(launch, members, chunk):
    assert int(launch("vllm", members.replace("sglang", "vllm")).flags["--max-num-batched-tokens"]) == chunk


@pytest.mark.parametrize(("ranks", "chunk"), [(16, 8192), (64, 2304)])
def test_trtllms_default_chunk_leaves_room_beside_all_ranks_buffers(ranks, chunk):
    """A fifth of an H100's 85 GB holds 2,316 tokens for each of 64 ranks, at 8 vectors of 14,336 B."""
    members = "model = deepseek_v3, chip = h100_sxm, engine = trtllm, workload { input = 9, output = 9 }"
    spec = infer.loads(f"deployment it {{ {members}, shard.attention_data = {ranks} }}")
    assert spec._document.node(spec._context().point("it")).at("serve.chunk") == chunk


def test_deep_eps_room_on_vllm_is_that_of_its_source():
    """For DeepSeek-V3, in bytes for each expert and token, and then in 16-bit vectors."""
    combined, received, experts = 2 * 7168 + 4 * 56, 7168 + 4 * 56, 2 * (7168 + 2048)
    copies = (4 * combined + 2 * (received + experts)) / (2 * 7168)
    members = f"{RANKS.replace('sglang', 'vllm')}, engine.overlap = 1, serve : disaggregated {{ }}"
    checks = f"abs(d.engine.dispatch_copies - {copies}) < 0.05 and d.engine.reserved_memory == 1.5 GiB"
    spec = infer.loads(f"{DENSE}deployment d : base {{ {members} }}\nassert {checks}")
    assert spec.compile().asserts[0].holds


@pytest.mark.parametrize(
    ("model", "gathers"),
    [
        ("model = nemotron_3_nano", True),  # 2,688 wide.
        ("model = kimi_k3, chip = gb300", False),  # Its experts take tokens of 3,584, and 16 of them are active.
        ("model : qwen3_30b_a3b { hidden = 2304 }", True),
        ("model : qwen3_30b_a3b { layers.decoder.ffn.active = 17 }", True),
        ("model = nemotron_3_nano, chip = mi355x", False),
    ],
)
def test_sglang_gathers_tokens_that_deep_ep_has_no_kernels_for(export, model, gathers):
    members = f"{model}, engine = sglang, shard {{ tensor = 1, attention_data = 16, expert = 16 }}"
    script = export("sglang", members, model="org/name")
    assert ("hidden size or active experts" in script, "--moe-a2a-backend" not in script) == (gathers, gathers)


@pytest.mark.parametrize(("engine", "variable"), [("vllm", "VLLM_ROCM_USE_AITER"), ("sglang", "SGLANG_USE_AITER")])
def test_instinct_chips_get_aiter(export, engine, variable):
    assert f"export {variable}=1\n" in export(engine, "chip = mi300x")
    assert variable not in export(engine)


def test_a_plan_without_vllms_all_gather_is_told_that_the_server_has_it(export):
    members = RANKS.replace("sglang", "vllm")
    assert "`--all2all-backend`" in export("vllm", f"{members}, engine.gathers_tokens = false")
    assert "all2all-backend" not in export("vllm", members)
