"""Where a hit can end, in a model whose sliding windows or recurrent states cannot be cut back to an earlier token."""

import functools
from collections.abc import Callable

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.model import Layer
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.pool import Pool
from infer.compiler.serving.reuse.sharing import shareable_bytes

_NO_CHECKPOINT = 1e-3
"""A sequence whose own state is less than this share of its KV cache has none: the rest is rounding."""


def needs_checkpoints(pool: Pool, length: Number) -> Number:
    """Whether sequences of that length have a full sliding window or a recurrent state."""
    return shareable_bytes(pool, length) * length < (1 - _NO_CHECKPOINT) * pool.cache_bytes(length)


def has_intervals(pool: Pool) -> Number:
    """Whether a layer sums up older tokens, in a state or compressed beside its window. A plain window does not."""
    return _most(pool, lambda kept: kept.state + kept.windowed * kept.unwindowed) > 0


def state_block(pool: Pool) -> Number:
    """The tokens for which one layer's KV cache is as large as another's state, where the engine needs that. Or 0."""
    state, token = _most(pool, lambda kept: kept.state), _most(pool, lambda kept: kept.windowed + kept.unwindowed)
    return jnp.where(added_field(pool.engine, "state_sized_blocks") * token > 0, state / jnp.maximum(token, 1e-9), 0.0)


def forgets_replies(pool: Pool) -> Number:
    """1 where a reply cannot hit, since the window at its end is not kept. Chunked attention has no such rule."""
    slides = _most(pool, lambda kept: kept.windowed * (1 - kept.chunked))
    return jnp.where(added_field(pool.engine, "forgets_reply_windows") * slides > 0, 1.0, 0.0)


class _Kept:
    """The bytes on one chip of a layer's state, and of a token in it. A window as long as the context is none."""

    def __init__(self, pool: Pool, layer: Layer) -> None:
        decoder = pool.decoder
        self.state: Number = 0.0
        self.windowed: Number = 0.0
        self.unwindowed: Number = 0.0
        self.chunked: Number = getattr(layer, "chunked", 0.0) if layer.kind == "gqa" else 0.0
        for part in layer.state(decoder.site):
            size, has_window = decoder.precision.of(part.role).bytes / part.split, part.window < decoder.model.context
            self.state += size * part.fixed
            self.windowed += jnp.where(has_window, size * part.per_token, 0.0)
            self.unwindowed += jnp.where(has_window, 0.0, size * part.per_token)


def _most(pool: Pool, size: Callable[[_Kept], Number]) -> Number:
    """Over the model's layers."""
    groups = pool.decoder.model.layers
    sizes = ((layers.count > 0) * size(_Kept(pool, half)) for layers in groups for half in layers.halves)
    return functools.reduce(jnp.maximum, sizes, jnp.asarray(0.0))
