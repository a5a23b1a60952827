import pytest


@pytest.mark.parametrize(("cap", "is_noted"), [(500, True), (1100, True), (4000, False)])
def test_a_cap_below_the_mean_request_gets_a_note(compiled, cap, is_noted):
    lengths = f"input = 1000, output = 200, input_sigma = 0.5, max_length = {cap}"
    result = compiled(f"deployment capped : base {{ workload {{ {lengths} }} }}", "--format", "json")
    assert (result.exit_code, "below the mean request of 1,200" in result.stdout) == (0, is_noted)
