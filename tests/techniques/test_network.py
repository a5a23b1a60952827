import pytest

WAITED = ("ttft", "ttft_p99", "latency")


@pytest.mark.parametrize(("persistent", "delay"), [("false", 0.2), ("true", 0.05)])
def test_it_delays_the_user_and_changes_nothing_else(under_arrivals, persistent, delay):
    near = under_arrivals()
    far = under_arrivals(f"network {{ round_trip = 50 ms, handshake = 150 ms, persistent = {persistent} }}")
    assert far == pytest.approx({**near, **{name: near[name] + delay for name in WAITED}})


def test_it_delays_every_step_of_an_agent(under_arrivals):
    near, far = (under_arrivals(f"network.round_trip = {delay} s, agent.steps = 10") for delay in (0, 1))
    assert far["task_time"] - near["task_time"] == pytest.approx(10)
