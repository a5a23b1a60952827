"""Readers for the result files of benchmark clients."""

from infer.plugin import Reader, hook
from infer.plugins.clients.aiperf import AIPerf
from infer.plugins.clients.bench_serving import SGLangBench, VllmBench
from infer.plugins.clients.console import Console
from infer.plugins.clients.guidellm import GuideLLM
from infer.plugins.clients.inference_perf import InferencePerf
from infer.plugins.clients.llmperf import LLMPerf


@hook
def infer_readers() -> list[type[Reader]]:
    return [VllmBench, SGLangBench, AIPerf, GuideLLM, InferencePerf, LLMPerf, Console]
