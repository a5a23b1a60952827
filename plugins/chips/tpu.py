"""TPUs: kernels priced as on a GPU, and collectives that pass from neighbour to neighbour on a torus."""

from infer.plugin import Collective, Engine, Link, Number, Time, block, count, jnp, kind, quantity, text
from infer.plugins.chips.gpu import Gpu


@kind("tpu")
class Tpu(Gpu):
    """A chip whose first link is a torus. That link's `bandwidth` is the sum over the chip's two wires an axis."""

    tiles_arrays = True
    engine: Engine = block("engine", "The engine of a deployment that names none.", default="xla")
    caveat: str | None = text(
        "A warning that is printed with every result on this chip.",
        default="Few measurements stand behind chips on a torus: 45 runs of vLLM on TPUs, most of one small model. "
        "To plan for vLLM set `engine = vllm`: the engine `xla` gives those runs 1.4 times their throughput.",
    )
    dimensions: Number = count("The torus's axes.", default=2, maximum=6)
    wraparound: Number = count("The length from which an axis closes into a ring.", default=16, minimum=3)
    collective_time: Number = quantity("s", "The fixed time of a collective.", default="1 us", fit=0.4)

    def collective(self, collective: Collective, engine: Engine) -> Time:
        time = self.collective_time * jnp.minimum(collective.group - 1, 1.0)
        for index, (link, peers, sent) in enumerate(self.levels(collective)):
            if index == 0:
                hops, bandwidth = self._route(link, peers, collective)
            else:
                hops, bandwidth = self.hops(link, peers), self.usable(link, peers)
            time += link.latency * hops + sent / (bandwidth * self.link_efficiency)
        return Time(network=time * engine.collective_factor)

    def _route(self, torus: Link, peers: Number, collective: Collective) -> tuple[Number, Number]:
        """The hops on the longest path, and one chip's bandwidth, where `peers` chips form a cube."""
        wire = torus.bandwidth / (2 * self.dimensions)
        if collective.pattern == "send":
            return peers - 1, wire
        axes = jnp.clip(jnp.log2(peers), 1.0, self.dimensions)
        side = peers ** (1 / axes)
        is_ring = side > self.wraparound - 1e-3  # The cube root of 64 falls just short of 4.
        hops = axes * jnp.where(is_ring, side / 2, side - 1)
        along_an_axis = jnp.where(is_ring, 2 * wire, wire)
        if collective.pattern == "all_to_all":
            # The cut through the middle sets the time. It has 1 / side of an axis's wires for each chip, and a quarter
            # of all data crosses it each way, while a chip sends all but its own part.
            return hops, along_an_axis * 4 / side * jnp.maximum(1 - 1 / peers, 0.5)
        passes = 2 if collective.pattern == "all_reduce" else 1  # A reduce-scatter, then an all-gather.
        return passes * hops, along_an_axis * axes
