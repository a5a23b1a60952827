"""A user's own runs of one engine and one model on a chip, and the factors that hold for that setup alone."""

import math
from collections.abc import Iterator
from typing import Any

from infer.compiler.ir.engine import Engine
from infer.compiler.ir.evidence import Regime
from infer.compiler.ir.numbers import Number
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import Block, NumberField, block, count, fields_of, group, kind, quantity, text

_SLOWDOWN_SPREAD = 0.15
"""The prior spread of log `slowdown`: about the catalogue's typical error on a whole series that it did not see."""

FACTOR_SPREADS = {"slowdown": _SLOWDOWN_SPREAD} | {
    name: field.fit
    for name, field in fields_of(Engine).items()
    if isinstance(field, NumberField) and field.fit and field.maximum == math.inf
}
"""The engine's fields that a setup may scale, each with the prior spread of the factor's logarithm."""

_FACTORS: dict[str, Any] = {
    name: quantity("", f"Scales the engine's `{name}`.", optional=True, positive=True) for name in FACTOR_SPREADS
}
_FACTORS |= {"__doc__": "Factors on an engine's coefficients.", "sort": "factors", "is_descriptive": True}
Factors: type[Block] = kind("factors")(type("Factors", (Block,), {"__module__": __name__, **_FACTORS}))


@kind("setup")
class Setup(Block):
    """What a user's runs showed of one engine and one model on this chip. `infer calibrate` writes it."""

    sort = "setup"
    is_descriptive = True
    engine: str | None = text("The name of the engine that was measured.")
    model: str | None = text("The shape of the model that was measured, by which it is known under any name.")
    runs: Number = count("Measured runs.")
    factors: Block | None = block("factors", "How this setup differs from others on the chip.", optional=True)
    regime: tuple[Regime, ...] = group("regime", "What this setup's intervals rest on, by regime.", optional=True)


def pools_of(block: Node, prefix: str = "") -> Iterator[tuple[str, Node, Node]]:
    """The chip and the engine of each pool, the deployment's own first, after the prefix of their paths."""
    chip, engine = block.fields.get("chip"), block.fields.get("engine")
    if isinstance(chip, Node) and isinstance(engine, Node):
        yield prefix, chip, engine
    for name, content in block.fields.items():
        if isinstance(content, Node) and content.kind and content.kind.sort not in ("model", "chip", "engine"):
            yield from pools_of(content, f"{prefix}{name}.")


def shape_of(deployment: Node) -> str:
    """Its model's shape. Fine-tunes and quantized checkpoints of a model share it."""

    def total(path: str, combine: Any = sum) -> str:
        numbers = [found for group in deployment.children("model.layers") if isinstance(found := group.at(path), float)]
        return f"{combine([0, *numbers]):.0f}"

    halves = (group.at(half) for group in deployment.children("model.layers") for half in ("attention", "ffn"))
    kinds = sorted({half.kind.kind for half in halves if isinstance(half, Node) and half.kind})
    hidden, vocabulary = (deployment.at(f"model.{name}") for name in ("hidden", "vocabulary"))
    sizes = f"hidden {hidden}, vocabulary {vocabulary}, {total('ffn.experts', max)} experts".replace(".0,", ",")
    return f"{total('count')} layers of {' + '.join(kinds)}, {sizes}"


def setup_of(deployment: Node, chip: Node, engine: Node) -> Node | None:
    """The runs of that pool's very engine and model, if its chip has any."""
    setups = [setup for setup in chip.children("evidence.setup") if setup.at("engine") == engine.label]
    return next((setup for setup in setups if setup.at("model") == shape_of(deployment)), None)


def measured_factors(deployment: Node) -> dict[str, float]:
    """By the path of an engine's field, the factor that a user's runs of this setup put on it."""
    return {
        f"{prefix}engine.{name}": factor
        for prefix, chip, engine in pools_of(deployment)
        if (setup := setup_of(deployment, chip, engine)) and engine.at("ideal") is not True
        for name in FACTOR_SPREADS
        if isinstance(factor := setup.at(f"factors.{name}"), float)
    }
