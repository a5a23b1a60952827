"""What comes with an answer, or in place of one. Expected values are from a table of the same points."""

import csv
import io
import json

import pytest

import infer
from infer.compiler.search.problem import Problem
from support import DENSE, run, variant

AXES = "vary serve.batch in 1..200; vary shard.tensor in [2, 4, 8]"
CHEAPEST = f"{AXES}; minimize cost; require tpot <= 20 ms; require ttft <= 10 s"
FREE = "chip free : h100_sxm { price = none }"


@pytest.fixture(scope="module")
def rows(listed):
    return listed(AXES)


@pytest.fixture
def compiled(tmp_path):
    def command(members, *arguments):
        (tmp_path / "it.infer").write_text(f"{DENSE}search it of base {{ {members} }}")
        return run("compile", tmp_path / "it.infer", *arguments)

    return command


def cheapest(rows, tpot):
    return min(row["cost"] for row in rows if row["tpot"] <= tpot)


@pytest.mark.parametrize("method", ["exhaustive", "gradient"])
def test_runners_up_and_gains(search, rows, method):
    found = search(CHEAPEST, method)
    layouts = {row["shard.tensor"] for row in rows if row["tpot"] <= 0.02}
    costs = sorted(cheapest([row for row in rows if row["shard.tensor"] == tensor], 0.02) for tensor in layouts)
    assert len(costs) > 1
    assert [point.metrics["cost"] for point in (*found.points, *found.runners_up)] == costs
    (binding,) = found.binding
    assert (binding.requirement, binding.limit, binding.unit) == ("tpot <= 20 ms", 0.02, "s")
    assert binding.gain == pytest.approx(1 - cheapest(rows, 0.022) / cheapest(rows, 0.02))


def test_a_limit_may_be_written_first_and_in_any_unit(search):
    (binding,) = search("vary serve.batch in 1..200; maximize speed; require base.cost / 2 >= cost").binding
    limit = variant()["cost"] / 2
    assert (binding.limit, binding.unit) == (pytest.approx(limit), "USD/Mtok")
    assert binding.value <= limit < binding.relaxed.metrics["cost"] <= 1.1 * limit


@pytest.mark.parametrize(
    ("members", "warned"),
    [
        ("vary serve.batch in 1..8; minimize cost", "`serve.batch` = 8 is at the top"),
        ("vary serve.batch in 4..8; maximize speed", "`serve.batch` = 4 is at the bottom"),
        ("vary serve.batch in 1..8; maximize speed", None),
        ("vary shard.replicas in 2..8; minimize cost", None),
        ("vary serve.batch in 1..5000; maximize running", "A larger `serve.batch` would do better, but does not fit"),
    ],
)
def test_edges(search, members, warned):
    assert [warning[: len(warned or "")] for warning in search(members).warnings] == ([warned] if warned else [])


@pytest.mark.parametrize("method", ["exhaustive", "gradient"])
def test_the_nearest_miss(search, rows, method):
    found = search(f"{AXES}; minimize cost; require tpot <= 1 ms and chips <= 8", method)
    fastest = min(row["tpot"] for row in rows)
    assert found.points == ()
    assert [(miss.requirement, miss.value, miss.limit) for miss in found.nearest.misses] == [
        ("tpot <= 1 ms", fastest, 0.001)
    ]
    assert f"misses `tpot <= 1 ms` by {100 * (fastest / 0.001 - 1):,.0f}%" in found.why


def test_nothing_fits(search):
    assert "no point fits; at the nearest, " in search("vary shard.tensor in [1, 3]; minimize cost").why


def test_a_null_objective_says_why(search):
    assert search("vary chip in [free]; minimize cost", before=FREE).why == (
        "`cost` is null, because the chip `free` has no `price`"
    )
    mixed = search("vary chip in [free, b200]; minimize cost", before=FREE)
    assert mixed.points[0].settings == {"chip": "b200"}
    assert "`free` has no `price`" in mixed.warnings[0]
    assert "division by zero" in search("vary serve.batch in 1..4; minimize cost / (chips - 8)").why


def test_searches_that_need_an_empty_one_are_empty():
    text = """
    search none_found of base { vary serve.batch in 1..4; minimize cost; require tpot <= 1 us }
    search after of none_found { vary serve.batch in 1..4; minimize cost }
    search against of base { vary serve.batch in 1..4; minimize cost; require speed >= none_found.speed }
    """
    searches = infer.loads(DENSE + text).compile().searches
    assert searches["after"].why == "the search that it starts from found nothing"
    assert "`none_found` found nothing" in searches["against"].why


@pytest.mark.parametrize(
    ("members", "method", "message"),
    [
        (CHEAPEST, "gradeint", "did you mean `gradient`"),
        (
            "vary serve.batch in 1..1M; vary shard.replicas in 1..1k; minimize cost",
            "exhaustive",
            "1,000,000,000 points",
        ),
        ("vary chip.price in 1 USD/h .. 2 USD/h; minimize cost", "exhaustive", "`chip.price` is continuous"),
    ],
)
def test_refusals(search, members, method, message):
    with pytest.raises(infer.SpecError, match=message):
        search(members, method)


def test_each_format_gives_the_answer(compiled):
    found = json.loads(compiled(CHEAPEST, "--format", "json").stdout)["searches"]["it"]
    batch = found["points"][0]["settings"]["serve.batch"]
    assert (found["method"], found["evaluations"], found["why"], found["proven"]) == ("exhaustive", 600, None, True)
    assert list(csv.DictReader(io.StringIO(compiled(CHEAPEST, "--format", "csv").stdout)))[-1]["serve.batch"] == str(
        batch
    )
    assert f"| serve.batch | {batch} |" in compiled(CHEAPEST, "--format", "markdown").stdout
    table = compiled(CHEAPEST).stdout
    assert "`tpot <= 20 ms` binds" in table
    assert "evaluated all 600 points, so this is proven" in table


def test_finding_nothing_is_status_1(compiled):
    result = compiled(f"{AXES}; minimize cost; require tpot <= 1 ms")
    assert result.exit_code == 1
    assert "Found nothing" in result.stdout


def test_ctrl_c_stops_cleanly(compiled, monkeypatch, tmp_path):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Problem, "scores", interrupted)
    result = compiled(CHEAPEST, "-o", tmp_path / "out.json")
    assert (result.exit_code, result.stderr) == (130, "Stopped.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["it.infer"]


@pytest.mark.parametrize(("slope", "is_told"), [(1e-5, False), (1e-2, True)])
def test_the_end_of_a_range_is_named_only_where_more_would_gain(search, slope, is_told):
    """From 4 to 8, the objective gains 0.004% or 4%."""
    found = search(f"vary serve.batch in [4, 8]; maximize 1 + {slope} * serve.batch")
    assert any("top of its range" in warning for warning in found.warnings) == is_told
