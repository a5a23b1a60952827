"""The server's arguments, which `vllm bench sweep serve` saves beside each result, and users with `--metadata`."""

import math
from collections.abc import Mapping
from typing import Any

from infer.plugins.clients.unread import SHARED_PREFIXES, kv_cache, probes, unread

_KEYS = {
    "tensor": ("tp", "tensor_parallel_size"),  # The client's help suggests `--metadata tp=1`.
    "pipeline": ("pp", "pipeline_parallel_size"),
    "batch": ("max_num_seqs",),
    "chunk": ("max_num_batched_tokens",),
}


def columns(record: Mapping[str, Any]) -> dict[str, object]:
    stated = {key.lstrip("-").replace("-", "_"): value for key, value in record.items()}
    found: dict[str, object] = {column: stated[key] for column, keys in _KEYS.items() for key in keys if key in stated}
    doubts = [unread(stated), probes(stated)]
    if stated.get("dataset_name") == "prefix_repetition" or stated.get("random_prefix_len") not in (None, 0, "0"):
        doubts.append(SHARED_PREFIXES)
    if stated.get("spec_decode_verified_tokens", math.inf) < 0.9 * stated.get("spec_decode_draft_tokens", 0):
        doubts.append("its server verified only some of its drafts, and all of them are priced")
    return found | {"kv_cache": kv_cache(stated), "warning": "; ".join(filter(None, doubts)) or None}
