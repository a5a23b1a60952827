import pytest

import infer
from infer.compiler.questions.explanations.breakdown import breakdown, padding_notes
from infer.compiler.runtime.evaluated import Points
from infer.dsl.resolution.points import Point
from support import DENSE

SPLIT = """
deployment it : base {
  chip : h100_sxm { memory host { capacity = 256 GB, bandwidth = 64 GB/s } }
  engine = ideal
  shard.tensor = 1
  place.weights = [hbm, host]
  serve : disaggregated { batch = 4, prefill { chip = h200_sxm, shard.tensor = 4, chunk = 500 } }
}
"""


@pytest.fixture(scope="module")
def parts():
    """Not the whole explanation, which would compile this structure's gradients too."""
    spec = infer.loads(DENSE + SPLIT)
    return breakdown(Points(spec._document.node(spec._subject("it")[1])))


def test_the_prefill_step_runs_on_the_prefill_pool(parts):
    """By hand: 500 tokens through 80 layers of three 8192 x 28672 matrices, on 4 chips."""
    slowest = parts[1].operations[0]
    assert (slowest.name, slowest.time) == ("feed-forward", pytest.approx(1000 * 80 * 3 * 8192 * 28672 / 4 / 989e12))


def test_spilled_weights_show_in_their_tier(parts):
    hbm, host = parts[2]
    assert hbm.weights + host.weights == pytest.approx(2 * 70_553_706_496)
    assert (hbm.kv_cache, host.kv_cache) == (pytest.approx(4 * 1500 * 327_680), 0)
    assert hbm.free == pytest.approx(0, abs=1e3)
    assert (host.name, host.free) == ("host", pytest.approx(256e9 - host.weights))


def test_an_agents_prefill_is_that_of_its_middle_step():
    """Five steps grow a prompt of 1,000 tokens to 3,000."""
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ agent {{ steps = 5, growth = 500 }} }}")
    _, prefill, _ = breakdown(Points(spec._document.node(Point(spec._document.find("it", "deployment")))))
    assert prefill.prompt_tokens == 2000


@pytest.mark.parametrize(("batch", "idle_rows", "is_noted"), [(128, 0, False), (128, 1000, True), (2048, 1000, False)])
def test_compute_that_is_only_padding_is_noted(batch, idle_rows, is_noted):
    """An H100's ridge is 989 / 3.35 = 295 rows in 16 bits, so 128 wait for memory unless tiles add to them."""
    members = f"workload {{ input = 10, output = 10 }}, serve.batch = {batch}, chip.idle_rows = {idle_rows}"
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}")
    notes = padding_notes(Points(spec._document.node(spec._subject("it")[1])))
    assert ["`feed-forward` would be memory-bound" in note for note in notes] == [True] * is_noted
