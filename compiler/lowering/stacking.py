"""Runs a formula once over many records of one structure, so that a larger model traces no larger a program."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import attrs

from infer.compiler.ir.lazy import jax, jnp
from infer.compiler.ir.numbers import Number

_Record = TypeVar("_Record")
_Result = TypeVar("_Result")


def by_structure(records: Iterable[_Record]) -> list[list[_Record]]:
    """Groups the records that differ only in their numbers."""
    groups: dict[Hashable, list[_Record]] = {}
    for record in records:
        groups.setdefault(_flattened(record, []), []).append(record)
    return list(groups.values())


def stacked(records: Sequence[_Record]) -> _Record:
    """One record whose vectors hold these end to end. A number that all of them share stays a scalar."""
    if len(records) == 1:
        return records[0]
    rows: list[list[Number]] = [[] for _ in records]
    (structure,) = {_flattened(record, numbers) for record, numbers in zip(records, rows, strict=True)}
    shapes = [jnp.broadcast_shapes(*map(jnp.shape, numbers)) for numbers in rows]
    columns = list(zip(*rows, strict=True))
    # Records that are all alike must still count once each.
    is_shared = [_is_shared(column) for column in columns]
    is_shared[-1] &= not all(is_shared)
    numbers = (
        column[0] if shared else as_vector(list(map(jnp.broadcast_to, column, shapes)))
        for column, shared in zip(columns, is_shared, strict=True)
    )
    record: _Record = _rebuilt(structure, numbers)
    return record


def unstacked(record: _Record, count: int) -> list[_Record]:
    numbers: list[Number] = []
    structure = _flattened(record, numbers)
    columns = [jnp.unstack(number) if jnp.ndim(number) else [number] * count for number in numbers]
    return [_rebuilt(structure, (column[index] for column in columns)) for index in range(count)]


def vectorized(formula: Callable[[_Record], _Result], record: _Record) -> _Result:
    """`jax.vmap` over a stacked record, so that a plugin's formula sees one number in each field."""
    numbers: list[Number] = []
    structure = _flattened(record, numbers)
    vectors = {index: number for index, number in enumerate(numbers) if jnp.ndim(number)}
    if not vectors:
        return formula(record)
    results: list[Number] = []
    structures = []

    def one(scalars: dict[int, Number]) -> dict[int, Number]:
        own = _rebuilt(structure, (scalars.get(index, number) for index, number in enumerate(numbers)))
        structures.append(_flattened(formula(own), results))
        return {index: result for index, result in enumerate(results) if not isinstance(result, float)}

    mapped = jax.vmap(one)(vectors)
    found: _Result = _rebuilt(structures[0], (mapped.get(index, result) for index, result in enumerate(results)))
    return found


def as_vector(numbers: Sequence[Number]) -> "jax.Array":
    """Scalars and vectors, end to end."""
    arrays = [jnp.asarray(number, float) for number in numbers]
    return jnp.hstack(arrays) if any(array.ndim for array in arrays) else jnp.stack(arrays)


def _is_shared(column: Sequence[Number]) -> bool:
    distinct = {number if isinstance(number, float) else (id(number),) for number in column}
    return len(distinct) == 1 and not jnp.ndim(column[0])


def _flattened(value: Any, numbers: list[Number]) -> Any:
    """Moves a record's numbers to the list, and gives the rest. An `int` is a position, and so part of the rest."""
    if isinstance(value, float | jax.Array):
        numbers.append(value)
        return None
    if attrs.has(type(value)):
        fields = attrs.fields(type(value))
        return type(value), tuple(_flattened(getattr(value, field.name), numbers) for field in fields)
    if isinstance(value, dict):
        return dict, tuple(_flattened(item, numbers) for item in value.items())
    if isinstance(value, tuple | list):
        return tuple, tuple(_flattened(item, numbers) for item in value)
    return None, value


def _rebuilt(structure: Any, numbers: Iterator[Number]) -> Any:
    if structure is None:
        return next(numbers)
    container, content = structure
    if container is None:
        return content
    parts = [_rebuilt(part, numbers) for part in content]
    if container in (tuple, dict):
        return container(parts)
    return container(**{field.alias: part for field, part in zip(attrs.fields(container), parts, strict=True)})
