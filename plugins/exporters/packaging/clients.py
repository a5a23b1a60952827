"""A workload in the flags of two benchmark clients: `vllm bench serve` (0.35) and AIPerf (0.13)."""

import math
from collections.abc import Mapping
from typing import Any

import attrs

from infer.plugin import Command, ExportError, LaunchPlan

_ROUNDS, _SECONDS, _LEAST_REQUESTS = 5, 120, 16
"""A closed load runs this many rounds, and an open one this long: enough for means to settle within a few percent."""
_WIDEST_SPREAD = 0.99


@attrs.frozen
class Load:
    """One run of a client."""

    name: str
    plan: LaunchPlan
    values: Mapping[str, Any]
    """The deployment's, with the run's own on top."""
    seed: int
    """Each run has its own, or it would find the prompts of the last in the prefix cache."""

    def of(self, field: str) -> Any:
        return self.values.get(f"workload.{field}")

    @property
    def clients(self) -> int | None:
        """A deployment without a load is measured at its full batch."""
        full = round(self.plan.setup.metrics["running"] * self.values["shard.replicas"])
        return None if self.of("rate") else self.of("concurrency") or full

    @property
    def requests(self) -> int:
        if self.clients is None:
            return max(math.ceil(self.of("rate") * _SECONDS), _LEAST_REQUESTS)
        return int(self.clients * (self.of("rounds") or max(_ROUNDS, math.ceil(_LEAST_REQUESTS / self.clients))))

    @property
    def prefix(self) -> int:
        """A stated hit rate is measured as one prefix that all prompts share."""
        return int(self.of("prefix") or round((self.of("cached") or 0) * self.of("input")))

    @property
    def own_input(self) -> int:
        return max(round(self.of("input")) - self.prefix, 1)

    @property
    def spread(self) -> float | dict[str, float] | None:
        """Neither client draws log-normal lengths, so those become uniform ones of the same variance, if any has it."""
        sigmas = {side: self.of(f"{side}_sigma") for side in ("input", "output")}
        if not any(sigmas.values()):
            return min(self.of("spread"), _WIDEST_SPREAD) or None
        return {side: round(min(math.sqrt(3 * math.expm1(s**2)), _WIDEST_SPREAD), 2) for side, s in sigmas.items()}

    @property
    def images(self) -> int:
        images = self.of("images") or 0
        if images != round(images):
            raise ExportError("a client sends a whole number of images", "round it", "workload.images")
        return round(images)

    def limits(self, **names: str) -> list[str]:
        """The `target`, in milliseconds, under a client's names."""
        stated = {name: self.values.get(f"target.{field}") for field, name in names.items()}
        return [f"{name}:{1e3 * limit:g}" for name, limit in stated.items() if limit]


def vllm_bench(load: Load) -> Command:
    flags: dict[str, object] = {
        "--model": load.plan.model,
        "--dataset-name": "random",
        "--random-input-len": load.own_input,
        "--random-output-len": round(load.of("output")),
        "--random-prefix-len": load.prefix or None,
        "--random-range-ratio": load.spread,
        "--ignore-eos": True,
        "--num-prompts": load.requests,
        "--max-concurrency": load.clients,
        "--request-rate": load.of("rate"),
        "--burstiness": load.of("burstiness") if load.of("rate") and load.of("burstiness") != 1 else None,
        "--goodput": load.limits(ttft="ttft", tpot="tpot", latency="e2el") or None,
        "--num-warmups": 1,
        "--seed": load.seed,
        "--save-result": True,
        "--result-filename": f"{load.name}.json",
    }
    return Command(("vllm", "bench", "serve"), flags)


def aiperf(load: Load) -> Command:
    output, is_bursty = round(load.of("output")), load.of("rate") and load.of("burstiness") != 1
    limits = load.limits(ttft="time_to_first_token", tpot="inter_token_latency", latency="request_latency")
    flags: dict[str, object] = {
        "--model": load.plan.model,
        "--endpoint-type": "chat" if load.images or load.of("turns") else "completions",
        "--streaming": True,
        "--use-server-token-count": True,
        "--isl": load.own_input,
        "--osl": output,
        "--random-range-ratio": load.spread,
        "--prompt-corpus": load.spread and "random",
        "--prefix-prompt-length": load.prefix or None,
        "--prefix-prompt-pool-size": (load.of("prefixes") or 1) if load.prefix else None,
        "--extra-inputs": "ignore_eos:true",
        "--request-count": load.requests,
        "--concurrency": load.clients,
        "--request-rate": load.of("rate"),
        "--arrival-pattern": is_bursty and "gamma",
        "--arrival-smoothness": is_bursty and load.of("burstiness"),
        "--goodput": " ".join(limits) or None,
        "--warmup-request-count": 1,
        "--random-seed": load.seed,
        "--artifact-dir": load.name,
    }
    if load.images:
        sides = {f"--image-{side}-mean": round(load.of(f"image_{side}")) for side in ("width", "height")}
        flags |= {"--image-batch-size": load.images, **sides}
    return Command(("aiperf", "profile"), flags | _conversations(load))


def _conversations(load: Load) -> dict[str, object]:
    """Each of n turns adds a message m and the last reply o, so the mean prompt is m + (n - 1) (m + o) / 2."""
    if not load.of("turns"):
        return {}
    turns = round(load.of("turns"))
    message = (load.own_input - (turns - 1) / 2 * load.of("output")) / ((turns + 1) / 2)
    if message < 1:
        raise ExportError(
            "the replies alone outgrow the mean prompt", "raise `input` or lower `turns`", "workload.turns"
        )
    return {
        "--isl": round(message),
        "--conversation-turn-mean": turns,
        "--conversation-turn-delay-mean": round(1e3 * (load.of("pause") or 0)),
        "--num-dataset-entries": math.ceil(load.requests / turns),
    }
