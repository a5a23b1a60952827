"""The notes and error bars that say how far to trust a deployment."""

import pytest
from interpreter import points_of

import infer
from infer.compiler.questions.error_estimates import doubts, error_bars
from support import DENSE

EVIDENCE = """
engine tried : gpu_engine {
  evidence { runs = 9, chips = "h100_sxm", left_out = "models", tpot = 5 %, tpot_p90 = 20 %, ttft = 30 % }
}
chip cousin : h100_sxm { evidence { runs = 9, chips = "h100_sxm, h200_sxm" } }
chip own : gpu { compute { bf16 = 1 PFLOP/s }, memory hbm { capacity = 80 GB, bandwidth = 3 TB/s } }
deployment known : base { engine = tried }
"""
BARS = (
    "Median (and 90th percentile) error on 9 runs of `tried`, with models left out of the fit in turn: tpot 5% (20%)."
)


def node(members):
    return points_of(f"{DENSE}{EVIDENCE}deployment it : known {{ {members} }}").node


@pytest.mark.parametrize(
    ("members", "has_bars", "note"),
    [
        ("", True, None),
        ("chip = b200", True, "`tried` was not measured on `b200`."),
        (
            "chip = cousin",
            True,
            "`cousin` has no measurements of its own: it has the coefficients of h100_sxm, h200_sxm.",
        ),
        ("chip = own", False, "No measurements stand behind the chip `own`: it has the defaults of its kind."),
        ("engine = gpu_engine", False, "No measurements stand behind the engine `gpu_engine`."),
        ("engine = ideal", False, "`ideal` gives a bound that no real server reaches, not a prediction."),
        ("engine.ideal = true", False, "`tried` gives a bound that no real server reaches, not a prediction."),
    ],
)
def test_what_stands_behind_a_chip_and_an_engine(members, has_bars, note):
    assert list(doubts(node(members))) == [BARS] * has_bars + [note] * (note is not None)
    assert error_bars(node(members)) == ({"tpot": {"median": 0.05, "p90": 0.2}} if has_bars else None)


@pytest.mark.parametrize(
    ("members", "unmeasured"),
    [
        ("speculative : mtp { lookahead = 1, acceptance = 0.8 }", "`speculative : mtp`"),
        ("serve : disaggregated { batch = 8 }", "`serve : disaggregated`"),
        ("workload.rate = 1 req/s, shard.context = 2", "open arrivals, `shard.context`"),
        ("place.weights = hbm", "`place`"),
    ],
)
def test_what_no_fitted_run_had_is_named(members, unmeasured):
    assert f"No fitted measurements stand behind {unmeasured}, so the error may be larger." in doubts(node(members))


def test_a_prefill_pool_on_an_unmeasured_chip_has_no_error_bars():
    assert error_bars(node("serve : disaggregated { prefill.chip = own }")) is None


def test_results_carry_the_bars_and_each_note_once():
    results = infer.loads(f"{DENSE}{EVIDENCE}deployment bound : base {{ engine = ideal }}").compile()
    assert results.errors["known"] == {"tpot": {"median": 0.05, "p90": 0.2}}
    assert results.errors["bound"] is None
    assert all(0 < bar["median"] < bar["p90"] for bar in results.errors["base"].values())
    assert f"known: {BARS}" in results.notes
    assert results.notes.count("No load is stated, so throughput and cost assume full use.") == 1
