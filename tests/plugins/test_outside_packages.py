"""The guide's two packages, found through their entry points."""

import ast
import re

import jax
import pytest

import infer
from support import ROOT, run

PACKAGES = sorted((ROOT / "examples" / "plugins").iterdir())
GUIDE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
SPEC = re.search(r'```infer fragment title="site.infer"\n(.*?)```', GUIDE, re.DOTALL)[1]


@pytest.fixture
def installed(install):
    for package in PACKAGES:
        install(package)


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_the_guide_shows_the_real_files_which_are_short_and_use_only_the_public_module(package):
    (module,) = package.glob("*.py")
    for file in (module, package / "pyproject.toml"):
        assert f'title="{package.name}/{file.name}"\n{file.read_text()}```' in GUIDE
    assert len(module.read_text().splitlines()) < 60
    imports = [ast.unparse(node) for node in ast.parse(module.read_text()).body if "Import" in type(node).__name__]
    assert [line.split()[1] for line in imports if line.split()[1].startswith("infer")] == ["infer.plugin"]


def test_their_fields_are_swept(installed):
    rows = infer.loads(SPEC).compile().tables["choices"].rows
    by_point = {(row["chip.array_rows"], row["carbon.intensity"]): row for row in rows}
    assert len(by_point) == 4
    assert by_point[128, 400]["tpot"] < by_point[1024, 400]["tpot"]
    for (_, intensity), row in by_point.items():
        assert row["emissions"] == pytest.approx(1.2 * 300 / row["throughput"] * 1e6 / 3.6e6 * intensity)


def test_their_limits_and_nulls(installed):
    starved = infer.loads(SPEC, set={"carbon.supply": "350 W"}).compile(only="site").deployments["site"]
    assert starved["why"].startswith("the site would draw 360 W, and has 350 W")
    unrated = infer.loads(SPEC, set={"chip.power": "none"}).compile(only="site").deployments["site"]
    assert (unrated["fits"], unrated["emissions"]) == (True, None)


def test_their_fields_are_differentiated(installed):
    def emissions(fill_time):
        spec = infer.loads(SPEC, set={"chip.fill_time": f"{fill_time} s"})
        return spec.compile(only="site").deployments["site"]["emissions"]

    f = infer.loads(SPEC).function("site")
    slopes = jax.grad(lambda fields: f(fields)["emissions"])({"chip.fill_time": 2e-6, "carbon.intensity": 400.0})
    assert slopes["carbon.intensity"] == pytest.approx(emissions(2e-6) / 400, rel=1e-4)
    assert slopes["chip.fill_time"] == pytest.approx((emissions(2.01e-6) - emissions(1.99e-6)) / 0.02e-6, rel=1e-4)


def test_the_commands_know_them(installed):
    shown = run("show", "systolic").output
    assert "array_rows" in shown and "infer-systolic" in shown


def test_naming_an_installed_plugin_again_changes_nothing(installed):
    import infer_carbon

    assert infer.loads(SPEC, plugins=[infer_carbon]).compile(only="site").deployments["site"]["emissions"] > 0
