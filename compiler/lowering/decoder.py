"""A model on a layout: what its fullest chip holds, and the operations of one forward pass."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import attrs

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.lazy import jax, jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.model import Batch, Layers, Model, Site
from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.compiler.ir.operations import Collective, Operation, State, Weights, gemm
from infer.compiler.lowering.precision import Precision
from infer.compiler.lowering.stacking import as_vector, by_structure, stacked, vectorized

Work: TypeAlias = Operation | Collective
Pass: TypeAlias = Callable[[Work], Work | Iterable[Work]]
"""Gives what runs in place of a piece of work: itself, a changed copy, or several pieces."""

_Result = TypeVar("_Result")
_DENSE = ("attention", "weights")
_MOST_COMPARED = 16
"""Up to this many groups of layers are ranked by comparing every pair. Sorting takes fewer operations for more."""


@attrs.frozen
class Decoder:
    model: Model
    site: Site
    precision: Precision
    rewrites: tuple[Pass, ...] = ()
    """The passes of techniques, which every operation and collective goes through in turn."""
    additions: tuple[Callable[[Batch], Iterable[Work]], ...] = ()
    """What techniques add to each forward pass."""

    def rewritten(self, rewrite: Pass) -> "Decoder":
        return attrs.evolve(self, rewrites=(*self.rewrites, rewrite))

    @property
    def parameters(self) -> Number:
        model = self.model
        in_layers = self._in_all_layers(self._weight_sizes(lambda part: part.total))
        return in_layers + (2 - model.tied_embeddings) * model.vocabulary * model.hidden + model.other_parameters

    @property
    def idle_parameters(self) -> Number:
        """Those of the routed experts that a token does not choose."""
        return self._in_all_layers(self._weight_sizes(lambda part: part.idle))

    def in_a_layer(self, size: Callable[[Weights], Number]) -> Number:
        """The sum of `size` over a layer's weights, in the layer where that is the largest."""
        return jnp.max(as_vector(self._weight_sizes(size)))

    @functools.cached_property
    def stage_layers(self) -> Number:
        """The layers of the longest pipeline stage."""
        return self.site.rounding.up(self.model.depth / self.site.shard.pipeline)

    def on_a_stage(self, size: Callable[[Weights], Number]) -> Number:
        """The sum of `size` over the layers' weights, in the pipeline stage where that is the largest."""
        return self._in_fullest_stage(self._weight_sizes(size))

    @functools.cached_property
    def layer_bytes(self) -> Number:
        """The layers' weights on the fullest chip."""
        return self.on_a_stage(lambda part: part.total / part.split * self.precision.of(part.role).bytes)

    @property
    def weight_bytes(self) -> Number:
        """All weights on the fullest chip. In a pipeline the first stage has the embedding, and the last the head."""
        model, shard = self.model, self.site.shard
        table = model.vocabulary * model.hidden / shard.tensor
        embedding, head = self.precision.embedding.bytes * table, self.precision.head.bytes * table
        apart = jnp.clip(shard.pipeline - 1, 0.0, 1.0)
        ends = (1 - apart) * (embedding + (1 - model.tied_embeddings) * head) + apart * jnp.maximum(embedding, head)
        tower = vision.weight_bytes(self.tower_ranks) if (vision := added_field(model, "vision")) else 0.0
        return self.layer_bytes + ends + 2 * model.other_parameters + tower

    @property
    def tower_ranks(self) -> Number:
        """The chips that split the vision tower's layers."""
        return jnp.where(self.site.rule("replicates_tower") > 0, 1.0, self.site.shard.tensor)

    def cache_bytes(self, length: Number) -> Number:
        """The KV cache and recurrent state of one sequence, on the fullest chip."""

        def room(state: State) -> Number:
            window = jnp.where(self._reserves_windows, UNLIMITED, state.window + self.site.engine.window_slack)
            return attrs.evolve(state, window=window, per_token=self._per_token(state)).elements(length) / state.split

        return self.state_on_a_stage(room)

    @property
    def token_bytes(self) -> Number:
        """What one more token adds to the KV cache of the fullest chip, while no sliding window is full."""
        return self.state_on_a_stage(lambda state: self._per_token(state) / state.split)

    def state_on_a_stage(self, elements: Callable[[State], Number]) -> Number:
        """The bytes of those elements of the layers' states, in the pipeline stage where they are the most."""
        return self._in_fullest_stage(self._state_bytes(elements))

    def layers_with(self, elements: Callable[[State], Number]) -> Number:
        """How many layers keep any such elements."""
        return self._in_all_layers([jnp.where(size > 0, 1.0, 0.0) for size in self._state_bytes(elements)])

    def sequence_bytes(self, length: Number, *, laid_out: bool = True) -> Number:
        """The KV cache and recurrent state of one sequence, unsharded. Unless `laid_out`, as on any engine."""

        def elements(state: State) -> Number:
            return (attrs.evolve(state, per_token=self._per_token(state)) if laid_out else state).elements(length)

        return self._in_all_layers(self._state_bytes(elements))

    def layer_work(self, batch: Batch) -> Iterator[Work]:
        """One pass through the layers of every stage. A field is a vector where layer groups differ in it."""

        def of_group(layers: Layers) -> list[Work]:
            pieces = (work for half in layers.halves for work in half.operations(self.site, batch))
            return self._after_passes(pieces, layers.count)

        halves = self._in_all_layers([float(len(layers.halves)) for layers in self._stacks])
        norms = Operation("norms", "plain", activations=batch.tokens * self._streamed(halves), rows=batch.tokens)
        yield from self._after_passes([norms], halves)
        for pieces in self._for_each_group(of_group):
            yield from pieces

    def end_work(self, batch: Batch) -> Iterator[Work]:
        """The rest of a pass: the output head, sampling, the hops between pipeline stages, and `additions`."""
        model, shard = self.model, self.site.shard
        sampled = batch.sequences * batch.queries + batch.prompts
        head = Weights.matrix("head", model.hidden, model.vocabulary, shard.tensor)
        stream = 2 * batch.tokens * model.hidden / shard.tensor
        pieces = (
            gemm("output head", sampled, [head], kernels=8.0),
            Collective("logit gather", "all_gather", 2 * sampled * model.vocabulary, shard.tensor),
            Collective("pipeline hop", "send", stream, 2.0, shard.stage_chips, shard.pipeline - 1),
            *(work for addition in self.additions for work in addition(batch)),
        )
        yield from self._after_passes(pieces)

    def limits(self) -> Iterator[Limit]:
        message = "shard.pipeline = {need} is more stages than the model's {have} layers; lower it"
        yield Limit.at_most(self.site.shard.pipeline, self.model.depth, message)
        found = self._for_each_group(lambda layers: [own for half in layers.halves for own in half.limits(self.site)])
        yield from (_worst(limit) for limits in found for limit in limits)

    @functools.cached_property
    def _stacks(self) -> list[Layers]:
        """The layer groups, with those of the same kinds stacked into one."""
        return [stacked(groups).replaced(count=_counts(groups)) for groups in by_structure(self.model.layers)]

    @functools.cached_property
    def _weights(self) -> list[list[Weights]]:
        """Of one layer of each stack. A field is a vector where the stack's groups differ in it."""

        def of_layer(layers: Layers) -> list[Weights]:
            norms = Weights("plain", layers.norms * self.model.hidden + layers.other_parameters)
            return [norms, *(part for half in layers.halves for part in half.weights(self.site))]

        return self._for_each_group(of_layer)

    @functools.cached_property
    def _reserves_windows(self) -> Number:
        """Whether sliding-window layers keep the KV cache of the full length."""
        engine = self.site.engine
        unwindowed = self._in_all_layers(self._state_bytes(lambda state: state.per_token * (state.window >= UNLIMITED)))
        return (engine.reserves_windows > 0) | ((engine.window_pool > 0) & (unwindowed <= 0))

    def _per_token(self, state: State) -> Number:
        """The room that a token takes, in elements."""
        size = self.precision.of(state.role).bytes
        return state.layout(size) / size if state.layout else state.per_token

    def _streamed(self, halves: Number) -> Number:
        """The elements that kernels between the GEMMs move for one token, in the mean of that many halves of layers.

        A norm and a residual sum in one kernel read and write the stream and the layer's output. The activation, the
        rotary embedding and quantization move the inner side of the dense matrices, which tensor ranks split.
        """
        engine, hidden = self.site.engine, self.model.hidden
        dense = self._weight_sizes(lambda part: part.total / part.split if part.role in _DENSE else 0.0)
        return 4 * hidden + engine.inner_traffic * self._in_all_layers(dense) / (hidden * halves)

    def _for_each_group(self, formula: Callable[[Layers], _Result]) -> list[_Result]:
        return [vectorized(formula, layers) for layers in self._stacks]

    def _after_passes(self, pieces: Iterable[Work], times: Number = 1.0) -> list[Work]:
        for rewrite in self.rewrites:
            found = [rewrite(work) for work in pieces]
            pieces = [work for each in found for work in ([each] if isinstance(each, Operation | Collective) else each)]
        return [attrs.evolve(work, repeats=work.repeats * times) for work in pieces]

    def _weight_sizes(self, size: Callable[[Weights], Number]) -> list[Number]:
        return [vectorized(lambda own: sum(map(size, own[1:]), size(own[0])), parts) for parts in self._weights]

    def _state_bytes(self, elements: Callable[[State], Number]) -> list[Number]:
        def of_layer(layers: Layers) -> Number:
            states = (state for half in layers.halves for state in half.state(self.site))
            return sum((elements(state) * self.precision.of(state.role).bytes for state in states), 0.0)

        return self._for_each_group(of_layer)

    def _in_all_layers(self, sizes: Sequence[Number]) -> Number:
        """From the size of one layer of each group."""
        return sum(jnp.sum(layers.count * size) for layers, size in zip(self._stacks, sizes, strict=True))

    def _in_fullest_stage(self, sizes: Sequence[Number]) -> Number:
        """From the size of one layer of each group. Unless groups are interleaved, one stage has the largest layers."""
        if len(self.model.layers) == 1:
            return self.stage_layers * sizes[0]
        if self.model.pattern is not None:
            return self._in_all_layers(sizes) * self.stage_layers / self.model.depth
        counts = [layers.count for layers in self._stacks]
        size = as_vector([jnp.broadcast_to(size, jnp.shape(count)) for size, count in zip(sizes, counts, strict=True)])
        count = as_vector(counts)
        if len(size) > _MOST_COMPARED:
            size, count = (each[::-1] for each in jax.lax.sort((size, count), is_stable=False))
            larger = jnp.cumsum(count) - count
        else:
            comes_first = jnp.where(jnp.tri(len(size), k=-1, dtype=bool), size >= size[:, None], size > size[:, None])
            larger = jnp.sum(jnp.where(comes_first, count, 0.0), axis=1)
        return jnp.sum(jnp.clip(self.stage_layers - larger, 0.0, count) * size)


def _counts(groups: Sequence[Layers]) -> Number:
    """A vector even where they are equal, so that each group counts."""
    return groups[0].count if len(groups) == 1 else as_vector([layers.count for layers in groups])


def _worst(limit: Limit) -> Limit:
    """Of a limit on stacked layer groups, that of the group which is furthest from keeping to it."""
    if not jnp.ndim(limit.excess):
        return limit
    is_worst = jnp.arange(jnp.size(limit.excess)) == jnp.argmax(limit.excess)
    excess, *shown = (jnp.sum(jnp.where(is_worst, values, 0.0)) for values in (limit.excess, *limit.figures.values()))
    return attrs.evolve(limit, excess=excess, figures=dict(zip(limit.figures, shown, strict=True)))
