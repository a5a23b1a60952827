"""Linear attention and state-space layers, which keep a state of fixed size instead of a KV cache."""

from collections.abc import Iterator
from typing import ClassVar

from infer.plugin import (
    Attention,
    Batch,
    Collective,
    Limit,
    Number,
    Operation,
    Site,
    State,
    Weights,
    count,
    flag,
    jnp,
    kind,
)
from infer.plugins.layers.projections import projections
from infer.plugins.layers.softmax import whole_heads


@kind()
class Recurrent(Attention):
    """Each head keeps a matrix. A key writes to it and a query reads from it, after a short convolution."""

    passes: ClassVar[int]
    """Multiply-adds that a token costs for each element of the state."""
    chunk: ClassVar[int]
    """A prefill treats this many tokens as attention would, and carries the state only between such chunks."""

    rules: ClassVar = {"floor(heads / groups) * groups == heads": "`groups` must divide `heads`"}
    heads: Number = count("Heads, each with its own state.")
    head_dim: Number = count("The size of a head's value.")
    state_dim: Number = count("The size of a head's key and query. Its state is `head_dim * state_dim`.")
    groups: Number = count("Heads of keys and queries, which the heads share.", default="heads")
    convolution: Number = count("Tokens that the convolution spans.", default=4)

    def state(self, site: Site) -> Iterator[State]:
        history = self.convolution - 1
        yield State("state", fixed=self._matrices + history * self._values, split=site.shard.tensor)
        yield State("state", fixed=history * self._keys_and_queries, split=self._group_split(site))

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        tensor = site.shard.tensor
        yield projections(self, site, batch, site.engine.recurrent_kernels * site.unfused)  # In, the gated norm, out.

        held = sum(part.fixed / part.split for part in self.state(site))
        per_token = 2 * self.passes * self._matrices / tensor
        # The convolution reads and writes its channels, the recurrence reads them, and the norm gates the output.
        traffic = 3 * self._keys_and_queries / self._group_split(site) + 7 * self._values / tensor
        decoded = batch.sequences * batch.queries
        # Any draft may be the last accepted, so each is written. Copying that one back is a read and a write more.
        reads = 1 + 2 * site.rule("copies_accepted_state") * jnp.minimum(batch.queries - 1, 1.0)
        yield Operation(
            "decode recurrence",
            "state",
            elements=(reads * batch.sequences + decoded) * held,
            flops=decoded * per_token,
            activations=decoded * traffic,
            kernels=2.0,
        )
        scan = site.engine.scan_factor
        within_chunk = 2 * self.chunk * (self._keys_and_queries / 2 + self._values) / tensor
        yield Operation(
            "prefill recurrence",
            "state",
            elements=scan * 2 * (batch.prompts + batch.prefill / self.chunk) * held,
            flops=scan * batch.prefill * (per_token + within_chunk),
            activations=scan * batch.prefill * traffic,
            rows=batch.prefill,
            kernels=6 * jnp.minimum(batch.prefill, 1.0),
        )
        yield site.all_reduce(batch.tokens)

    def limits(self, site: Site) -> Iterator[Limit]:
        yield whole_heads(site, self.heads)

    def _main_matrices(self, site: Site) -> Iterator[Weights]:
        yield Weights.matrix("attention", site.hidden, self._values, site.shard.tensor)
        yield Weights.matrix("attention", site.hidden, self._keys_and_queries, self._group_split(site))
        yield Weights.matrix("attention", self._values, site.hidden, site.shard.tensor)

    def _group_split(self, site: Site) -> Number:
        return jnp.minimum(site.shard.tensor, self.groups)

    @property
    def _values(self) -> Number:
        return self.heads * self.head_dim

    @property
    def _keys_and_queries(self) -> Number:
        return 2 * self.groups * self.state_dim

    @property
    def _channels(self) -> Number:
        return self._values + self._keys_and_queries

    @property
    def _matrices(self) -> Number:
        return self._values * self.state_dim


@kind("mamba2")
class Mamba2(Recurrent):
    """A selective state-space layer, in which each head's state decays at one rate."""

    passes = 2  # Decay and write, then read.
    chunk = 256
    bias: Number = flag("The matrices in and out have biases.")
    convolution_bias: Number = flag("The convolution has a bias.", default=True)

    def weights(self, site: Site) -> Iterator[Weights]:
        gate_and_step = self._values + self.heads
        yield from self._main_matrices(site)
        yield Weights.matrix("attention", site.hidden, gate_and_step, site.shard.tensor)
        filters = (self.convolution + self.convolution_bias) * self._channels
        biases = self.bias * (self._channels + gate_and_step + site.hidden)
        norm, per_head = self._values, 3 * self.heads  # The decay, the step's bias and the skip.
        yield Weights("plain", filters + biases + norm + per_head, split=site.shard.tensor)


@kind("gated_delta")
class GatedDelta(Recurrent):
    """Linear attention with the gated delta rule: a key first erases what the state holds for it."""

    passes = 3  # Look the key up, write the difference, read.
    chunk = 64
    decay_rank: Number = count(
        "The bottleneck of a decay for each channel of the key, or 0 for one decay a head.", default=0, minimum=0
    )
    gate_rank: Number = count("The bottleneck of the output gate, or 0 for a full matrix.", default=0, minimum=0)

    def weights(self, site: Site) -> Iterator[Weights]:
        decays = self.heads * jnp.where(self.decay_rank > 0, self.state_dim, 1.0)
        yield from self._main_matrices(site)
        for rank, outputs in ((self.decay_rank, decays), (self.gate_rank, self._values)):
            yield Weights.matrix("attention", site.hidden, rank)
            yield Weights.matrix("attention", jnp.where(rank > 0, rank, site.hidden), outputs, site.shard.tensor)
        yield Weights.matrix("attention", site.hidden, self.heads, site.shard.tensor)
        small = self.convolution * self._channels + decays + self.heads + self.head_dim  # Then biases, rates, the norm.
        yield Weights("plain", small, split=site.shard.tensor)
