"""Checks exports against the real things: the engines' argument parsers, and Kubernetes's schemas.

    pip install kubernetes-validate
    pip download --no-deps vllm==0.35.0 sglang==1.0.1 ai-dynamo==1.6.1 vllm-router==0.1.17 sglang-router==0.3.2
    for wheel in *.whl; do unzip -q "$wheel" '*.py' -d sources; done
    unzip -qo sglang-*.whl 'sglang/kernels/jit/*' -d sources
    python benchmarks/against_engines.py sources --python PYTHON_WITH_PYDANTIC_MSGSPEC_REGEX_AND_YAML

`--dynamo-sources` has the wheels of the engines in Dynamo's images, unzipped likewise. `--crds` is a folder of
CustomResourceDefinitions; without one, only the pods inside a custom resource are validated.
"""

import argparse
import collections
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import yaml

import infer

KUBERNETES = "1.37"
LOAD = "workload { input = 2000, output = 300, concurrency = 32 }"
BASE = f"model = llama_3_1_70b, chip = h200_sxm, {LOAD}, shard.tensor = 4"
RANKS = "shard { tensor = 1, attention_data = 16, expert = 16 }"
MOE = f"model = deepseek_v3, {RANKS}"
POOLS = "serve : disaggregated { prefill { shard { tensor = 8, replicas = 2 } } }"
CASES = [
    "",
    "shard { pipeline = 2, replicas = 3 }, router : cache_aware { }, workload { prefix = 500, prefixes = 8 }",
    "quantization { weights = fp8, kv_cache = fp8 }, deterministic { }",
    "speculative : draft { model = llama_3_2_1b, lookahead = 3, acceptance = 70 % }",
    "speculative : ngram { lookahead = 3, acceptance = 30 % }",
    "chip.memory.host { capacity = 64 GiB, bandwidth = 64 GB/s }, prefix_cache { tier = host, block = 64 }",
    "lora { adapters = 4, rank = 16 }",
    "workload { rate = 2 req/s, burstiness = 0.5, input_sigma = 0.4, cached = 30 % }, target { ttft = 1 s }",
    "model = gemma_3_27b, workload { images = 2, image_width = 800, image_height = 600 }",
    "model = qwen3_5_397b_a17b, shard.tensor = 8",
    "model = gpt_oss_120b, chip = mi300x, shard.tensor = 1",
    POOLS,
    f"{MOE}, {POOLS}, router : least_loaded {{ }}",
    f"{MOE}, serve : disaggregated {{ prefill {{ {RANKS} }} }}, router : cache_aware {{ }}, workload.prefix = 500",
    f"{MOE}, engine.overlap = 50 %, speculative : mtp {{ lookahead = 2, accepted_length = 2.2 }}",
    "shard.replicas = 2, router : cache_aware { }, workload { prefix = 500, prefixes = 5000 }, serve.chunk = 32Ki",
    "model = deepseek_v3, shard { tensor = 8, context = 2 }",
]
PARSERS = {
    "aiperf profile": "aiperf",
    "vllm serve": "vllm",
    "vllm bench serve": "vllm_bench",
    "sglang serve": "sglang",
    "vllm-router": "vllm_router",
    "python3 -m sglang_router.launch_router": "sglang_router",
    "python3 -m dynamo.frontend": "dynamo_frontend",
    "python3 -m dynamo.trtllm": "dynamo_trtllm",
    "python3 -m dynamo.vllm": "vllm",
    "python3 -m dynamo.sglang": "sglang",
}
OF_THE_FRONT_END = {"vllm serve": ("--host", "--port"), "python3 -m dynamo.vllm": ("--disaggregation-mode",)}
"""Flags with a value that are not the engine's arguments."""
SWITCHES_OF_THE_FRONT_END = {"vllm serve": "--headless", "python3 -m dynamo.vllm": "--enable-multimodal"}
EXPANDED = {"$(LWS_WORKER_INDEX)": "1", "$url": "http://127.0.0.1:8000"}


def exports(refusals):
    for engine in ("vllm", "sglang", "trtllm", "llama_cpp"):
        for case in CASES:
            spec = infer.loads(f"deployment a {{ {BASE}, engine = {engine} }}\ndeployment b : a {{ {case} }}")
            for form in ("kubernetes", "dynamo", "llm-d", "benchmark")[: 4 if engine in ("vllm", "sglang") else 3]:
                try:
                    yield (
                        form,
                        spec.export("b", to=engine, form=form, model="m.gguf" if engine == "llama_cpp" else None),
                    )
                except infer.SpecError:
                    refusals[engine] += 1


def nested(value, key):
    """Every mapping inside that has the key."""
    if isinstance(value, dict) and key in value:
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nested(inner, key)


def commands(form, text):
    if form == "benchmark":
        runs = re.findall(r"^(vllm bench serve|aiperf profile) (.*)", text.replace("\\\n", ""), re.MULTILINE)
        return [(program, shlex.split(words)[:-1]) for program, words in runs]
    return [(" ".join(found["command"]), found["args"]) for found in nested(list(yaml.safe_load_all(text)), "command")]


def validate(manifest, crds):
    """Raises if it is wrong. Gives what it could check."""
    if schema := crds.get((manifest["kind"], manifest["apiVersion"].partition("/")[2])):
        jsonschema.validate(manifest, schema)
        return "against its CRD"
    if manifest["kind"] not in ("LeaderWorkerSet", "DynamoGraphDeployment"):
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
        return "whole"
    pods = list(nested(manifest, "containers"))
    pods += [{"containers": [{"name": "main", **pod["mainContainer"]}]} for pod in nested(manifest, "mainContainer")]
    for pod in pods:
        kubernetes_validate.validate({"apiVersion": "v1", "kind": "Pod", "spec": pod}, KUBERNETES, strict=True)
    return "its pods only"


def complaints(program, lines, options):
    """None where its parser is not at hand."""
    if program == "llama-server" and shutil.which(program):  # It parses from the left, and stops at `--version`.
        runs = (subprocess.run([program, *line, "--version"], capture_output=True, text=True) for line in lines)
        return [run.stderr[-300:] if run.returncode else None for run in runs]
    is_bundled = program.endswith(("dynamo.vllm", "dynamo.sglang"))
    sources = options.dynamo_sources if is_bundled else options.sources
    if program not in PARSERS or sources is None:
        return None
    python = options.aiperf_python if program == "aiperf profile" else options.python
    command = [python, "-O", Path(__file__).with_name("engine_parsers.py"), PARSERS[program]]
    environment = os.environ | {"PYTHONPATH": str(sources)}
    run = subprocess.run(command, input=json.dumps(lines), env=environment, capture_output=True, text=True)
    return None if run.returncode else json.loads(run.stdout)


def for_the_parser(program, words):
    own = OF_THE_FRONT_END.get(program, ())
    kept = (word for before, word in zip(["", *words], words, strict=False) if word not in own and before not in own)
    return tuple(EXPANDED.get(word, word) for word in kept if word != SWITCHES_OF_THE_FRONT_END.get(program))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--dynamo-sources", type=Path)
    parser.add_argument("--crds", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--aiperf-python", default=sys.executable, help="one that has aiperf 0.13.0")
    options = parser.parse_args()
    crds = {
        (crd["spec"]["names"]["kind"], version["name"]): version["schema"]["openAPIV3Schema"]
        for path in (options.crds.glob("*.yaml") if options.crds else ())
        for crd in yaml.safe_load_all(path.read_text(encoding="utf-8"))
        for version in crd["spec"]["versions"]
    }
    lines, checked, refusals = collections.defaultdict(dict), collections.Counter(), collections.Counter()
    seen = set()
    for form, text in exports(refusals):
        for program, words in commands(form, text):
            lines[program][for_the_parser(program, words)] = None
        for manifest in () if form == "benchmark" else yaml.safe_load_all(text):
            if (key := json.dumps(manifest)) not in seen:
                seen.add(key)
                checked[f"{manifest['kind']}, {validate(manifest, crds)}"] += 1
    print(f"Refused with a reason: {dict(refusals)}\nDistinct manifests that are valid for Kubernetes {KUBERNETES}:")
    print(*(f"{count:5}  {kind}" for kind, count in sorted(checked.items())), sep="\n")
    failures = 0
    for program, own in sorted(lines.items()):
        # The last line is wrong, and shows that the parser really refuses.
        said = complaints(program, [*map(list, own), ["--no-such-flag"]], options)
        if said is None or said.pop() is None:
            print(f"{program}: {len(own)} command lines, not checked")
            continue
        print(f"{program}: {said.count(None)} of {len(own)} command lines parse", *set(filter(None, said)), sep="\n  ")
        failures += len(own) - said.count(None)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
