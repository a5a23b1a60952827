"""The prefix cache of one DP attention rank: a radix tree of blocks with LRU eviction, and its slower tiers.

A node holds a run of blocks, and is evicted block by block from its end. So a request costs as much to simulate as
its path has nodes, however long its prompt.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator

import attrs

from infer.compiler.measurements.prefix_tree import Segments


@attrs.frozen
class SlowTier:
    capacity: float
    """With what the nearer tiers add to it."""
    bandwidth: float
    latency: float


@attrs.frozen(kw_only=True)
class CacheLayout:
    """Sizes are bytes on one chip."""

    room: float
    """The KV cache's capacity, which running requests share with the prefix cache."""
    token_bytes: float
    """What a token adds that requests can share."""
    block: int
    """A hit ends at a multiple of this many tokens."""
    sequence_bytes: Callable[[float], float] | None = None
    """For a model with windows or recurrent states. Each node then has a checkpoint of them, and is evicted whole."""
    tiers: tuple[SlowTier, ...] = ()
    has_fixed_slots: bool = False
    """Each running request then holds its own copy of a prefix."""

    def size(self, start: int, end: int) -> float:
        whole = self.sequence_bytes(end) if self.sequence_bytes else self.token_bytes * end
        return whole - self.token_bytes * start


class _Level:
    """The nodes in one tier that no running request uses, the least recently used first."""

    def __init__(self, layout: CacheLayout, capacity: float) -> None:
        self._layout, self._capacity, self._used = layout, capacity, 0.0
        self.nodes: OrderedDict[int, tuple[int, int, float]] = OrderedDict()
        """Each one's start, end and bytes."""

    def add(self, key: int, start: int, end: int) -> None:
        size = self._layout.size(start, end)
        self.nodes[key] = start, end, size
        self._used += size

    def remove(self, key: int) -> None:
        if node := self.nodes.pop(key, None):
            self._used -= node[2]

    def evict(self, running: float) -> None:
        layout = self._layout
        while self.nodes and (excess := self._used + running - self._capacity) > 0:
            key, (start, end, size) = self.nodes.popitem(last=False)
            self._used -= size
            if size > excess and not layout.sequence_bytes:
                end = math.floor((end - excess / layout.token_bytes) / layout.block) * layout.block
                if end > start:
                    self.add(key, start, end)
                    self.nodes.move_to_end(key, last=False)
                return


class BlockCache:
    def __init__(self, layout: CacheLayout) -> None:
        self._layout, self._users = layout, dict[int, int]()
        capacities = [layout.room]
        for tier in layout.tiers:
            capacities.append(max(tier.capacity, capacities[-1]))
        self._levels = [_Level(layout, capacity) for capacity in capacities]
        self.lookups = 0

    def hit(self, segments: Segments, level: int = -1) -> int:
        """The leading tokens that are cached, by default in any tier."""
        nodes, found = self._levels[level].nodes, 0
        for key, end in segments:
            if key not in self._users:
                node = nodes.get(key)
                if node is None or node[1] < end:
                    found = node[1] if node else found
                    break
            found = end
        return found - found % self._layout.block

    def shared(self, segments: Segments) -> float:
        """The bytes of this prompt that running requests hold already."""
        tokens = 0
        for key, end in segments:
            if key not in self._users:
                break
            tokens = end
        return 0.0 if self._layout.has_fixed_slots else tokens * self._layout.token_bytes

    def acquire(self, segments: Segments) -> tuple[int, float]:
        """Pins a request's blocks, those that it is about to compute included. It gives the hit and its load time."""
        self.lookups += 1
        hit, loading = self.hit(segments), 0.0
        for nearer, tier in enumerate(self._layout.tiers):
            if (found := self.hit(segments, nearer)) < hit:
                loading += tier.latency + self._layout.size(found, hit) / tier.bandwidth
        for key, _ in segments:
            self._users[key] = self._users.get(key, 0) + 1
            for level in self._levels:
                level.remove(key)
        return hit, loading

    def release(self, segments: Segments, computed: int) -> float:
        """Unpins them, and keeps the `computed` tokens. It gives the bytes that other running requests still hold."""
        for key, start, end in _from_the_end(segments):
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                for level in self._levels if computed > start else ():
                    level.add(key, start, min(end, computed))
        return self.shared(segments)

    def evict(self, running: float) -> None:
        """Leaves room for that many bytes of running requests."""
        for level in self._levels:
            level.evict(running)


def _from_the_end(segments: Segments) -> Iterator[tuple[int, int, int]]:
    """So that a node is never evicted before those that follow it."""
    for index in reversed(range(len(segments))):
        yield segments[index][0], segments[index - 1][1] if index else 0, segments[index][1]
