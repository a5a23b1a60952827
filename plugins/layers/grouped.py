"""Grouped-query attention (GQA), of which multi-head and multi-query attention are the two ends."""

import functools
from collections.abc import Iterator
from typing import ClassVar

import attrs

from infer.plugin import (
    UNLIMITED,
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
    quantity,
)
from infer.plugins.layers.projections import projections
from infer.plugins.layers.softmax import LANES, Reach, Softmax, in_lanes, index_keys


@kind()
class Grouped(Softmax):
    rules: ClassVar = {"floor(heads / kv_heads) * kv_heads == heads": "`kv_heads` must divide `heads`"}
    kv_heads: Number = count("Heads of keys and values.", default="heads")
    head_dim: Number = count("The size of a head.", default="hidden / heads")
    qkv_bias: Number = flag("Queries, keys and values have a bias.")
    output_bias: Number = flag("The output matrix has a bias.")
    qk_norm: Number = flag("Queries and keys pass a learned norm, head by head.")
    joint_qk_norm: Number = flag("Queries and keys pass one norm over all heads, which tensor ranks must sum.")
    sinks: Number = flag("Each head has a learned score that belongs to no token.")
    output_gate: Number = flag("One more matrix, as large as the queries', gates the heads' outputs.")
    keys_as_values: Number = flag("Values come from the keys' matrix. Both are still cached.")
    borrows_cache: Number = flag("The layer reads an earlier layer's keys and values, and has none of its own.")

    def weights(self, site: Site) -> Iterator[Weights]:
        tensor, own = site.shard.tensor, 1 - self.borrows_cache
        queries, keys = self.heads * self.head_dim, own * self.kv_heads * self.head_dim
        keys_and_values = (2 - self.keys_as_values) * keys
        yield Weights.matrix("attention", site.hidden, queries, tensor, count=1 + self.output_gate)
        yield Weights.matrix("attention", site.hidden, keys, self._head_split(tensor), count=2 - self.keys_as_values)
        yield Weights.matrix("attention", queries, site.hidden, tensor)
        biases = self.qkv_bias * (queries + keys_and_values) + self.output_bias * site.hidden
        norms = self.qk_norm * (1 + own) * self.head_dim + self.joint_qk_norm * (queries + keys)
        yield Weights("plain", biases + norms + self.sinks * self.heads)

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        # In, rotary and out, then the two norms and the gate.
        yield projections(self, site, batch, 3 + 2 * (self.qk_norm + self.joint_qk_norm) + self.output_gate)

        reach = self._reach(site, batch)
        row = 2 * self.kv_heads * self.head_dim / self._cache_split(site)
        per_pair = 4 * self.heads * self.head_dim / site.shard.tensor  # Scores, then the weighted sum.
        reach = reach.with_masked(batch, self._masked_rows(site, batch, row))
        yield from reach.attend(batch, row, reach.decode_pairs * per_pair, reach.prefill_pairs * per_pair)
        yield self._exchange(site, batch.tokens, self.head_dim, self.head_dim)

        # A joint norm's sums are a few bytes: they add an all-reduce's latency, and nothing to the traffic.
        rounds = 1 + self.joint_qk_norm
        yield attrs.evolve(site.all_reduce(batch.tokens / rounds), repeats=rounds)

    def limits(self, site: Site) -> Iterator[Limit]:
        yield from super().limits(site)
        ranks = site.shard.tensor / site.shard.context
        yield Limit.divides(
            jnp.minimum(ranks, self.kv_heads),
            jnp.maximum(ranks, self.kv_heads),
            "shard.tensor / shard.context = {ranks} neither divides nor is a multiple of the {heads} KV heads; "
            "choose one that is",
            ranks=ranks,
            heads=self.kv_heads,
        )
        yield Limit(
            site.engine.needs_repeated_heads_for_context * (site.shard.context - 1) * (self.kv_heads - ranks) - 1e-6,
            "the engine splits a sequence only among ranks that hold the same one of the {heads} KV heads; "
            "keep `shard.context` within `shard.tensor` / {heads}",
            {"heads": self.kv_heads},
            smooth=False,
        )

    def _reach(self, site: Site, batch: Batch) -> Reach:
        raise NotImplementedError

    def _masked_rows(self, site: Site, batch: Batch, row: Number) -> Number:
        """The rows that a decode takes in for each sequence and then masks. Its last block is half empty."""
        return site.attention_block / (2 * row)

    def _cache(self, site: Site, window: Number = UNLIMITED) -> State:
        row = (1 - self.borrows_cache) * 2 * self.kv_heads * self.head_dim
        layout = functools.partial(self._tiled_bytes, site, row) if site.tiles_arrays else None
        return State("kv_cache", row, window, split=self._cache_split(site), layout=layout)

    def _tiled_bytes(self, site: Site, row: Number, size: Number) -> Number:
        """A chip's heads share the words of each lane. A key and a value of 64 share the lanes instead."""
        word, groups = site.rule("cache_word"), self._head_split(site.shard.tensor / site.shard.context)
        vectors = jnp.where(2 * self.head_dim == LANES, 1.0, 2.0) * self.kv_heads / groups
        words = site.rounding.up(vectors * size / jnp.maximum(word, 1.0))
        padded = (1 - self.borrows_cache) * groups * in_lanes(site, self.head_dim) * words * word
        return jnp.where(word > 0, padded, row * size)

    def _head_split(self, ranks: Number) -> Number:
        """A KV head cannot be split, so past one for each rank they repeat."""
        return jnp.minimum(ranks, self.kv_heads)

    def _cache_split(self, site: Site) -> Number:
        return self._head_split(site.shard.tensor / site.shard.context) * site.shard.context


@kind("gqa")
class GroupedQuery(Grouped):
    """Attention in which several query heads share a head of keys and values."""

    is_measured = True
    window: Number = quantity(
        "tok", "The sliding window: a token sees only this many.", whole=True, minimum=1, unset=UNLIMITED
    )
    chunked: Number = flag("The window does not slide: a token sees only its own chunk of `window` tokens.")

    def state(self, site: Site) -> Iterator[State]:
        yield self._cache(site, self.window)

    def _reach(self, site: Site, batch: Batch) -> Reach:
        return Reach.window(batch, self.window, self.chunked)

    def _masked_rows(self, site: Site, batch: Batch, row: Number) -> Number:
        """A decode reads a ring of W + S rows from its start to the window's last row, or all where the window wraps.

        Over the window's positions, that is a mean of S - S^2 / 2 (W + S) rows besides its own W.
        """
        slack = site.ring_slack
        in_ring = jnp.clip(batch.context - self.window, 0.0, slack - slack**2 / (2 * (self.window + slack)))
        return super()._masked_rows(site, batch, row) + in_ring


@kind("sparse_gqa")
class SparseGroupedQuery(Grouped):
    """Grouped-query attention over the tokens that a small indexer picks."""

    top_k: Number = quantity("tok", "Tokens that a query attends to.", whole=True, minimum=1)
    index_heads: Number = count("The indexer's query heads. Each picks for its own KV heads.")
    index_dim: Number = count("The size of the indexer's heads, and of the one key that a token caches.")

    def weights(self, site: Site) -> Iterator[Weights]:
        yield from super().weights(site)
        yield Weights.matrix("attention", site.hidden, self.index_heads * self.index_dim, self._index_split(site))
        yield Weights.matrix("attention", site.hidden, self.index_dim)
        yield Weights("plain", 2 * self.index_dim)

    def state(self, site: Site) -> Iterator[State]:
        yield self._cache(site)
        yield index_keys(self.index_dim, site.rule("selector_key_bits"), site.shard.context)

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        heads = self.index_heads / self._index_split(site)
        yield Reach.window(batch).index(site, heads, self.index_dim, site.engine.selector_kernels)
        yield from super().operations(site, batch)

    def _reach(self, site: Site, batch: Batch) -> Reach:
        reach = Reach.selected(batch, self.top_k)
        return attrs.evolve(reach, decode_rows=reach.decode_rows * site.engine.gather_factor)

    def _index_split(self, site: Site) -> Number:
        return jnp.minimum(site.shard.tensor / site.shard.context, self.index_heads)
