"""From a deployment to what starts its servers: an engine makes a launch plan, and a packaging writes it.

Each hook imports its own classes, so that no other command waits for them.
"""

from infer.plugin import Exporter, Importer, Packaging, hook


@hook
def infer_exporters() -> list[type[Exporter]]:
    from infer.plugins.exporters.engines.llama_cpp import LlamaCpp
    from infer.plugins.exporters.engines.sglang import SGLang
    from infer.plugins.exporters.engines.trtllm import TensorRtLlm
    from infer.plugins.exporters.engines.vllm import Vllm

    return [Vllm, SGLang, TensorRtLlm, LlamaCpp]


@hook
def infer_packagings() -> list[type[Packaging]]:
    from infer.plugins.exporters.packaging.benchmark import Benchmark
    from infer.plugins.exporters.packaging.dynamo import Dynamo
    from infer.plugins.exporters.packaging.kubernetes import Kubernetes
    from infer.plugins.exporters.packaging.llm_d import LlmD
    from infer.plugins.exporters.packaging.script import Script

    return [Script, Kubernetes, Dynamo, LlmD, Benchmark]


@hook
def infer_importers() -> list[type[Importer]]:
    from infer.plugins.exporters.importer.deployments import Launches

    return [Launches]
