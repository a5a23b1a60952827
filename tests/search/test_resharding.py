"""Separate pools of an MoE that overflows a node, where hardly a point in a thousand starts."""

import pytest

import infer
from infer._api.planning.request import Request
from infer._api.planning.writing import Traits, deployments, searches

RANKS = "shard {{ attention_data = {0}, expert = {0}, pipeline = {1} }}"


@pytest.mark.parametrize(
    ("chip", "engine", "decode", "prefill", "chips"),
    [("h100_sxm", "vllm", (32, 1), (1, 16), 48), ("h200_sxm", "sglang", (8, 3), (4, 3), 36)],
)
def test_local_search_does_as_well_as_a_stated_layout(chip, engine, decode, prefill, chips):
    job = {"input": 4000, "output": 1000, "rate": 10, "ttft": "2 s", "tpot": "52 ms", "max_chips": 64}
    request = Request.of("kimi_k2", chip=chip, engine=engine, **job)
    text = deployments(request, None) + searches(request, chip, Traits(True, True, True, 16, True))
    text += f"deployment stated : two_pools {{ {RANKS.format(*decode)}, serve.prefill.{RANKS.format(*prefill)} }}"
    results = infer.loads(text).compile(only=["stated", "disaggregated"], method="local")
    stated = results.deployments["stated"]
    assert stated["chips"] == chips and stated["tpot"] <= 0.052 and stated["ttft"] <= 2
    assert results.searches["disaggregated"].points[0].metrics["chips"] <= chips
