"""A calibration that release 0.1 wrote does not count a cost twice."""

import pytest
from pytest import approx

import infer
from support import ROOT

FIXTURES = ROOT / "tests" / "release" / "fixtures"
OLD = (FIXTURES / "calibrated.infer").read_text(encoding="utf-8")
RUN = """
deployment run {
  model = llama_3_1_70b, chip = h100_sxm, engine = vllm, shard.tensor = 8
  workload { input = 1000, output = 500, concurrency = 64 }
}
"""


def holds(text):
    return all(assertion.holds for assertion in infer.loads(text).compile().asserts)


@pytest.mark.parametrize("text", [OLD, OLD.partition("\n")[2]], ids=["as written", "without its first line"])
def test_it_meets_its_own_runs(text):
    """Release 0.1 was within 5% of each."""
    results = infer.loads(f"{text}{RUN}table runs {{ sweep workload.concurrency in [1, 4, 16, 64] }}").compile()
    assert [row["tpot"] for row in results.tables["runs"].rows] == approx([0.011, 0.012, 0.0145, 0.021], rel=0.07)
    assert any("Release 0.1 fitted `vllm`" in note for note in results.notes)


def test_its_chip_is_in_doubt_under_another_engine():
    results = infer.loads(OLD + RUN.replace("vllm", "sglang")).compile()
    assert any("Release 0.1 fitted `h100_sxm`" in note for note in results.notes)


def test_it_inherits_the_terms_that_it_never_absorbed():
    assert holds(f"{OLD}{RUN}assert run.engine.collective_delay == 0 s and run.engine.handoff_time > 0 s")


def test_its_attention_factor_stands_for_a_tpus_blocks():
    assert holds(f"{OLD}{RUN.replace('h100_sxm', 'tpu_v6e')}assert run.engine.attention_block == 0")


@pytest.mark.parametrize("edit", [("  softness = 94.77 %", ""), ("  softness", "  port_overhead = 0\n  softness")])
def test_any_other_block_inherits_all(edit):
    assert holds(f"{OLD.replace(*edit)}{RUN}assert run.chip.group_softness > 0")


def test_a_fit_on_top_of_it_keeps_those_terms_off():
    again = infer.calibrate(FIXTURES / "runs.csv", spec=FIXTURES / "calibrated.infer", leave_out=())
    assert holds(f"{again.text}{RUN}assert run.chip.group_softness == 0 and near(run.tpot, 21 ms, 7 %)")
