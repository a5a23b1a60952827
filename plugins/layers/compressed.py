"""Attention over a short window of tokens and a long history that is pooled into fewer rows."""

from collections.abc import Iterator

from infer.plugin import (
    UNLIMITED,
    Batch,
    Collective,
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
from infer.plugins.layers.softmax import Reach, Softmax, index_keys, present

_PACKING_BYTES = 64 + 8
"""What FlashMLA's row in fp8 adds: a second byte for each rotary value, and the scales."""


@kind("compressed")
class Compressed(Softmax):
    """Attention over recent tokens and pooled rows. One head is both key and value, on every tensor rank."""

    head_dim: Number = count("The size of a head, and of a cached row.")
    query_rank: Number = count("The size of the queries' bottleneck.")
    output_groups: Number = count("Groups of heads, each with its own bottleneck on the way out.")
    output_rank: Number = count("The size of each output group's bottleneck.")
    window: Number = quantity("tok", "Recent tokens that keep a row each.", whole=True, minimum=1)
    ratio: Number = count("Tokens pooled into a row, or 0 for the window alone.", default=0, minimum=0)
    overlap: Number = flag("A row also pools the tokens of the row before it.")
    top_k: Number = count("Pooled rows that a query attends to. All of them, if unset.", unset=UNLIMITED)
    index_heads: Number = count("Query heads of the indexer that picks pooled rows.", default=0, minimum=0)
    index_dim: Number = count("The size of the indexer's heads, and of the one key that a row caches.", default=128)
    streams: Number = count("Residual streams that hyper-connections mix around both halves.", default=0, minimum=0)

    def weights(self, site: Site) -> Iterator[Weights]:
        tensor, heads_width = site.shard.tensor, self.heads * self.head_dim
        pooled = present(self.ratio) * (self.head_dim + self._key)
        pooling = (1 + self.overlap) * pooled  # The width of the values, and of the gates that weigh them.
        yield Weights.matrix("attention", site.hidden, self.query_rank + self.head_dim + 2 * pooling)
        yield Weights.matrix("attention", self.query_rank, self.index_heads * self.index_dim)
        yield Weights.matrix("attention", self.query_rank, heads_width, tensor)
        yield Weights.matrix("attention", heads_width, self.output_rank, tensor)
        yield Weights.matrix("attention", self.output_groups * self.output_rank, site.hidden, tensor)
        norms, sinks, positions = self.query_rank + self.head_dim + pooled, self.heads, self.ratio * pooling
        yield Weights("plain", norms + sinks + positions + site.hidden * self.index_heads + self._mixing(site))

    def state(self, site: Site) -> Iterator[State]:
        split, rows = site.shard.context, self._rows_per_token
        packed = site.rule("needs_fp8_compressed_cache") * (self.head_dim + _PACKING_BYTES)

        def row(size: Number) -> Number:
            return jnp.maximum(self.head_dim * size, packed)

        yield State("kv_cache", self.head_dim, self.window, split=split, layout=row)
        yield State("kv_cache", self.head_dim * rows, split=split, layout=lambda size: row(size) * rows)
        yield index_keys(self._key * rows, site.rule("index_key_bits"), split)
        # Each token of the next row waits as values and gates, in 32 bits: twice the size of a plain element.
        waiting, width = (1 + self.overlap) * self.ratio, (1 + self.overlap) * (self.head_dim + self._key)
        yield State("plain", pending=2 * 2 * waiting * width)

    def operations(self, site: Site, batch: Batch) -> Iterator[Operation | Collective]:
        # Down, two norms, up, rotary there and back, and two on the way out. Pooling projects, sums and norms.
        yield projections(self, site, batch, site.engine.compressed_kernels * site.unfused + 3 * present(self.ratio))
        pooled = Reach.window(batch) * self._rows_per_token
        yield pooled.index(site, self.index_heads, self.index_dim, site.engine.indexer_kernels)

        picked = Reach.selected(batch, jnp.minimum(self.top_k * self.ratio, UNLIMITED))
        reach = Reach.window(batch, self.window) + picked * self._rows_per_token
        row, per_pair = self.head_dim / site.shard.context, 4 * self._padded_heads(site) * self.head_dim
        yield from reach.attend(batch, row, reach.decode_pairs * per_pair, reach.prefill_pairs * per_pair)
        yield self._exchange(site, batch.tokens, self.head_dim, self.head_dim)
        yield site.all_reduce(batch.tokens)

        # Around each half, all streams are read for the mix, read into the input, then read and written back.
        yield Operation(
            "hyper-connections",
            "plain",
            elements=self._mixing(site),
            flops=2 * batch.tokens * self._mixing(site),
            activations=2 * 4 * batch.tokens * self.streams * site.hidden,
            rows=batch.tokens,
            kernels=2 * 3 * present(self.streams),
        )

    def _mixing(self, site: Site) -> Number:
        """Each half computes weights in, out and between the streams, from all of them, with biases and 3 scales."""
        outputs = (2 + self.streams) * self.streams
        return 2 * (outputs * (self.streams * site.hidden + 1) + 3 * present(self.streams))

    @property
    def _key(self) -> Number:
        return present(self.index_heads) * self.index_dim

    @property
    def _rows_per_token(self) -> Number:
        return present(self.ratio) / jnp.maximum(self.ratio, 1.0)
