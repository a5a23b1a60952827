"""More load, a longer prompt or a slower chip never helps, and a small change of one makes no large jump."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import infer

SETUPS = st.fixed_dictionaries(
    {
        "layout": st.sampled_from(
            ["tensor = 2", "pipeline = 4", "tensor = 2, pipeline = 3", "attention_data = 4, expert = 4"]
        ),
        "input": st.sampled_from([200, 1500, 9000]),
        "output": st.sampled_from([16, 100, 800]),
        "lengths": st.sampled_from(["spread = 0.2", "input_sigma = 0.8, output_sigma = 0.5, max_length = 30_000"]),
        "serve": st.sampled_from(
            ["batch = 16, chunk = 8192", "batch = 256, chunk = 512", "batch = 1024, chunk = 2048"]
        ),
        "mixes": st.sampled_from(["true", "false"]),
    }
)
STARVED = {
    "layout": "tensor = 2",
    "input": 200,
    "output": 16,
    "lengths": "spread = 0.2",
    "serve": "batch = 1024, chunk = 2048",
    "mixes": "false",
}
"""From 65 to 85% of its capacity the simulator's `tpot` falls from 391 to 320 ms."""
# A delay for other ranks' prompts really is shorter under more load, so it is off.
SPEC = """
deployment it {{
  model = qwen3_30b_a3b, chip = h200_sxm, engine {{ mixes_prefill = {mixes}, rank_alignment = 0 }}
  workload {{ input = {input}, output = {output}, {lengths}, {load} }}, shard {{ {layout} }}
  serve : {policy} {{ {serve} }}
}}
table along of it {{ sweep {field} in [{values}], show [ttft, tpot, latency, running, utilization] }}
"""
SLIP = 0.01
"""The closed forms are iterations of a fixed length, and may fall back by this share."""


def along(setup, load, field, values, policy="continuous"):
    text = SPEC.format(**setup, load=load, field=field, values=", ".join(values), policy=policy)
    table = infer.loads(text).compile(only="along").tables["along"].to_pandas()
    return table[["ttft", "tpot", "latency", "running", "utilization"]].dropna().astype(float)


def capacity(setup, policy="continuous"):
    return 1e-3 / along(setup, "rate = 1 req/s", "workload.rate", ["0.001 req/s"], policy).utilization.iloc[0]


def assert_rises_smoothly(values, most):
    """`most` is the largest factor from one point to the next."""
    values = np.asarray(values)
    assert (values >= (1 - SLIP) * np.maximum.accumulate(values)).all(), values
    assert (values[1:] < most * values[:-1]).all(), values


@pytest.mark.parametrize("policy", ["continuous", "disaggregated"])
@settings(max_examples=20)
@given(setup=SETUPS)
@example(setup=STARVED)
def test_more_requests_a_second(setup, policy):
    rates = (f"{rate:.9f} req/s" for rate in np.linspace(0.02, 0.85, 80) * capacity(setup, policy))
    found = along(setup, "rate = 1 req/s", "workload.rate", rates, policy)
    assert len(found) == 80
    # Where prefills go first, decoding waits for a step in which no prompt arrives, and so slows exponentially.
    if setup["mixes"] == "false" and policy == "continuous":
        # Once that has taken the slots, a request's stay is their number over the rate, and falls. The batch does not.
        starved = found.running.cummax() > 0.8 * int(setup["serve"].split()[2].rstrip(","))
        assert_rises_smoothly(found.running[starved], 1.5)
        assert_rises_smoothly(found.tpot[~starved], 1.5)
    else:
        assert_rises_smoothly(found.tpot, 1.3 if setup["mixes"] == "true" else 1.5)
    assert_rises_smoothly(found.ttft, 1.5)


@settings(max_examples=20)
@given(setup=SETUPS)
def test_more_clients(setup):
    counts = sorted({round(count) for count in np.geomspace(4, 2000, 50)})
    found = along(setup, "concurrency = 1", "workload.concurrency", map(str, counts))
    assert_rises_smoothly(found.latency, 1.3)


@settings(max_examples=30)
@given(setup=SETUPS, is_open=st.booleans())
def test_a_longer_prompt(setup, is_open):
    load = f"rate = {0.25 * capacity(setup):.9f} req/s" if is_open else "concurrency = 12"
    found = along(setup, load, "workload.input", (f"{x * setup['input']:.5f}" for x in np.geomspace(0.5, 2, 70)))
    assert_rises_smoothly(found.latency, 1.25)


@settings(max_examples=30)
@given(setup=SETUPS, is_open=st.booleans())
def test_a_slower_chip(setup, is_open):
    load = f"rate = {0.4 * capacity(setup):.9f} req/s" if is_open else "concurrency = 40"
    found = along(setup, load, "engine.slowdown", (f"{factor:.6f}" for factor in np.geomspace(0.5, 2, 70)))
    assert_rises_smoothly(found.tpot, 1.2)
    assert_rises_smoothly(found.ttft, 1.3)
