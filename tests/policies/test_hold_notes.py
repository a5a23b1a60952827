"""A hold is an option of the engines, so figures that depend on it say so."""

import pytest

import infer

RANKS = """deployment base {{
  model = qwen3_30b_a3b, chip = h200_sxm, engine = sglang, shard {{ attention_data = 8, expert = 8 }}
  speculative : eagle {{ lookahead = 2, acceptance = 80 % }}, workload {{ input = 2000, output = 400, rate = 6 req/s }}
}}
deployment it : base {{ {} }}"""
HOLDS = "holds each prefill"


def compiled(members):
    return infer.loads(RANKS.format(members)).compile(only="it")


def test_the_note_gives_the_figures_of_a_server_without_the_hold():
    held, unheld = compiled(""), compiled("engine.rank_alignment = 0")
    tpot, ttft = (unheld.deployments["it"][name] / held.deployments["it"][name] for name in ("tpot", "ttft"))
    assert tpot > 1.25
    assert sum(f"`tpot` is {tpot:.2f} and `ttft` {ttft:.2f} times as long" in note for note in held.notes) == 1


@pytest.mark.parametrize(
    "members",
    [
        "engine.rank_alignment = 0",
        "engine = vllm",
        "engine = trtllm, workload.rate = 0.1 req/s",
        "serve : static { batch = 256 }",
    ],
)
def test_a_deployment_that_holds_nothing_has_no_note(members):
    found = compiled(members)
    assert found.deployments["it"]["fits"]
    assert not any(HOLDS in note for note in found.notes)
