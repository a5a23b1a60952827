"""Dimensions, the units that spell them, and numbers written back in readable units."""

import functools
import math
import re
from decimal import Decimal
from typing import NamedTuple

from infer.dsl.diagnostics import suggest


class Dimension(NamedTuple):
    """Exponents. Values are held in seconds, bytes, FLOPs, joules, dollars and tokens."""

    time: int = 0
    data: int = 0
    flops: int = 0
    energy: int = 0
    money: int = 0
    tokens: int = 0

    def times(self, other: "Dimension", power: int = 1) -> "Dimension":
        return Dimension(*(mine + power * theirs for mine, theirs in zip(self, other, strict=True)))


PLAIN = Dimension()
TOKENS = Dimension(tokens=1)


class UnitError(Exception):
    def __init__(self, message: str, advice: str | None = None) -> None:
        super().__init__(message)
        self.advice = advice


_LARGE = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15, "E": 10**18}
_SMALL = {"m": "1e-3", "u": "1e-6", "\u00b5": "1e-6", "\u03bc": "1e-6", "n": "1e-9", "p": "1e-12"}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50}
_MAGNITUDES = {**_LARGE, **_BINARY, "K": 10**3}


def _atoms() -> dict[str, tuple[Decimal, Dimension]]:
    atoms: dict[str, tuple[Decimal, Dimension]] = {}

    def add(spellings: str, size: float | str, dimension: Dimension, prefixes: dict[str, int | str]) -> None:
        for spelling in spellings.split():
            for prefix, factor in {"": 1, **prefixes}.items():
                atoms[prefix + spelling] = (Decimal(size) * Decimal(factor), dimension)

    time, data, flops, energy = Dimension(time=1), Dimension(data=1), Dimension(flops=1), Dimension(energy=1)
    add("s sec", 1, time, {**_SMALL})
    for spellings, seconds in {"second seconds": 1, "min minute minutes": 60, "h hr hour hours": 3600}.items():
        add(spellings, seconds, time, {})
    add("day days", 86_400, time, {})
    add("month months", 730 * 3600, time, {})  # A twelfth of a year, as clouds bill it.
    add("year years", 365 * 86_400, time, {})
    add("B", 1, data, {**_MAGNITUDES})
    add("byte bytes", 1, data, {})
    add("bit bits", "0.125", data, {**_LARGE})
    add("bps", "0.125", data.times(time, -1), {**_LARGE})
    add("Bps", 1, data.times(time, -1), {**_LARGE})
    add("FLOP FLOPs OP", 1, flops, {**_LARGE})
    add("FLOPS OPS", 1, flops.times(time, -1), {**_LARGE})
    add("J", 1, energy, {**_LARGE, **_SMALL})
    add("Wh", 3600, energy, {**_LARGE})
    add("W", 1, energy.times(time, -1), {**_LARGE, "m": "1e-3"})
    add("USD", 1, Dimension(money=1), {})
    add("tok Tok token tokens", 1, TOKENS, {"k": 10**3, "M": 10**6, "G": 10**9})
    add("req request requests", 1, PLAIN, {})
    add("%", "0.01", PLAIN, {})
    return atoms


_ATOMS = _atoms()
_QUANTITY = re.compile(r"([0-9_.]+(?:[eE][+-]?[0-9]+)?)([kKMGT]i?\b)?[\s\u200b\ufeff]*(.*)")


@functools.lru_cache(maxsize=1024)
def parse_unit(text: str) -> tuple[Decimal, Dimension]:
    size, dimension = Decimal(1), PLAIN
    # In a rate, `Gb/s` is everywhere read as bits. Alone, `Gb` is more often a typo for `GB`.
    for index, part in enumerate(re.sub(r"^([kMGTP])b/(?=s)", r"\1bit/", text).split("/") if text else ()):
        if part not in _ATOMS:
            raise UnitError(f"unknown unit `{part[:40]}`", _unit_advice(part, index))
        factor, atom = _ATOMS[part]
        size, dimension = (size / factor, dimension.times(atom, -1)) if index else (size * factor, atom)
    return size, dimension


def _unit_advice(part: str, index: int) -> str:
    if re.fullmatch(r"[kmgtp]b(ps)?", part, re.IGNORECASE):
        prefix = "k" if part[0] in "kK" else part[0].upper()
        rate = "/s" if len(part) > 2 else ""
        return f"write `{prefix}B{rate}` for bytes or `{prefix}bit{rate}` for bits"
    if part in _MAGNITUDES:
        return f"write a magnitude right after its number, as in `8{part}`"
    if part in ("b", "bn", "m"):
        return "write a large count as `70e9` or `70M`, and minutes as `min`"
    if part.upper() in ("EUR", "GBP", "CNY", "JPY", "INR", "DOLLAR", "DOLLARS"):
        return "money is in `USD`"
    fallback = "units look like `ms`, `GB`, `TB/s`, `TFLOP/s` and `USD/h`"
    fallback += "; to divide by a name, put spaces around `/`" if index else ""
    same_letters = [atom for atom in _ATOMS if atom.lower() == part.lower()]
    if same_letters:
        return f"did you mean {' or '.join(f'`{atom}`' for atom in same_letters)}?"
    return suggest(part, _ATOMS) or fallback


def is_unit(text: str) -> bool:
    return text in _ATOMS


@functools.lru_cache(maxsize=4096)
def parse_quantity(text: str) -> tuple[float, Dimension]:
    match = _QUANTITY.fullmatch(text)
    assert match is not None
    digits, magnitude, unit = match[1].replace("_", ""), match[2] or "", match[3]
    if re.match(r"0[0-9]", digits):
        raise UnitError("a number does not start with 0", "write thousands as `4000`, `4_000` or `4k`, with no comma")
    size, dimension = parse_unit(unit)
    value = float(digits)
    if value and math.isfinite(value):
        value = float(Decimal(digits) * _MAGNITUDES[magnitude] * size)
    if not math.isfinite(value):
        raise UnitError("this number is too large", "numbers stay below 1e308")
    return value, dimension


# For each named dimension: its JSON unit, its name, and the units that suit it, rising.
_NAMED = {
    parse_unit(unit)[1]: (unit, name, tuple(readable.split()) or (unit,))
    for unit, name, readable in (
        ("", "a plain number", ""),
        ("s", "a time", "ns us ms s min h"),
        ("B", "a size", "B kB MB GB TB PB"),
        ("B/s", "a bandwidth", "B/s kB/s MB/s GB/s TB/s PB/s"),
        ("B/tok", "a size per token", "B/tok kB/tok MB/tok"),
        ("FLOP", "an amount of arithmetic", "FLOP GFLOP TFLOP PFLOP"),
        ("FLOP/s", "a compute rate", "FLOP/s GFLOP/s TFLOP/s PFLOP/s"),
        ("J", "an energy", "mJ J kJ"),
        ("J/B", "an energy per byte", "pJ/B nJ/B"),
        ("J/tok", "an energy per token", "mJ/tok J/tok"),
        ("W", "a power", "W kW MW"),
        ("USD", "an amount of money", ""),
        ("USD/h", "a price per time", ""),
        ("USD/Mtok", "a price per token", ""),
        ("USD/B", "a price per size", "USD/GB"),
        ("USD/J", "a price per energy", "USD/kWh"),
        ("tok", "a count of tokens", ""),
        ("tok/s", "a token rate", ""),
        ("req/s", "a request rate", ""),
    )
}


def dimension_of(unit: str) -> Dimension:
    return parse_unit(unit)[1]


def is_named(dimension: Dimension) -> bool:
    return dimension in _NAMED


def json_unit(dimension: Dimension) -> str:
    """The one unit in which formulas, JSON, CSV and the Python API give this dimension."""
    if dimension in _NAMED:
        return _NAMED[dimension][0]
    powers = list(zip(("s", "B", "FLOP", "J", "USD", "tok"), dimension, strict=True))
    above = "*".join(symbol for symbol, power in powers for _ in range(power))
    return "/".join([above or "1", *(symbol for symbol, power in powers for _ in range(-power))])


@functools.lru_cache(maxsize=256)
def json_scale(dimension: Dimension) -> float:
    """The size of the JSON unit."""
    return float(parse_unit(_NAMED[dimension][0])[0]) if dimension in _NAMED else 1.0


def describe(dimension: Dimension) -> str:
    unit = json_unit(dimension)
    name = _NAMED[dimension][1] if dimension in _NAMED else "a quantity"
    return f"{name} ({unit})" if unit else name


def readable_unit(value: float, unit: str) -> tuple[str, float]:
    """The unit that suits a value in a JSON unit, and what to divide the value by."""
    ladder = next((units for json, _, units in _NAMED.values() if json == unit), None)
    if ladder is None:
        return unit, 1.0
    sizes = [(name, float(parse_unit(name)[0] / parse_unit(unit)[0])) for name in ladder]
    # People read 90 s more easily than 1.5 min.
    fitting = [(name, size) for name, size in sizes if abs(value) >= size * (5 if name in ("min", "h") else 1)]
    return fitting[-1] if fitting else sizes[0] if value or unit not in ladder else (unit, 1.0)


def readable_number(value: float, digits: int = 3) -> str:
    """Whole numbers in full, and others to some significant digits."""
    if abs(value) >= 1e15 or 0 < abs(value) < 1e-6:
        return f"{value:.{digits}g}"
    rounded = abs(float(f"{value:.{digits}g}"))
    if value == round(value) or rounded >= 10 ** (digits - 1):
        return f"{value + 0.0:,.0f}"
    return f"{value:,.{digits - 1 - math.floor(math.log10(rounded))}f}"


def readable(value: float, unit: str) -> str:
    if unit == "%":
        return f"{readable_number(100 * value)}%"
    name, size = readable_unit(value, unit)
    return f"{readable_number(value / size)} {name}".rstrip()


def spelled(value: float, unit: str, digits: int = 12) -> str:
    """A value in a JSON unit, as a spec would write it."""
    name, size = readable_unit(value, unit)
    return f"{value / size:.{digits}g} {name}".rstrip()
