"""Fitted coefficients as a spec to import."""

from collections.abc import Container, Iterator

from infer.compiler.calibration.calibrate import Findings, Fitted
from infer.compiler.calibration.coefficients import Owner, owned_blocks
from infer.compiler.calibration.earlier import MARK, earlier_blocks
from infer.compiler.calibration.evidence import Evidence
from infer.compiler.calibration.owners import base_of
from infer.compiler.old_fits import ABSORBED
from infer.dsl import units
from infer.dsl.document import Document
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.scopes import BUILT_IN

_FOR_USERS = MARK + "` from {runs}. Import it, and these blocks stand in for the catalogue's."
_FOR_FAMILIES = MARK + " --families` from {runs}: do not edit. docs/accuracy.md has the command."


def written(findings: Findings, owner: Owner, document: Document, families: bool) -> str:
    by_owner: dict[tuple[str, str], list[Fitted]] = {}
    for fitted in findings.fitted:
        own = fitted.coefficient.owner
        if isinstance(own, str):
            by_owner.setdefault((fitted.coefficient.sort, own), []).append(fitted)
        else:
            by_owner.setdefault(("chip", own.chip), [])
    users: dict[tuple[str, str], dict[int, Node]] = {}
    for index, case in enumerate(findings.cases):
        for _, block in owned_blocks(case.node):
            assert block.kind is not None
            users.setdefault((block.kind.sort, owner(block).name), {})[index] = block

    count, evidence = len(findings.cases), Evidence(findings, owner, families)
    blocks = [(_FOR_FAMILIES if families else _FOR_USERS).format(runs=f"{count} run{'s' * (count != 1)}")]
    declared = {name if _is_catalogued(document, sort, name) else f"{name}_calibrated" for sort, name in by_owner}
    kept = [found for found in earlier_blocks(document) if found.name not in declared and not families]
    blocks += [found.node.span.text for found in kept]
    owners = {*by_owner, *((found.sort, found.name) for found in kept)}
    for (sort, name), fitted_ones in sorted(by_owner.items()):
        block = next(iter(users[sort, name].values()))
        # What the catalogue already says is left to it, so that its next fit still counts.
        is_the_catalogues = not families and document.scope.find(sort, name) is None
        members = [_member(fitted) for fitted in fitted_ones if fitted.has_moved or not is_the_catalogues]
        # The fit left off the terms that an earlier block of release 0.1 did not inherit.
        off = (block.unset.keys() & ABSORBED[sort]) - {fitted.coefficient.name for fitted in fitted_ones}
        members += [f"{term} = none" for term in sorted(off) if not families]
        engine = block.at("engine")
        if not families and isinstance(engine, Node) and _is_shadowed(document, engine.label, owners):
            # Otherwise the catalogue's chip would still refer to the catalogue's engine.
            members.append(f"engine = {engine.label}")
        members += (evidence.of_engine if sort == "engine" else evidence.of_chip)(name, users[sort, name])
        lines = [*_header(document, sort, name, block, families), *(f"  {member}" for member in members), "}"]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def dropped(findings: Findings, document: Document) -> Iterator[str]:
    """Warnings about blocks of the spec that the fit rests on, and that the new file does not hold."""
    kept = earlier_blocks(document)
    blocks = {block.label: block for case in findings.cases for _, block in owned_blocks(case.node)}
    for name, block in blocks.items():
        if is_shipped_engine(document, block) and document.scope.find("engine", name) not in (None, *kept):
            yield f"the fit rests on the spec's own `engine {name}`, which the new file lacks; keep that block too"


def _header(document: Document, sort: str, name: str, block: Node, families: bool) -> Iterator[str]:
    listed = document.language.catalogue.find(sort, name)
    if families and listed is not None and (prior := base_of(document, listed)):
        yield f"{sort} {name} : {prior.name} {{"
    elif _is_catalogued(document, sort, name):
        yield f"{sort} {name} : {name} {{"
    else:
        # This file cannot see the spec that imports it, so it gives a base for the user's own block.
        base = document.scope.find(sort, name)
        while base is not None and base.scope is not BUILT_IN:
            base = base_of(document, base)
        assert block.kind is not None
        yield f"# Make this the base of your {sort} `{name}`, and drop any of these fields that it sets."
        yield f"{sort} {name}_calibrated : {base.name if base else block.kind.kind} {{"


def is_shipped_engine(document: Document, block: Node) -> bool:
    return block.kind is not None and block.kind.sort == "engine" and _is_catalogued(document, "engine", block.label)


def _is_catalogued(document: Document, sort: str, name: str) -> bool:
    """The catalogue's own block, or an earlier calibration of it."""
    listed, own = document.language.catalogue.find(sort, name), document.scope.find(sort, name)
    return listed is not None and (own is None or base_of(document, own) is listed)


def _is_shadowed(document: Document, engine: str, owners: Container[tuple[str, str]]) -> bool:
    return ("engine", engine) in owners and _is_catalogued(document, "engine", engine)


def _member(fitted: Fitted) -> str:
    field = fitted.coefficient.field
    value = f"{100 * fitted.value:.4g} %" if field.maximum == 1 else units.spelled(fitted.value, field.unit, 4)
    return f"{fitted.coefficient.name} = {value}" + ("" if fitted.is_determined else "  # not determined")
