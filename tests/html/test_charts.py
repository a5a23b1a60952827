"""Pictures show the figures that the tables hold."""

import re
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import infer
from infer._render.pictures import files, frontiers, searches, svg
from infer._render.pictures.charts import Bars, Plot, Quantity, Series
from infer._render.pictures.drawing import figure_of
from infer._render.pictures.explanations import explanation_charts
from infer._render.pictures.tables import table_charts
from support import DENSE


def table_of(members, subjects="base"):
    text = f"{DENSE}\ndeployment other : base {{ shard.tensor = 4 }}\ntable t of {subjects} {{ {members} }}"
    return infer.loads(text).compile(only="t").tables["t"]


def texts(chart):
    return [text.text for text in ElementTree.fromstring(svg.as_file(chart)).iterfind(".//{*}text")]


def by_brute_force(points):
    """Less is better in both."""
    return {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(-5, 5)), min_size=1))
def test_the_frontier_is_what_comparing_every_pair_gives(points):
    best = frontiers.pareto(*np.array(points, float).T)
    assert [points[position] for position in best] == sorted(by_brute_force(points))


@pytest.mark.parametrize(("speed", "sign"), [("speed", -1), ("tpot", 1)])
@pytest.mark.parametrize("tensors", ["[4, 8]", "1..9"])
def test_a_tables_frontier(speed, sign, tensors):
    table = table_of(f"sweep shard.tensor in {tensors}, sweep serve.batch in powers(1, 2048), show [{speed}, cost]")
    front = next(table_charts(table)).front
    points = [(sign * row[speed], row["cost"]) for row in table if row["cost"]]
    assert np.column_stack([sign * front.x, front.y]) == pytest.approx(np.array(sorted(by_brute_force(points))))


def test_each_curve_holds_its_own_rows_in_rising_order():
    sweeps = "sweep workload.input in [900, 100, 500], sweep chip in [h100_sxm, h200_sxm]"
    table = table_of(f"{sweeps}, show [ttft, bound, parameters]", "base, other")
    (chart,) = table_charts(table)
    expected = {(f"{row['deployment']}, {row['chip']}", row["workload.input"]): row["ttft"] for row in table}
    assert chart.legend == "deployment, chip"
    assert all(series.x.tolist() == [100, 500, 900] for series in chart.series)
    drawn = {(s.label, x): y for s in chart.series for x, y in zip(s.x, s.y, strict=True)}
    assert drawn == pytest.approx(expected)


def test_a_row_that_does_not_fit_is_not_drawn_though_it_has_a_size():
    (chart,) = table_charts(table_of("sweep serve.batch in [1, 2, 100_000], show memory"))
    assert np.isfinite(chart.series[0].y).tolist() == [True, True, False]
    assert "Rows that do not fit are left out." in texts(chart)


def test_without_a_swept_number_there_are_bars():
    (chart,) = table_charts(table_of("show chips", "base, other"))
    assert (chart.rows, chart.parts) == (["base", "other"], {"": [8, 4]})


def test_a_huge_table_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(frontiers, "MAX_ROWS", 500)
    sweeps = "sweep workload.input in 1..100_000, sweep serve.batch in 1..1000"
    frontier, *_, last = table_charts(table_of(f"{sweeps}, show [speed, cost], show x = running * workload.input"))
    assert "500 of 100,000,000 rows" in frontier.remarks[0]
    assert re.fullmatch(r"A sample: 8 of 1,000 curves and 2\d\d of 100,000 swept values.", last.remarks[0])
    assert [last.series[0].x[0], last.series[0].x[-1], last.series[-1].label] == [1, 100_000, "1000"]
    assert all(np.nanmax(abs(s.y / s.x - int(s.label))) < 1e-9 for s in last.series)


def test_a_searchs_frontier_has_cost_upward_and_a_colour_for_each_layout():
    question = "vary shard.tensor in [4, 8], vary serve.batch in 1..64, minimize cost, maximize speed"
    search = infer.loads(f"{DENSE}\nsearch s of base {{ {question} }}").compile(only="s").searches["s"]
    (chart,) = searches.search_charts("s", search)
    drawn = {(int(s.label.removeprefix("tensor ")), x, y) for s in chart.series for x, y in zip(s.x, s.y, strict=True)}
    assert drawn == {(p.settings["shard.tensor"], p.metrics["speed"], p.metrics["cost"]) for p in search.points}


def test_breakdowns_add_up():
    explanation = infer.loads(DENSE).explain("base")
    decode, prefill, sensitivities, memory = explanation_charts(explanation)
    for chart, step in ((decode, explanation.decode), (prefill, explanation.prefill)):
        assert np.sum(list(chart.parts.values())) == pytest.approx(step.time)
    assert np.sum(list(memory.parts.values())) + explanation.memory[0].free == pytest.approx(memory.capacities[0])
    # Cost is proportional to price.
    assert sensitivities.parts["cost"][sensitivities.rows.index("chip.price")] == pytest.approx(1)


def test_ticks_are_in_the_unit_that_the_axis_names():
    series = Series("", np.array([1e9, 1e10, 1e11]), np.array([0.01, 0.02, 0.03]))
    (axes,) = figure_of(Plot(name=("p",), title="", x=Quantity("x", "B"), y=Quantity("y", "s"), series=[series])).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("x (GB), log scale", "y (ms)")
    for axis, size in ((axes.xaxis, 1e9), (axes.yaxis, 1e-3)):
        assert [float(label.get_text()) * size for label in axis.get_ticklabels()] == pytest.approx(axis.get_ticklocs())


def test_names_stay_text_in_a_picture(markup):
    names = [*markup, "_hidden", "速度"]
    series = [Series(name, np.array([1.0, 2.0]), np.array([1.0, 2.0])) for name in names]
    plot = Plot(name=(names[0],), title=names[1], x=Quantity(names[4]), y=Quantity("\x00"), series=series)
    assert {*names, r"\x00"} <= set(texts(plot))
    bars = Bars(name=("b",), title=names[4], quantity=Quantity("q"), rows=names[2:], parts={"": [1] * len(names[2:])})
    assert set(names[2:]) <= set(texts(bars))


@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.floats(-1e99, 1e99)] * 2), min_size=1, max_size=4))
@pytest.mark.filterwarnings("error")
def test_any_numbers_can_be_drawn(points):
    x, y = np.array(points).T
    plot = Plot(name=("p",), title="p", x=Quantity("x", "s"), y=Quantity("y"), series=[Series("s", x, y)])
    bars = Bars(name=("b",), title="b", quantity=Quantity("y", "B"), rows=["r"] * len(y), parts={"": y})
    assert not re.search(rb"\b(nan|inf)\b", svg.as_file(plot) + svg.as_file(bars))


def test_drawing_leaves_matplotlib_as_it_was(monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "font.size", 31)
    before = list(dict.items(matplotlib.rcParams))  # Reading `backend` in the usual way imports pyplot.
    svg.as_file(Bars(name=("b",), title="b", quantity=Quantity("q"), rows=["r"], parts={"": [1]}))
    assert list(dict.items(matplotlib.rcParams)) == before
    assert "matplotlib.pyplot" not in sys.modules


@given(st.lists(st.lists(st.text() | st.sampled_from(["a", "A", "../a", "nul", "é" * 300]), min_size=1, max_size=2)))
def test_file_names_are_plain_and_distinct(names):
    stems = list(files.stems(map(tuple, names)))
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert all(re.fullmatch(r"\w[\w-]*", stem) and len(stem.encode()) < 200 and stem != "nul" for stem in stems)
