"""What a plan is asked for, checked and spelled as a spec would spell it."""

import math
import os
from pathlib import Path
from typing import Any

import attrs

from infer._api.sources import repository
from infer._api.spec import registry
from infer.dsl import units
from infer.dsl.diagnostics import SpecError, error, suggest
from infer.dsl.text import syntax
from infer.dsl.text.parser import parse_expression
from infer.dsl.text.source import Source

MAX_CHIPS = 100_000

_NAMES = {"chip": "chip", "engine": "engine", "weights": "format", "kv_cache": "format"}
_QUANTITIES = {
    "input": ("tok", "4000"),
    "output": ("tok", "500"),
    "ttft": ("s", "1s"),
    "tpot": ("s", "25ms"),
    "rate": ("req/s", "40req/s"),
    "concurrency": ("", "256"),
    "max_chips": ("", "32"),
}


@attrs.frozen(kw_only=True)
class Request:
    model: str | Path
    """A name in the catalogue, a repository, or the path of a config."""
    chip: str
    input: str
    output: str
    max_chips: int
    ttft: str | None = None
    tpot: str | None = None
    rate: str | None = None
    concurrency: str | None = None
    engine: str | None = None
    weights: str | None = None
    kv_cache: str | None = None
    safe: bool = False

    @classmethod
    def of(cls, model: str | os.PathLike[str], safe: bool = False, **given: Any) -> "Request":
        spelled: dict[str, Any] = {
            name: _name(_NAMES[name], str(value)) if name in _NAMES else _quantity(name, value)
            for name, value in given.items()
            if value is not None or name in ("chip", "input", "output", "max_chips")
        }
        if "rate" in spelled and "concurrency" in spelled:
            raise error("a load is either a rate or a concurrency", help="give only one of them")
        most = spelled["max_chips"] = int(units.parse_quantity(spelled["max_chips"])[0])
        if most > MAX_CHIPS:
            raise error(f"`max_chips` is {most:,}, and the limit is {MAX_CHIPS:,}", help="plan a part of the fleet")
        return cls(model=_model(model), safe=safe, **spelled)

    @property
    def has_load(self) -> bool:
        return self.rate is not None or self.concurrency is not None


def _model(model: str | os.PathLike[str]) -> str | Path:
    """A name in the catalogue comes before a folder that is called the same."""
    known, text = registry().language.catalogue.names("model"), os.fspath(model)
    if isinstance(model, str) and (found := text if text in known else repository(text)):
        return found
    if text.endswith(".infer"):
        advice = "give the model's config.json. To use a `model` block, put it in the spec that `--save` writes"
        raise error(f"`{text[:80]}` is a spec, and a plan reads none", help=advice)
    if text and os.path.exists(text):  # noqa: PTH110 (this one does not raise for a name that is too long)
        return Path(text)
    advice = suggest(text, known) or "`infer list models` shows the catalogue; a repository is written org/name"
    raise error(f"`{text[:80]}` is not a model in the catalogue, a file or a repository", help=advice)


def _name(sort: str, name: str) -> str:
    known = registry().language.catalogue.names(sort)
    if name not in known:
        raise error(f"unknown {sort} `{name[:80]}`", help=suggest(name, known, "choose one of"))
    return name


def _quantity(name: str, value: object) -> str:
    unit, example = _QUANTITIES[name]
    counts = unit in ("", "tok")
    text = value.strip() if isinstance(value, str) else f"{value} {'' if counts else unit}".strip()
    wanted = "a positive whole number" if counts else f"{units.describe(units.dimension_of(unit))} above zero"
    refusal = error(f"`{name}` takes {wanted}, found `{text[:80]}`", help=f"as in `{example}`")
    try:
        written = parse_expression(Source(name, text))
        if not isinstance(written, syntax.Quantity) or written.span.text != text:
            raise refusal
        size, dimension = units.parse_quantity(text)
    except SpecError:
        raise refusal from None
    except units.UnitError as problem:
        raise error(f"`{name}`: {problem}", help=problem.advice) from None
    # A bare number is a count or a rate. A bare time could be seconds or milliseconds.
    is_bare = dimension == units.PLAIN and unit != "s"
    if not (is_bare or dimension == units.dimension_of(unit)) or size <= 0 or (counts and size != math.floor(size)):
        raise refusal
    return f"{size:.0f}" if counts else units.spelled(size, unit) if unit == "s" else f"{size:.12g} {unit}"
