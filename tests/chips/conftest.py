import re
from importlib.resources import files

import pytest

import infer
from infer.compiler.ir.numbers import Rounding
from infer.compiler.runtime.structure import build, split
from infer.dsl.resolution.points import Point
from support import deployments


@pytest.fixture(scope="session")
def chip_nodes():
    """Every chip of the catalogue that has a datasheet, resolved."""
    paths = [path for path in files("infer.specs").joinpath("chips").iterdir() if path.name != "kernels.infer"]
    names = [name for path in paths for name in re.findall(r"^chip (\w+)", path.read_text("utf-8"), re.MULTILINE)]
    document = infer.loads("\n".join(f"chip {name} : {name} {{ }}" for name in names))._document
    return {name: document.node(Point(document.find(name, "chip"))) for name in names}


@pytest.fixture(scope="session")
def chips(chip_nodes):
    """The same, as formulas see them."""
    shapes = {name: split(node) for name, node in chip_nodes.items()}
    return {name: build(shape, iter(numbers), Rounding()) for name, (shape, numbers) in shapes.items()}


@pytest.fixture(scope="session")
def evaluate():
    """The metrics of a deployment with these members, beside other declarations."""

    def metrics(members, declarations=""):
        return deployments(f"{declarations}\ndeployment it {{\n{members}\n}}")["it"]

    return metrics
