"""What an engine's kernels add to each kind of layer, in microseconds: a megabyte or 100 MFLOP is one."""

import pytest
from interpreter import interpreted
from pytest import approx

import infer
from infer import plugin

DECODE = {"sequences": 1, "context": 1000}
PREFILL = {"prefill": 1000, "prompts": 1, "start": 0, "end": 1000}
ATTENTION = "model.layers.all.attention"
MLA = f"{ATTENTION} : mla {{ heads = 10, kv_rank = 100, rope_dim = 0 }}"
SPARSE_MLA = f"{ATTENTION} : sparse_mla {{ heads = 10, kv_rank = 100, rope_dim = 0, top_k = 500, index_heads = 1 }}"
SPARSE_GQA = f"{ATTENTION} : sparse_gqa {{ heads = 10, top_k = 500, index_heads = 1, index_dim = 100 }}"
COMPRESSED = (
    f"{ATTENTION} : compressed {{ heads = 10, head_dim = 100, query_rank = 100, output_groups = 1, output_rank = 100, "
    "window = 500 }"
)
DELTA = f"{ATTENTION} : gated_delta {{ heads = 10, head_dim = 100, state_dim = 100 }}"
NARROW = "model = sparse, shard { tensor = 2, expert = 2 }"
WIDE = "model = sparse, shard { attention_data = 4, expert = 4 }"


@pytest.mark.parametrize(
    ("layer", "setting", "more"),
    [
        (MLA, "latent_kernels = 9", 9 - 7),
        (COMPRESSED, "compressed_kernels = 12", 12 - 8),
        (SPARSE_MLA, "indexer_kernels = 9", 9 - 6),
        (SPARSE_GQA, "indexer_kernels = 9", 0),
        (SPARSE_GQA, "selector_kernels = 9", 9 - 3),
        ("model = sparse", "routing_kernels = 5", 5 - 4),
        ("model = sparse, model.layers.all.ffn.shared_width = 100", "shared_kernels = 5", 5 - 3),
        (DELTA, "recurrent_kernels = 4", 4 - 3),
        (WIDE, "dispatch_kernels = 6", 6),
        (NARROW, "dispatch_kernels = 6", 0),  # Every chip has every token.
        ("model = sparse, shard.attention_data = 2", "dispatch_kernels = 6", 0),
        ("model = sparse, shard.attention_data = 2, engine.gathers_tokens = true", "dispatch_kernels = 6", 6),
    ],
)
def test_a_count_of_kernels_is_for_each_of_ten_layers(toy, layer, setting, more):
    added = toy(f"{layer}, engine.{setting}").cost(**DECODE).kernels - toy(layer).cost(**DECODE).kernels
    assert added == approx(10 * more)


@pytest.mark.parametrize(
    ("layer", "kernels"), [(COMPRESSED, 8), (SPARSE_MLA, 6), (SPARSE_GQA, 3), (DELTA, 3), (MLA, 0)]
)
def test_only_the_newer_kinds_of_attention_fall_back(toy, layer, kernels):
    added = toy(f"{layer}, chip.fallback_overhead = 2").cost(**DECODE).kernels - toy(layer).cost(**DECODE).kernels
    assert added == approx(10 * 2 * kernels)


@pytest.mark.parametrize(
    ("setting", "ranks", "rows"), [("", 4 * (1 - 0.75**2), 200), ("gathers_tokens = true", 4, 800)]
)
def test_an_all_gather_brings_every_token_to_every_rank(toy, setting, ranks, rows):
    """A rank's 100 tokens are 0.2 MB, or 2 us on the link, there and back in ten layers. Each chooses two experts."""
    parts = toy(f"{WIDE}, engine {{ expert_traffic = 1, {setting} }}").parts(sequences=400, context=1000)
    assert parts["expert all-to-all"] == approx(10 * 2 * 2 * ranks * 3 / 4)
    assert parts["expert routing"] == approx(10 * rows * 0.002)


def test_an_all_gather_takes_only_the_tokens_that_the_ranks_have(toy):
    """One rank's prompt of 2 MB crosses each link once, in 20 us, there and back in ten layers."""
    assert toy(f"{WIDE}, engine.gathers_tokens = true").parts(**PREFILL)["expert all-to-all"] == approx(10 * 2 * 20)


@pytest.mark.parametrize(
    ("members", "bits"),
    [
        ("quantization.experts = fp8", 8),
        ("quantization.experts = nvfp4", 4.5),
        ("quantization { experts = nvfp4, activations = fp8 }", 8),
        ("quantization.experts = int4", 16),  # Its weights are widened, and its activations are not narrowed.
        ("quantization { experts = fp8, activations = bf16 }", 16),
        ("quantization.experts = bf16", 16),
        ("quantization { experts = mxfp4, activations = fp8 }", 8),
    ],
)
def test_tokens_are_dispatched_in_the_format_that_the_experts_multiply_in(toy, members, bits):
    plain, narrow = (
        toy(f"{WIDE}, {own}") for own in ("engine.overlap = 0", f"engine.quantizes_dispatch = true, {members}")
    )
    sent = narrow.parts(**PREFILL)["expert all-to-all"] / plain.parts(**PREFILL)["expert all-to-all"]
    assert sent == approx((bits + 16) / 32, rel=1e-3)


def test_a_stated_width_of_the_dispatch_replaces_the_engines_own():
    members = "model = deepseek_r1, chip = b200, engine = sglang, shard { attention_data = 8, expert = 8 }"
    members += ", workload { input = 1000, output = 100 }"
    own, stated, wide = (
        interpreted(f"deployment it {{ {members}, engine {{ {setting} }} }}")["ttft"]
        for setting in ("", "dispatch_bits = 16", "quantizes_dispatch = false")
    )
    assert own < stated == approx(wide)


@pytest.mark.parametrize("members", [f"{WIDE}, engine.overlap = 0.5", WIDE.replace("data = 4", "data = 16")])
def test_overlap_and_wider_groups_keep_the_all_to_all(toy, members):
    plain, gathering = (toy(f"{members}, engine.gathers_tokens = {flag}") for flag in ("false", "true"))
    assert gathering.time(sequences=400, context=1000) == approx(plain.time(sequences=400, context=1000))


def test_an_indexer_reads_every_key_and_sparse_gqa_the_chosen_rows(toy):
    """A key is 200 B, and its score 8 B there and back. A row of keys and values is 4 kB."""
    parts = toy(f"{SPARSE_GQA}, engine {{ indexer_factor = 2, gather_factor = 3 }}").parts(**DECODE)
    assert (parts["indexer"], parts["decode attention"]) == approx((2 * 10 * 0.208, 3 * 10 * 500 * 0.004))


def test_each_draft_chooses_its_own_rows(toy):
    drafted = toy(f"{SPARSE_GQA}, speculative : ngram {{ lookahead = 3 }}")
    assert drafted.parts(sequences=1, context=9000)["decode attention"] == approx(4 * 10 * 500 * 0.004)


@pytest.mark.parametrize("layer", [SPARSE_MLA, COMPRESSED])
@pytest.mark.parametrize(("least", "computed"), [(0, 5), (4, 5), (64, 64)])
def test_sparse_kernels_pad_their_heads(toy, layer, least, computed):
    """A head takes 400 FLOPs for each of 500 rows in ten layers, and reads are made free."""
    padded = toy(f"{layer}, shard.tensor = 2, chip.memory.hbm.bandwidth = 1e20 B/s, engine.sparse_heads = {least}")
    assert padded.parts(**DECODE)["decode attention"] == approx(computed * 0.02)


@pytest.mark.parametrize(("setting", "flops"), [("", 2 * (128 + 128)), ("absorbs_prefill = true", 2 * (500 + 500))])
def test_an_absorbed_prefill_scores_and_sums_the_whole_latent(toy, setting, flops):
    """Ten heads in ten layers each have 500,000 pairs of a query and a row, so a FLOP for each is 0.5 us."""
    latent = toy(f"{MLA.replace('kv_rank = 100', 'kv_rank = 500')}, engine {{ {setting} }}")
    assert latent.parts(**PREFILL)["prefill attention"] == approx(0.5 * flops, rel=2e-3)


@pytest.mark.parametrize(
    ("length", "pairs", "flops"), [(500, 125_000, 2 * (128 + 128)), (1000, 375_000, 2 * (500 + 500))]
)
def test_a_sparse_prefill_is_absorbed_unless_its_prompt_is_short(toy, length, pairs, flops):
    """A query sees up to 500 rows, with ten heads in ten layers."""
    parts = toy(SPARSE_MLA.replace("kv_rank = 100", "kv_rank = 500")).parts(prefill=length, prompts=1, end=length)
    assert parts["prefill attention"] == approx(pairs * flops / 1e6, rel=2e-3)


@pytest.mark.parametrize("policy", ["continuous { }", "disaggregated { prefill.shard.pipeline = 2 }"])
def test_a_pipeline_spreads_a_lone_prompt_over_its_stages(served, policy):
    """Its 100 tokens take 10 ms in one pass, and (2 + 2 - 1) / 2 passes of 5 ms in two chunks."""
    members = f"serve : {policy}, shard.pipeline = 2, engine.step_time = 0 us, workload.concurrency = 1"
    found = [served(f"{members}, engine.micro_batch_tokens = {least}")["ttft"] for least in (100, 99.9, 50)]
    assert found == approx([0.01, 0.01, 0.0075], rel=1e-3)


def test_a_slow_scan_leaves_decoding_alone(toy):
    plain, slow = (toy(f"{DELTA}, engine {{ {scan} }}").parts(**DECODE, **PREFILL) for scan in ("", "scan_factor = 3"))
    assert slow["prefill recurrence"] == approx(3 * plain["prefill recurrence"])
    assert slow["decode recurrence"] == approx(plain["decode recurrence"])


@pytest.mark.parametrize(
    ("members", "visits"),
    [
        (f"{WIDE}, engine {{ expert_imbalance = 0.4, balanced_imbalance = 0.25 }}", 500 * 1.2),
        (
            f"{NARROW}, engine {{ expert_imbalance = 0.4, balanced_imbalance = 0 }}",
            1400,
        ),
        (f"{WIDE}, engine.rank_padding = 1", 4 * 500),  # One rank has the prompt, and three pad to its length.
        (f"{WIDE}, engine.rank_padding = 0.5", 2.5 * 500),
    ],
)
def test_balancing_and_padding_set_the_busiest_ranks_visits(toy, members, visits):
    """The prompt makes 2000 visits, each 120 MFLOP."""
    assert toy(members).parts(**PREFILL)["routed experts"] == approx(1.2 * visits)


@pytest.mark.parametrize(
    ("members", "sequences", "touched"),
    [
        ("engine.routing_spread = 1", 2, 8 * (1 - 0.75**2)),
        ("engine.routing_spread = 0.5", 4, 8 * (1 - 0.75**2)),
        ("engine.draft_spread = 0.5, speculative : ngram { lookahead = 3, acceptance = 1 }", 1, 8 * (1 - 0.75**2)),
    ],
)
def test_tokens_that_choose_alike_spare_reads(toy, members, sequences, touched):
    """An expert is 12 MB in each of ten layers, and the router 16 kB."""
    parts = toy(f"model = sparse, {members}").parts(sequences=sequences, context=1000)
    assert parts["routed experts"] == approx(10 * (12 * touched + 0.016))


@pytest.mark.parametrize(("layout", "each"), [("tensor = 1", 2100), ("tensor = 2", 1100)])
def test_a_narrow_slice_of_an_expert_loses_more(toy, layout, each):
    """The prompt makes 2000 visits, each 60 kFLOP for a column of the slice."""
    parts = toy(f"model = sparse, shard.{layout}, engine.slice_width = 100").parts(**PREFILL)
    assert parts["routed experts"] == approx(1.2 * each)


def test_attention_ranks_agree_on_a_step_with_a_prefill(toy):
    ranks, one = (toy(f"engine.rank_sync_time = 5 ms, shard.attention_data = {count}") for count in (2, 1))
    assert ranks.parts(**PREFILL)["engine"] == approx(5000)
    assert ranks.parts(**DECODE)["engine"] == one.parts(**PREFILL)["engine"] == 0


def test_each_draft_token_adds_host_time_and_a_share_of_the_decodes(toy):
    """Four tokens are verified in 340.64 us. Beside a prompt they are 4 of 1004 tokens."""
    drafts = "speculative : ngram { lookahead = 3, acceptance = 1, lookup_time = 0 us }"
    assert toy(f"{drafts}, engine.draft_time = 10 us").time(**DECODE) == approx(340.64 + 30)
    slow = toy(f"{drafts}, engine.verify_share = 0.1")
    assert slow.time(**DECODE) == approx(340.64 * 1.3)
    assert slow.time(**DECODE, **PREFILL) == approx(toy(drafts).time(**DECODE, **PREFILL) * (1 + 0.3 * 4 / 1004))


@pytest.mark.parametrize(
    ("stated", "gain"), [("", 1 + 0.825 / 2), (", acceptance = 0.8", 1.8), (", accepted_length = 1.7", 1.7)]
)
def test_an_engine_scales_only_the_acceptance_that_is_not_stated(toy, stated, gain):
    drafted = toy(f"speculative : ngram {{ lookahead = 1{stated} }}, engine.acceptance_factor = 0.5")
    assert drafted.pool.gain == approx(gain)


def test_an_eagle_head_on_an_moe_is_dense(toy):
    """In 16 bits: 4M weights of attention, 9M of feed-forward, the joining matrix of 2M and a head of 32M."""
    drafted = toy("model = sparse, speculative : eagle { lookahead = 1 }")
    assert drafted.pool.weight_bytes - toy("model = sparse").pool.weight_bytes == approx(2 * 47e6)


@pytest.mark.parametrize(("weights", "bits"), [("bf16", 16), ("q8_0", 8.5), ("q4_0", 6.5625)])
def test_an_engine_may_quantize_the_head(toy, weights, bits):
    narrow = toy(f"engine.quantizes_head = true, quantization.weights = {weights}")
    assert narrow.parts(**DECODE)["output head"] == approx(50 * bits / 8)


@pytest.mark.parametrize(
    ("context", "rows"),
    [
        (400, 400),
        (700, 700),  # The ring has not wrapped yet.
        (5000, 875),  # Half of the time all 1,000 rows, and else 500 to 1,000.
    ],
)
def test_a_decode_reads_the_masked_rows_of_a_ring(toy, context, rows):
    """A row is 4 kB in each of ten layers."""
    ringed = toy(f"{ATTENTION}.window = 500, engine.ring_slack = 500")
    assert ringed.parts(sequences=1, context=context)["decode attention"] == approx(rows * 0.04)


@pytest.mark.parametrize("tensor", [1, 2])
def test_each_sequence_leaves_half_of_a_block_empty_on_every_chip(toy, tensor):
    """Half a block is 1 MB in each of ten layers, beside 100 rows of 4 kB that the chips split."""
    blocked = toy(f"engine.attention_block = 1M, shard.tensor = {tensor}")
    assert blocked.parts(sequences=3, context=100)["decode attention"] == approx(3 * 10 * (1 + 0.4 / tensor))


def test_an_engine_that_dequantizes_gains_only_in_reads(toy):
    narrow = toy("engine.dequantizes = true, quantization.weights = fp8, chip.unpack_efficiency = 0.5")
    assert (narrow.parts(**DECODE)["feed-forward"], narrow.parts(**PREFILL)["feed-forward"]) == approx((60, 2400))


@pytest.mark.parametrize(
    ("members", "queries", "gain"),
    [
        ("chip.memory.hbm.capacity = 450 MB", 4, 2.5),  # 400 MB of weights, and an eighth more.
        ("chip.memory.hbm.capacity = 449 MB", 1, 1),
        ("speculative : ngram { lookahead = 1, acceptance = 0.5 }", 2, 1.5),
        ("workload.output = 3", 4, 2),
    ],
)
def test_a_hosted_service_drafts_by_itself_where_a_drafter_has_room(toy, members, queries, gain):
    pool = toy(f"engine {{ own_lookahead = 3, own_accepted_length = 2.5 }}, {members}").pool
    assert (pool.queries, pool.gain) == approx((queries, gain))


@pytest.mark.parametrize("name", ["attention_block", "ring_slack"])
def test_an_outside_engines_own_field_masks_no_rows(name):
    class Kinds:
        @plugin.hook
        def infer_kinds(self):
            return [plugin.kind("own")(type("Own", (plugin.Engine,), {name: plugin.count("Its own.", default=1)}))]

    text = "deployment d {{ model = gemma_3_27b, chip = h100_sxm, workload {{ input = 4000, output = 9 }}, {} }}"
    specs = (infer.loads(text.format(f"engine : own {{ {name} = {n} }}"), plugins=[Kinds()]) for n in (1, 10**8))
    small, large = (spec.compile().deployments["d"]["decode_step"] for spec in specs)
    assert large == approx(small)
