"""Each engine's rules for memory, by hand on the toy: 400 MB of weights on 100 GB, and 40 kB of KV cache a token."""

import pytest
from pytest import approx

from infer.plugin import admit
from support import notes_of, variant

RUNTIME = "engine { reserved_memory = 2 GB, activation_copies = 50 }"  # And 1 GB for a chunk's activations.
STATE = "model.layers.all.attention : mamba2 { heads = 10, head_dim = 50, state_dim = 100, convolution = 1 }"  # 1 MB.
WINDOW = "model.layers.all.attention.window = 100"
FULL = "model.layers.full { count = 1, attention : gqa { heads = 1, head_dim = 1 } }"  # Too small to count.
POOLS = "serve : disaggregated { prefill.shard { tensor = 2, pipeline = 1 } }"
DRAFTS = "speculative : ngram { lookahead = 3, acceptance = 0.5 }"
BLOCKS = "engine.needs_whole_blocks = true, model { checkpoint.weights = fp8, scale_block = 500 }"


def admitted(toy, members):
    deployment = toy(members).deployment
    return admit(deployment.serve, deployment)


@pytest.mark.parametrize(
    ("members", "gigabytes"),
    [
        ("serve.engine_fraction = 0.5", 50 - 0.4 - 3),
        ("serve.engine_fraction = 0.5, engine.static_fraction = true", 0.5 * 98 - 0.4),
        ("serve.engine_fraction = 1, engine.static_fraction = true", 100 - 0.4 - 3),  # Activations still need room.
        ("engine { engine_fraction = 0.5, free_fraction = true }", 0.5 * (100 - 0.4 - 3)),
        ("engine { engine_fraction = 0.5, free_fraction = true }, serve.memory_fraction = 0.8", 80 - 0.4 - 3),
        ("engine.collective_memory = 5 GB", 100 - 0.4 - 3),
        ("engine.collective_memory = 5 GB, shard.tensor = 2", 100 - 0.2 - 3 - 5),
        ("model = sparse, engine.expert_copies = 25", 100 - 1.24016 - 3 - 2 * 10_000 * 2 * 1000 * 25e-9),
        ("engine.inner_copies = 1", 100 - 0.4 - 3 - 2 * 10_000 * 3 * 2000e-9),
        ("engine.inner_copies = 1, shard.tensor = 2", 100 - 0.2 - 3 - 2 * 10_000 * 3 * 1000e-9),
        ("engine.inner_copies = 1, model = sparse", 100 - 1.24016 - 3 - 2 * 10_000 * 4 * 1000e-9),  # Q, K, V, output.
        ("engine.logit_copies = 10", 100 - 0.4 - 3 - 2),  # 1,000 rows of 50,000 logits are 0.2 GB.
        ("engine { logit_copies = 10, sampler_reuses_memory = true }", 100 - 0.4 - 2 - 2),
        ("engine { logit_copies = 1, sampler_reuses_memory = true }", 100 - 0.4 - 2 - 1),
        ("engine.headroom = 10 GB", 90 - 0.4 - 3),
        ("engine.headroom = 10 GB, serve.memory_fraction = 0.8", 80 - 0.4 - 3),
        (f"{WINDOW}, {FULL}, engine.window_pool = true", 100 - 0.4 - 3 - (1050 - 100) * 40e-6),
    ],
)
def test_the_kv_cache_that_a_fraction_gives(toy, members, gigabytes):
    assert admitted(toy, f"{RUNTIME}, {members}").replica.memory.cache_room == approx(gigabytes * 1e9)


@pytest.mark.parametrize(
    ("setting", "chunks"), [("", 1), (", gathers_tokens = true", 4), (", gathers_tokens = true, overlap = 1", 1)]
)
def test_moe_buffers_hold_the_chunks_that_a_chip_gathers(toy, setting, chunks):
    members = f"{RUNTIME}, model = sparse, shard.attention_data = 4"
    without, buffered = (
        admitted(toy, f"{members}, engine {{ expert_copies = {copies}{setting} }}").replica.memory.cache_room
        for copies in (0, 25)
    )
    assert without - buffered == approx(chunks * 2 * 10_000 * 2 * 1000 * 25)


@pytest.mark.parametrize(
    ("members", "megabytes"),
    [
        (STATE, 1),
        (f"{STATE}, engine {{ state_copies = 1.5, prefix_states = 4 }}", 1.5),
        (f"{STATE}, engine.prefix_states = 4, workload.cached = 0.5", 5),
        (f"{STATE}, engine.prefix_states = 4, prefix_cache.block = 32", 5),
        (f"{STATE}, {DRAFTS}, engine.draft_states = true", 4),
        (f"{WINDOW}, engine.window_slack = 50", 150 * 0.04),
        (f"{WINDOW}, engine.window_pool = true", 1000 * 0.04),
    ],
)
def test_the_room_that_a_running_sequence_takes(toy, members, megabytes):
    assert admitted(toy, members).replica.sequence_bytes(1000.0) == approx(megabytes * 1e6)


@pytest.mark.parametrize(
    ("members", "megabytes"),
    [
        ("workload.cached = 0.5", 5),
        ("workload.cached = 0.5, engine.caches_in_decode_pool = false", 1),
        ("prefix_cache.block = 32, engine.caches_in_decode_pool = false", 5),
    ],
)
def test_a_decode_pool_without_a_prefix_cache_keeps_one_recurrent_state(toy, members, megabytes):
    deployment = toy(f"{STATE}, serve : disaggregated {{ }}, engine.prefix_states = 4, {members}").deployment
    decoder, _ = deployment.serve.schedule(deployment).replicas
    assert decoder.sequence_bytes(1000.0) == approx(megabytes * 1e6)


def test_a_prefix_of_no_tokens_asks_for_no_cache_in_a_decode_pool():
    """The export gives it one state a request, as it does with no `prefix` at all."""
    pools = "model = qwen3_next_80b_a3b, engine = sglang, shard.tensor = 4, serve : disaggregated { batch = 8 }"
    none, some = (variant(f"{pools}, workload.prefix = {tokens}")["memory"] for tokens in (0, 1))
    assert none == approx(variant(pools)["memory"]) and some > 1.001 * none


@pytest.mark.parametrize(("format", "padded"), [("mxfp4", 1024 * 1152 - 1000 * 1000), ("nvfp4", 0), ("bf16", 0)])
def test_mxfp4_experts_are_padded_to_whole_tiles(toy, format, padded):
    """A chip has half the width of eight experts in ten layers, each of three matrices, at 4.25 bits."""
    members = "model = sparse, shard.tensor = 2, engine { padded_hidden = 256, padded_width = 192 }"
    replica = toy(f"{members}, quantization.experts = {format}").replica()
    assert replica.memory.weight_bytes - replica.pool.weight_bytes == approx(8 * 10 * 3 * padded * 4.25 / 8)


@pytest.mark.parametrize(
    ("members", "refused", "accepted"),
    [
        ("engine.needs_float_cache = true", "quantization.kv_cache = int8", "quantization.kv_cache = fp8"),
        ("engine.needs_float_cache = true", "quantization.kv_cache = int4", "quantization.kv_cache = nvfp4"),
        (BLOCKS, "shard.tensor = 5", "shard.tensor = 5, quantization.weights = bf16"),
        (
            f"model = sparse, {BLOCKS}, shard.tensor = 2",
            "shard.attention_data = 4",
            "shard { attention_data = 4, expert = 2 }",
        ),
        ("model = sparse, engine.needs_full_expert_parallel = true, shard.attention_data = 4", "shard.expert = 2", ""),
        ("engine.needs_one_attention_split = true, shard.attention_data = 2", "shard.tensor = 2", "shard.pipeline = 2"),
        ("engine.needs_experts_for_attention_data = true, shard.attention_data = 2", "", "model = sparse"),
        (
            "engine.needs_repeated_heads_for_context = true, shard { tensor = 10, context = 2 }",
            "",
            "model.layers.all.attention.kv_heads = 5",
        ),
        (f"engine.needs_one_stage_to_speculate = true, {DRAFTS}", "shard.pipeline = 2", "shard.tensor = 2"),
    ],
)
def test_layouts_that_an_engine_does_not_start_with(toy, members, refused, accepted):
    def starts(layout):
        return all(limit.excess <= 0 for limit in toy(f"{members}, {layout}").replica().limits())

    assert (starts(refused), starts(accepted)) == (False, True)


@pytest.mark.parametrize(("batch", "fits", "slots"), [(999, False, 999), (1000, True, 90)])
def test_a_batch_that_restates_the_engines_limit_is_only_a_cap(toy, batch, fits, slots):
    admission = admitted(toy, f"chip.memory.hbm.capacity = 4.4 GB, serve.batch = {batch}")
    assert (all(limit.excess <= 0 for limit in admission.limits), admission.slots) == (fits, slots)


@pytest.mark.parametrize(
    ("rule", "most"),
    [
        ("engine.batch_within_chunk = true, shard.pipeline = 2, serve.chunk = 30", 30),
        ("engine.slot_limit = 30", 30),
        (f"{DRAFTS}, serve.chunk = 50, shard.pipeline = 2", 2 * 12),
        (f"model = sparse, engine.dispatch_tokens = 50, {DRAFTS}, shard {{ attention_data = 2, expert = 2 }}", 2 * 12),
    ],
)
def test_an_engines_limit_on_the_batch_caps_a_load_and_refuses_a_batch_that_is_the_load(toy, rule, most):
    def fits(batch):
        return all(limit.excess <= 0 for limit in admitted(toy, f"{rule}, serve.batch = {batch}").limits)

    assert (fits(most), fits(most + 2)) == (True, False)
    assert admitted(toy, f"{rule}, serve.batch = 64, workload.concurrency = 64").running == most


@pytest.mark.parametrize(("chip", "tokens"), [("", 1024), (", chip.runs_rocm = true", 1e6)])
def test_sglang_has_deep_eps_limit_only_off_rocm(toy, chip, tokens):
    assert toy(f"engine = sglang{chip}").engine.dispatch_tokens == tokens


def test_sglangs_own_fraction_leaves_room_for_a_chunk(toy):
    """3 GiB, and 8,192 tokens at 1 MiB are 8 more, of the 100 GB."""
    engine = toy("engine : sglang { chunk_reserve = 1 MiB/tok }").engine
    assert engine.engine_fraction == approx(1 - 11 * 2**30 / 100e9)


@pytest.mark.parametrize(("drafts", "fits"), [(DRAFTS, False), ("speculative : mtp { lookahead = 3 }", True)])
def test_an_engine_may_draft_only_with_a_head_on_attention_ranks(served, drafts, fits):
    assert served(f"engine.needs_head_for_attention_data = true, shard.attention_data = 2, {drafts}")["fits"] == fits


@pytest.mark.parametrize(
    ("members", "is_noted"),
    [("", True), ("quantization.kv_cache = fp8", False), ("engine.needs_fp8_compressed_cache = false", False)],
)
def test_a_kv_cache_that_the_engine_lacks_for_compressed_attention_is_noted(members, is_noted):
    assert any("only in fp8" in note for note in notes_of(f"model = deepseek_v4_flash, {members}")) == is_noted


def test_a_default_chunk_may_follow_the_room_for_moe_buffers(toy):
    fitting = "engine { expert_buffer_share = 2 %, chunk = expert_buffer_share * chip.memory.capacity / 1 MB }"
    assert admitted(toy, fitting).replica.chunk == 2000


def test_attention_ranks_may_share_a_default_chunk(toy):
    shared = "engine { shared_chunk = 4000, chunk = shared_chunk / shard.attention_data }, shard.attention_data = 4"
    assert admitted(toy, shared).replica.chunk == 1000


@pytest.mark.parametrize(
    ("members", "rule", "cause"),
    [
        ("shard.context = 2", "needs_whole_sequences = true", "`shard.context` to 1"),
        ("engine.overlap = 1", "lacks_overlap = true", "two half batches"),
        ("engine.overlap = 1", "needs_all_to_all_to_overlap = true", "only the MoE all-to-all"),
        ("deterministic { }", "lacks_determinism = true", "remove `deterministic`"),
        ("shard.pipeline = 2", "needs_one_host = true", "on one host"),
        (f"shard.pipeline = 2, {DRAFTS}", "needs_one_stage_for_drafters = true", "no drafter but MTP layers"),
        ("model = deepseek_v3, chip = tpu_v6e", "needs_plain_layout_on_tpus = true", "MLA only with DP attention"),
        (
            "chip = tpu_v6e, shard.attention_data = 2, lora { adapters = 2, rank = 8 }",
            "needs_plain_layout_on_tpus = true",
            "no LoRA with DP attention",
        ),
        ("model = qwen3_32b, quantization.weights = int4, shard.tensor = 16", "needs_whole_blocks = true", "groups of"),
        ("model = qwen3_30b_a3b, shard.expert = 3", "needs_even_experts = true", "same number of experts"),
        ("model = qwen3_next_80b_a3b, shard.tensor = 32", "needs_whole_groups = true", "does not repeat the groups"),
        ("quantization.kv_cache = nvfp4", "needs_native_nvfp4_cache = true", "only on a chip that computes in it"),
        ("quantization.weights = nvfp4", "needs_native_weights = true", "weights in nvfp4 only on a chip"),
        ("chip.compute.fp8 = 0, quantization.weights = fp8", "needs_native_weights = true", "weights in fp8 only"),
        ("model = qwen3_next_80b_a3b, quantization.state = fp8", "needs_wide_state = true", "16 or 32 bits"),
        ("model = deepseek_v3, quantization.kv_cache = int8", "needs_plain_latent_cache = true", "latent attention"),
        (
            "model = deepseek_v3, quantization.kv_cache = fp8, chip.compute.fp8 = 0",
            "needs_native_fp8_cache = true",
            "fp8 for this model's attention",
        ),
        ("engine.overlap = 1, shard.pipeline = 2", "needs_plain_model_to_overlap = true", "batches with a pipeline"),
        ("model = glm_5_2, engine.overlap = 1", "needs_own_indexers_to_overlap = true", "share an indexer"),
        ("shard.context = 2", "needs_plain_attention_for_context = true", "over this model's KV heads"),
        (f"{POOLS}, shard.pipeline = 2", "needs_one_stage_to_receive = true", "no KV cache into a pipeline"),
        (
            "model = qwen3_30b_a3b, chip = h100_sxm, shard { tensor = 1, attention_data = 8, pipeline = 2 }",
            "keeps_stages_together = true",
            "crosses the network",
        ),
        (f"{POOLS}, shard.pipeline = 2", "needs_matching_stages = true", "pipelines of one length"),
        (f"{POOLS}, shard.tensor = 3", "needs_nested_ranks = true", "a multiple of the other's"),
    ],
)
def test_a_setting_that_has_figures_is_noted_where_the_engine_refuses_it(members, rule, cause):
    def is_noted(stated):
        return any(cause in note for note in notes_of(f"{members}, engine.{stated}"))

    assert (is_noted(rule), is_noted(rule.replace("true", "false"))) == (True, False)


@pytest.mark.parametrize(("least", "is_noted"), [("0.9 GB", False), ("1.1 GB", True)])
def test_a_raised_fraction_is_noted_where_it_leaves_the_engine_too_little(least, is_noted):
    """99% of 100 GB leaves 1 GB."""
    members = f"chip.memory.hbm.capacity = 100 GB, serve.memory_fraction = 99 %, engine.least_free = {least}"
    assert any("leaves less than `engine.least_free`" in note for note in notes_of(members)) == is_noted


@pytest.mark.parametrize(("reserve", "is_noted"), [("0.4 MB/tok", False), ("0.6 MB/tok", True)])
def test_a_raised_chunk_is_noted_where_the_fraction_leaves_it_too_little(reserve, is_noted):
    """90% of 100 GB leaves 0.5 MB for each of 20,000 tokens."""
    members = "chip.memory.hbm.capacity = 100 GB, serve { memory_fraction = 90 %, chunk = 20_000 }"
    assert any("little room" in n for n in notes_of(f"{members}, engine.least_chunk_reserve = {reserve}")) == is_noted


@pytest.mark.parametrize(
    ("members", "field", "listed", "cause"),
    [
        (
            "model = qwen3_30b_a3b, shard.pipeline = 2, speculative : eagle { lookahead = 2 }",
            "lacks_eagle_in_pipelines_for",
            "qwen3_moe",
            "no EAGLE head in a pipeline",
        ),
        ("quantization.kv_cache = q4_0", "cache_formats", "bf16,fp8", "to one of bf16, fp8."),
        ("lora { adapters = 2, rank = 12 }", "lora_ranks", "8,16", "at ranks of 8, 16:"),
    ],
)
def test_an_engine_that_lists_nothing_takes_anything(members, field, listed, cause):
    strict, empty = (set(notes_of(f'{members}, engine.{field} = "{text}"')) for text in (listed, ""))
    assert [cause in note for note in strict - empty] == [True]
    assert empty == set(notes_of(f"{members}, engine.{field} = none"))


@pytest.mark.parametrize(
    "members",
    [
        "model = qwen3_32b, quantization.weights = int4",  # 25,600 / 8 is 25 groups of 128.
        "model = qwen3_30b_a3b, quantization.weights = int4, shard.expert = 2",  # Experts get smaller groups.
        "model = qwen3_next_80b_a3b",
        "chip = b200, quantization { weights = nvfp4, kv_cache = nvfp4 }",
        "quantization { weights = nvfp4, activations = bf16 }",
        "model = gpt_oss_120b",  # Hopper has weight-only kernels for mxfp4.
    ],
)
def test_even_slices_are_not_refused(members):
    rules = ("needs_whole_blocks", "needs_even_experts", "needs_whole_groups", "needs_native_nvfp4_cache")
    rules += ("needs_native_weights",)
    strict, lax = (", ".join(f"{rule} = {value}" for rule in rules) for value in ("true", "false"))
    assert notes_of(f"{members}, engine {{ {strict} }}") == notes_of(f"{members}, engine {{ {lax} }}")


def test_a_fixed_slot_holds_the_longest_request(toy):
    """1,100 tokens take a slot of 1,500, which is 60 MB, and the weights leave 3 GB."""
    members = "chip.memory.hbm.capacity = 3.41 GB, engine.slot_multiple = 500, workload.concurrency = 500"
    assert admitted(toy, members).slots == 50


@pytest.mark.parametrize(("rule", "fits"), [("true", False), ("false", True)])
def test_a_prefill_server_may_need_room_for_the_reply_too(served, rule, fits):
    """A prompt takes 4 kB and a whole request 8, and the fraction leaves the weights and 6 kB."""
    pools = "workload.concurrency = 1, serve : disaggregated { batch = 100, transfer = 1 MB/s }"
    capacity = served(pools)["weight_memory"] + 6000
    prefill = f"chip.memory.hbm.capacity = {capacity} B, engine.prefills_whole_requests = {rule}"
    found = served(f"{pools}, serve.prefill {{ {prefill} }}")
    assert (found["fits"], "one prompt needs" in str(found["why"])) == (fits, not fits)


@pytest.mark.parametrize(
    ("chip", "packs"),
    [("= b200", 0), ("= h200_sxm", 1), ("= dgx_spark", 1), ("= mi355x", 0), (": h200_sxm { is_sm100 = true }", 0)],
)
def test_only_data_centre_blackwell_and_rocm_keep_plain_sparse_rows(toy, chip, packs):
    assert toy(f"chip {chip}, engine = vllm").engine.packs_sparse_cache == packs


@pytest.mark.parametrize(
    ("model", "drafter", "stages", "is_refused"),
    [
        ("qwen3_30b_a3b", "eagle", 2, True),
        ("qwen3_30b_a3b", "eagle", 1, False),
        ("qwen3_30b_a3b", "ngram", 2, False),
        ("qwen3_32b", "eagle", 2, False),
    ],
)
def test_vllm_passes_eagles_hidden_states_down_a_pipeline_only_for_some_models(model, drafter, stages, is_refused):
    """`Qwen3Model` sets `supports_aux_hidden_states_over_pp`, and `Qwen3MoeModel` does not."""
    members = f"model = {model}, engine = vllm, shard.pipeline = {stages}, speculative : {drafter} {{ lookahead = 2 }}"
    assert any("EAGLE head in a pipeline" in note for note in notes_of(members)) == is_refused
