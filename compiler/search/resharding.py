"""A neighbourhood for separate pools: one of them laid out in any other way, on about as many chips.

Few layouts of an MoE divide, and those that do lie far apart, as tensor parallelism does from wide expert parallelism.
With two pools, neither a random sample nor steps of a few knobs get from one to the other.
"""

import itertools
from collections.abc import Iterator

import attrs
import numpy as np

from infer.compiler.search.archive import Archive
from infer.compiler.search.space import Floats, Knob, Space

_LEAST_KNOBS = 3  # The other neighbourhoods cover a pool with fewer.
_SHORT, _FIRST_FEW, _MOST_LAYOUTS = 9, 4, 4096
_WIDEN_A_REPLICA = ("tensor", "attention_data", "pipeline")
_OWN_CHIPS, _OTHERS_CHIPS = (0.5, 0.75, 1.0), (0.5, 1.0, 1.5)
"""The factors on each pool's size that are tried with each layout, since a better one shifts their balance."""


@attrs.frozen
class Pool:
    """The knobs of one `shard` block, by their index."""

    layout: list[int]
    replicas: int | None

    @classmethod
    def all_in(cls, space: Space) -> "list[Pool]":
        """Empty unless there are several."""
        blocks: dict[str, dict[str, int]] = {}
        for index in space.ordered:
            block, _, field = space.knobs[index].name.rpartition(".")
            if block.rpartition(".")[2] == "shard":
                blocks.setdefault(block, {})[field] = index
        pools = [
            cls([index for field, index in own.items() if field != "replicas"], own.get("replicas"))
            for own in blocks.values()
        ]
        return pools if len(pools) > 1 else []

    def replica_size(self, space: Space, points: Floats) -> Floats:
        knobs = (index for index in self.layout if space.knobs[index].name.endswith(_WIDEN_A_REPLICA))
        return np.asarray(np.prod([np.ones(len(points)), *(space.knobs[i].value(points[:, i]) for i in knobs)], axis=0))

    def scaled(self, space: Space, points: Floats, factor: Floats | float) -> Floats:
        points = points.copy()
        if (index := self.replicas) is not None:
            points[:, index] = space.knobs[index].position(space.knobs[index].value(points[:, index]) * factor)
        return points


def resharded(archive: Archive, point: Floats) -> Iterator[Floats]:
    """One evaluation of each layout tells whether it divides."""
    space, pools = archive.space, Pool.all_in(archive.space)
    for pool in (pool for pool in pools if len(pool.layout) >= _LEAST_KNOBS):
        choices = (_positions(space.knobs[index], point[index]) for index in pool.layout)
        layouts = np.array(list(itertools.islice(itertools.product(*choices), _MOST_LAYOUTS)))
        points = np.tile(point, (len(layouts), 1))
        points[:, pool.layout] = layouts
        points = points[~archive.scored(points)["invalid"]]
        shrinking = pool.replica_size(space, point[None]) / pool.replica_size(space, points)
        for own, others in itertools.product(_OWN_CHIPS, _OTHERS_CHIPS):
            moved = points
            for each in pools:
                moved = each.scaled(space, moved, own * shrinking if each is pool else others)
            yield moved


def _positions(knob: Knob, position: float) -> list[float]:
    """Of a long knob, as a pipeline's stages can be, only its own and the first few."""
    return sorted({position, *map(float, range(knob.last + 1 if knob.last < _SHORT else _FIRST_FEW))})
