"""Whole columns as text at once, for the formats that programs read."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import orjson

from infer.compiler.runtime.evaluated import Cell, Column, cell


def encoded(values: Column, encode: Callable[[Cell], bytes]) -> list[bytes]:
    """Numbers get the shortest digits that read back exactly. `encode` sees each distinct other value once."""
    if values.dtype != np.float64:
        return list(map(functools.lru_cache(None, typed=True)(lambda value: encode(cell(value))), values.tolist()))
    return number_rows([values], encode(None))


def number_rows(columns: Sequence[Column], null: bytes) -> list[bytes]:
    """Each row of some columns of floats, with commas between."""
    numbers = np.column_stack(columns) + 0.0  # Adding zero drops the sign of -0.
    # orjson prints floats many times as fast as `repr`.
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY).replace(b".0,", b",").replace(b".0]", b"]")
    return (text.replace(b"null", null) if not np.isfinite(numbers).all() else text)[2:-2].split(b"],[")
