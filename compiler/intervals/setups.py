"""A user's own runs of one engine and one model on a chip, and the factors that hold for that setup alone."""

import math
from collections.abc import Iterator
from typing import Any

from infer.compiler.ir.engine import Engine
from infer.compiler.ir.evidence import Evidence
from infer.dsl.fields import NumberField, block, quantity, text
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import Block, fields_of, kind

_WIDEST_SPREAD = 0.8
"""Engines differ by more in their stalls, but a single run's stall would then be charged to every other load."""
_SETUP_SPREADS = {"slowdown": 0.08, "read_factor": 0.12, "stream_factor": 0.4}
"""Published series differ more in how fast they read weights than in all of their times alike."""

FACTOR_SPREADS = {
    name: _SETUP_SPREADS.get(name) or min(field.fit or 0.0, _WIDEST_SPREAD)
    for name, field in fields_of(Engine).items()
    if isinstance(field, NumberField) and (name in _SETUP_SPREADS or (field.fit and field.maximum == math.inf))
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
    model: str | None = text("The measured model's shape, by which it is known under any name. Unset, any model.")
    factors: Block | None = block("factors", "How this setup differs from others on the chip.", optional=True)
    evidence: Evidence | None = block("evidence", "The runs of this very setup.", optional=True)


def pools_of(block: Node, prefix: str = "") -> Iterator[tuple[str, Node, Node]]:
    """The chip and the engine of each pool, the deployment's own first, after the prefix of their paths."""
    yield from own_pools_of(block, prefix)
    for path, callee in callees_of(block, prefix):
        yield from pools_of(callee, path)


def own_pools_of(block: Node, prefix: str = "") -> Iterator[tuple[str, Node, Node]]:
    """Those that serve its own model."""
    chip, engine = block.fields.get("chip"), block.fields.get("engine")
    if isinstance(chip, Node) and isinstance(engine, Node):
        yield prefix, chip, engine
    for name, sort, content in _inner_blocks(block):
        if sort != "deployment":
            yield from own_pools_of(content, f"{prefix}{name}.")


def callees_of(block: Node, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """The deployments that it passes requests to, such as `agent.escalation.to`. Each has its own model and load."""
    for name, sort, content in _inner_blocks(block):
        path = f"{prefix}{name}."
        yield from [(path, content)] if sort == "deployment" else callees_of(content, path)


def _inner_blocks(block: Node) -> Iterator[tuple[str, str, Node]]:
    for name, content in block.fields.items():
        if isinstance(content, Node) and content.kind and content.kind.sort not in ("model", "chip", "engine"):
            yield name, content.kind.sort, content


def datasheet_of(chip: Node) -> str:
    """What tells a chip from the others of its family, whatever it is called and costs."""
    figures = (chip.at("compute.bf16"), *(tier.at("bandwidth") for tier in chip.children("memory")))
    return "/".join(f"{figure:.4g}" if isinstance(figure, float) else "varied" for figure in figures)


def listed(evidence: object, field: str) -> list[str]:
    """The names in one of its text fields."""
    text = evidence.at(field) if isinstance(evidence, Node) else None
    return text.split(", ") if isinstance(text, str) else []


def is_among(chip: Node, datasheets: list[str]) -> bool:
    """Slower tiers of memory may be added to a chip, or taken from it, and it stays the chip that was measured."""
    own = datasheet_of(chip).split("/")
    return any(all(a == b for a, b in zip(own, sheet.split("/"), strict=False)) for sheet in datasheets)


def shape_of(deployment: Node) -> str:
    """Its model's shape. Fine-tunes and quantized checkpoints of a model share it."""
    groups = deployment.children("model.layers")
    depth, experts = (
        [n for group in groups if isinstance(n := group.at(at), float)] for at in ("count", "ffn.experts")
    )
    sizes = {"hidden": deployment.at("model.hidden"), "vocabulary": deployment.at("model.vocabulary")}
    sizes |= {"experts": max(experts)} if experts else {}
    kinds = " + ".join(sorted({half.kind.kind for half in halves_of(deployment) if half.kind}))
    figures = (f"{name} {size:.0f}" for name, size in sizes.items() if isinstance(size, float))
    return ", ".join([f"{sum(depth):.0f} layers of {kinds}", *figures])


def halves_of(deployment: Node) -> list[Node]:
    """The attention and feed-forward blocks of its model."""
    halves = (group.at(half) for group in deployment.children("model.layers") for half in ("attention", "ffn"))
    return [half for half in halves if isinstance(half, Node)]


def has_field(deployment: Node, field: str) -> bool:
    """Whether any of its model's groups of layers sets it."""
    return any(group.at(field) is not None for group in deployment.children("model.layers"))


def setups_of(deployment: Node, chip: Node, engine: Node) -> list[Node]:
    """What a user measured of that pool's engine on its chip: with any model, and with this one."""
    setups = [setup for setup in chip.children("evidence.setup") if setup.at("engine") == engine.label]
    return [setup for setup in setups if setup.at("model") in (None, shape_of(deployment))]


def own_evidence(deployment: Node, chip: Node, engine: Node) -> Node | None:
    """The evidence of a user's runs of this very setup. A copy of the chip with other speeds is not what ran."""
    for setup in setups_of(deployment, chip, engine):
        if isinstance(evidence := setup.at("evidence"), Node):
            datasheets = listed(evidence, "datasheets")
            return evidence if not datasheets or is_among(chip, datasheets) else None
    return None


def measured_factors(deployment: Node) -> dict[str, float]:
    """By the path of an engine's field, the factor that a user's runs put on it."""
    factors: dict[str, float] = {}
    for prefix, chip, engine in own_pools_of(deployment):
        for setup in setups_of(deployment, chip, engine) if engine.at("ideal") is not True else ():
            for name in FACTOR_SPREADS:
                if isinstance(factor := setup.at(f"factors.{name}"), float):
                    factors[f"{prefix}engine.{name}"] = factor * factors.get(f"{prefix}engine.{name}", 1.0)
    return factors
