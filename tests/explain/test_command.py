import json

import pytest

from support import DENSE, run


@pytest.fixture
def spec(tmp_path):
    path = tmp_path / "serving.infer"
    path.write_text(DENSE + "table rows of base { }")
    return path


def test_it_prints_every_part(spec):
    result = run("explain", spec, "base")
    assert result.exit_code == 0
    for part in ("A decode step", "A prefill step", "Memory of", "1% more of a field", "fitted", "whole numbers"):
        assert part in result.stdout
    assert "assume full use" in result.stdout


def test_json_is_strict_and_takes_settings(spec, tmp_path):
    assert run("explain", spec, "base", "--set", "serve.batch=4", "-o", tmp_path / "out.json").exit_code == 0
    found = json.loads((tmp_path / "out.json").read_text(), parse_constant=pytest.fail)
    assert (found["schema"], found["name"], found["decode"]["sequences"]) == (1, "base", 4)
    assert found["decode"]["time"] == pytest.approx(found["metrics"]["decode_step"])


def test_what_does_not_fit_is_no_error(spec):
    result = run("explain", spec, "base", "--set", "shard.tensor=1", "--format", "markdown")
    assert result.exit_code == 0
    assert "It does not fit" in result.stdout and "| hbm |" in result.stdout and "decode step" not in result.stdout


@pytest.mark.parametrize(("name", "advice"), [("bsae", "`base`"), ("rows", "no deployment, fleet or search")])
def test_a_wrong_name_is_refused(spec, name, advice):
    result = run("explain", spec, name)
    assert result.exit_code == 2 and advice in result.stderr


def test_it_never_writes_over_the_spec(spec):
    assert run("explain", spec, "base", "-o", spec).exit_code == 2
    assert spec.read_text().startswith(DENSE)
