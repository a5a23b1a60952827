"""What a spec says of a fleet: its pools, its traffic classes and its limits."""

import math
from collections.abc import Iterator
from typing import ClassVar

import attrs

from infer.compiler.fleets import metrics
from infer.compiler.ir.hardware import Chip
from infer.compiler.ir.numbers import Choice, Number
from infer.compiler.runtime.evaluated import chips_of
from infer.compiler.serving.deployment import Deployment
from infer.compiler.serving.target import Target
from infer.compiler.serving.workload import Workload
from infer.dsl.diagnostics import SpecError, error
from infer.dsl.fields import block, choice, count, flag, group, members, quantity, shares
from infer.dsl.resolution.nodes import Members, Node, Series
from infer.dsl.schema import Block, Measured, fields_of, kind

MAX_PERIODS = 288
"""Five minutes each. A fleet cannot follow a finer curve, since a replica takes that long to start."""
MAX_ROUTES = 250_000
"""Classes times pools times periods."""


@kind("pool")
class FleetPool(Deployment, Measured):
    """A deployment in a fleet, which gives it its load, lengths, target and replica counts."""

    sort = "pool"
    own_metrics = metrics.OF_A_POOL
    borrows: ClassVar = {"workload": ("traffic", "pools")}  # Its servers start once, for whichever class comes.
    workload: Workload = block("workload", "Unused: the fleet's traffic classes take its place.", optional=True)
    replicas: Number | None = count(
        "A count to check instead of finding one, spares included. For an elastic pool, the most.", optional=True
    )
    prefill_replicas: Number | None = count(
        "A count to check for a disaggregated pool's prefill replicas. `replicas` counts those that decode.",
        optional=True,
    )
    scaling: Choice = choice(
        "A `fixed` pool keeps its size all day. An `elastic` one is sized and billed for each period.",
        ("fixed", "elastic"),
        default="fixed",
    )
    spare_nodes: Number = count("Targets hold with this many of its nodes lost (N+k).", minimum=0, default=0)
    whole_nodes: Number = flag("Chips are rented and billed in whole nodes of `chip.node_size`.")

    @classmethod
    def faults(cls, node: Node) -> Iterator[SpecError]:
        if node.at("prefill_replicas") is not None and node.at("serve.prefill") is None:
            advice = "remove it, or give the pool `serve : disaggregated`"
            yield error("this pool has no separate prefill replicas", node.spans["prefill_replicas"], help=advice)


@kind("tariff")
class Tariff(Block):
    """What a class's tokens sell for, or what an API would charge for them."""

    sort = "tariff"
    input: Number = quantity("USD/Mtok", "For a prompt token that misses the prefix cache.")
    cached: Number = quantity("USD/Mtok", "For a prompt token that hits the prefix cache.", default="input")
    output: Number = quantity("USD/Mtok", "For a generated token.")


@kind("traffic")
class Traffic(Measured):
    """A traffic class: requests with their own lengths, SLOs and prices."""

    sort = "traffic"
    own_metrics = metrics.OF_A_CLASS
    workload: Workload = block("workload", "The requests. Its `rate` is the peak.")
    target: Target | None = block("target", "Its SLOs. Without them, its pools need only keep up.", optional=True)
    tariff: Tariff | None = block("tariff", "What it sells for. Without one, revenue is null.", optional=True)
    pools: tuple[int, ...] | None = members("pool", "The pools that may serve it. Unset, all may.")
    curve: tuple[Number, ...] = shares("Shares of the peak rate, over equal periods of a day.", default="[1]")
    deferrable: Number = flag("Batch work: the day's requests may be served in any period.")

    @classmethod
    def faults(cls, node: Node) -> Iterator[SpecError]:
        if isinstance(workload := node.at("workload"), Node) and workload.at("rate") is None:
            advice = "add its peak, as in `workload.rate = 10 req/s`"
            yield error(
                "a traffic class needs an open load", workload.spans.get("concurrency", workload.span), help=advice
            )
        if not any(curve_of(node)):
            yield error("this curve has no load", node.spans["curve"], help="raise a period, or remove the class")
        if isinstance(target := node.at("target"), Node) and target.kind is not Target:
            yield error("a plugin has replaced `target`", target.span, help="a fleet needs the built-in one")


@kind("stock")
class Stock(Block):
    """The most chips of one sort that all pools together may take, whatever their price."""

    sort = "stock"
    chip: Chip = block("chip", "It counts every chip with this one's name, or with its compute, memory and links.")
    count: Number = count("The chips that there are.", minimum=0)


@kind("fleet")
class Fleet(Measured):
    """Traffic classes on pools. It finds the cheapest replica counts and routing that meet every target all day."""

    sort = "fleet"
    own_metrics = metrics.OF_A_FLEET
    shown = "[chips, power, utilization, monthly_cost, monthly_revenue, margin]"
    pool: tuple[FleetPool, ...] = group("pool", "Its pools, each written `pool NAME : DEPLOYMENT { }`.")
    traffic: tuple[Traffic, ...] = group("traffic", "Its traffic classes.")
    stock: tuple[Stock, ...] = group("stock", "Limits on the chips of one sort.", optional=True)
    power_limit: Number | None = quantity("W", "The most power at the wall.", optional=True, positive=True)

    @classmethod
    def faults(cls, node: Node) -> Iterator[SpecError]:
        periods, pools, classes = periods_of(node), node.children("pool"), node.children("traffic")
        if periods > MAX_PERIODS:
            longest = max(classes, key=lambda traffic: len(curve_of(traffic)))
            message = f"the curves cut the day into {periods:,} periods, and the limit is {MAX_PERIODS}"
            yield error(message, longest.spans["curve"], help="give them the same number of periods, such as 24")
        elif (routes := periods * len(pools) * len(classes)) > MAX_ROUTES:
            message = f"classes times pools times periods are {routes:,} here, and the limit is {MAX_ROUTES:,}"
            yield error(message, node.span, help="merge classes that are alike, or use fewer periods")
        unrated = [chip.label for pool in pools for chip in chips_of(pool) if chip.at("power") is None]
        if unrated and node.at("power_limit") is not None:
            message = f"this limit cannot be checked, since the chip `{unrated[0]}` has no `power`"
            yield error(message, node.spans["power_limit"], help="set the pool's `chip.power`")


KINDS = (Fleet, FleetPool, Traffic, Tariff, Stock)


def is_fleet(node: Node) -> bool:
    return node.kind is Fleet


def curve_of(traffic: Node) -> Series:
    curve = traffic.at("curve")
    assert isinstance(curve, Series)
    return curve


def periods_of(fleet: Node) -> int:
    """The fewest equal periods in which every curve is constant."""
    return math.lcm(*(len(curve_of(traffic)) for traffic in fleet.children("traffic")))


def deployment_of(pool: Node, traffic: Node | None = None) -> Node:
    """A pool as a plain deployment, with a class's workload and target or with none."""
    own = fields_of(FleetPool).keys() - fields_of(Deployment).keys()
    fields = {name: content for name, content in pool.fields.items() if name not in own}
    fields["workload"] = traffic and traffic.at("workload")
    if getattr(fields.get("target"), "kind", Target) is Target:
        fields["target"] = traffic and traffic.at("target")
    return attrs.evolve(pool, kind=Deployment, fields=fields, conditions=())


def deployments_in(subject: Node) -> list[Node]:
    """A deployment itself, or each pool of a fleet under one class: what its notes and intervals rest on.

    Of a class's workload only images change those, so it is the first with images that may use the pool.
    """
    if not is_fleet(subject):
        return [subject]
    classes, found = subject.children("traffic"), []
    for name, pool in subject.named("pool").items():
        own = [traffic for traffic in classes if may_use(traffic, name)] or classes
        found.append(deployment_of(pool, min(own, key=lambda traffic: traffic.at("workload.images") in (None, 0))))
    return found


def may_use(traffic: Node, pool: str) -> bool:
    return not isinstance(named := traffic.at("pools"), Members) or pool in named.names


def same_sort(chip: Node, stock: Node) -> bool:
    stocked = stock.at("chip")
    assert isinstance(stocked, Node)
    return chip.label == stocked.label or list(_datasheet(chip)) == list(_datasheet(stocked))


def _datasheet(chip: Node) -> Iterator[object]:
    yield chip.at("compute.bf16")
    yield from (part.at(name) for part in chip.children("memory")[:1] for name in ("capacity", "bandwidth"))
    yield from (part.at("bandwidth") for part in chip.children("link")[:1])
