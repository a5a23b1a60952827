"""Why a deployment cannot run. The figures are by hand; Llama 3.1 70B caches 327,680 B a token."""

import pytest
from interpreter import evaluated, interpreted, points_of

from infer.compiler.metrics.declared import METRICS
from support import DENSE, variant

ROOM = "engine = ideal, chip.memory.hbm.capacity = 20 GB"  # Its weights take 17.6 GB of that.
DRAFT = "speculative : draft { model = llama_3_2_1b, lookahead = 3, acceptance = 0.8 }"
HOST = "chip.memory.host { capacity = 1 GB, bandwidth = 64 GB/s }, prefix_cache { tier = host }"
SPLIT = "serve : disaggregated { batch = 16, prefill { chip = h200_sxm, shard.tensor = 8 } }"
EXPERTS = "model = mixtral_8x7b, shard { attention_data = 2, expert = 16 }"


def check(found, reason):
    assert found["fits"] is False
    assert reason in found["why"]
    assert [found[name] for name in ("ttft", "tpot", "throughput", "cost", "bound")] == [None] * 5
    assert found["parameters"] > 0 and found["weight_memory"] > 0


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ("workload.input = 200_000", "a request of 200,500 tok is longer than the model's context of 131,072 tok"),
        ("workload { input = 100_000, spread = 50 % }", "a request of 150,750 tok"),
        ("shard.expert = 3", "shard.expert = 3 does not divide tensor * attention_data = 8"),
        ("shard.context = 3", "shard.context = 3 does not divide shard.tensor = 8"),
        ("shard.tensor = 6", "shard.tensor = 6 does not divide the 64 attention heads"),
        ("model.layers.decoder.attention { heads = 48, kv_heads = 6 }", "8 neither divides nor is a multiple of the 6"),
        ("shard.pipeline = 81", "shard.pipeline = 81 is more stages than the model's 80 layers"),
        ("chip.link.scale_out.span = 16, shard.pipeline = 3", "a replica of 24 chips is wider than the 16"),
        (f"{ROOM}, shard.tensor = 1", "each chip needs 141 GB for weights"),
        (
            f"{ROOM}, workload.input = 99_500",
            "100,000 tok needs 4.10 GB of KV cache on a chip, and the weights leave 2.36 GB",
        ),
        (
            f"{ROOM}, serve.batch = 100",
            "needs 6.14 GB of KV cache on a chip, and the weights leave 2.36 GB; lower `serve.batch` to 38",
        ),
        ("serve.chunk = 8", "decoding alone passes 16 tok in a step, and `serve.chunk` is 8 tok"),
    ],
)
def test_reasons_of_the_core(members, reason):
    check(variant(members), reason)


def test_the_batch_that_a_reason_advises_is_the_largest_that_fits():
    assert [variant(f"{ROOM}, serve.batch = {batch}")["fits"] for batch in (38, 39)] == [True, False]


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ("workload.rate = 1000 req/s", "requests arrive at 1,000 req/s, and it finishes at most"),
        (EXPERTS, "shard.expert = 16 is more than the 8 experts"),
        (f"{DRAFT}, speculative.model.context = 1024", "1,500 tok is longer than the drafter's context of 1,024 tok"),
        (f"{DRAFT}, shard.tensor = 64", "drafter: shard.tensor = 64 does not divide the 32 attention heads"),
        (f"{HOST}, workload {{ input = 60_000, cached = 50 % }}", "one prefix needs 1.23 GB on a chip"),
        (f"{HOST}, {SPLIT}", "prefill pool: prefixes are in memory tier 2, and its chip has only 1"),
        (f"{HOST}, {SPLIT.replace('= 8', '= 1')}", "prefill pool: each chip needs 141 GB for weights"),
    ],
)
def test_reasons_of_plugins(members, reason):
    check(interpreted(f"{DENSE}deployment it : base {{ {members} }}"), reason)


def test_a_drafter_that_is_off_sets_no_limit():
    off = "shard.tensor = 64, speculative { lookahead = 0, model.context = 1024 }"
    assert interpreted(f"{DENSE}deployment drafted : base {{ {DRAFT} }}\ndeployment it : drafted {{ {off} }}")["fits"]


def test_figures_too_extreme_to_compute():
    found = evaluated(points_of(DENSE, "base"))
    found.rows[found.outputs.metrics.index("ttft")] = float("inf")
    check(found.metrics(METRICS), "too extreme to compute")


@pytest.mark.parametrize(
    ("serve", "advice"),
    [
        ("serve : static { batch = %d }", "or shard over more chips"),
        ("serve.batch = %d", "state `workload.concurrency` or `workload.rate`, under which it is only a cap"),
    ],
)
def test_a_huge_batch_is_not_blamed_on_the_weights(serve, advice):
    """Its logits alone would fill the chip."""

    def found(batch):
        return interpreted(f"{DENSE}deployment it : base {{ {serve % batch} }}")

    why = found(10**9)["why"]
    assert why.startswith("a batch of 1,000,000,000 needs") and why.endswith(advice)
    advised = int(why.partition("`serve.batch` to ")[2].split()[0].replace(",", ""))
    assert found(advised)["fits"] and not found(1.1 * advised)["fits"]
