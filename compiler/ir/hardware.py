"""Chips: the datasheet that every kind shares, and the two prices that a kind must give."""

from typing import ClassVar

from infer.compiler.ir.engine import Engine
from infer.compiler.ir.evidence import Evidence
from infer.compiler.ir.formats import ARITHMETICS, Format
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import UNLIMITED, Choice, Number
from infer.compiler.ir.operations import Collective, Kernel, Time
from infer.compiler.ir.ownership import Ownership
from infer.dsl.fields import block, choice, count, deriving_block, flag, group, quantity, text
from infer.dsl.schema import Block, kind

PRICE_BASES = ("on_demand", "reserved", "spot", "owned", "estimate")


@kind("compute")
class Compute(Block):
    """A chip's dense peaks. A peak of zero means that the chip cannot compute in that format."""

    sort = "compute"
    bf16: Number = quantity("FLOP/s", "The 16-bit peak.", positive=True)
    fp16: Number = quantity("FLOP/s", "The peak in fp16.", default="bf16")
    fp32: Number = quantity("FLOP/s", "The peak in fp32.", default="bf16 / 2")
    fp8: Number = quantity("FLOP/s", "The peak in fp8.", default=0)
    int8: Number = quantity("FLOP/s", "The peak in int8.", default=0)
    fp4: Number = quantity("FLOP/s", "The peak in both 4-bit float formats.", default=0)
    nvfp4: Number = quantity("FLOP/s", "The peak in nvfp4.", default="fp4")
    mxfp4: Number = quantity("FLOP/s", "The peak in mxfp4.", default="fp4")

    def peak(self, format: Format) -> Number:
        return format.arithmetic.pick({name: getattr(self, name) for name in ARITHMETICS})


@kind("memory")
class Tier(Block):
    """One level of a chip's memory."""

    sort = "memory"
    capacity: Number = quantity("B", "What one chip has of it.", positive=True)
    bandwidth: Number = quantity("B/s", "How fast one chip reads it.", positive=True)
    latency: Number = quantity("s", "Added to each operation that reads it.", default=0)
    energy: Number = quantity("J/B", "Energy for a byte read, on top of the chip's `power`.", default=0)
    price: Number = quantity(
        "USD/B", "The tier's purchase price, paid over the chip's `lifetime` on top of `price`.", default=0
    )


@kind("link")
class Link(Block):
    """A network among chips."""

    sort = "link"
    bandwidth: Number = quantity("B/s", "For one chip, one way.", positive=True)
    latency: Number = quantity("s", "For one hop.", default="1 us")
    span: Number = count("The chips that it joins. Unset, it joins any number.", unset=UNLIMITED)
    topology: Choice = choice("How they are joined.", ("switched", "mesh", "pcie"), default="switched")


@kind()
class Chip(Block):
    """An accelerator. A kind says how long an operation and a collective take on it."""

    sort = "chip"
    tiles_arrays: ClassVar[bool] = False
    """Arrays are padded to whole vector registers. Only such kinds trace an engine's `cache_word`."""
    compute: Compute = block("compute", "Dense peaks.")
    memory: tuple[Tier, ...] = group("memory", "Memory tiers. The first is the main one.")
    link: tuple[Link, ...] = group("link", "Networks to other chips.", optional=True)
    node_size: Number = count("The chips in one host, which fail together and are rented together.", default=8)
    runs_rocm: Number = flag("Its software is AMD's ROCm, on which some engines and libraries do not run.")
    is_sm100: Number = flag("It is data-centre Blackwell, on which engines run other kernels than on SM120.")
    fallback_overhead: Number = quantity(
        "",
        "The share of kernels that sparse, compressed and linear attention add on a chip without their fused ones.",
        default=0,
        fit=1.0,
    )
    software: str | None = text("What programs it, such as cuda or xla, for an engine's `runs_on`. Unset, any runs.")
    price: Number = quantity("USD/h", "What one chip costs. Unset, costs are null.", unset=0.0)
    price_basis: Choice = choice("What sort of quote `price` is.", PRICE_BASES, default="on_demand")
    price_source: str | None = text("Who quoted the price, and when.")
    ownership: Ownership | None = deriving_block(
        "ownership",
        "What it costs to buy and run, in place of a rental `price`.",
        derives={"price": "ownership.total", "price_basis": "owned"},
        excludes=("price_source",),
    )
    power: Number = quantity("W", "What one chip draws at most. Unset, power and energy are null.", unset=0.0)
    lifetime: Number = quantity(
        "s", "The time over which its purchase and its tiers' prices are paid.", default="35_040 h", positive=True
    )
    engine: Engine = block("engine", "The engine of a deployment that names none.", default="vllm")
    source: str | None = text("Where the figures come from.")
    evidence: Evidence | None = block("evidence", "The runs behind its coefficients.", optional=True)
    caveat: str | None = text("A warning that is printed with every result on this chip.")

    def kernel(self, kernel: Kernel, engine: Engine) -> Time:
        """How long one operation takes."""
        raise NotImplementedError

    def collective(self, collective: Collective, engine: Engine) -> Time:
        """How long one collective takes. By default, the sum over the links that it crosses, at their full rate."""
        levels = self.levels(collective)
        return Time(network=sum(link.latency * jnp.log2(peers) + sent / link.bandwidth for link, peers, sent in levels))

    def draw_at(self, in_steps: Number, busy: Number) -> Number:
        """Watts, where it is in a step for the first share of the time, and busy for the second share of a step."""
        return self.power

    def levels(self, collective: Collective) -> list[tuple[Link, Number, Number]]:
        """For each link: the peers that meet over it (1 where it is not crossed), and the bytes that each sends.

        A collective first runs within the narrowest link's span, and only its share of the result goes further.
        """
        size = collective.group
        reached = [jnp.clip(link.span / collective.stride, 1.0, size) for link in self.link]
        levels: list[tuple[Link, Number, Number]] = []
        for index, link in enumerate(self.link):
            inner: Number = 1.0
            for other_index, other in enumerate(self.link):
                if other_index != index:
                    narrower = other.span <= link.span if other_index < index else other.span < link.span
                    inner = jnp.maximum(inner, jnp.where(narrower, reached[other_index], 1.0))
            peers = reached[index] / inner
            if collective.pattern == "send":
                part = peers - 1
            elif collective.pattern == "all_to_all":
                part = (reached[index] - inner) / size
            else:
                part = (2 if collective.pattern == "all_reduce" else 1) * (1 - 1 / peers) / inner
            levels.append((link, peers, part * collective.bytes))
        return levels

    @property
    def reach(self) -> Number:
        """The most chips that can work together."""
        widest: Number = 1.0
        for link in self.link:
            widest = jnp.maximum(widest, link.span)
        return widest

    @property
    def hourly_cost(self) -> Number:
        return self.price + sum(tier.price * tier.capacity for tier in self.memory) * 3600 / self.lifetime
