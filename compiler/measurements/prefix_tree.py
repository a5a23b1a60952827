"""The radix tree of a trace's block hashes: which prompts share which leading blocks."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Segments: TypeAlias = tuple[tuple[int, int], ...]
"""A prompt as a path in a radix tree: each node's key, and the position at which its tokens end."""


def prefix_paths(hashes: Sequence[NDArray[np.int64]], inputs: Sequence[int], block_size: int) -> list[Segments]:
    """A node is a run of blocks that the same prompts use, so later work grows with the turns and not the tokens.

    Sorting brings prompts with equal leading blocks together. Each then branches off the path of the one before.
    """
    parents, depths, path = [0], [0], [0]
    leaves, before = [0] * len(hashes), np.empty(0, np.int64)

    def extend(depth: int) -> int:
        parents.append(path[-1])
        depths.append(depth)
        path.append(len(depths) - 1)
        return path[-1]

    for index in sorted(range(len(hashes)), key=lambda index: hashes[index].tobytes()):
        own, below = hashes[index], 0
        differing = np.flatnonzero(own[: len(before)] != before[: len(own)])
        common = int(differing[0]) if len(differing) else min(len(own), len(before))
        while depths[path[-1]] > common:
            below = path.pop()
        if depths[path[-1]] < common:
            parents[below] = extend(common)
        leaves[index], before = extend(len(own)) if len(own) > common else path[-1], own

    def segments(node: int, length: int) -> Segments:
        found = []
        while node:
            found.append((node, min(depths[node] * block_size, length)))
            node = parents[node]
        return tuple(reversed(found))

    return [segments(leaf, length) for leaf, length in zip(leaves, inputs, strict=True)]
