"""The server's arguments, which `vllm bench sweep serve` saves beside each result, and users with `--metadata`."""

from collections.abc import Mapping
from typing import Any

from infer.plugins.clients.unread import unread

_COLUMNS = {
    "tensor_parallel_size": "tensor",
    "pipeline_parallel_size": "pipeline",
    "max_num_seqs": "batch",
    "max_num_batched_tokens": "chunk",
}


def columns(record: Mapping[str, Any]) -> dict[str, object]:
    stated = {key.lstrip("-").replace("-", "_"): value for key, value in record.items()}
    found: dict[str, object] = {column: stated.get(key) for key, column in _COLUMNS.items()}
    if cache := str(stated.get("kv_cache_dtype") or ""):
        found["kv_cache"] = "fp8" if cache.startswith("fp8") else {"bfloat16": "bf16", "float16": "fp16"}.get(cache)
    return found | {"warning": unread(stated)}
