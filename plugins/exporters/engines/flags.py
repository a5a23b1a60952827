"""Tables of flags. Each row joins a setting to an engine's spelling of it, and can be read in both directions."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from infer.plugin import Command, ExportError

Settings = dict[str, Any]
"""By the names in `SETTINGS`. None leaves a setting to the engine."""

SETTINGS = {
    "model": "model",
    "revision": "model",
    "tensor": "shard.tensor",
    "stage_chips": "shard.tensor",  # tensor * attention_data
    "attention_data": "shard.attention_data",
    "has_attention_data": "shard.attention_data",  # All of `stage_chips` are attention ranks.
    "pipeline": "shard.pipeline",
    "expert": "shard.expert",
    "has_expert": "shard.expert",  # Experts are spread over all of a stage's chips.
    "context": "shard.context",
    "split_mode": "shard",
    "overlap": "engine.overlap",
    "all_to_all": "shard.expert",
    "all_to_all_mode": "shard.expert",
    "redundant_experts": "shard.expert",
    "expert_kernels": "quantization.experts",
    "dispatch_tokens": "serve.batch",
    "queue_depth": "serve.batch",
    "mori_tokens": "serve.chunk",
    "dense_tensor": "shard.attention_data",
    "local_head": "shard.attention_data",
    "holds_prefills": "engine.rank_alignment",
    "hold_timeout": "engine.hold_steps",  # hold_steps + 1
    "further_hold": "engine.hold_steps",  # Steps, once every rank has a prompt.
    "rank_balance": "shard.attention_data",
    "rank_affinity": "router",
    "batch": "serve.batch",
    "rank_batch": "serve.batch",  # batch / attention_data
    "stage_batch": "serve.batch",  # batch / (attention_data * pipeline)
    "graph_batch": "serve.batch",
    "graph_padding": "serve.batch",
    "chunk": "serve.chunk",
    "all_chunks": "serve.chunk",  # chunk * attention_data
    "chunked_prefill": "serve.chunk",
    "mixes_prefill": "engine.mixes_prefill",
    "overlap_scheduler": "engine",
    "context_length": "model.context",
    "all_contexts": "model.context",  # context_length * batch
    "engine_fraction": "serve.engine_fraction",
    "exact_fraction": "serve.engine_fraction",
    "admitted_share": "serve.engine_fraction",
    "mean_length": "workload",
    "expanded_tokens": "serve.chunk",
    "window_ratio": "serve.batch",
    "whole_windows": "engine.reserves_windows",
    "state_slots": "serve.batch",
    "attention_backend": "model",
    "aiter": "chip",
    "dtype": "quantization.weights",
    "quantize": "quantization.weights",
    "expert_activations": "quantization.activations",
    "kv_cache": "quantization.kv_cache",
    "state": "quantization.state",
    "prefix_caching": "workload.cached",
    "decode_prefix_caching": "workload.prefix",
    "saves_prompt_ends": "workload.cached",
    "saves_branches": "workload.cached",
    "block": "prefix_cache.block",
    "checkpoint": "prefix_cache.checkpoint",
    "has_host_cache": "prefix_cache.tier",
    "host_cache": "prefix_cache.tier",  # Bytes, for each chip.
    "rank_host_cache": "prefix_cache.tier",  # Bytes, for all chips of an attention rank.
    "offloads_only_prompts": "prefix_cache.tier",
    "speculative": "speculative",
    "drafter": "speculative.model",
    "lookahead": "speculative.lookahead",
    "mtp_lookahead": "speculative.lookahead",
    "verified_tokens": "speculative.lookahead",  # lookahead + 1
    "draft_branches": "speculative",
    "ngram_branches": "speculative",
    "role": "serve",
    "connector": "serve",
    "decode_allocation": "serve",
    "state_layout": "serve",
    "deterministic": "deterministic",
    "images": "workload.images",
    "multimodal": "workload.images",
    "videos": "serve.chunk",
    "text_only": "model.vision",
    "has_lora": "lora",
    "adapters": "lora.adapters",
    "lora_rank": "lora.rank",
    "lora_modules": "lora",
}
"""Each setting, and the field that it comes from. Where engines count differently, each count is a setting."""


@attrs.frozen
class Flag:
    setting: str = attrs.field(validator=attrs.validators.in_(SETTINGS))
    spelling: str
    """`--flag`, `--flag.key` in a flag's JSON, `$VARIABLE`, `key.key` in the config file, or "" for a bare argument."""
    aliases: tuple[str, ...] = ()
    """Other spellings that the engine accepts."""
    words: Mapping[Any, Any] = attrs.field(factory=dict, kw_only=True)
    """The engine's word for each value that it offers. Without any, it takes the value itself."""
    unit: float | None = attrs.field(default=None, kw_only=True)
    """The bytes in one of the flag's units. A flag with an `int` here takes only whole numbers."""
    switch: bool | None = attrs.field(default=None, kw_only=True)
    """The flag takes no value, and stands for this one."""


def written(table: Iterable[Flag], program: tuple[str, ...], settings: Settings) -> Command:
    """A setting that is on, and that the table lacks, is refused."""
    flags: dict[str, Any] = {}
    config: dict[str, Any] = {}
    environment, left = {}, {name for name, value in settings.items() if value}
    for row in table:
        left.discard(row.setting)
        value = settings.get(row.setting)
        if value is None or row.switch not in (None, value):
            continue
        word = True if row.switch is not None else _word(row, value)
        if row.spelling.startswith("$"):
            environment[row.spelling[1:]] = word if isinstance(word, str) else str(int(word))
            continue
        *outer, key = row.spelling.split(".")
        place = config if row.spelling[:1].isalpha() else flags
        for name in outer:
            place = place.setdefault(name, {})
        place[key] = word
    for name in sorted(left):
        raise ExportError(f"it has no setting for `{SETTINGS[name]}`", "remove that", SETTINGS[name])
    return Command(program, flags, environment, config)


def read(table: Iterable[Flag], given: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The settings in values by spelling, and whatever the table does not know. Numbers must be parsed already."""
    rows = {spelling: row for row in table for spelling in (row.spelling, *row.aliases)}
    settings, rest = {}, {}
    for spelling, word in given.items():
        row = rows.get(spelling)
        values = {str(own).lower(): value for value, own in reversed(list(row.words.items()))} if row else {}
        if row is None or (values and str(word).lower() not in values):
            rest[spelling] = word
        elif row.switch is not None:
            settings[row.setting] = bool(word) == row.switch
        else:
            settings[row.setting] = values[str(word).lower()] if values else word * row.unit if row.unit else word
    return settings, rest


def _word(row: Flag, value: Any) -> Any:
    if row.unit:
        return max(int(value / row.unit), 1) if isinstance(row.unit, int) else round(value / row.unit, 4)
    if row.words and value not in row.words:
        path, offered = SETTINGS[row.setting], ", ".join(map(str, row.words))
        problem = f"it has no KV cache in {value}" if row.setting == "kv_cache" else f"it has no `{path}` of {value}"
        raise ExportError(problem, f"it has {offered}", path)
    return row.words.get(value, value) if row.words else value
