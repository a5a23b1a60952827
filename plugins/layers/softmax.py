"""What every kind of softmax attention shares: how much of the KV cache a pass reaches, and how its heads shard."""

from collections.abc import Iterator

import attrs

from infer.plugin import (
    UNLIMITED,
    Attention,
    Batch,
    Collective,
    Limit,
    Number,
    Operation,
    Site,
    State,
    count,
    jnp,
    kind,
)

LANES = 128
"""Of a TPU's vector register."""


@attrs.frozen
class Reach:
    """The rows of KV cache that a pass moves, and the pairs of a query and a row that it scores."""

    decode_rows: Number
    decode_pairs: Number
    prefill_rows: Number
    prefill_pairs: Number

    @classmethod
    def window(cls, batch: Batch, window: Number = UNLIMITED, chunked: Number = 0.0) -> "Reach":
        """Each token sees the last `window` tokens or, if `chunked`, those of its own chunk of that length."""
        # Past the first chunk, a token lies on average halfway through its own.
        unseen = chunked * window / 2
        decode_past = jnp.maximum(batch.context - window, 0.0) / jnp.maximum(batch.context, 1.0)
        prefill_span = jnp.maximum(batch.prefill_end - batch.prefill_start, 1.0)
        prefill_past = jnp.clip(batch.prefill_end - window, 0.0, prefill_span) / prefill_span
        cached = batch.sequences * (jnp.minimum(batch.context, window) - unseen * decode_past)
        seen = batch.prefill_reach(window) - unseen * prefill_past
        return cls(cached, cached * batch.queries, batch.prompts * seen + batch.prefill, batch.prefill * seen)

    @classmethod
    def selected(cls, batch: Batch, top_k: Number) -> "Reach":
        """Each token sees its own choice of `top_k` tokens. Between them, a prompt's tokens choose every row."""
        return cls(
            batch.sequences * jnp.minimum(batch.context, batch.queries * top_k),
            batch.sequences * batch.queries * jnp.minimum(batch.context, top_k),
            batch.prompts * batch.prefill_reach() + batch.prefill,
            batch.prefill * batch.prefill_reach(top_k),
        )

    def __add__(self, other: "Reach") -> "Reach":
        return Reach(*(a + b for a, b in zip(self._counts, other._counts, strict=True)))

    def __mul__(self, factor: Number) -> "Reach":
        return Reach(*(part * factor for part in self._counts))

    def with_masked(self, batch: Batch, rows: Number) -> "Reach":
        """With this many more rows for each sequence that decodes."""
        more = batch.sequences * rows
        return attrs.evolve(
            self, decode_rows=self.decode_rows + more, decode_pairs=self.decode_pairs + more * batch.queries
        )

    @property
    def _counts(self) -> tuple[Number, ...]:
        return (self.decode_rows, self.decode_pairs, self.prefill_rows, self.prefill_pairs)

    def attend(self, batch: Batch, row: Number, decode_flops: Number, prefill_flops: Number) -> Iterator[Operation]:
        """The two attention kernels, for a chip that holds `row` elements of each row."""
        # One more kernel writes the new rows, and counts with the prefill where nothing decodes.
        decodes = jnp.minimum(batch.sequences, 1.0)
        yield Operation("decode attention", "kv_cache", self.decode_rows * row, decode_flops, kernels=2 * decodes)
        yield Operation(
            "prefill attention",
            "kv_cache",
            self.prefill_rows * row,
            prefill_flops,
            rows=batch.prefill,
            kernels=jnp.minimum(batch.prefill, 1.0) * (2 - decodes),
        )

    def index(self, site: Site, heads: Number, key: Number, kernels: Number) -> Operation:
        """Score every row's one key with the `heads` small heads that a chip holds, and keep the best."""
        scale = site.engine.indexer_factor * present(heads) / site.shard.context
        pairs = scale * (self.decode_pairs + self.prefill_pairs)
        rows = scale * (self.decode_rows + self.prefill_rows)
        return Operation(
            "indexer",
            "kv_cache",
            elements=rows * key,
            flops=2 * pairs * heads * key,
            activations=4 * pairs,  # A 32-bit score is written, then read.
            rows=pairs / jnp.maximum(rows, 1e-6),
            kernels=kernels * site.unfused * present(heads),
        )


@kind()
class Softmax(Attention):
    heads: Number = count("Query heads.")

    def limits(self, site: Site) -> Iterator[Limit]:
        yield whole_heads(site, self.heads)

    def _padded_heads(self, site: Site) -> Number:
        """The query heads that a chip's sparse kernel computes. FlashMLA's tiles hold 64, however few it has."""
        return jnp.maximum(self.heads / site.shard.tensor, site.engine.sparse_heads)

    def _exchange(self, site: Site, tokens: Number, query: Number, output: Number) -> Collective:
        """Context ranks gather one another's queries, attend to their own rows, and merge the partial outputs."""
        heads = self.heads * site.shard.context / site.shard.tensor
        mean_bytes = tokens * heads * (query + output)
        return Collective("context exchange", "all_gather", mean_bytes, site.shard.context, repeats=2.0)


def whole_heads(site: Site, heads: Number) -> Limit:
    message = "shard.tensor = {part} does not divide the {whole} attention heads; choose a divisor"
    return Limit.divides(site.shard.tensor, heads, message)


def index_keys(elements: Number, bits: Number, split: Number) -> State:
    """An indexer's keys, which are `bits` wide whatever the KV cache's format, unless that is 0."""
    return State("kv_cache", elements, split=split, layout=lambda size: elements * jnp.where(bits > 0, bits / 8, size))


def in_lanes(site: Site, size: Number) -> Number:
    return LANES * site.rounding.up(size / LANES)


def present(size: Number) -> Number:
    """1 for a part that has a size, 0 for one that is left out."""
    return jnp.where(size > 0, 1.0, 0.0)
