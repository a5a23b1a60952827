"""From a model to the time of a step, in microseconds: a megabyte or 100 MFLOP is one."""

import pytest
from pytest import approx

DECODE = {"sequences": 1, "context": 1000}
PREFILL = {"prefill": 1000, "prompts": 1, "start": 0, "end": 1000}
DECODE_TIME = 80 + 120 + 40 + 100 + 0.16
PREFILL_TIME = 800 + 1200 + 200 + 100 + 160
KERNELS = 10 * (2 + 3 + 2 + 3) + 8  # Norms, projections, attention and feed-forward in each layer, then the head.


def busy(parts):
    return {name: time for name, time in parts.items() if time > 1e-6}


def test_a_decode_step_reads_the_weights_and_the_kv_cache(toy):
    reads = {"attention projections": 80, "feed-forward": 120, "decode attention": 40, "output head": 100}
    assert busy(toy().parts(**DECODE)) == approx({**reads, "norms": 20 * 4 * 2000 / 1e6})
    assert toy().time(**DECODE) == approx(DECODE_TIME)


def test_a_slowdown_scales_the_whole_step_and_each_of_its_parts(toy):
    slow = toy("engine { slowdown = 1.5, step_time = 10 us }")
    assert slow.time(**DECODE) == approx(1.5 * (DECODE_TIME + 10))
    assert slow.parts(**DECODE)["feed-forward"] == approx(1.5 * 120)


def test_a_prefill_is_two_flops_for_each_weight_and_token(toy):
    """A token attends to 500 others on average, at 4000 FLOPs a layer. The head sees only the last one."""
    work = {"attention projections": 800, "feed-forward": 1200, "prefill attention": 200, "output head": 100}
    assert busy(toy().parts(**PREFILL)) == approx({**work, "norms": 160})
    assert toy().parts(**PREFILL | {"start": 1000, "end": 2000})["prefill attention"] == approx(600)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("engine.inner_traffic = 2", 160 + 400),
        ("engine.inner_traffic = 2, shard.tensor = 2", 160 + 200),
        ("engine.inner_traffic = 2, model = sparse", 160 + 160),
    ],
)
def test_kernels_between_the_gemms_move_the_stream_and_the_inner_activations(toy, members, expected):
    """A token has 4000 inner values in a layer's attention and 6000 in its dense block: 200 MB for the prompt."""
    assert toy(members).parts(**PREFILL)["norms"] == approx(expected)


def test_the_head_computes_a_row_for_each_sequence_and_prompt(toy):
    assert toy().parts(sequences=200, prefill=1000, prompts=100, end=10)["output head"] == approx(300)


def test_a_step_counts_its_kernels_and_its_energy(toy):
    cost = toy("chip { kernel_time = 1 us, memory.hbm.energy = 10 pJ/B }").cost(**DECODE)
    assert (cost.kernels, 1e6 * cost.time.overhead) == approx((KERNELS, KERNELS))
    assert cost.joules == approx(DECODE_TIME * 1e6 * 10e-12)


def test_each_operation_that_reads_waits_for_the_tiers_latency(toy):
    assert toy("chip.memory.hbm.latency = 1 us").time(**DECODE) == approx(DECODE_TIME + 10 * (2 + 3) + 1)


def test_the_scheduler_takes_a_time_for_the_step_and_for_each_sequence(toy):
    costs = "engine { step_time = 100 us, sequence_time = 2 us }"
    assert toy(costs).parts(sequences=40)["engine"] == approx(180)
    assert toy(f"{costs}, shard {{ attention_data = 2, pipeline = 2 }}").parts(sequences=40)["engine"] == approx(120)


def test_kernels_are_launched_one_by_one_only_in_a_step_with_a_prefill(toy):
    """The host runs beside the chip, and the step takes the 4-norm of their times."""
    launching = toy("engine.launch_time = 30 us")
    assert launching.time(**DECODE) == approx(DECODE_TIME)
    assert launching.time(**PREFILL) == approx((PREFILL_TIME**4 + (30 * KERNELS) ** 4) ** 0.25)


def test_the_host_streams_each_sequence_of_its_rank(toy):
    on_chip = 300 + 4 * 40.16
    streaming = toy("engine.stream_time = 100 us, shard.attention_data = 2")
    assert streaming.time(sequences=8, context=1000) == approx((on_chip**4 + 400**4) ** 0.25)


def test_tensor_parallelism_halves_the_reads_and_adds_collectives(toy):
    """Twenty all-reduces of 2 kB, and half of 100 kB of logits, at 100 GB/s."""
    reads = {"attention projections": 40, "feed-forward": 60, "decode attention": 20, "output head": 50, "norms": 0.16}
    assert busy(toy("shard.tensor = 2").parts(**DECODE)) == approx({**reads, "all-reduce": 0.4, "logit gather": 0.5})


@pytest.mark.parametrize(
    ("overlap", "bandwidth", "shown"),
    [(0, 1000, 90), (0.5, 1000, 45), (1, 1000, 0), (1, 100, 900 - 170.16), (0.5, 100, 900 - 170.16 / 2)],
)
def test_overlap_hides_communication_for_as_long_as_the_chip_is_busy(toy, overlap, bandwidth, shown):
    """90 kB are sent, and the chip reads for 170.16 us."""
    split = toy(f"shard.tensor = 2, engine.overlap = {overlap}, chip.link.node.bandwidth = {bandwidth} MB/s")
    assert 1e6 * split.cost(**DECODE).time.network == approx(shown, abs=1e-9)
    assert sum(split.parts(**DECODE).values()) == approx(170.16 + shown)


def test_a_pipeline_goes_at_the_pace_of_its_longest_stage(toy):
    """Stages of 4, 3 and 3 layers. A lone sequence passes ten layers, and three micro-batches take 3 * 4."""
    staged = toy("shard.pipeline = 3")
    assert staged.time(**DECODE) == approx(DECODE_TIME + 2 * 0.02)
    assert staged.time(sequences=3, context=1000) == approx(1.2 * 240.16 + 100 + 2 * 0.02)
    assert toy("shard { pipeline = 3, tensor = 2 }").parts(**DECODE)["pipeline hop"] == approx(2 * 0.01)


@pytest.mark.parametrize(("imbalance", "largest"), [(0, 4), (0.5, 6), (1, 8)])
def test_the_largest_micro_batch_sets_the_pace(toy, imbalance, largest):
    """Of eight sequences on two stages. Each reads 4 us of KV cache in each of ten layers."""
    staged = toy(f"shard.pipeline = 2, engine.micro_batch_imbalance = {imbalance}")
    assert staged.parts(sequences=8, context=1000)["decode attention"] == approx(40 * largest)


def test_attention_ranks_share_sequences_and_whole_prompts(toy):
    ranks = toy("shard.attention_data = 4")
    assert ranks.parts(sequences=8, context=1000)["decode attention"] == approx(80)
    assert ranks.parts(sequences=2, context=1000)["decode attention"] == approx(40)
    assert ranks.parts(**PREFILL | {"prompts": 2})["feed-forward"] == approx(600)
    assert ranks.parts(**PREFILL | {"prefill": 8000, "prompts": 800})["output head"] == approx(200)


@pytest.mark.parametrize(
    ("formats", "reading", "computing"),
    [
        ("weights = fp8", 60, 600),
        ("weights = nvfp4", 60 * 4.5 / 8, 300),
        ("weights = int4", 60 * (4 + 20 / 128) / 8, 2400),  # Widened to 16 bits, at half of that peak.
        ("weights = int8", 60, 2400),  # The chip has no such peak.
        ("weights = nvfp4, activations = fp8", 60 * 4.5 / 8, 600),  # At the fp8 peak, with no widening.
        ("weights = fp8, activations = fp8", 60, 600),
        ("weights = bf16, activations = fp8", 120, 1200),
    ],
)
def test_a_format_sets_the_bytes_and_the_peak(toy, formats, reading, computing):
    narrow = toy(f"quantization {{ {formats} }}, chip.unpack_efficiency = 0.5")
    assert narrow.parts(**DECODE)["feed-forward"] == approx(reading)
    assert narrow.parts(**PREFILL)["feed-forward"] == approx(computing)


def test_an_ideal_engine_keeps_only_the_roofline_of_weights_and_kv_cache(toy):
    lossy = "chip { kernel_time = 5 us, memory_efficiency = 0.5, compute_efficiency = 0.5 }, shard.tensor = 2"
    ideal = toy(f"engine.ideal = true, {lossy}")
    assert (ideal.time(**DECODE), ideal.time(**PREFILL)) == approx((340 / 2, 2300 / 2))


def test_a_draft_model_runs_once_for_each_draft_token(toy):
    """Its first pass catches up on the 1 + 1/2 + 1/4 + 1/8 tokens that the last step kept."""
    drafted = toy("speculative : draft { model = toy, lookahead = 3, acceptance = 0.5 }")
    assert drafted.time(**DECODE) == approx(340 + 4 * 0.16 + 3 * 340 + (1.875 + 2) * 0.16)
    assert (drafted.pool.weight_bytes, drafted.pool.token_bytes) == approx((800e6, 80e3))


@pytest.mark.parametrize(("spread", "draws"), [(1, 4), (0.5, 2)])
def test_a_moe_reads_the_experts_that_its_tokens_touch(toy, spread, draws):
    """A token misses an expert with chance 3/4. An expert is 120 MB over all layers, and the routers 0.16 MB."""
    parts = toy(f"model = sparse, engine.routing_spread = {spread}").parts(sequences=4)
    assert parts["routed experts"] == approx(8 * (1 - 0.75**draws) * 120 + 0.16)


def test_the_busiest_expert_rank_has_more_than_its_share_of_tokens(toy):
    """2000 visits over four ranks, each 120 MFLOP. The prompt's own rank moves them all, at 2 kB in each layer."""
    skewed = "engine { expert_imbalance = 0.1, expert_traffic = 5 }"
    parts = toy(f"model = sparse, shard {{ attention_data = 4, expert = 4 }}, {skewed}").parts(**PREFILL)
    assert (parts["routed experts"], parts["expert routing"]) == approx((500 * 1.2 * 1.2, 2000 * 5 * 0.02))


@pytest.mark.parametrize(("bits", "there_and_back"), [(16, 4), (8, 3)])
def test_tokens_travel_to_their_experts_and_back(toy, bits, there_and_back):
    """A token has an expert on the other rank with chance 3/4. A byte for each value is 100 us over ten layers."""
    parted = toy(f"model = sparse, shard {{ attention_data = 2, expert = 2 }}, engine.dispatch_bits = {bits}")
    assert parted.parts(**PREFILL)["expert all-to-all"] == approx(0.75 * there_and_back * 100)


def test_groups_of_layers_add_up(toy):
    wide = "layers wide { count = 2, ffn : gated { width = 4000 } }"
    thin = "layers thin { count = 4, ffn : plain { width = 500 } }"
    assert toy(f"model {{ {wide}, {thin} }}").time(**DECODE) == approx(DECODE_TIME + 48 + 8 + 6 * 0.008)


@pytest.mark.parametrize(("ideal", "host_time"), [("false", 4 * 10), ("true", 0)])
def test_a_technique_adds_host_time_unless_the_engine_is_ideal(toy, ideal, host_time):
    drafts = "speculative : ngram { lookahead = 1, acceptance = 1, lookup_time = 10 us }"
    assert 1e6 * toy(f"{drafts}, engine.ideal = {ideal}").cost(sequences=4).time.overhead == approx(host_time, abs=1e-6)


def test_stages_that_fill_a_node_each_send_over_the_outer_link(toy):
    nodes = "chip { link.node.span = 2, link rack { bandwidth = 10 GB/s, latency = 0 us } }"
    assert toy(f"{nodes}, shard {{ tensor = 2, pipeline = 2 }}").parts(**DECODE)["pipeline hop"] == approx(0.1)
