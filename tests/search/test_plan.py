import json

import pytest

import infer
from infer._api.planning.request import Request
from infer._api.planning.writing import Traits, deployments, searches
from infer._render.searches import verdict
from infer.compiler.questions.findings import Nearest, Search
from infer.dsl.text.formatter import formatted
from infer.dsl.text.source import Source
from support import run

FLAGS = {"model": "llama_3_1_70b", "chip": "h200_sxm", "input": "4k", "output": "500", "tpot": "25ms", "max-chips": "8"}
CONFIG = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}


def plan(*more, **changes):
    return run("plan", *(f"--{name}={value}" for name, value in {**FLAGS, **changes}.items()), *more)


def test_the_saved_spec_gives_the_same_and_enumeration_agrees(tmp_path):
    result = plan("--format=json", "--save", tmp_path / "plan.infer", **{"max-chips": 4})
    planned = json.loads(result.stdout)["searches"]
    again = run("compile", tmp_path / "plan.infer", "--format=json", "--method=local")
    assert (result.exit_code, list(planned)) == (0, ["aggregated", "disaggregated"])
    assert json.loads(again.stdout)["searches"] == planned
    proven = infer.load(tmp_path / "plan.infer").compile(only="aggregated", method="exhaustive").searches["aggregated"]
    assert planned["aggregated"]["points"][0]["settings"] == proven.points[0].settings


def test_python_takes_numbers_and_a_config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    found = infer.plan(tmp_path, "h100_sxm", input=1000, output=100, tpot=0.01, ttft="1 s", max_chips=2, concurrency=8)
    best = {name: search.points[0].metrics for name, search in found.results.searches.items()}
    assert found.best == min(best, key=lambda name: best[name]["cost"])
    assert all(metrics["tpot"] <= 0.01 and metrics["chips"] <= 2 for metrics in best.values())
    assert "require tpot <= 10 ms" in found.spec


def test_one_chip_is_enough_for_a_plan_and_none_is_status_1():
    assert "Best: aggregated" in plan(model="llama_3_1_8b", **{"max-chips": 1}).stdout
    result = plan(**{"max-chips": 1})
    assert (result.exit_code, result.stdout.count("no point that it tried fits")) == (1, 2)
    # One H200 cannot hold 141 GB of weights, and two read their halves in 15 ms.
    assert "Plan again with --max-chips 2." in result.stderr


def test_more_chips_are_not_advised_for_a_limit_that_none_keep_to():
    assert "no layout on up to 1,024 either" in plan(tpot="1ms").stderr


def test_a_long_ttft_that_nothing_limits_is_pointed_out():
    """The weights alone take 2 * 70e9 * 100,000 FLOPs of a prompt: 7 s at the peak of two H200s."""
    flags = ["plan", "--model=llama_3_1_70b", "--chip=h200_sxm", "--input=100k", "--output=500", "--max-chips=2"]
    assert ["any queue" in run(*flags, *more).stdout for more in ((), ("--ttft=1min",))] == [True, False]


def test_a_plan_at_its_limit_gives_its_intervals_and_says_what_a_slower_server_misses(tmp_path):
    found = json.loads(plan("--format=json", "--save", tmp_path / "plan.infer", **{"max-chips": 2}).stdout)
    stated = infer.load(tmp_path / "plan.infer").compile(only="chosen").intervals["chosen"]
    assert found["intervals"]["aggregated"]["tpot"] == pytest.approx(stated["tpot"])
    usual, safe = (plan(*flags, **{"max-chips": 2}).stdout for flags in ((), ("--safe",)))
    assert "it misses --tpot. Use --safe" in usual and "Its 80% intervals: ttft" in safe and "it misses" not in safe


@pytest.mark.parametrize("traits", [Traits(True, False, True, 16, True), Traits(False, True, False, 8, False)])
def test_the_spec_is_checked_and_formatted(traits):
    request = Request.of("deepseek_v3", chip="b200", input=10, output=10, max_chips=72, rate=5, engine="sglang")
    text = deployments(request, None) + searches(request, "b200", traits)
    infer.loads(text)
    assert formatted(Source("plan", text)) == text


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("model", "imported.infer", "is a spec"),
        ("model", "lama_3_1_70b", "did you mean `llama_3_1_70b`"),
        ("chip", "h200_sxm }", "unknown chip"),
        ("weights", "fp9", "unknown format"),
        ("tpot", "25", "as in `25ms`"),
        ("tpot", "25 GB", "as in `25ms`"),
        ("ttft", "1 s or true", "as in `1s`"),
        ("ttft", "0 s", "above zero"),
        ("input", "4,000", "a positive whole number"),
        ("output", "1.5", "a positive whole number"),
        ("max-chips", "1e9", "the limit is 100,000"),
        ("price", "b200=2", "one of the plan's chips"),
        ("price", "2 GB", "as in `2.50`"),
        ("percentile", "100", "from 50% to 99.9%"),
        ("cached", "most", "as in `90%`"),
        ("turns", "10", "needs `pause`"),
        ("speculation", "medusa", "unknown speculation"),
        ("save", __file__, "exists already"),
    ],
)
def test_a_wrong_flag_is_named(flag, value, message):
    result = plan(**{flag: value})
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(("fits", "told"), [(True, "Loosen them"), (False, "No layout fits")])
def test_looser_limits_are_advised_only_where_a_layout_fits(fits, told):
    search = Search(method="local", evaluations=1, nearest=Nearest({}, {}, {"fits": fits}, ()))
    assert told in verdict({"aggregated": search}, None).lines[0].text


def test_reuse_needs_fewer_chips_and_the_saved_answer_stands_alone():
    job = {"input": 20_000, "output": 300, "rate": 12, "ttft": "2 s", "tpot": "40 ms", "percentile": "p90"}
    cold = infer.plan("llama_3_1_8b", "h200_sxm", **job)
    agent = infer.plan("llama_3_1_8b", "h200_sxm", **job, turns=20, pause="3 s")
    without, found = (each.results.searches[each.best].points[0].metrics for each in (cold, agent))
    assert found["chips"] < without["chips"]
    assert found["attainment"] >= 0.9
    assert infer.loads(agent.spec).compile(only="chosen").deployments["chosen"]["cost"] == pytest.approx(found["cost"])


def test_of_layouts_that_cost_the_same_at_a_rate_it_takes_the_least_busy():
    found = infer.plan("llama_3_1_8b", "h100_sxm", input=4000, output=100, rate=12, max_chips=2)
    axes = "sweep shard.tensor in [1, 2]; sweep shard.replicas in [1, 2]; sweep serve.chunk in powers(1Ki, 16Ki)"
    table = f"{found.spec}table all of one_pool {{ {axes}; show [fits, cost, utilization] }}"
    best = found.results.searches["aggregated"].points[0].metrics
    rows = (row for row in infer.loads(table).compile(only="all").tables["all"] if row["fits"])
    rivals = [row["utilization"] for row in rows if row["cost"] == pytest.approx(best["cost"])]
    assert best["utilization"] < min(rivals) + 0.01 < max(rivals) - 0.05


def test_the_price_decides_between_chips():
    def planned(price):
        prices = {"h100_sxm": 2, "h200_sxm": price}
        return infer.plan("llama_3_1_8b", list(prices), price=prices, input=1000, output=100, max_chips=1)

    cheap, dear = planned(1), planned("10 USD/h")
    assert (cheap.best, dear.best) == ("aggregated_h200_sxm", "aggregated_h100_sxm")
    costs = [each.results.searches["aggregated_h200_sxm"].points[0].metrics["cost"] for each in (cheap, dear)]
    assert costs[1] == pytest.approx(10 * costs[0])


def test_a_model_with_mtp_layers_speculates(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"num_nextn_predict_layers": 1}))
    job = {"input": 1000, "output": 500, "concurrency": 8, "max_chips": 1}
    own, plain = (infer.plan(tmp_path, "h100_sxm", **job, speculation=each) for each in ("auto", "none"))
    assert own.results.searches[own.best].points[0].settings["speculative.lookahead"] > 0
    assert "speculative" not in plain.spec


def test_a_plan_has_the_only_formats_that_its_engine_starts_with(monkeypatch):
    class WrittenError(Exception):
        """Stops the plan before its searches run."""

    def stop(request, *_):
        raise WrittenError(request.weights, request.kv_cache)

    monkeypatch.setattr("infer._api.planning.plans.searches", stop)
    with pytest.raises(WrittenError, match="fp8"):
        infer.plan("deepseek_v4_flash", "b200", input=1000, output=100)
    with pytest.raises(WrittenError, match="q4_0"):
        infer.plan("llama_3_1_8b", "rtx_4090", input=1000, output=100, engine="llama_cpp", weights="int4")


def test_a_model_on_groqs_chips_takes_a_divisor_of_its_heads_and_leaves_its_tower_out():
    """The embedding is 202,048 by 5,120 values of 2 bytes: 259 MB on each of 8 chips, which have 207 MB."""
    plan = infer.plan("llama_4_scout", "groq_lpu", input=1000, output=500, weights="int8")
    assert "model.vision = none" in plan.spec and "shard.tensor in [1, 2, 4, 5, 8, 10, 20, 40]" in plan.spec
    assert "the nearest misses `chips <= 32`" in plan.results.searches["aggregated"].why
