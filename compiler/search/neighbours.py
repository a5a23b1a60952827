"""The neighbourhoods of local search: the layouts near a given one."""

import functools
import itertools

import numpy as np

from infer.compiler.search.space import SHORT, Floats, Knob, Space

_FACTORS = np.array([0.25, 0.5, 0.7, 0.85, 1.2, 1.4, 2.0, 4.0])


def singles(space: Space, point: Floats) -> Floats:
    """The point itself, and with one knob changed."""
    changed = [_with(point, [index], _far(space.knobs[index], point[index])[:, None]) for index in space.layout]
    return np.vstack([point, *changed])


def together(space: Space, point: Floats, count: int) -> Floats:
    """Neighbours with `count` knobs changed at once. Divisibility often blocks a move of any single knob."""
    moves = {index: _near(space.knobs[index], point[index]) for index in space.layout}
    changed = [
        _with(point, list(chosen), np.array(list(itertools.product(*(moves[index] for index in chosen)))))
        for chosen in itertools.combinations(space.layout, count)
    ]
    return np.vstack([point, *changed])


@functools.lru_cache(maxsize=1024)
def _near(knob: Knob, position: float) -> Floats:
    """A step either way, and half and twice its value."""
    if not knob.is_ordered:
        return _far(knob, position)
    return _others(knob, position, np.array([-1.0, 1.0]), np.array([0.5, 2.0]))


@functools.lru_cache(maxsize=1024)
def _far(knob: Knob, position: float) -> Floats:
    if not knob.is_ordered or knob.last < SHORT // 2:
        return np.delete(np.arange(knob.last + 1.0), int(position))
    return _others(knob, position, np.array([-knob.last, -3, -2, -1, 1, 2, 3, knob.last], float), _FACTORS)


def _others(knob: Knob, position: float, steps: Floats, factors: Floats) -> Floats:
    scaled = knob.position(knob.value(np.array([position])) * factors)
    return np.array(sorted({*knob.nearest(np.concatenate([position + steps, scaled])).tolist()} - {position}))


def _with(point: Floats, knobs: list[int], positions: Floats) -> Floats:
    moved = np.tile(point, (len(positions), 1))
    moved[:, knobs] = positions
    return moved
