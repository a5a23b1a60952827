"""The columns of a table of runs, and what a cell in each may hold."""

import re

import attrs

from infer.compiler.measurements.tables import Notation, UnusableError

_LARGEST = 1e9


@attrs.frozen
class Column:
    path: str | None = None
    """The field that it sets."""
    spellings: tuple[str, ...] = ()
    is_needed: bool = False
    """A file that has the column must fill it in every row."""

    def read(self, cell: object, notation: Notation) -> str | float:
        return str(cell)

    def expression(self, value: str | float) -> str:
        return str(value)


@attrs.frozen
class Name(Column):
    def read(self, cell: object, notation: Notation) -> str:
        if not re.fullmatch(r"[^\W\d]\w{0,99}", str(cell)) or cell in ("and", "or", "not", "true", "false", "in"):
            raise UnusableError("is not a name, such as `h100_sxm`, `llama_3_1_70b` or `fp8`")
        return str(cell)


@attrs.frozen(kw_only=True)
class Figure(Column):
    unit: str = ""
    is_whole: bool = False
    least: float | None = None
    """The minimum. None means any value above zero."""
    most: float = _LARGEST

    def read(self, cell: object, notation: Notation) -> float:
        if isinstance(cell, str):
            value = notation.number(cell.removesuffix(self.unit).strip())
        elif isinstance(cell, int | float) and not isinstance(cell, bool):
            value = float(min(max(cell, -2 * _LARGEST), 2 * _LARGEST))  # JSON's integers can be past any float.
        else:
            raise UnusableError("is not a number")
        if not (value > 0 if self.least is None else value >= self.least):
            raise UnusableError("must be above 0" if self.least is None else f"must be at least {self.least:g}")
        if value > self.most:
            raise UnusableError(f"must be at most {self.most:g}")
        if self.is_whole and value != round(value):
            raise UnusableError("must be a whole number")
        return value

    def expression(self, value: str | float) -> str:
        return f"{value:.10g} {self.unit}".strip()


def _count(path: str | None, *spellings: str, is_needed: bool = False, least: int = 1) -> Figure:
    return Figure(path, spellings, is_needed, is_whole=True, least=least)


COLUMNS: dict[str, Column] = {
    "model": Column(),
    "config": Column(),
    "chip": Name("chip", ("gpu",), is_needed=True),
    "engine": Name("engine", is_needed=True),
    "tensor": _count("shard.tensor", "tp", "tensor_parallel", "tensor_parallel_size", is_needed=True),
    "attention_data": _count("shard.attention_data"),
    "pipeline": _count("shard.pipeline", "pp", "pipeline_parallel", "pipeline_parallel_size"),
    "expert": _count("shard.expert", "ep", "expert_parallel"),
    "replicas": _count("shard.replicas", "decode_workers"),
    "disaggregated": Column(),
    "prefill_tensor": _count("serve.prefill.shard.tensor"),
    "prefill_attention_data": _count("serve.prefill.shard.attention_data"),
    "prefill_pipeline": _count("serve.prefill.shard.pipeline"),
    "prefill_expert": _count("serve.prefill.shard.expert"),
    "prefill_replicas": _count("serve.prefill.shard.replicas", "prefill_workers"),
    "speculative": Column(),
    "draft_tokens": _count("speculative.lookahead"),
    "accepted_length": Figure("speculative.accepted_length", least=1),
    "weights": Name("quantization.weights"),
    "experts": Name("quantization.experts"),
    "activations": Name("quantization.activations"),
    "kv_cache": Name("quantization.kv_cache"),
    "batch": _count("serve.batch"),
    "chunk": _count("serve.chunk"),
    "memory_fraction": Figure("serve.memory_fraction", most=1),
    "mode": Column(),
    "input_tokens": Figure("workload.input", ("input", "isl", "input_len", "prompt_tokens"), True, least=1),
    "output_tokens": Figure("workload.output", ("output", "osl", "output_len"), True, least=1),
    "spread_percent": Figure("workload.spread", unit="%", least=0, most=100),
    "cached_percent": Figure("workload.cached", unit="%", least=0, most=100),
    "concurrency": _count("workload.concurrency", "clients", "max_concurrency"),
    "rounds": _count("workload.rounds"),
    "request_rate": Figure("workload.rate", ("rate", "rate_per_s"), unit="req/s"),
    "burstiness": Figure("workload.burstiness"),
    "ttft_ms": Figure(spellings=("mean_ttft_ms",), unit="ms"),
    "ttft_s": Figure(unit="s"),
    "tpot_ms": Figure(spellings=("mean_tpot_ms",), unit="ms"),
    "tpot_s": Figure(unit="s"),
    "output_tokens_per_s": Figure(spellings=("output_throughput", "output_tokens_per_second"), unit="tok/s"),
    "ttft_p99_ms": Figure(spellings=("p99_ttft_ms",), unit="ms"),
    "tpot_p99_ms": Figure(spellings=("p99_tpot_ms",), unit="ms"),
    "joules_per_output_token": Figure(unit="J"),
    "completed": _count(None, least=0),
    "failed": _count(None, "errors", "failed_requests", least=0),
    "skip": Column(),
    "warning": Column(),
}
MEASURED = {
    "ttft_ms": ("ttft", 1e-3),
    "ttft_s": ("ttft", 1.0),
    "tpot_ms": ("tpot", 1e-3),
    "tpot_s": ("tpot", 1.0),
    "output_tokens_per_s": ("throughput", 1.0),
}
"""The metric in a column, and the factor to its JSON unit."""
EXTRA_MEASURED = {
    "ttft_p99_ms": ("ttft_p99", 1e-3),
    "tpot_p99_ms": ("tpot_p99", 1e-3),
    "joules_per_output_token": ("drawn_energy", 1.0),
}
"""Measurements that a run may have beside those in `MEASURED`, and that make no run by themselves."""
TAGS = (
    *("id", "source", "model_id", "engine_version", "date", "notes", "chips"),
    *("ttft_p50_ms", "ttft_p90_ms", "tpot_p50_ms", "tpot_p90_ms"),
)


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower().replace("%", "percent").replace("/", "per"))


_BY_LETTERS = {
    _letters(spelling): name
    for name, column in (dict.fromkeys(TAGS, Column()) | COLUMNS).items()
    for spelling in (name, *column.spellings)
}


def column_named(heading: str) -> str | None:
    """The column that a heading means, whatever its case, spaces and punctuation."""
    return _BY_LETTERS.get(_letters(heading))
