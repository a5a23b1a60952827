"""What an earlier calibration in the spec holds. A new one keeps whatever its runs do not measure again."""

import json
from collections.abc import Iterable, Iterator, Sequence

import attrs

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.coefficients import Coefficient, SetupKey, owned_blocks
from infer.compiler.intervals.setups import own_pools_of, shape_of
from infer.dsl.document import Document
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.scopes import Declaration
from infer.dsl.text.source import Span

MARK = "# Written by `infer calibrate"


def keys_of(deployment: Node) -> list[SetupKey]:
    """The setups that a run of it measures."""
    shapes = (None, shape_of(deployment))
    pools = own_pools_of(deployment)
    return [SetupKey(chip.label, engine.label, shape) for _, chip, engine in pools for shape in shapes]


def earlier_setups(cases: Sequence[Case]) -> dict[SetupKey, tuple[str, Node]]:
    """Those on the runs' chips, each with its name."""
    chips = {chip.label: chip for case in cases for _, chip, _ in own_pools_of(case.node)}
    return {
        SetupKey(label, str(setup.at("engine")), str(setup.at("model") or "") or None): (name, setup)
        for label, chip in chips.items()
        for name, setup in chip.named("evidence.setup").items()
    }


def holding_earlier(coefficients: Iterable[Coefficient], cases: Sequence[Case]) -> tuple[Coefficient, ...]:
    """Fixes those that a kept setup rests on. Its runs are not here to pull them back, so it would drift from them."""
    kept = earlier_setups(cases).keys() - {key for case in cases for key in keys_of(case.node)}
    held: set[tuple[str, str | SetupKey]] = {("chip", key.chip) for key in kept}
    held |= {("setup", key._replace(shape=None)) for key in kept}
    for _, block in (found for case in cases for found in owned_blocks(case.node)):
        if any(map(_is_fitted, block.spans.values())):  # An engine's earlier setups may be on any chip.
            held.add(("engine", block.label))
    return tuple(
        attrs.evolve(each, own_spread=0.0, shared_spreads={}) if (each.sort, each.owner) in held else each
        for each in coefficients
    )


def earlier_blocks(document: Document) -> list[Declaration]:
    """The chips and engines that the spec has from a calibration's file."""
    declared = document.scope.names.values()
    return [found for found in declared if found.sort in ("chip", "engine") and _is_fitted(found.node.span)]


def restated(node: Node) -> Iterator[str]:
    """The members of a block of evidence that the catalogue does not give, as lines."""
    for name, content in node.fields.items():
        if isinstance(content, Node):
            inner = {name: content} if content.kind else {f"{name} {own}": b for own, b in node.named(name).items()}
            yield from (line for header, each in inner.items() for line in block(header, restated(each)))
        elif content is not None and name in node.spans and not node.spans[name].source.is_listed:
            yield f"{name} = {f'{content:g}' if isinstance(content, float) else json.dumps(content)}"


def block(header: str, members: Iterable[str]) -> list[str]:
    """Nothing, if it has no members."""
    lines = [f"  {member}" for member in members]
    return [f"{header} {{", *lines, "}"] if lines else []


def _is_fitted(span: Span) -> bool:
    return span.source.text.startswith(f"{MARK}`")
