"""Specs against each other. Cost is proportional to price, so a price that rises by a tenth gives known changes."""

import json

import pytest

import infer
from support import DENSE, run

BEFORE = f"""{DENSE}
deployment priced : base {{ chip.price = 2 USD/h }}
table t of priced {{ sweep serve.batch in [1, 8], show [tpot, cost] }}
assert priced.hourly_cost < 17 USD/h
"""
AFTER = BEFORE.replace("2 USD/h", "2.2 USD/h").replace("[1, 8]", "[16, 8, 1]")
COSTS = {"cost", "input_cost", "cached_cost", "uncached_cost", "output_cost", "request_cost", "hourly_cost"}


@pytest.fixture
def files(tmp_path):
    for name, text in {"a.infer": BEFORE, "b.infer": AFTER}.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "a.infer", tmp_path / "b.infer"


def fields(before, after):
    found = infer.diff(infer.loads(before), infer.loads(after)).changes
    return {(change.name, change.key): (change.before, change.after) for change in found if change.kind == "field"}


def test_a_price_moves_the_costs_and_nothing_else(files):
    changes = infer.diff(*files).changes
    field, *metrics = (change for change in changes if change.sort == "deployment")
    assert (field.name, field.key, field.unit, field.before, field.after) == ("priced", "chip.price", "USD/h", 2, 2.2)
    assert {change.key: change.relative for change in metrics} == pytest.approx(dict.fromkeys(COSTS, 0.1))
    rows = [(c.at["serve.batch"], c.kind, c.key, c.relative) for c in changes if c.sort == "table"]
    tenth = pytest.approx(0.1)
    assert rows == [(16, "added", None, None), (8, "metric", "cost", tenth), (1, "metric", "cost", tenth)]
    assert (changes[-1].sort, changes[-1].before, changes[-1].after) == ("assert", True, False)


def test_saved_results_give_what_their_specs_give(files):
    saved = [path.with_suffix(".json") for path in files]
    for spec, path in zip(files, saved, strict=True):
        run("compile", spec, "-o", path)
    expected = infer.diff(*files)
    assert infer.diff(*saved) == infer.diff(saved[0], infer.load(files[1]).compile()) == expected
    assert infer.diff(*saved, only="t").changes == infer.diff(*files, only="t").changes
    assert run("diff", saved[0], files[0]).stdout == "Nothing changed.\n"


def test_another_spelling_is_no_change():
    assert fields(DENSE, DENSE.replace("tensor = 8", "tensor = 2 * 4, replicas = 1").replace("1000", "1k tok")) == {}


def test_a_default_shows_its_value_and_the_engine_counts_once():
    after = DENSE.replace("tensor = 8", "tensor = 8, replicas = 2").replace("serve", "engine.max_batch = 99\nserve")
    found = fields(DENSE, after)
    assert set(found) == {("base", "shard.replicas"), ("base", "engine.max_batch")}
    assert found["base", "shard.replicas"] == (1, 2)


def test_the_fields_of_an_imported_subject_are_shown(tmp_path):
    for folder, batch in {"a": 16, "b": 4}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "base.infer").write_text(DENSE.replace("batch = 16", f"batch = {batch}"))
        (tmp_path / folder / "main.infer").write_text('import "base.infer"\ntable t of base { show [running] }')
    changes = infer.diff(tmp_path / "a/main.infer", tmp_path / "b/main.infer").changes
    assert [(change.key, change.before, change.after) for change in changes] == [
        ("serve.batch", 16, 4),
        ("running", 16, 4),
    ]


def test_the_three_formats_and_the_exit_status(files):
    table = run("diff", *files)
    assert table.exit_code == 0 and "chip.price 2 USD/h 2.20 USD/h +10.0%" in " ".join(table.stdout.split())
    assert "Now fails: priced.hourly_cost < 17 USD/h" in table.stdout
    markdown = run("diff", *files, "--format", "markdown", "--tolerance", "hourly_cost=9%")
    assert markdown.exit_code == 1 and "| hourly_cost | 16 USD/h | 17.6 USD/h | +10.0% ! |" in markdown.stdout
    data = run("diff", *files, "--format", "json", "--tolerance", "10%", "--only", "priced")
    assert data.exit_code == 0
    assert {change["key"] for change in json.loads(data.stdout)["changes"]} == {"chip.price", *COSTS}


def test_a_deployment_that_stops_fitting_says_why(files):
    files[1].write_text(BEFORE.replace("tensor = 8", "tensor = 1"))
    result = run("diff", *files, "--tolerance", "cost=+900%", "--only", "base")
    assert result.exit_code == 1 and "It does not fit:" in result.stdout


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--only", "prised"], "did you mean `priced`?"),
        (["--tolerance", "costs=1%"], "did you mean `cost`?"),
        (["--tolerance", "5"], "write `5%`"),
        (["--revision", "HEAD"], "or one file and a revision"),
    ],
)
def test_wrong_calls(files, extra, cause):
    result = run("diff", *files, *extra)
    assert result.exit_code == 2 and cause in result.stderr


def test_too_many_rows_are_refused_before_they_are_evaluated():
    spec = infer.loads(f"{DENSE}table t {{ sweep serve.batch in 1..10k, sweep workload.input in 1..10k }}")
    with pytest.raises(infer.SpecError, match="100,000,000 rows"):
        infer.diff(spec, spec)


def test_a_search_shows_what_it_now_chooses(files):
    """The cost of a token falls as the batch grows, so the search takes the largest that it may."""
    for path, most in zip(files, (4, 8), strict=True):
        path.write_text(f"{DENSE}search s of base {{ vary serve.batch in 1..{most}, minimize cost }}")
    saved = files[0].with_suffix(".json")
    run("compile", files[0], "-o", saved)
    found = infer.diff(*files)
    changes = {change.key: change for change in found.changes}
    assert (changes["serve.batch"].before, changes["serve.batch"].after) == (4, 8) and changes["cost"].relative < 0
    assert infer.diff(saved, files[1]) == found


def test_the_first_line_is_the_verdict(files):
    assert run("diff", *files).stdout.startswith("`assert priced.hourly_cost < 17 USD/h` fails now, and 2 other parts")
    cheaper = run("diff", *reversed(files), "--only", "priced").stdout.splitlines()[0]
    assert cheaper.startswith("`priced`: cost ") and cheaper.endswith("(-9.1%).")
