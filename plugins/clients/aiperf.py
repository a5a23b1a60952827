"""AIPerf's profile_export_aiperf.json and .csv, up to 0.13, and those of GenAI-Perf (0.0.16), which it grew from.

Its inter-token latency is what others call TPOT. Its output sequence length includes reasoning tokens, which its
output token count does not.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients.load import SHAPES, drafts, load, spread_percent
from infer.plugins.clients.unread import IMAGES, SHARED_PREFIXES

_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "sec": 1e3, "s": 1e3}
_UNSTEADY = re.compile(r"(?!warmup)\w*(ramp|ramp_duration|rate_series)|fixed_schedule|user_centric_rate|adaptive_scale")

Metrics = Mapping[str, Any]


class AIPerf(Reader):
    name = "AIPerf"

    def from_json(self, record: Mapping[str, Any]) -> Iterator[Mapping[str, object]]:
        metrics = record.get("records", record)
        if not isinstance(metrics, dict) or not {"request_count", "error_request_count"} & metrics.keys():
            return
        if record.get("was_cancelled") or record.get("is_complete") is False:
            yield {"skip": "the benchmark was stopped before its end"}
            return
        config = record.get("input_config") or {}
        model = next(iter(config.get("model_names") or _section(config, "endpoint").get("model_names") or ()), None)
        yield _row(metrics, config) | {"model_id": model}

    def from_table(self, lines: Sequence[Sequence[str | float]]) -> Iterator[Mapping[str, object]]:
        """Sections start with a header of their own, and a line is "Name (unit)" and its statistics."""
        metrics, headings = {}, list[str]()
        for title, *cells in lines:
            if str(title).lower() == "metric":
                headings = [str(cell).lower().replace("value", "avg") for cell in cells]
            elif parts := re.fullmatch(r"([\w ]+?)(?: \((.*)\))?", str(title).lower()):
                figures = {key: cell for key, cell in zip(headings, cells, strict=False) if cell != ""}
                metrics[parts[1].replace(" ", "_")] = {"unit": parts[2], **figures}
        if {"request_count", "error_request_count"} & metrics.keys():
            yield _row(metrics, {})


def _row(metrics: Metrics, config: Mapping[str, Any]) -> dict[str, object]:
    completed, failed = (_mean(metrics, name) or 0 for name in ("request_count", "error_request_count"))
    counts: dict[str, object] = {"completed": completed, "failed": failed}
    if not completed:
        return counts
    output = metrics["output_sequence_length"]
    figures = {
        "input_tokens": metrics["input_sequence_length"]["avg"],
        "output_tokens": output["avg"],
        "spread_percent": spread_percent(output["avg"], output.get("std")),
        "ttft_ms": _milliseconds(metrics, "ttft" if "ttft" in metrics else "time_to_first_token"),
        "tpot_ms": _milliseconds(metrics, "inter_token_latency"),
        "output_tokens_per_s": _mean(metrics, "output_token_throughput"),
        **drafts(_mean(metrics, "spec_decode_acceptance_length")),
    }
    if False in (config.get("streaming"), _section(config, "endpoint").get("streaming")):
        figures |= {"ttft_ms": None, "tpot_ms": None}  # GenAI-Perf then saves the whole latency as the TTFT.
    doubts = list(_unread(config))
    if cached := _mean(metrics, "usage_prompt_cache_read_tokens"):
        # The server's count of the prompt includes the chat template, as its count of cached tokens does.
        figures["cached_percent"] = min(
            100 * cached / (_mean(metrics, "usage_prompt_tokens") or figures["input_tokens"]), 100
        )
    elif cached is None and any(map(_shares_prefixes, _datasets(config))):
        doubts.append(SHARED_PREFIXES)
    elif (prompts := _distinct_prompts(config)) < completed:
        doubts.append(
            f"its {completed:g} requests repeat {prompts:g} prompts, which a prefix cache would hit, and it reports no "
            "hits; measure with `--num-dataset-entries` at the number of requests, unless the cache was off"
        )
    in_flight = metrics["request_throughput"]["avg"] * (_milliseconds(metrics, "request_latency") or 0) / 1e3
    own = _load(config, completed, in_flight)
    doubts += [str(own["warning"])] if "warning" in own else []
    return counts | figures | own | {"warning": "; ".join(doubts) or None}


def _datasets(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Before AIPerf had a list of them, and in GenAI-Perf, the one dataset is `input`."""
    return [each for each in config.get("datasets") or () if isinstance(each, dict)] or [_section(config, "input")]


def _shares_prefixes(dataset: Mapping[str, Any]) -> bool:
    """By a pool of prefixes, a system prompt, or the earlier turns of a conversation."""
    prefix = _section(dataset, "prefix_prompts") or _section(_section(dataset, "prompt"), "prefix_prompt")
    return any(prefix.values()) or bool(_section(dataset, "prefix_prompt").get("num")) or _turns(dataset) > 1


def _turns(dataset: Mapping[str, Any]) -> float:
    stated = dataset.get("turns") or _section(dataset, "conversation").get("turn") or 1
    return (stated.get("mean") or stated.get("value") or 1) if isinstance(stated, dict) else float(stated)


def _unread(config: Mapping[str, Any]) -> Iterator[str]:
    """Settings that change the times, and that no column holds."""
    for dataset in _datasets(config):
        images = _section(dataset, "images") or _section(dataset, "image")
        if images.get("batch_size", 1) and _section(images, "width").get("mean", images.get("width")):
            yield IMAGES
    if any(load.get("prefill_concurrency") for load in (*_phases(config), _section(config, "loadgen"))):
        yield "`prefill_concurrency` held its requests back in the client, so its ttft is shorter than that load's"
    if len(urls := _section(config, "endpoint").get("urls") or ()) > 1:
        yield f"its load was spread over {len(urls)} servers; the base's `shard.replicas` must count them all"


def _distinct_prompts(config: Mapping[str, Any]) -> float:
    """Infinite where the file does not tell. Both clients go round their synthetic prompts, 100 by default."""
    for dataset in config.get("datasets") or ():
        if isinstance(dataset, dict) and dataset.get("type") == "synthetic" and _turns(dataset) == 1:
            return dataset.get("entries") or 100
    return (_section(config, "input") or config).get("num_dataset_entries") or math.inf


def _phases(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Those that were measured."""
    return [
        phase
        for phase in config.get("phases", ())
        if not phase.get("exclude_from_results") and "warmup" not in (phase.get("kind"), phase.get("name"))
    ]


def _load(config: Mapping[str, Any], completed: float, in_flight: float) -> dict[str, object]:
    phases = _phases(config)
    stimulus = _section(_section(config, "perf_analyzer"), "stimulus")
    if stimulus and not stimulus.keys() & {"concurrency", "request_rate"}:
        return {"skip": "it replays a schedule or sessions; measure at one steady load"}
    if config.get("subcommand") == "analyze":  # GenAI-Perf saves each point of a sweep with the default load.
        stimulus = {}
    stated = phases[0] if phases else stimulus or config.get("loadgen") or config
    settings = {**(config.get("input") or {}), **stated}
    unsteady = [key for key, value in settings.items() if value and _UNSTEADY.fullmatch(key)]
    if len(phases) > 1 or unsteady or stated.get("type") not in (None, "concurrency", "gamma", *SHAPES):
        cause = f"`{unsteady[0]}` changes its load over time" if unsteady else "it has several phases, or a schedule"
        return {"skip": f"{cause}; measure at one steady load"}
    cap, rate = stated.get("concurrency"), stated.get("rate") or stated.get("request_rate")
    if cap or rate:
        usual = "poisson" if phases or "loadgen" in config else "constant"  # GenAI-Perf paces its requests evenly.
        arrivals = stated.get("type") or stated.get("arrival_pattern") or stated.get("request_rate_mode") or usual
        return load(completed, in_flight, cap, rate, SHAPES.get(arrivals) or stated.get("smoothness"))
    clients = max(round(in_flight), 1)
    warning = f"it states no load, so it is taken as {clients} clients, the mean of its requests in flight"
    return load(completed, in_flight, clients) | {"warning": f"{warning}; AIPerf's JSON file has the load"}


def _section(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return config[key] if isinstance(config.get(key), dict) else {}


def _mean(metrics: Metrics, name: str) -> Any:
    return (metrics.get(name) or {}).get("avg")


def _milliseconds(metrics: Metrics, name: str) -> float | None:
    if _mean(metrics, name) is None:
        return None
    if metrics[name]["unit"] not in _MILLISECONDS:
        raise ValueError(f"`{name}` is in {metrics[name]['unit']!r}, which is not a unit of time")
    return float(_mean(metrics, name)) * _MILLISECONDS[metrics[name]["unit"]]
