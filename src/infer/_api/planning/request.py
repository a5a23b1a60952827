"""What a plan is asked for, checked and spelled as a spec would spell it."""

import math
import os
from collections.abc import Mapping, Sequence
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
DRAFTERS = ("mtp", "eagle")

Price = float | str

_NAMES = {"engine": "engine", "weights": "format", "kv_cache": "format"}
_WORKLOAD = ("input", "output", "cached", "prefix", "prefixes", "turns", "pause", "rate", "concurrency")
_QUANTITIES = {
    "input": ("tok", "4000"),
    "output": ("tok", "500"),
    "prefix": ("tok", "3000"),
    "prefixes": ("", "20"),
    "turns": ("", "10"),
    "pause": ("s", "5s"),
    "ttft": ("s", "1s"),
    "tpot": ("s", "25ms"),
    "rate": ("req/s", "40req/s"),
    "concurrency": ("", "256"),
    "max_chips": ("", "32"),
    "price": ("USD/h", "2.50"),
}


@attrs.frozen(kw_only=True)
class Request:
    model: str | Path
    """A name in the catalogue, a repository, or the path of a config."""
    chips: Mapping[str, str | None]
    """Each with the price that the user gave it."""
    workload: Mapping[str, str]
    max_chips: int
    ttft: str | None = None
    tpot: str | None = None
    percentile: str | None = None
    """The share of requests that must keep to the limits. Without one, the means must."""
    engine: str | None = None
    weights: str | None = None
    kv_cache: str | None = None
    speculation: str = "auto"
    """`auto`, `none`, one of `DRAFTERS`, or a draft model in the catalogue."""
    safe: bool = False
    drops_tower: bool = False
    minimizes_chips: bool = False

    @classmethod
    def of(
        cls,
        model: str | os.PathLike[str],
        safe: bool = False,
        *,
        chip: str | Sequence[str],
        max_chips: int | str,
        price: Price | Sequence[str] | Mapping[str, Price] | None = None,
        percentile: float | str | None = None,
        speculation: str = "auto",
        **given: Any,
    ) -> "Request":
        spelled: dict[str, Any] = {
            name: catalogued(_NAMES[name], str(value)) if name in _NAMES else _quantity(name, value)
            for name, value in given.items()
            if value is not None and name not in _WORKLOAD
        }
        most = int(_quantity("max_chips", max_chips))
        if most > MAX_CHIPS:
            raise error(f"`max_chips` is {most:,}, and the limit is {MAX_CHIPS:,}", help="plan a part of the fleet")
        if percentile is not None and not spelled.keys() & {"ttft", "tpot"}:
            raise error("a percentile needs a limit to apply to", help="give `ttft` or `tpot` too")
        choices = ["auto", "none", *DRAFTERS, *registry().language.catalogue.names("model")]
        if speculation not in choices:
            advice = suggest(speculation, choices) or f"choose {', '.join(choices[:4])} or a model in the catalogue"
            raise error(f"unknown speculation `{speculation[:80]}`", help=advice)
        return cls(
            model=model_named(model),
            chips=_priced(chip, price),
            workload=workload_of(given),
            max_chips=most,
            percentile=None if percentile is None else _percent("percentile", percentile, 50, 99.9),
            speculation=speculation,
            safe=safe,
            **spelled,
        )

    @property
    def has_load(self) -> bool:
        return bool(self.workload.keys() & {"rate", "concurrency"})


def workload_of(given: Mapping[str, Any]) -> dict[str, str]:
    stated = [name for name in _WORKLOAD if given.get(name) is not None or name in ("input", "output")]
    if "rate" in stated and "concurrency" in stated:
        raise error("a load is either a rate or a concurrency", help="give only one of them")
    if "cached" in stated and {"prefix", "turns"} & {*stated}:
        raise error("the hit rate follows from `prefix` and `turns`", help="give those, or else `cached`")
    for name, needed in (("prefixes", "prefix"), ("pause", "turns"), ("turns", "pause")):
        if name in stated and needed not in stated:
            raise error(f"`{name}` needs `{needed}`", help=f"give it too, as in `{_QUANTITIES[needed][1]}`")
    return {
        name: _percent(name, given[name], 0, 100) if name == "cached" else _quantity(name, given[name])
        for name in stated
    }


def model_named(model: str | os.PathLike[str]) -> str | Path:
    """A name in the catalogue comes before a folder that is called the same."""
    known, text = registry().language.catalogue.names("model"), os.fspath(model)
    if isinstance(model, str) and (found := text if text in known else repository(text)):
        return found
    if text.endswith(".infer"):
        advice = "give the model's config.json. To use a `model` block, put it in the spec that this command writes"
        raise error(f"`{text[:80]}` is a spec, and this command reads none", help=advice)
    if text and os.path.exists(text):  # noqa: PTH110 (this one does not raise for a name that is too long)
        return Path(text)
    advice = suggest(text, known) or "`infer list models` shows the catalogue; a repository is written org/name"
    raise error(f"`{text[:80]}` is not a model in the catalogue, a file or a repository", help=advice)


def catalogued(sort: str, name: str) -> str:
    known = registry().language.catalogue.names(sort)
    if name not in known:
        raise error(f"unknown {sort} `{name[:80]}`", help=suggest(name, known, "choose one of"))
    return name


def _priced(chip: str | Sequence[str], price: object) -> dict[str, str | None]:
    listed = ",".join(map(str, chip if isinstance(chip, list | tuple) else [chip]))
    chips: dict[str, str | None] = {catalogued("chip", name.strip()): None for name in listed.split(",")}
    if isinstance(price, Mapping):
        price = [f"{name}={each}" for name, each in price.items()]
    for each in price if isinstance(price, list | tuple) else [] if price is None else [price]:
        name, _, amount = str(each).rpartition("=")
        if name not in chips and (name or len(chips) > 1):
            advice = f"as in `{next(iter(chips))}=2.50`"
            raise error(f"the price `{str(each)[:80]}` must name one of the plan's chips", help=advice)
        chips[name or next(iter(chips))] = _quantity("price", amount)
    return chips


def _percent(name: str, value: object, least: float, most: float) -> str:
    """From `90%`, `p90`, `90` or `0.9`."""
    text = str(value).strip()
    try:
        number = float(text.removeprefix("p").removesuffix("%"))
    except ValueError:
        number = math.nan
    percent = 100 * number if number <= 1 and not text.endswith("%") else number
    if not least <= percent <= most:
        raise error(f"`{name}` takes a share from {least}% to {most}%, found `{text[:80]}`", help="as in `90%`")
    return f"{percent:.12g} %"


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
    # A bare number is a count, a rate or a price. A bare time could be seconds or milliseconds.
    is_bare = dimension == units.PLAIN and unit != "s"
    if not (is_bare or dimension == units.dimension_of(unit)) or size <= 0 or (counts and size != math.floor(size)):
        raise refusal
    if unit == "USD/h":
        return f"{size if is_bare else size / units.parse_quantity('1 USD/h')[0]:.12g} {unit}"
    return f"{size:.0f}" if counts else units.spelled(size, unit) if unit == "s" else f"{size:.12g} {unit}"
