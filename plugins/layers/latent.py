"""Multi-head latent attention (MLA, arXiv:2405.04434): all heads share one short KV cache row for each token."""

from collections.abc import Iterator

import attrs

from infer.plugin import Batch, Collective, Number, Operation, Site, State, Weights, count, flag, jnp, kind, quantity
from infer.plugins.layers.projections import projections
from infer.plugins.layers.softmax import Reach, Softmax, in_lanes, index_keys, present

_PACKED_BYTES = 1 + 4 / 128
"""Of a latent's value in FlashMLA's sparse kernel: fp8, and a 32-bit scale for each 128."""


@kind("mla")
class Latent(Softmax):
    """Attention whose keys and values are expanded from one cached latent vector, which every tensor rank holds."""

    is_measured = True
    kv_rank: Number = count("The size of the latent vector.")
    query_rank: Number = count("The size of the queries' bottleneck, or 0 for none.", default=0, minimum=0)
    head_dim: Number = count("The part of a query or key head that is expanded from the latent.", default=128)
    rope_dim: Number = count("The rotary part, which is cached beside the latent.", default=64, minimum=0)
    value_dim: Number = count("The size of a value head.", default="head_dim")
    bias: Number = flag("The matrices into the bottlenecks and the output matrix have biases.")
    output_gate: Number = flag("One more matrix gates the heads' outputs.")

    def weights(self, site: Site) -> Iterator[Weights]:
        bottlenecks = self.query_rank + self._row
        heads, tensor = self.heads, site.shard.tensor
        yield Weights.matrix("attention", site.hidden, bottlenecks)
        yield Weights.matrix("attention", self._query_source(site), heads * (self.head_dim + self.rope_dim), tensor)
        expansion = Weights.matrix("attention", self.kv_rank, heads * (self.head_dim + self.value_dim), tensor)
        yield attrs.evolve(expansion, absorbed=1.0, expanded=expansion.outputs)
        yield Weights.matrix("attention", heads * self.value_dim, site.hidden, tensor, count=1 + self.output_gate)
        yield Weights("plain", self.query_rank + self.kv_rank + self.bias * (bottlenecks + site.hidden))

    def state(self, site: Site) -> Iterator[State]:
        def tiled_bytes(size: Number) -> Number:
            padded = in_lanes(site, self.kv_rank) + in_lanes(site, self.rope_dim)
            return size * jnp.where(site.rule("cache_word") > 0, padded, self._row)

        yield State("kv_cache", self._row, split=site.shard.context, layout=tiled_bytes if site.tiles_arrays else None)

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        shard = site.shard
        # Down, the latent's norm, rotary, absorbing the keys, joining the query, absorbing the values, out.
        # A query bottleneck adds its norm and its way up.
        yield projections(
            self, site, batch, site.engine.latent_kernels + 2 * present(self.query_rank) + self.output_gate
        )

        reach, split = self._reach(batch), self.heads / self._computed_heads(site)
        decode, prefill = reach.decode_pairs * self._absorbed_pair, self._prefill_flops(batch)
        prefill = jnp.where(site.engine.absorbs_prefill > 0, reach.prefill_pairs * self._absorbed_pair, prefill)
        yield from reach.attend(batch, self._row / shard.context, decode / split, prefill / split)

        # A prefill gathers the rows themselves, which are far smaller than its absorbed queries would be.
        exchange = self._exchange(site, batch.sequences * batch.queries, self._row, self.kv_rank)
        gathered = self._earlier_rows(batch) * self._row
        yield Collective(exchange.name, exchange.pattern, exchange.bytes + gathered, shard.context, repeats=2.0)
        yield site.all_reduce(batch.tokens)

    def _reach(self, batch: Batch) -> Reach:
        return Reach.window(batch)

    def _computed_heads(self, site: Site) -> Number:
        return self.heads / site.shard.tensor

    def _prefill_flops(self, batch: Batch) -> Number:
        """Plain attention over expanded heads. The rows of earlier passes must be expanded again."""
        per_pair = 2 * self.heads * (self.head_dim + self.rope_dim + self.value_dim)
        return batch.prefill * batch.prefill_reach() * per_pair + 2 * self._earlier_rows(batch) * self._expansion

    def _earlier_rows(self, batch: Batch) -> Number:
        return jnp.maximum(batch.prompts * batch.prefill_reach() - batch.prefill / 2, 0.0)

    def _query_source(self, site: Site) -> Number:
        return jnp.where(self.query_rank > 0, self.query_rank, site.hidden)

    @property
    def _row(self) -> Number:
        return self.kv_rank + self.rope_dim

    @property
    def _expansion(self) -> Number:
        return self.kv_rank * self.heads * (self.head_dim + self.value_dim)

    @property
    def _absorbed_pair(self) -> Number:
        """With the expansion folded into the query and the output, every head scores and sums the latent itself."""
        return 2 * self.heads * (self._row + self.kv_rank)


@kind("sparse_mla")
class SparseLatent(Latent):
    """Latent attention over the tokens that a small indexer picks. Every tensor rank runs the whole indexer."""

    is_measured = False
    top_k: Number = quantity("tok", "Tokens that a query attends to.", whole=True, minimum=1)
    index_heads: Number = count("The indexer's query heads, or 0 to reuse an earlier layer's picks.", minimum=0)
    index_dim: Number = count("The size of the indexer's heads, and of the one key that a token caches.", default=128)

    def weights(self, site: Site) -> Iterator[Weights]:
        yield from (attrs.evolve(part, expanded=0.0) for part in super().weights(site))  # Long prompts are absorbed.
        yield Weights.matrix("attention", self._query_source(site), self.index_heads * self.index_dim)
        yield Weights.matrix("attention", site.hidden, self._key)
        yield Weights("plain", site.hidden * self.index_heads + 2 * self._key)  # The heads' mix, the key's norm.

    def state(self, site: Site) -> Iterator[State]:
        packed = site.rule("packs_sparse_cache") * (_PACKED_BYTES * self.kv_rank + 2 * self.rope_dim)
        yield State(
            "kv_cache", self._row, split=site.shard.context, layout=lambda size: jnp.maximum(self._row * size, packed)
        )
        yield index_keys(self._key, site.rule("index_key_bits"), site.shard.context / self._key_copies(site))

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        scored = Reach.window(batch) * self._key_copies(site)
        yield scored.index(site, self.index_heads, self.index_dim, site.engine.indexer_kernels)
        yield from super().operations(site, batch)

    def _reach(self, batch: Batch) -> Reach:
        return Reach.selected(batch, self.top_k)

    def _computed_heads(self, site: Site) -> Number:
        return self._padded_heads(site)

    def _key_copies(self, site: Site) -> Number:
        """The context ranks that hold and score one index key."""
        return jnp.where(site.rule("replicates_side_caches") > 0, site.shard.context, 1.0)

    def _prefill_flops(self, batch: Batch) -> Number:
        """The sparse kernel has only the absorbed form. Prompts of up to `top_k` tokens can take the plain one."""
        sparse = self._reach(batch).prefill_pairs * self._absorbed_pair
        short = jnp.clip(2 - batch.prefill_end / self.top_k, 0.0, 1.0)
        return sparse - short * jnp.maximum(sparse - super()._prefill_flops(batch), 0.0)

    @property
    def _key(self) -> Number:
        return present(self.index_heads) * self.index_dim
