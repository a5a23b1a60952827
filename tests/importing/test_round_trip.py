"""Export and then import. The expected values are those of the deployment that was exported."""

import itertools
import random

import pytest

import infer

FORMS = {
    "vllm": ("script", "kubernetes", "dynamo", "llm-d"),
    "sglang": ("script", "kubernetes", "dynamo", "llm-d"),
    "trtllm": ("script", "kubernetes", "dynamo"),
}
SHARD = ("tensor", "attention_data", "pipeline", "expert", "replicas")
FIELDS = [
    *(f"{pool}shard.{name}" for pool in ("", "serve.prefill.") for name in SHARD),
    *("serve.batch", "serve.chunk", "serve.prefill.chunk", "speculative.lookahead"),
    *(f"quantization.{role}.bits" for role in ("weights", "attention", "experts", "kv_cache")),
]


def deployment(engine, form, shape, draw):
    """A script starts one replica, and only Dynamo starts TensorRT-LLM across hosts."""

    def shard():
        replicas = 1 if form == "script" else draw.randint(1, 3)
        if shape == "dense":
            return (
                f"shard {{ tensor = {draw.choice([2, 4])}, pipeline = {draw.choice([1, 2])}, replicas = {replicas} }}"
            )
        chips = 8 if (engine, form) == ("trtllm", "kubernetes") else draw.choice([8, 16])
        ranks = draw.choice([1, chips] if engine == "trtllm" else [1, chips // 2, chips])
        return (
            f"shard {{ tensor = {chips // ranks}, attention_data = {ranks}, expert = {chips}, replicas = {replicas} }}"
        )

    def pool():
        return f"chunk = {draw.choice([2048, 4096])}, memory_fraction = {draw.randint(88, 94)} %"

    weights = "weights = fp8, " if shape == "dense" and engine != "trtllm" and draw.random() < 0.5 else ""
    serve = f"batch = {16 * draw.randint(1, 4)}, {pool()}"
    prefill = f"prefill {{ engine = {engine}, {pool()}, {shard()} }}"
    return f"""deployment it {{
      model = {"llama_3_1_70b" if shape == "dense" else "deepseek_v3"}
      chip = {draw.choice(["h200_sxm", "b200"])}
      engine = {engine}
      workload {{ input = 1000, output = 200, concurrency = 16 }}
      {shard()}
      {f"serve {{ {serve} }}" if shape == "dense" else f"serve : disaggregated {{ {serve}, {prefill} }}"}
      quantization {{ {weights}kv_cache = {draw.choice(["bf16", "fp8"])} }}
      {"" if shape == "dense" else f"speculative : mtp {{ lookahead = {draw.randint(1, 3)} }}"}
    }}"""


def facts(spec):
    node = spec._document.node(spec._context().point("it"))
    return {path: node.at(path) for path in FIELDS} | {
        name: node.at(name).label for name in ("model", "chip", "engine")
    }


CASES = [(engine, form) for engine, forms in FORMS.items() for form in forms]


@pytest.mark.parametrize(("case", "shape"), list(itertools.product(CASES, ["dense", "pools"])), ids=str)
def test_export_and_import_give_the_same_deployment(imported, case, shape, seed=0):
    engine, form = case
    before = infer.loads(deployment(engine, form, shape, random.Random(f"{case} {shape} {seed}")))
    chip = facts(before)["chip"] if form == "script" else None
    result = imported(before.export("it", to=engine, form=form), "--name=it", "--concurrency=16", chip=chip)
    assert result.exit_code == 0, result.stderr
    after = infer.loads(result.stdout)
    assert facts(after) == facts(before)
    planned, found = (spec.compile().deployments["it"]["kv_capacity"] for spec in (before, after))
    assert found == pytest.approx(planned, rel=0.002)  # A fraction is exported to four decimals.
