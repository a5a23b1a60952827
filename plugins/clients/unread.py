"""Arguments of vLLM's and SGLang's servers that change a step's time, and that no column of a run holds."""

from collections.abc import Mapping
from typing import Any

DENOISED = "its server denoises whole blocks of tokens, which is not predicted"
SHARED_PREFIXES = "its prompts share prefixes, and it does not say how much was cached; set the base's `cached`"
IMAGES = "its requests have images, which no column holds, so the vision tower's time counts as prefill"
ONLY_DECODES = "its server only decodes; measure both pools, through their router"

_FLAGS = (
    *("quantization", "enable_lora", "cpu_offload_gb"),
    *("enforce_eager", "speculative_config", "spec_method", "spec_model", "spec_tokens"),  # vLLM's.
    "enable_expert_parallel",
    *("disable_cuda_graph", "disable_decode_cuda_graph", "enable_deterministic_inference"),  # SGLang's.
    *("enable_two_batch_overlap", "enable_hisparse", "speculative_adaptive"),
)
_SIZES = (
    *("data_parallel_size", "dp", "decode_context_parallel_size", "prefill_context_parallel_size"),  # vLLM's.
    *("dcp_size", "attn_cp_size", "moe_dp_size", "dwdp_size"),  # SGLang's.
)
_OFF = ("", "0", "0.0", "false", "none", "null", "{}")
"""As text, since vLLM's `--metadata` saves every value as that."""
_CACHES = {"bfloat16": "bf16", "bf16": "bf16", "float16": "fp16", "nvfp4": "nvfp4"}


def kv_cache(arguments: Mapping[str, Any]) -> str | None:
    """The catalogue's name for its format, if it has one."""
    stated = str(arguments.get("kv_cache_dtype"))
    return "fp8" if stated.startswith("fp8") else _CACHES.get(stated)


def probes(record: Mapping[str, Any]) -> str | None:
    """vLLM's client can send them beside its load, and leaves them out of its totals."""
    if record.get("probe_completed", 0) <= 0.1 * record["completed"]:
        return None
    return "its probe requests took steps too, and are not priced; measure without `--probe-request-rate`"


def unread(arguments: Mapping[str, Any]) -> str | None:
    """A warning of those that are on."""
    found = [f"`{key[:60]}`" for key in arguments if _is_unread(key, arguments)]
    return f"its server's {' and '.join(found[:4])} cannot be read; the base deployment must match" if found else None


def _is_unread(key: str, arguments: Mapping[str, Any]) -> bool:
    value = str(arguments[key]).lower()
    if value in _OFF:
        return False
    if key == "kv_cache_dtype":
        return value != "auto" and not kv_cache(arguments)
    return key.partition(".")[0] in _FLAGS or (key in _SIZES and value not in ("1", "1.0"))
