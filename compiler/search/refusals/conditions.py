"""Conditions on a block's fields, which may depend on what a search varies."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from infer.compiler.intervals.setups import halves_of
from infer.compiler.ir.added_fields import declarer, is_outside
from infer.compiler.ir.engine_memory import MemoryRules
from infer.compiler.ir.engine_start_up import StartUpRules
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import fields_of
from infer.dsl.terms import Apply, Input, Term, apply

_RULES = fields_of(StartUpRules).keys() | fields_of(MemoryRules).keys()
_declarer: Callable[[type, str], type] = functools.lru_cache(maxsize=1024)(declarer)

Rule = tuple[Term, str]


class Departure(NamedTuple):
    """A setting that starts, and runs otherwise than it is priced."""

    applies: Term
    reason: str
    field: str
    """The path of the field to change."""
    stand_in: str | None = None
    """The format that the engine has in place of the field's."""


def term_at(block: Node, path: str) -> Term:
    """False where it is unset, and where an outside engine's own field has the name of a rule."""
    found = block.at(path)
    if not isinstance(found, float | bool | Input | Apply):
        return False
    return found if path not in _RULES or _is_built_in(block, path) else False


def words_at(engine: Node, field: str) -> list[str]:
    return re.findall(r"[^,\s]+", text_at(engine, field))


def numbers_at(engine: Node, field: str) -> list[float]:
    return [float(digits) for digits in re.findall(r"\d+", text_at(engine, field))]


def text_at(block: Node, field: str) -> str:
    return str(block.at(field) or "") if _is_built_in(block, field) else ""


def is_of_family(deployment: Node, engine: Node, field: str) -> bool:
    """Whether the engine's field lists a kind of the model's layers, or a part of its `family`, else of its names."""
    model, listed = deployment.at("model"), words_at(engine, field)
    assert isinstance(model, Node)
    if any(half.kind and half.kind.kind in listed for half in halves_of(deployment)):
        return True
    names = text_at(model, "family") or f"{model.label} {model.listed} {model.at('source')}"
    return any(_plain(family) in _plain(names) for family in listed)


def _plain(name: str) -> str:
    return re.sub(r"[-_]", "", name.lower())


def _is_built_in(block: Node, field: str) -> bool:
    """False where an outside kind has a field of that name for its own ends."""
    return block.kind is not None and not is_outside(_declarer(block.kind, field))


def all_of(*conditions: Term) -> Term:
    """False as soon as one of them is, so that a rule which cannot apply costs a search nothing."""
    if any(condition is False for condition in conditions):
        return False
    return functools.reduce(functools.partial(apply, "and"), conditions)


def none_of(*conditions: Term) -> Term:
    return all_of(True, *(apply("not", condition) for condition in conditions))


def prefills(deployment: Node, at: str) -> bool:
    """Whether the pool with that prefix does."""
    return bool(at) or deployment.at("serve.prefill") is None


def has_drafter(deployment: Node) -> Term:
    """Whether something drafts other than the model's own MTP layers."""
    drafter = deployment.at("speculative")
    is_other = isinstance(drafter, Node) and drafter.kind is not None and drafter.kind.kind != "mtp"
    return is_other and apply(">", term_at(deployment, "speculative.lookahead"), 0.0)


def leaves_a_rest(whole: Term, parts: Term) -> Term:
    return apply("not", apply("whole", apply("/", whole, parts)))


def listed_name(format: object) -> str | None:
    """The catalogue's format that it has its bits from. One with bits of the user's own is a what-if on any engine."""
    return format.listed if isinstance(format, Node) and format.spans["bits"].source.is_listed else None
