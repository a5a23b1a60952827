"""Exports the catalogue's models with each technique, and has the engine's own start-up checks judge them.

    python benchmarks/against_start_up.py sources CONFIGS --engine sglang --chip b200 --python PYTHON_WITH_TORCH

`sources` has the engines' whole wheels, unzipped. CONFIGS has each model's config as `org--name.json`. That Python
needs torch, transformers, and the engines' pure Python dependencies, such as msgspec, pydantic and fastapi.
"""

import argparse
import collections
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import infer

SMALL = (
    "deepseek_v3 deepseek_v3_2 deepseek_v4_flash gemma_3_27b gemma_4_26b_a4b glm_4_5_air gpt_oss_120b "
    "granite_4_h_small kimi_k2_5 llama_3_1_70b llama_4_scout minimax_m3 mixtral_8x7b qwen3_30b_a3b "
    "qwen3_next_80b_a3b qwen3_5_397b_a17b"
)
CHIPS = dict.fromkeys(SMALL.split(), 8) | {"nemotron_3_nano": 2, "minimax_m2": 4, "glm_5": 16, "glm_5_2": 16}
CHIPS |= {"kimi_k3": 32}
RANKS = "shard { tensor = 1, attention_data = n, expert = n }"
POOLS = "serve : disaggregated { prefill { shard.tensor = n } }"
MTP = "speculative : mtp { lookahead = 2, accepted_length = 2 }"
CASES = {
    "plain": "",
    "ranks": RANKS,
    "ranks, prefixes": f"{RANKS}, workload.cached = 50 %",
    "gathered": "shard { tensor = 1, attention_data = n }",
    "overlap": f"{RANKS}, engine.overlap = 50 %",
    "pipeline": "shard.pipeline = 2",
    "context": "shard.context = 2",
    "pools": POOLS,
    "pools, ranks": f"{POOLS}, {RANKS}",
    "ranks in both pools": f"serve : disaggregated {{ prefill {{ {RANKS} }} }}, {RANKS}",
    "pools, context": f"{POOLS}, shard.context = 2",
    "mtp": MTP,
    "mtp, ranks": f"{MTP}, {RANKS}",
    "mtp, pools": f"{MTP}, {POOLS}, workload.cached = 50 %",
    "ngram": "speculative : ngram { lookahead = 3, acceptance = 30 % }",
    **{format: f"quantization.kv_cache = {format}" for format in ("fp16", "fp8", "nvfp4")},
    "lora": "lora { adapters = 4, rank = 16 }",
    "deterministic": "deterministic { }",
    "host cache": "chip.memory.host { capacity = 64 GiB, bandwidth = 64 GB/s }, prefix_cache { tier = host }",
    "pools, prefix": f"{POOLS}, workload.prefix = 1000",
    "mtp, pools, prefix": f"{MTP}, {POOLS}, workload.prefix = 1000",
    "deterministic, prefix": "deterministic { }, workload.prefix = 1000",
    "wide decode": "workload { input = 100, concurrency = 800 }",
    "block": "prefix_cache { block = 32 }",
}


def scripts(options):
    for model, chips in CHIPS.items():
        base = f"model = {model}, chip = {options.chip}, engine = {options.engine}, shard.tensor = n"
        for case, members in CASES.items():
            text = f"deployment a {{ {base}, workload {{ input = 2000, output = 300, concurrency = 32 }} }}"
            try:
                script = infer.loads(f"let n = {chips}\n{text}\ndeployment b : a {{ {members} }}").export(
                    "b", to=options.engine
                )
            except infer.SpecError:
                continue
            if "states no `mtp_layers`" not in script:
                yield f"{model} ({case})", script.replace("\\\n", " ")


def servers(script, configs, folder):
    """The variables and the arguments of each, with a folder that has only its config for a checkpoint."""
    for variables, line in re.findall(r"((?: *export .*\n)*) *exec \w+ serve (.*) \"\$@\"", script):
        words = shlex.split(line)
        at = int(words[0] == "--model-path")
        name = words[at].rpartition("/")[2]
        (place := folder / name).mkdir(exist_ok=True)
        shutil.copyfile(next(configs.glob(f"*-{name}.json")), place / "config.json")
        yield dict(re.findall(r"export (\w+)=(\S+)", variables)), [*words[:at], str(place), *words[at + 1 :]]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", type=Path)
    parser.add_argument("configs", type=Path)
    parser.add_argument("--engine", choices=("sglang", "vllm"), required=True)
    parser.add_argument("--chip", choices=("h200_sxm", "b200", "mi355x"), required=True, help="vLLM only on NVIDIA's")
    parser.add_argument("--python", required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = [(name, own) for name, text in scripts(options) for own in servers(text, options.configs, Path(folder))]
        command = [options.python, Path(__file__).with_name("engine_checks.py"), options.engine, options.chip]
        environment = os.environ | {"PYTHONPATH": str(options.sources), "HF_HUB_OFFLINE": "1", "HOME": folder}
        given = json.dumps([own for _, own in found])
        run = subprocess.run(command, input=given, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    named = collections.defaultdict(list)
    for (name, _), complaint in zip(found, json.loads(run.stdout.splitlines()[-1]), strict=True):
        named[complaint].append(name)
    print(f"{len(named.pop(None, []))} of {len(found)} servers pass")
    for complaint, names in named.items():
        print(f"{', '.join(dict.fromkeys(names))}: {complaint}")


if __name__ == "__main__":
    main()
