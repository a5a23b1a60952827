"""The server's arguments, which SGLang's benchmark saves as `server_info`."""

from collections.abc import Iterator, Mapping
from typing import Any

from infer.plugins.clients.unread import DENOISED, ONLY_DECODES, kv_cache, unread

Arguments = Mapping[str, Any]

# A draft model has no column, so the base deployment's stands for it.
_DRAFTERS = {"nextn": "mtp", "frozen_kv_mtp": "mtp", "eagle3": "eagle", "standalone": "unknown"}
_DRAFTERS |= {name: name for name in ("eagle", "ngram")}


def doubts(server: Arguments, run: Mapping[str, Any]) -> Iterator[str]:
    """What the run's columns do not say."""
    if warning := unread(server):
        yield warning
    if server.get("disaggregation_mode") == "prefill":
        yield "it describes only a prefill server; the base deployment must state both pools"
    shares_prefixes = run.get("dataset_name") == "generated-shared-prefix" and not server.get("disable_radix_cache")
    if shares_prefixes and not run.get("cache_report"):
        yield "its prompts share prefixes, and it does not say how much was cached; measure with `--cache-report`"
    if run.get("total_input_vision_tokens"):
        yield "its images' tokens are taken as text, so the vision tower's time counts as prefill"


def columns(servers: Arguments, run: Mapping[str, Any]) -> dict[str, object]:
    """A router in front of separate pools gives a list of each pool's servers."""
    if servers.get("dllm_algorithm"):
        return {"skip": DENOISED}
    if servers.get("disaggregation_mode") == "decode":  # As `--fake-prefill` measures it.
        return {"skip": ONLY_DECODES}
    if servers.get("disaggregation_mode") == "prefill":  # A router may pass on one server's arguments.
        return _cache(servers)
    if not (servers.get("prefill") and servers.get("decode")):
        alone = {"disaggregated": 0} if servers.get("disaggregation_mode") == "null" else {}
        return _layout(servers) | _limits(servers, run) | _cache(servers) | _drafter(servers) | alone
    prefill, decode = (_layout(servers[role][0], len(servers[role])) for role in ("prefill", "decode"))
    pools = decode | {f"prefill_{name}": size for name, size in prefill.items()} | {"disaggregated": 1}
    return (pools if prefill else {}) | _cache(servers["decode"][0]) | _drafter(servers["decode"][0])


def _layout(server: Arguments, copies: int = 1) -> dict[str, object]:
    """Its `tp_size` includes the attention ranks."""
    if "tp_size" not in server:
        return {}
    return {
        "tensor": server["tp_size"] / _ranks(server),
        "attention_data": _ranks(server),
        "replicas": copies * _replicas(server),
        "pipeline": server.get("pp_size"),
        "expert": server.get("ep_size"),
    }


def _ranks(server: Arguments) -> int:
    return max(server.get("attn_dp_size") or 1, (server.get("dp_size") or 1) // _replicas(server))


def _replicas(server: Arguments) -> int:
    return 1 if server.get("enable_dp_attention") else server.get("dp_size") or 1


def _limits(server: Arguments, run: Mapping[str, Any]) -> dict[str, object]:
    """A cap that the run itself exceeded was not in force. Versions differ in how attention ranks share a chunk."""
    cap, chunk = server.get("max_running_requests"), server.get("chunked_prefill_size") or 0
    decoding = (run.get("output_throughput") or 0) * (run.get("mean_tpot_ms") or 0) / 1e3
    return {
        "batch": cap if cap and decoding <= 1.1 * cap * _replicas(server) else None,
        "chunk": chunk if chunk > 0 and _ranks(server) == 1 else None,
    }


def _cache(server: Arguments) -> dict[str, object]:
    return {"kv_cache": kv_cache(server)}


def _drafter(server: Arguments) -> dict[str, object]:
    """Its count of draft tokens includes the model's own. It saves NEXTN as EAGLE, with the MTP layer's checkpoint."""
    algorithm = str(server.get("speculative_algorithm") or "").lower()
    if not algorithm:
        return {"speculative": "off"} if "speculative_algorithm" in server else {}
    if algorithm not in _DRAFTERS:
        return {"skip": f"its server drafts with {algorithm[:40].upper()}, which no `speculative` block describes"}
    if algorithm != "ngram" and (server.get("speculative_eagle_topk") or 1) > 1:
        return {"skip": "its drafts form a tree, and only chains are predicted; use `--speculative-eagle-topk 1`"}
    path = server.get("speculative_draft_model_path")
    is_mtp = algorithm == "eagle" and (path in (None, server.get("model_path")) or "nextn" in str(path).lower())
    drafted = (server.get("speculative_num_draft_tokens") or 1) - 1
    return {"speculative": "mtp" if is_mtp else _DRAFTERS[algorithm], "draft_tokens": drafted or None}
