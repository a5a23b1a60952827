"""The parts of a deployment that these exporters understand. Anything else is refused, so that none is dropped."""

import math

from infer.plugin import ExportError, Setup
from infer.plugins.exporters.engines.pools import main_tier

IN_THE_CLIENT = ("network", "agent", "refine")

_DESCRIPTIONS = ("model", "chip", "engine", "workload", "target", *IN_THE_CLIENT)
_LAYOUT = "tensor attention_data pipeline replicas expert context"
_SETTINGS = {
    "shard": _LAYOUT,
    "place": "weights kv_cache",
    "serve": "batch chunk memory_fraction engine_fraction prefill transfer",
    "serve.prefill": "chip engine shard place chunk memory_fraction engine_fraction",
    "serve.prefill.shard": _LAYOUT,
    "serve.prefill.place": "weights kv_cache",
    "quantization": "weights attention experts head activations kv_cache state",
    "speculative": "lookahead acceptance retention accepted_length model layers vocabulary lookup_time",
    "prefix_cache": "tier resident block checkpoint",
    "lora": "adapters rank",
    "router": "",
}
_KINDS = {
    "serve": ("continuous", "disaggregated"),
    "speculative": ("draft", "eagle", "mtp", "ngram"),
    "router": ("random", "least_loaded", "cache_aware"),
    **{sort: (sort,) for sort in ("shard", "place", "quantization", "prefix_cache", "deterministic", "lora")},
}
_OTHER_HARDWARE = ("xla", "dataflow", "waferllm", "cerebras", "groq")


def check(setup: Setup) -> None:
    for path, kind in setup.kinds.items():
        if "." not in path and path not in _DESCRIPTIONS and kind not in _KINDS.get(path, ()):
            advice = f"it has {' and '.join(_KINDS[path])}" if path in _KINDS else f"export with `--set {path}=none`"
            block = path if kind == path else f"{path} : {kind}"
            raise ExportError(f"it has no setting for `{block}`", advice, path)
    for path in setup.origins:
        block, _, field = path.rpartition(".")
        if block in _SETTINGS and field not in _SETTINGS[block].split():
            raise ExportError(f"it has no setting for `{path}`", "remove that field", path)
    for at in ("", "serve.prefill.") if setup.kinds["serve"] == "disaggregated" else ("",):
        _check_pool(setup, at)


def _check_pool(setup: Setup, at: str) -> None:
    values = setup.values
    if setup.kinds[f"{at}chip"] != "gpu" or values[f"{at}chip.engine"] in _OTHER_HARDWARE:
        raise ExportError(f"its settings are for GPUs, and `{values[f'{at}chip']}` is not one", None, f"{at}chip")
    if values[f"{at}engine.ideal"]:
        raise ExportError("an ideal engine is a bound, which no server reaches", "name a real `engine`", f"{at}engine")
    for path in (f"{at}place.weights", f"{at}place.kv_cache"):
        if set(values.get(path, ())) - {main_tier(setup, at)}:
            advice = "it runs from the chip's main memory; remove `place`"
            raise ExportError(f"it has no setting for `{path}` in {', '.join(values[path])}", advice, path)


def host_cache_bytes(setup: Setup) -> float | None:
    """The bytes of prefix cache that each GPU offloads to host memory."""
    tiers = set(setup.values.get("prefix_cache.tier", ())) - {main_tier(setup)}
    if tiers - {"host"}:
        raise ExportError(
            f"it has no setting for prefixes in {', '.join(sorted(tiers - {'host'}))}",
            "it keeps them in the main memory, and in the host's if that tier is named `host`",
            "prefix_cache.tier",
        )
    return setup.values["chip.memory.host.capacity"] if tiers else None


def caches_prefixes(setup: Setup) -> bool:
    reuse = any(setup.values.get(f"workload.{name}") for name in ("cached", "prefix", "turns"))
    return reuse or "prefix_cache" in setup.kinds or {"agent", "router"} <= setup.kinds.keys()


def most_images(setup: Setup) -> int:
    """In one request. A fleet's pool must take those of any class, and not only the mean of its busiest period."""
    return math.ceil(float(setup.values.get("workload.most_images", setup.values.get("workload.images", 0))))
