"""The server's arguments, which `vllm bench sweep serve` saves beside each result, and users with `--metadata`."""

from collections.abc import Mapping
from typing import Any

_COLUMNS = {
    "tensor_parallel_size": "tensor",
    "pipeline_parallel_size": "pipeline",
    "max_num_seqs": "batch",
    "max_num_batched_tokens": "chunk",
}
_NOT_READ = ("data_parallel_size", "enable_expert_parallel", "quantization", "speculative_config", "enforce_eager")
"""What these mean for a column depends on the model, or on arguments that were not swept and so not saved."""
_OFF = ("", "0", "false", "none", "null", "{}")
"""As text, since `--metadata` saves every value as that."""


def columns(record: Mapping[str, Any]) -> dict[str, object]:
    stated = {key.lstrip("-").replace("-", "_"): value for key, value in record.items()}
    found: dict[str, object] = {column: stated.get(key) for key, column in _COLUMNS.items()}
    if cache := str(stated.get("kv_cache_dtype") or ""):
        found["kv_cache"] = "fp8" if cache.startswith("fp8") else {"bfloat16": "bf16", "float16": "fp16"}.get(cache)
    is_on = {key: str(value).lower() not in _OFF for key, value in stated.items()}
    is_on["data_parallel_size"] = str(stated.get("data_parallel_size") or 1) != "1"
    if unread := [key for key in stated if key.partition(".")[0] in _NOT_READ and is_on[key]]:
        found["warning"] = f"its server's `{unread[0][:60]}` is not read; the base deployment must match it"
    return found
