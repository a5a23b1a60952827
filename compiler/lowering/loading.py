"""What an engine makes of a model as it starts: padded weights, room for a sequence, and layouts that it refuses."""

from collections.abc import Iterator

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.formats import Format, Role
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.compiler.ir.operations import State, Weights
from infer.compiler.lowering.pool import Pool

_MX_GROUP = 32  # Values that share a scale in the OCP microscaling formats.
_DISPATCH_STEP = 128  # An export gives DeepEP room for a multiple of this many tokens.
_RING_GROWTH, _DRAFT_GROWTH = 1.3, 0.4
"""What speculation, and each draft token, add to `compressor_states` in SGLang's pools for DeepSeek-V4."""


def padding_bytes(pool: Pool) -> Number:
    """What the kernels' tiles add to mxfp4 experts on the fullest chip."""
    decoder, engine = pool.decoder, pool.engine
    format, up = decoder.precision.experts, decoder.site.rounding.up

    def added(part: Weights) -> Number:
        if part.role != "experts":
            return 0.0
        growth: Number = 1.0
        for size, tile in ((part.inputs, engine.padded_hidden), (_expert_slice(pool, part), engine.padded_width)):
            growth *= jnp.where((size > 0) & (tile > 1), up(size / tile) * tile / jnp.maximum(size, 1e-9), 1.0)
        return part.total / part.split * (growth - 1)

    is_mxfp4 = (format.bits == 4) & (format.group == _MX_GROUP) & (format.scale_bits == 8)
    return jnp.where(is_mxfp4, decoder.on_a_stage(added) * format.bytes, 0.0)


def absorbed_bytes(pool: Pool) -> Number:
    """MLA's decode kernels multiply head by head, with a copy of their own."""
    held = pool.decoder.on_a_stage(lambda part: part.absorbed * part.total / part.split)
    return 2 * held * pool.decoder.site.rule("copies_absorbed_weights")


def workspace_bytes(pool: Pool, chunk: Number, sampled: Number) -> Number:
    """What the runtime, the collectives and the MoE kernels keep allocated, and the most that a step adds to that."""
    engine, decoder, others = pool.engine, pool.decoder, jnp.minimum(pool.shard.replica_chips - 1, 1.0)
    # An all-gather gives each chip the chunks of all attention ranks, and the profile has those even in a decode pool.
    gathered = chunk * jnp.where(decoder.site.gathers_tokens > 0, pool.shard.attention_data, 1.0)
    routed = 2 * gathered * decoder.in_a_layer(lambda part: part.routed) * engine.expert_copies
    expanded = decoder.site.rule("expanded_tokens") * decoder.in_a_layer(lambda part: part.expanded / part.split)
    inner = jnp.maximum(_inner_elements(pool, "attention") + expanded / chunk, _inner_elements(pool, "weights"))
    forward = 2 * chunk * (decoder.model.hidden * engine.activation_copies + inner * engine.inner_copies)
    sampler = 4 * sampled * decoder.model.vocabulary * engine.logit_copies
    step = forward + sampler - engine.sampler_reuses_memory * jnp.minimum(forward, sampler)
    if vision := added_field(decoder.model, "vision"):
        # The profile encodes before its forward pass, and keeps only the tower's outputs through that.
        tokens = decoder.site.rule("profiles_tower") * jnp.maximum(chunk, vision.most_tokens())
        encoding = tokens * vision.merge**2 * vision.patch_bytes(decoder.tower_ranks)
        step = jnp.maximum(step, encoding) + 2 * tokens * decoder.model.hidden
    return engine.reserved_memory + engine.collective_memory * others + routed + step


def dispatch_bytes(pool: Pool, sequences: Number, sequence_bytes: Number) -> Number:
    """DeepEP's low-latency buffers, which have room for every token of a rank to choose every expert.

    They are sized for those of the `sequences` that the chip could hold.
    """
    site, shard, limit = pool.decoder.site, pool.shard, pool.engine.dispatch_tokens
    to_all = pool.decoder.in_a_layer(lambda part: part.routed * part.total / jnp.maximum(part.total - part.idle, 1.0))
    per_token = 2 * to_all * site.rule("dispatch_copies") * (shard.attention_data > 1) * (shard.expert > 1)
    # An engine that limits a chip's tokens sizes for its share of them. Another sizes for its attention rank's.
    queries = pool.queries / jnp.where(limit > 0, shard.tensor, 1.0)
    held = (pool.chip.memory[0].capacity - pool.weight_bytes) / (sequence_bytes + per_token * queries + 1.0)
    tokens = jnp.minimum(jnp.clip(held, 1.0, sequences) * queries, jnp.where(limit > 0, limit, UNLIMITED))
    return per_token * _DISPATCH_STEP * site.rounding.up(tokens / _DISPATCH_STEP)


def _inner_elements(pool: Pool, role: Role) -> Number:
    """A token's values on the inner side of a chip's matrices: 3 * width / tensor for gate, up and down."""
    held = pool.decoder.in_a_layer(lambda part: part.total / part.split if part.role == role else 0.0)
    return held / pool.decoder.model.hidden


def spare_state_bytes(pool: Pool, length: Number, caches_prefixes: Number) -> Number:
    """What a running sequence holds besides its KV cache and its live recurrent state."""
    engine = pool.engine
    copies = engine.state_copies - 1 + caches_prefixes * engine.prefix_states + engine.draft_states * (pool.queries - 1)
    spare = copies * pool.cache_bytes(0.0)
    return spare + _compressor_bytes(pool, caches_prefixes) + _padding_layer_bytes(pool, length, spare)


def _compressor_bytes(pool: Pool, caches_prefixes: Number) -> Number:
    """A separate pool for windows is sized for the worst case of every sequence, which drafts make larger."""
    engine, states, drafts = pool.engine, pool.decoder.site.rule("compressor_states"), pool.queries - 1
    for_drafts = engine.window_pool * (_RING_GROWTH * jnp.minimum(drafts, 1.0) + _DRAFT_GROWTH * drafts)
    copies = states + (states > 0) * (caches_prefixes * engine.prefix_states + for_drafts)
    return copies * pool.decoder.state_on_a_stage(lambda state: state.pending)


def _padding_layer_bytes(pool: Pool, length: Number, spare: Number) -> Number:
    """A block spans as many layers as have full attention, a drafter's too, and the others fill whole blocks.

    Where those others are under two thirds as many, they set the block's size instead (v1/core/kv_cache_planning.py).
    """
    decoder = pool.decoder
    if len(decoder.model.layers) == 1:
        return 0.0

    def growing(state: State) -> Number:
        return state.per_token * (state.window >= UNLIMITED)

    def bounded(state: State) -> Number:
        return (state.fixed + (state.per_token - growing(state)) * jnp.minimum(length, state.window)) / state.split

    drafters = (jnp.minimum(each.passes, 1.0) * each.decoder.layers_with(growing) for each in pool.companions)
    own = decoder.layers_with(growing)
    full, others = sum(drafters, own), decoder.layers_with(lambda state: state.fixed + state.per_token) - own
    padded = jnp.ceil(others / jnp.maximum(full, 1.0)) * full
    added = jnp.where((1.5 * others > full) & (full > 0), padded / jnp.maximum(others, 1.0) - 1, 0.0)
    pads = decoder.site.rule("pads_layer_groups") * (1 - pool.engine.reserves_windows)
    return pads * added * (decoder.state_on_a_stage(bounded) + spare)


def window_chunk_bytes(pool: Pool, length: Number, chunk: Number) -> Number:
    """Sliding-window layers hold a whole chunk of the prompt that is being prefilled, and not only their window."""
    unwindowed = pool.cache_bytes(0.0) + pool.token_bytes * length
    return pool.engine.window_pool * (unwindowed - pool.cache_bytes(length)) * jnp.minimum(chunk / length, 1.0)


def slot_length(pool: Pool, grown: Number, longest: Number) -> Number:
    """The tokens that a running sequence occupies: those that it has `grown` to, unless its slot is fixed."""
    step = pool.engine.slot_multiple
    return jnp.where(step > 0, pool.decoder.site.rounding.up(longest / jnp.maximum(step, 1.0)) * step, grown)


def most_sequences(pool: Pool, chunk: Number) -> Iterator[tuple[Number, str]]:
    """What keeps an attention rank's batch below the `max_num_seqs` that it is given, each with the reason."""
    engine, shard = pool.engine, pool.shard
    yield (
        jnp.where(engine.batch_within_chunk > 0, chunk, UNLIMITED),
        "the engine runs no more sequences than `serve.chunk` has tokens",
    )
    yield engine.slot_limit, "the engine has no more slots"
    dispatches = engine.dispatch_tokens * (shard.attention_data - 1) * (shard.expert >= shard.stage_chips) > 0
    sent = pool.decoder.site.rounding.down(engine.dispatch_tokens * shard.tensor / pool.queries)
    yield jnp.where(dispatches, sent, UNLIMITED), "the MoE all-to-all takes no more tokens in a decode step"


def start_up_limits(pool: Pool) -> Iterator[Limit]:
    engine, shard, cache = pool.engine, pool.shard, pool.decoder.precision.kv_cache
    is_integer = cache.arithmetic.equals("int8") | (cache.bits < cache.arithmetic_bits)
    yield _refused(
        engine.needs_float_cache * is_integer,
        "the engine has no KV cache in integers; set `quantization.kv_cache = fp8`",
    )
    yield _refused(
        engine.needs_full_expert_parallel * (shard.expert - 1) * jnp.maximum(shard.stage_chips - shard.expert, 0.0),
        "the engine spreads experts over all {ranks} ranks or over none, not over {expert}; "
        "set `shard.expert` to 1 or {ranks}",
        ranks=shard.stage_chips,
        expert=shard.expert,
    ).only_if(pool.decoder.idle_parameters > 0)
    yield _refused(
        engine.needs_one_attention_split * (shard.tensor - 1) * (shard.attention_data - 1),
        "the engine splits attention either by tensor or by data, not by both; "
        "set `shard.tensor` or `shard.attention_data` to 1",
    )
    yield _refused(
        engine.needs_experts_for_attention_data * (shard.attention_data - 1),
        "the engine has DP attention only for MoE models; use `shard.replicas` in place of `shard.attention_data`",
    ).only_if(pool.decoder.idle_parameters <= 0)
    yield _refused(
        engine.needs_one_stage_to_speculate * (shard.pipeline - 1) * (pool.queries - 1),
        "the engine does not speculate across pipeline stages; set `shard.pipeline` to 1",
    )
    yield _refused(
        engine.needs_whole_blocks * pool.decoder.on_a_stage(lambda part: _cuts_blocks(pool, part)),
        "a chip's slice of a feed-forward matrix cuts through the checkpoint's blocks of scales, and the engine stops "
        "while loading; raise `shard.expert` or lower `shard.tensor`",
    )


def _cuts_blocks(pool: Pool, part: Weights) -> Number:
    """1 where a chip's slice of the inner width is no whole number of blocks.

    Weights that the engine quantizes while loading are sharded first, so only the checkpoint's own blocks count.
    """
    if part.role not in ("experts", "weights"):
        return 0.0
    stored: Format = getattr(pool.decoder.model.checkpoint, part.role)
    width = _expert_slice(pool, part) if part.role == "experts" else part.outputs / part.split
    # Gate and up matrices come as a pair, whose outputs are the inner width.
    is_sliced = (part.total > part.inputs * part.outputs) & (width < part.outputs)
    block = pool.decoder.model.scale_block
    has_blocks = (block > 1) & stored.arithmetic.equals("fp8") & (stored.group == 1)
    is_cut = has_blocks & (jnp.abs(width - jnp.round(width / block) * block) > 1e-6)
    return jnp.where(is_sliced & is_cut & (pool.decoder.precision.of(part.role).bits == stored.bits), 1.0, 0.0)


def _expert_slice(pool: Pool, experts: Weights) -> Number:
    return experts.outputs / jnp.maximum(pool.shard.stage_chips / pool.shard.expert, 1.0)


def _refused(count: Number, message: str, **figures: Number) -> Limit:
    return Limit(jnp.minimum(count, 1.0) - 1e-6, message, figures, smooth=False)
