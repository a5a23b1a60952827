"""Readers for the result files of benchmark clients. The hook imports them, so that no other command waits."""

from infer.plugin import Reader, hook


@hook
def infer_readers() -> list[type[Reader]]:
    from infer.plugins.clients.aiperf import AIPerf
    from infer.plugins.clients.bench_serving import SGLangBench, VllmBench
    from infer.plugins.clients.console import Console
    from infer.plugins.clients.guidellm import GuideLLM
    from infer.plugins.clients.inference_perf import InferencePerf
    from infer.plugins.clients.llmperf import LLMPerf

    return [VllmBench, SGLangBench, AIPerf, GuideLLM, InferencePerf, LLMPerf, Console]
