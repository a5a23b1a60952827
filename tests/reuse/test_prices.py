"""By hand: a token of Llama 3.1 8B takes 13.96 GFLOP in its layers' GEMMs, and 524 kFLOP for each token before it."""

import pytest

from support import variant

GEMMS, ATTENTION = 2 * 32 * (4096 * (2 * 4096 + 2 * 1024) + 3 * 4096 * 14336), 32 * 4 * 4096
BASE = """
deployment base {
  model = llama_3_1_8b
  chip = h200_sxm
  workload { input = 20_000, output = 500, cached = 75 %, rate = 0.5 req/s }
}
"""


@pytest.mark.parametrize(
    ("members", "hit"), [("", 0.75), ("workload.cached = 0", 0.0), ("serve : disaggregated { }", 0.75)]
)
def test_a_hit_bears_what_attending_to_it_adds(members, hit):
    found = variant(members, BASE)
    attending = ATTENTION * 20_000 / 2
    assert found["hit_rate"] == pytest.approx(hit)
    assert found["cached_cost"] / found["uncached_cost"] == pytest.approx(
        (1 - hit) * attending / (GEMMS + attending), rel=0.02
    )
    assert hit * found["cached_cost"] + (1 - hit) * found["uncached_cost"] == pytest.approx(found["input_cost"])


def test_loading_makes_a_hit_dearer():
    tier = "chip.memory.host {{ capacity = 1 TB, bandwidth = {} GB/s }}, prefix_cache {{ tier = host }}"
    slow, fast = (variant(tier.format(bandwidth), BASE) for bandwidth in (5, 500))
    assert slow["cached_cost"] > 3 * fast["cached_cost"]


def test_the_step_of_a_prompt_that_hits_whole_is_not_charged_to_its_last_token():
    """One client's prompt then takes one decode step, beside 20,000 tokens at half of 989 TFLOP/s without a cache."""
    alone = "workload { rate = none, concurrency = 1, cached = "
    hitting, missing = (variant(f"{alone}{cached} }}", BASE) for cached in ("100 %", "0"))
    whole = 20_000 * (GEMMS + ATTENTION * 20_000 / 2) / (989e12 / 2)
    assert hitting["cached_cost"] / hitting["uncached_cost"] == pytest.approx(hitting["decode_step"] / whole, rel=0.02)
    assert 0.5 < hitting["uncached_cost"] / missing["uncached_cost"] < 2
