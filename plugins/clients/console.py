"""The summary that vLLM's and SGLang's serving benchmarks print, as people paste it or keep it in a log."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients.bench_serving import run_of
from infer.plugins.clients.unread import DENOISED, IMAGES, ONLY_DECODES, SHARED_PREFIXES, probes

_TITLE = re.compile(r"= Serving Benchmark Result =+")
_END = re.compile(r"={40}")
_UNSTEADY = re.compile(
    r"Traffic ramp-up strategy|Traffic request rate:\s+trace|Self timing is set|Mooncake trace replay"
)
# Both clients print their arguments before they start.
_SHARES_PREFIXES = re.compile(r"dataset_name='(generated-shared-prefix|prefix_repetition)'|\brandom_prefix_len=[1-9]")
_HAS_IMAGES = re.compile(r"dataset_name='random-mm'|Total input vision tokens:\s+[1-9]")
_KEYS = {
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Maximum request concurrency": "max_concurrency",
    "Max request concurrency": "max_concurrency",
    "Traffic request rate": "request_rate",
    "Request rate configured (RPS)": "request_rate",
    "Burstiness factor": "burstiness",
    "Benchmark duration (s)": "duration",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Output token throughput (tok/s)": "output_throughput",
    "Peak concurrent requests": "max_concurrent_requests",
    "Mean TTFT (ms)": "mean_ttft_ms",
    "Mean TPOT (ms)": "mean_tpot_ms",
    "Acceptance length": "accept_length",
    "Drafts": "spec_decode_num_drafts",
    "Draft tokens": "spec_decode_draft_tokens",
    "Accept length": "accept_length",
    "Cache hit rate": "cached_percent",
    "Probe requests completed": "probe_completed",
}
_LINE = re.compile(rf"({'|'.join(map(re.escape, _KEYS))}):[^\S\r\n]+(\S+)")


class Console(Reader):
    name = "a serving benchmark's printed summary"

    def from_text(self, text: str) -> Iterator[Mapping[str, object]]:
        before, *summaries = _TITLE.split(text.replace("\N{NO-BREAK SPACE}", " "))
        for summary in summaries:
            # vLLM prints the load before it starts, and older versions print it only there.
            inside, *after = _END.split(summary, maxsplit=1)
            yield _row(before + inside)
            before = "".join(after)


def _row(text: str) -> Mapping[str, object]:
    if _UNSTEADY.search(text):
        return {"skip": "its rate ramps up or follows a trace; measure at a steady load"}
    if "-Diffusion Decoding-" in text:
        return {"skip": DENOISED}
    if "fake_prefill=True" in text:
        return {"skip": ONLY_DECODES}
    stated = {_KEYS[label]: value.rstrip("%") for label, value in _LINE.findall(text)}
    record: dict[str, Any] = {key: float(value) for key, value in stated.items() if value not in ("None", "not")}
    if not {"request_rate", "max_concurrency", "max_concurrent_requests"} & record.keys():
        return {"skip": "it shows no load; include the line `Traffic request rate` from above the summary"}
    cached = record.get("cached_percent")
    doubts = (
        SHARED_PREFIXES if cached is None and _SHARES_PREFIXES.search(text) else None,
        IMAGES if _HAS_IMAGES.search(text) else None,
        probes(record),
    )
    run = run_of({"request_rate": None} | record, record.get("failed", 0))
    return run | {"cached_percent": cached, "warning": "; ".join(filter(None, doubts)) or None}
