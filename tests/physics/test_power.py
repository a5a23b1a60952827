"""What chips draw, for a rating of 1000 W. A step of `linear` waits for 10 ms, and computes for 0.1 ms a token."""

import pytest
from pytest import approx

DRAWS = "chip { power = 1000 W, idle_draw = 0.1, waiting_draw = 0.4, busy_draw = 0.9 }"


@pytest.mark.parametrize(
    ("in_steps", "busy", "watts"), [(0, 1, 100), (1, 0, 400), (1, 1, 900), (1, 0.5, 650), (0.5, 0.5, 375)]
)
def test_a_chip_draws_by_what_it_does(toy, in_steps, busy, watts):
    assert toy(DRAWS).chip.draw_at(in_steps, busy) == approx(watts)


def test_a_chip_throttles_at_its_rating_and_a_wafer_always_draws_it(toy):
    assert toy("chip { power = 1000 W, busy_draw = 1.3 }").chip.draw_at(1.0, 1.0) == approx(1000)
    assert toy("chip : toy_wafer { power = 1000 W }").chip.draw_at(0.0, 0.0) == approx(1000)


@pytest.mark.parametrize(("rating", "watts"), [(1400, (100, 400, 900)), (750, (100, 400, 750)), (50, (50, 50, 50))])
def test_another_rating_of_the_same_silicon_only_moves_where_it_throttles(toy, rating, watts):
    chip = toy(DRAWS.replace("power = 1000 W", f"power = {rating} W, design_power = 1000 W")).chip
    assert (chip.draw_at(0, 0), chip.draw_at(1, 0), chip.draw_at(1, 1)) == approx(watts)


def test_one_client_keeps_a_chip_busy_in_its_prefill_and_a_little_of_each_decode_step(served):
    """A request is a prefill of 20 ms, and 100 steps of 10.1 ms."""
    found = served(f"{DRAWS}, workload.concurrency = 2, shard.replicas = 2")
    watts = 2 * (400 + 500 * (20 + 100 * 0.1) / 1030)
    assert found["drawn_power"] == approx(watts, rel=1e-3)
    assert found["drawn_energy"] == approx(watts * 1.03 / (2 * 101), rel=1e-3)


def test_pools_with_hardly_any_requests_idle(served):
    found = served(f"{DRAWS}, workload.rate = 1e-6 req/s, serve : disaggregated {{ }}")
    assert found["drawn_power"] == approx(2 * 100, rel=1e-3)
