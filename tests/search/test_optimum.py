"""Optima, against plain Python over a table of the same points, or against a hand calculation."""

import attrs
import pytest

import infer
from infer.compiler.search import enumeration
from infer.plugin import Technique, hook, kind, quantity
from support import DENSE, ROOT, reference, variant

AXES = "vary serve.batch in 1..300; vary shard.tensor in 1..8; vary chip in [h100_sxm, b200]"
AXES += "; vary serve.chunk in [512, 8Ki]"
METHODS = ["exhaustive", "gradient", "local"]


@pytest.fixture(scope="module")
def rows(listed):
    return listed(AXES)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_cheapest_row(search, rows, method):
    found = search(f"{AXES}; minimize cost; require tpot <= 20 ms and ttft <= 200 ms", method)
    best = min((row for row in rows if row["tpot"] <= 0.02 and row["ttft"] <= 0.2), key=lambda row: row["cost"])
    (point,) = found.points
    assert point.settings == {name: best[name] for name in point.settings}
    assert point.objectives == {"cost": best["cost"]}
    assert (found.method, found.size, found.proven) == (method, 9600, method == "exhaustive")
    assert (found.evaluations == 9600) == (method == "exhaustive")


@pytest.mark.parametrize("method", ["exhaustive", "gradient"])
def test_a_frontier_is_the_rows_that_no_other_beats(search, rows, method):
    expected, fastest = [], 0
    allowed = (row for row in rows if row["chips"] <= 4)
    # Costs that differ only in their last bits are a tie.
    for row in sorted(allowed, key=lambda row: (round(row["cost"], 11), -row["speed"])):
        if row["speed"] > fastest:
            expected.append({"cost": row["cost"], "speed": (fastest := row["speed"])})
    found = search(f"{AXES}; minimize cost; maximize speed; require chips <= 4", method)
    assert len(expected) > 50
    assert [point.objectives for point in found.points] == expected


def test_enumeration_gives_the_same_in_any_chunks(search, monkeypatch):
    members = f"{AXES}; minimize cost; require tpot <= 20 ms"
    whole = search(members)
    monkeypatch.setattr(enumeration, "_CHUNK", 700)
    assert search(members) == whole


def test_every_run_finds_the_same(search):
    members = "vary serve.batch in 1..5000; vary shard.tensor in 1..64; minimize cost; require speed >= 50 tok/s"
    assert search(members).method == "local"
    assert attrs.asdict(search(members)) == attrs.asdict(search(members))


def test_conditions_that_have_no_slope_still_hold(search, rows):
    condition = '(serve.batch == 7 or serve.batch == 100) and not (chips < 4) and bound != "overhead"'
    found = search(f"{AXES}; maximize speed / cost; require {condition}", "gradient")
    expected = search(f"{AXES}; maximize speed / cost; require {condition}", "exhaustive")
    assert found.points == expected.points
    assert found.points[0].settings["serve.batch"] in (7, 100)


def test_a_continuous_knob_ends_on_its_constraint(search):
    bandwidth = "chip.memory.hbm.bandwidth"
    wanted = variant(f"{bandwidth} = 5 TB/s")["speed"]
    found = search(f"vary {bandwidth} in 1 TB/s .. 20 TB/s; minimize {bandwidth}; require speed >= {wanted} tok/s")
    assert found.points[0].settings[bandwidth] == pytest.approx(5e12, rel=1e-6)
    assert found.points[0].metrics["speed"] >= wanted * (1 - 1e-14)
    assert (found.method, found.size) == ("local", None)


def test_continuous_knobs_slide_along_a_constraint(search):
    """By Lagrange's rule, a + 4b is least on ab = 16 where a = 4b: at 8 and 2."""
    members = "vary a in 0.5..50; vary b in 0..50; minimize a + 4 * b; require a * b >= 16"
    found = search(members, before="let a = 1\nlet b = 1")
    assert found.method == "gradient"
    assert found.points[0].settings == pytest.approx({"a": 8, "b": 2}, rel=1e-3)
    assert found.points[0].objectives["a + 4 * b"] == pytest.approx(16, rel=1e-6)
    # With ab = 14.4 the least is 4 * sqrt(14.4).
    assert found.binding[0].gain == pytest.approx(1 - 0.9**0.5, rel=1e-4)


def test_a_continuous_frontier_is_sampled_from_end_to_end(search):
    """By hand: the frontier of a against (a - 3)^2 runs from a = 1 to a = 3."""
    found = search("vary a in 1..5; minimize a; minimize (a - 3) ^ 2 + 1", before="let a = 1")
    settings = [point.settings["a"] for point in found.points]
    assert 30 < len(settings) <= 200
    assert (settings[0], settings[-1]) == pytest.approx((1, 3), rel=1e-4)


def test_of_equal_points_the_smallest_wins(search):
    found = search("vary shard.replicas in 1..7; vary serve.batch in [16]; minimize cost")
    assert found.points[0].settings == {"shard.replicas": 1, "serve.batch": 16}


@kind("overclock")
class Overclock(Technique):
    """Faster by a factor, at a price that grows with its square."""

    sort = "overclock"
    factor = quantity("", "How much faster.", default=1, positive=True)

    def serve(self, deployment, inner):
        outcome = inner(deployment)
        return outcome.with_metrics(cost=outcome["cost"] * (9 + self.factor**2) / (10 * self.factor))


class Plugin:
    @hook
    def infer_kinds(self):
        return [Overclock]


def test_a_plugins_field_is_a_knob():
    """(9 + f^2) / 10f is least at f = 3, where it is 0.6."""
    text = (
        "deployment hot : base { overclock { } }\nsearch it of hot { vary overclock.factor in 0.5..10; minimize cost }"
    )
    results = infer.loads(DENSE + text, plugins=[Plugin()]).compile()
    (point,) = results.searches["it"].points
    assert point.settings["overclock.factor"] == pytest.approx(3, rel=1e-4)
    assert point.metrics["cost"] == pytest.approx(0.6 * results.deployments["base"]["cost"])


def test_the_codesign_study_has_many_knobs():
    """Running it is left to benchmarks/search_codesign.py."""
    document = infer.load(ROOT / "specs" / "studies" / "codesign.infer")._document
    axes = document.question(document.find("designed", "search")).axes
    assert len(axes) >= 12
    assert sum(getattr(axis, "is_continuous", False) for axis in axes) >= 5


def test_the_reference_example_holds():
    results = infer.load(reference("examples", "search.infer")).compile()
    assert results.ok
    assert [search.method for search in results.searches.values()] == ["local", "exhaustive", "local"]
    assert results.searches["cheapest"].evaluations <= 0.03 * results.searches["cheapest"].size
