"""What stands behind a deployment decides how wide its intervals are, and the notes say why."""

import math
import types

import pytest
from pytest import approx

import infer
from infer.plugin import hook, kind
from infer.policies import Continuous
from support import DENSE

OWN_CHIP = "gpu { compute { bf16 = 1 PFLOP/s }, memory hbm { capacity = 80 GB, bandwidth = 3 TB/s }, "
OWN_CHIP += "link any { bandwidth = 1 TB/s } }"
EAGLE = "speculative : eagle { lookahead = 2 }"


def step_width(results):
    return math.log(results.intervals["it"]["decode_step"][1] / results.deployments["it"]["decode_step"])


def interval_notes(results):
    return [note for note in results.notes if "ntervals" in note]


@pytest.mark.parametrize("members", ["", "chip { price = 1 USD/h, price_basis = owned }"])
def test_a_renamed_or_repriced_chip_keeps_its_bases_evidence(compiled, members):
    results = compiled(members)
    assert (step_width(results), interval_notes(results)) == (approx(math.log(1.25)), [])
    assert results.errors["it"] == {"tpot": {"median": 0.05, "p90": 0.2}}


@pytest.mark.parametrize(
    ("members", "gap"),
    [
        ("chip.memory.hbm.bandwidth = 5 TB/s", "the chip `card`"),
        ('chip.evidence.chips = "b200"', "`tried` on `card`"),
        ("place.weights = hbm", "`place`"),
        ("deterministic { }", "`deterministic`"),
        ("serve : disaggregated { prefill.shard.tensor = 8 }", "`tried` in the regime `disaggregated`"),
    ],
)
def test_what_no_run_had_widens_the_interval_and_is_named(compiled, members, gap):
    results = compiled(members)
    assert step_width(results) > math.log(1.26)
    assert interval_notes(results) == [f"Intervals are wider, since no measurements stand behind {gap}."]


def test_a_pipeline_in_a_prefill_pool_widens_the_interval(compiled):
    pools = "engine.evidence.regime.disaggregated.runs = 9, serve : disaggregated { prefill.shard.pipeline = 2 }"
    assert step_width(compiled(pools)) == approx(math.hypot(math.log(1.25), 0.2))


def test_a_chip_without_runs_of_its_own_adds_to_the_doubt_of_steps_and_of_ttft(compiled):
    certain = "engine.evidence.regime.dense { step_low = 1, step_high = 1 }, chip.memory.hbm.bandwidth = 5 TB/s"
    results = compiled(certain)
    assert step_width(results) == approx(0.07)
    late = results.intervals["it"]["ttft"][1] / results.deployments["it"]["ttft"]
    assert math.log(late) == approx(math.hypot(math.log(3), 0.3, 0.07), abs=0.004)  # Some of a TTFT is no step.


WIDE = "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 16, expert = 16 }, workload.concurrency = 256\n"
WIDE += "engine.evidence.regime.moe { runs = 9, step_low = 1, step_high = 1 }, engine.network_dispatch_factor = "


def test_a_varied_layout_is_as_doubtful_at_each_point_as_a_stated_one(spec):
    """Sixteen ranks leave a node of eight chips."""
    rows = "sweep shard.attention_data in [8, 16]; show wider = high(decode_step); show nominal = decode_step"
    text = f"deployment it : known {{ {WIDE}1 }}\ndeployment gathers : it {{ shard.expert = 1 }}\n"
    within, between = spec(f"{text}table all of gathers {{ {rows} }}").compile(only="all").tables["all"]
    assert [math.log(row["wider"] / row["nominal"]) for row in (within, between)] == approx([0, 0.2], abs=1e-3)


STAGES = "shard { tensor = 4, pipeline = 2 }"
DRAFTS = "speculative : eagle { lookahead = 2, acceptance = 0.7 }"
SLICED = WIDE.replace("expert = 16", "expert = 1").replace("16", "8") + "1, engine.gathers_tokens = "
MEASURED = math.log(1.25)


@pytest.mark.parametrize(
    ("members", "widths", "gap"),
    [
        (STAGES, (MEASURED, 0.12), "a pipeline on other chips than PCIe cards"),
        (f"{STAGES}, chip.link.nvlink.topology = pcie", (MEASURED,), None),
        (f"{STAGES}, {DRAFTS}", (MEASURED, 0.12, 0.2), "a pipeline with drafts"),
        (f'{STAGES}, engine.evidence.kinds = "a pipeline on other chips than PCIe cards"', (MEASURED,), None),
        (f"{SLICED}true", (0.12,), "DP attention without expert parallelism"),
        (f"{SLICED}false", (), None),
    ],
)
def test_a_layout_that_no_run_had_widens_the_interval(compiled, members, widths, gap):
    results = compiled(members)
    assert step_width(results) == approx(math.hypot(*widths), abs=1e-3)
    assert [gap in note for note in interval_notes(results)] == [True] * bool(gap)


def test_each_point_has_the_gaps_of_its_own_layout(spec):
    rows = "sweep shard.pipeline in [1, 2]; sweep speculative.lookahead in [0, 2]\n"
    rows += "show wider = high(decode_step); show nominal = decode_step"
    text = f"deployment it : known {{ {STAGES}, {DRAFTS} }}\ntable all of it {{ {rows} }}"
    widths = [math.log(row["wider"] / row["nominal"]) for row in spec(text).compile(only="all").tables["all"]]
    assert widths == approx([MEASURED, MEASURED, math.hypot(MEASURED, 0.12), math.hypot(MEASURED, 0.12, 0.2)])


def test_the_fast_end_has_all_to_alls_between_nodes_at_the_networks_full_rate(compiled):
    slow, full = compiled(f"{WIDE}4"), compiled(f"{WIDE}1")
    ends = full.deployments["it"]["decode_step"], slow.deployments["it"]["decode_step"]
    assert slow.intervals["it"]["decode_step"] == approx(ends)
    assert [any("take 4 times" in note for note in results.notes) for results in (slow, full)] == [True, False]
    assert "all-to-alls between nodes" in interval_notes(full)[0]


@pytest.mark.parametrize("factor", [1, 4])
def test_all_to_alls_within_a_node_are_in_no_such_doubt(compiled, factor):
    results = compiled(f"{WIDE}{factor}".replace("16", "8"))
    assert (step_width(results), [note for note in results.notes if "all-to-all" in note]) == (approx(0), [])


def test_a_typical_acceptance_widens_the_interval(compiled):
    typical, stated = compiled(EAGLE), compiled(f"{EAGLE}, speculative.accepted_length = 2")
    assert step_width(typical) > step_width(stated) == approx(math.log(1.25))
    assert [any("typical" in note for note in results.notes) for results in (typical, stated)] == [True, False]


def test_only_a_typical_acceptance_leaves_the_tokens_of_a_step_in_doubt(compiled):
    drafts = 0.85 * (0.825 + 0.825**2 * 0.949)  # The engine's `acceptance_factor` of two typical drafts.
    assert compiled(EAGLE).intervals["it"]["tokens_per_step"] == approx((1 + 0.62 * drafts, 1 + 1.2 * drafts))
    assert compiled(f"{EAGLE}, speculative.accepted_length = 2").intervals["it"]["tokens_per_step"] == (2, 2)


@pytest.mark.parametrize(
    ("members", "why"),
    [
        (f"chip : {OWN_CHIP}", "no measurements stand behind the chip"),
        (f"serve : disaggregated {{ prefill {{ chip : {OWN_CHIP} }} }}", "no measurements stand behind the chip"),
        ("engine = gpu_engine", "behind the engine `gpu_engine`"),
        ("engine = ideal", "`ideal` gives a bound that no real server reaches"),
        ("engine.ideal = true", "`tried` gives a bound that no real server reaches"),
    ],
)
def test_without_runs_there_is_no_interval(compiled, members, why):
    results = compiled(members)
    assert (results.intervals["it"], results.errors["it"]) == (None, None)
    assert why in interval_notes(results)[0]


def test_evidence_without_regimes_gives_a_symmetric_interval(compiled):
    """One normal error in ten exceeds 1.645 deviations, and one in five 1.282."""
    results = compiled('engine : gpu_engine { evidence { runs = 9, chips = "h100_sxm", tpot_p90 = 20 % } }')
    low, high = results.intervals["it"]["decode_step"]
    assert high / low == approx(1.2 ** (2 * 1.282 / 1.645))


def test_runs_that_all_beat_their_predictions_still_leave_room_above(compiled):
    results = compiled("engine.evidence.regime.dense { step_low = 0.729, step_high = 1 }")
    assert step_width(results) == approx(-math.log(0.9))


@pytest.mark.parametrize(("load", "own"), [("workload.rounds = 10", 20), ("", 3)])
def test_only_a_benchmark_with_a_first_round_has_the_doubt_of_its_stalls(compiled, load, own):
    """Step times are made certain, which leaves TTFT's own doubt: that of its regime, or the `dense` one's."""
    regime = "engine.evidence.regime.speculative { step_low = 1, step_high = 1, ttft_low = 0.5, ttft_high = 20\n"
    regime += "throughput_low = 0.5, throughput_high = 1 }"  # Such stalls cost throughput, by Little's law.
    results = compiled(f"{EAGLE}, speculative.accepted_length = 2, {regime}, workload.concurrency = 8\n{load}")
    assert results.intervals["it"]["ttft"][1] == approx(own * results.deployments["it"]["ttft"])


@pytest.mark.parametrize(("load", "own"), [("workload.rounds = 1", 20), ("workload.rounds = 2", 1.5), ("", 1.5)])
def test_only_a_single_rounds_slowest_tokens_are_more_in_doubt_than_under_open_arrivals(compiled, load, own):
    dense = "engine.evidence.regime.dense { step_low = 1, step_high = 1, tpot_p99_low = 1, tpot_p99_high = 20 }"
    steady = "engine.evidence.regime.open_loop { tpot_p99_low = 1, tpot_p99_high = 1.5 }"
    results = compiled(f"{dense}, {steady}, workload.concurrency = 8\n{load}")
    assert results.intervals["it"]["tpot_p99"][1] == approx(own * results.deployments["it"]["tpot_p99"])


@pytest.mark.parametrize(
    ("members", "is_new"),
    [
        ("chip.memory.hbm.bandwidth = 5 TB/s", True),
        ("chip.compute.bf16 = 2 PFLOP/s", True),
        ("chip { memory host { capacity = 1 TB, bandwidth = 50 GB/s } }", False),
    ],
)
def test_a_measured_chips_name_does_not_vouch_for_other_speeds(compiled, members, is_new):
    named = 'chip.evidence.chips = "card", engine.evidence.chips = "card"'
    results = compiled(f"{named}, {members}")
    assert step_width(results) == approx(math.hypot(math.log(1.25), 0.07 * is_new))
    assert ["`card` at these speeds" in note for note in interval_notes(results)] == [True] * is_new


def test_a_subclass_in_a_plugin_does_not_inherit_its_bases_runs():
    @kind("reordered")
    class Reordered(Continuous):
        """Another order."""

    plugin = types.ModuleType("reordered")
    plugin.infer_kinds = hook(lambda: [Reordered])
    results = infer.loads(f"{DENSE}deployment it : base {{ serve : reordered {{ }} }}", plugins=[plugin]).compile()
    assert "`serve : reordered`" in interval_notes(results)[0]


def test_a_deployment_that_takes_escalations_has_its_own_doubt_and_its_own_calibration(spec):
    """The factor of 2 is that of any model on `tried`. It applies once to each of the two deployments."""
    results = spec("""
        chip slow : card { evidence.setup own { engine = "tried", factors.slowdown = 2 } }
        deployment larger : known { chip = slow }
        deployment alone : larger { agent { } }
        deployment it : alone { agent.escalation { to = larger, share = 1, success = 1 } }
    """).compile(only=["larger", "alone", "it"])
    assert results.intervals["it"]["tpot"] == approx(results.intervals["alone"]["tpot"])
    assert results.deployments["it"]["task_time"] == approx(2 * results.deployments["larger"]["latency"])
    costs = [results.intervals[name]["request_cost"][1] for name in ("alone", "larger")]
    assert results.intervals["it"]["task_cost"][1] == approx(sum(costs))


@pytest.mark.parametrize(("header", "is_stale"), [("# Written by `infer calibrate` from 4 runs.", True), ("", False)])
def test_a_calibration_of_release_0_1_is_in_doubt_and_says_so(header, is_stale):
    evidence = 'evidence { runs = 4, chips = "h100_sxm", regime dense { step_low = 0.8, step_high = 1.25 } }'
    fitted = f"{header}\nchip h100_sxm : h100_sxm {{ engine = vllm, evidence.step_widening = 1 }}\n"
    results = infer.loads(f"{fitted}engine vllm : vllm {{ {evidence} }}{DENSE}deployment it : base {{ }}").compile()
    assert step_width(results) == approx(math.hypot(math.log(1.25), 0.2 * is_stale))
    assert any("`infer calibrate` on them again" in note for note in results.notes) == is_stale


@pytest.mark.parametrize(("load", "more"), [("serve.batch = 1", 0), ("workload.concurrency = 1", 0), ("", 0.7)])
def test_one_users_speeds_vouch_for_neither_batches_nor_ttft(compiled, load, more):
    lone = 'engine : gpu_engine { evidence { runs = 9, chips = "h100_sxm", largest_batch = 1, tpot_p90 = 20 % } }'
    results = compiled(f"{lone}, {load}")
    assert step_width(results) == approx(math.hypot(math.log(1.2) * 1.282 / 1.645, more))
    assert results.intervals["it"]["ttft_p99"][1] > math.exp(0.7) * results.deployments["it"]["ttft_p99"]
    assert "the TTFT of" in interval_notes(results)[0]
    assert ("at a batch above 1" in interval_notes(results)[0]) == bool(more)


def test_a_tpu_has_an_interval_with_its_default_engine():
    results = infer.loads(f"{DENSE}deployment it : base {{ chip = tpu_v6e }}").compile(only="it")
    assert step_width(results) > math.log(1.33) * 1.282 / 1.645
