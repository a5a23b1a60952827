"""Under whose name a chip's or an engine's coefficients are fitted."""

import functools

from infer.compiler.calibration.coefficients import Owned, Owner
from infer.dsl.document import Document
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.scopes import Declaration
from infer.dsl.text import syntax

FITTED_FILE = "fitted.infer"


def by_name(block: Node) -> Owned:
    return Owned(block.label, block)


def by_family(document: Document) -> Owner:
    """The ancestor in the catalogue's fitted file. It starts from its own base, so that no earlier fit matters."""

    @functools.cache
    def owner(block: Node) -> Owned:
        assert block.kind is not None
        family = fitted_ancestor(document, block.kind.sort, block.label)
        prior = family and base_of(document, family)
        if family is None or prior is None:
            return Owned(block.label, Node(block.kind, block.label, None, {}, {}, ()))
        start, vendor = document.resolver.node(document.resolver.root(prior)), base_of(document, prior)
        return Owned(family.name, start, vendor.name if vendor else None, is_family=True)

    return owner


def fitted_ancestor(document: Document, sort: str, name: str) -> Declaration | None:
    found = document.scope.find(sort, name) or document.language.catalogue.find(sort, name)
    while found is not None and not found.node.span.source.name.endswith(f">/{FITTED_FILE}"):
        found = base_of(document, found)
    return found


def base_of(document: Document, declaration: Declaration) -> Declaration | None:
    node = declaration.node
    if not isinstance(node, syntax.Block) or node.base is None:
        return None
    own = declaration.scope.find(declaration.sort, node.base.text)
    return own if own not in (None, declaration) else document.language.catalogue.find(declaration.sort, node.base.text)
