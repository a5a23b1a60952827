"""A checked fleet as plain numbers: the day's demand, what each pool is bought in, and what limits the pools."""

import functools
import math
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.fleets.blocks import curve_of, deployment_of, may_use, periods_of, same_sort
from infer.dsl import units
from infer.dsl.resolution.nodes import Node

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]


@attrs.frozen(eq=False, kw_only=True)
class Phase:
    """A pool's replicas of one shape: all of them, or those that decode, or those that prefill.

    They are bought in units. A unit is one replica, or with `whole_nodes` the nodes that hold at least one.
    """

    path: str
    """Where the deployment has their count."""
    chip: Node
    replica_chips: int
    unit_replicas: int
    unit_chips: int
    spares: int
    """The replicas that are lost with the spare nodes."""
    stated: float
    """The replicas that the spec states, or infinity."""

    @classmethod
    def of(cls, pool: Node, prefix: str, stated: str) -> "Phase":
        chip = pool.at(f"{prefix}chip")
        assert isinstance(chip, Node)
        ways = (pool.number(f"{prefix}shard.{way}") for way in ("tensor", "attention_data", "pipeline"))
        chips, node = round(math.prod(ways)), round(chip.number("node_size", 8))
        # A replica that fits in a node does not straddle two, and a larger one has its nodes to itself.
        in_node, is_whole = max(node // chips, 1), pool.at("whole_nodes") is True
        return cls(
            path=f"{prefix}shard.replicas",
            chip=chip,
            replica_chips=chips,
            unit_replicas=in_node if is_whole else 1,
            unit_chips=node * math.ceil(chips / node) if is_whole else chips,
            spares=in_node * round(pool.number("spare_nodes")),
            stated=pool.number(stated, math.inf),
        )

    @property
    def wall_power(self) -> float:
        """Of one chip. Only an owned chip says what its host and its site add."""
        return self.chip.number("ownership.wall_power", self.chip.number("power"))


@attrs.frozen(eq=False)
class Pool:
    name: str
    deployment: Node
    """Without a workload or a target."""
    phases: tuple[Phase, ...]
    is_elastic: bool

    @classmethod
    def of(cls, name: str, node: Node) -> "Pool":
        # A policy's further pools are its blocks that have a chip and a layout of their own.
        others = [f"serve.{part}." for part, own in node.named("serve").items() if own.at("chip") and own.at("shard")]
        phases = (Phase.of(node, "", "replicas"), *(Phase.of(node, path, "prefill_replicas") for path in others))
        return cls(name, deployment_of(node), phases, node.at("scaling") == "elastic")


@attrs.frozen(eq=False)
class Resource:
    """Something that all pools draw on in each period: a stock of chips, or the site's power."""

    name: str
    """The path of its field."""
    label: str
    supply: float
    use: Floats
    """By pool and phase: what one unit takes."""


@attrs.frozen(eq=False)
class Day:
    demand: Floats
    """By class and period, in requests a second. A deferrable class has its daily mean in every period."""
    weights: Floats
    """Each period's share of the day."""


@attrs.frozen(eq=False, slots=False)
class Problem:
    node: Node
    """The fleet, with no symbolic input left."""
    burdens: tuple[float, ...] = ()
    """By pool, at an end of an interval: as how many requests each one weighs."""

    @functools.cached_property
    def pools(self) -> list[Pool]:
        return [Pool.of(name, node) for name, node in self.node.named("pool").items()]

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the classes."""
        return list(self.node.named("traffic"))

    @functools.cached_property
    def classes(self) -> list[Node]:
        return self.node.children("traffic")

    @functools.cached_property
    def allowed(self) -> Flags:
        """By pool and class."""
        return np.array([[may_use(traffic, pool.name) for traffic in self.classes] for pool in self.pools])

    @functools.cached_property
    def deferrable(self) -> Flags:
        return np.array([traffic.at("deferrable") is True for traffic in self.classes])

    @functools.cached_property
    def day(self) -> Day:
        periods = periods_of(self.node)
        curves = [np.repeat(np.array(curve, float), periods // len(curve)) for curve in map(curve_of, self.classes)]
        demand = self.by_class("workload.rate")[:, None] * np.array(curves)
        demand[self.deferrable] = demand[self.deferrable].mean(axis=1, keepdims=True)
        return Day(demand, np.full(periods, 1 / periods))

    @functools.cached_property
    def resources(self) -> list[Resource]:
        found, chips = [], self.by_phase("unit_chips")
        for name, stock in self.node.named("stock").items():
            counted, supply = np.zeros_like(chips), stock.number("count")
            for index, pool in enumerate(self.pools):
                counted[index, : len(pool.phases)] = [same_sort(own.chip, stock) for own in pool.phases]
            label = f"the stock `{name}` ({supply:,.0f} chips)"
            found.append(Resource(f"stock.{name}.count", label, supply, counted * chips))
        if (watts := self.node.number("power_limit", math.inf)) < math.inf:
            label = f"the power limit ({units.readable(watts, 'W')})"
            found.append(Resource("power_limit", label, watts, chips * self.by_phase("wall_power")))
        return found

    @property
    def phases(self) -> int:
        return max(len(pool.phases) for pool in self.pools)

    def by_class(self, path: str, unset: float = math.nan) -> Floats:
        return np.array([traffic.number(path, unset) for traffic in self.classes])

    def by_phase(self, name: str) -> Floats:
        """An attribute of `Phase`, by pool and phase. It is 0 for a phase that a pool lacks."""
        values = np.zeros((len(self.pools), self.phases))
        for index, pool in enumerate(self.pools):
            values[index, : len(pool.phases)] = [getattr(phase, name) for phase in pool.phases]
        return values

    @functools.cached_property
    def spare_units(self) -> Floats:
        return self.by_phase("spares") / np.maximum(self.by_phase("unit_replicas"), 1)

    @functools.cached_property
    def stated_units(self) -> Floats:
        return np.ceil(self.by_phase("stated") / np.maximum(self.by_phase("unit_replicas"), 1))

    def over_the_day(self, needed: Floats) -> Floats:
        """From what each pool and phase needs in each period to what it has: a fixed pool keeps its largest size."""
        is_elastic = np.array([pool.is_elastic for pool in self.pools])[:, None, None]
        stated = self.stated_units[..., None]
        fixed = np.where(np.isinf(stated), needed.max(axis=2, keepdims=True), stated)
        return np.where(is_elastic, np.minimum(needed, stated), fixed)

    def units_for(self, serving: Floats, rates: Floats) -> Floats:
        """The whole units that hold those replicas and the spares, wherever the rates give a pool any load."""
        replicas = np.maximum(np.ceil(serving - 1e-6), 1) + self.by_phase("spares")[..., None]
        needed = np.ceil(replicas / np.maximum(self.by_phase("unit_replicas"), 1)[..., None])
        return self.over_the_day(np.where(rates.any(axis=1, keepdims=True), needed, 0.0))

    def has_room_for(self, serving: Floats, rates: Floats) -> bool:
        """Whether the stated counts, the stocks and the power limit allow those replicas and the spares."""
        bought = self.units_for(serving, rates)
        is_over = (np.einsum("ps,pst->t", each.use, bought).max() > each.supply for each in self.resources)
        return bool((serving <= self.serving(bought) + 1e-6).all()) and not any(is_over)

    def replicas(self, bought: Floats) -> Floats:
        """From units by pool, phase and period."""
        return np.minimum(bought * self.by_phase("unit_replicas")[..., None], self.by_phase("stated")[..., None])

    def serving(self, bought: Floats) -> Floats:
        """The replicas that are left when the spare nodes are lost."""
        return np.maximum(self.replicas(bought) - self.by_phase("spares")[..., None], 0.0)

    def hours(self, period: int) -> str:
        start, end = (round(1440 * edge / len(self.day.weights)) for edge in (period, period + 1))
        return f"{start // 60:02}:{start % 60:02} to {end // 60:02}:{end % 60:02}"
