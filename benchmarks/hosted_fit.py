"""Fit the default engines of Cerebras, Groq and SambaNova to their services' speeds, and print their errors.

    python benchmarks/hosted_fit.py hosted_speeds.csv

The table is Artificial Analysis's of 2025-08-14. What this prints belongs in specs/engines/hosted.infer. No service
publishes its layouts, so each model takes the fewest chips that hold it and a drafter.
"""

import csv
import math
import sys
from pathlib import Path

import numpy as np

import infer

MODELS = {
    "Qwen3 235B": "qwen3_235b_a22b",
    "Qwen3 Coder": "qwen3_coder_480b_a35b",
    "Qwen3 32B": "qwen3_32b",
    "gpt-oss-120B": "gpt_oss_120b",
    "gpt-oss-20B": "gpt_oss_20b",
    "DeepSeek R1 Distill": "llama_3_3_70b",
    "DeepSeek": "deepseek_r1",
    "Kimi K2": "kimi_k2",
    "Llama 4 Maverick": "llama_4_maverick",
    "Llama 4 Scout": "llama_4_scout",
    "Gemma 2 9B": "gemma_2_9b",
    "405B": "llama_3_1_405b",
    "70B": "llama_3_3_70b",
    "8B": "llama_3_1_8b",
}
"""From a part of a row's name. The first that matches counts."""

# Cerebras's own figure of November 2024, then Artificial Analysis's of 2026.
LATER = {"Cerebras": [("llama_3_1_405b", 969), ("gpt_oss_120b", 2059), ("glm_4_7", 1201), ("kimi_k2_5", 981)]}

SETUPS = {
    "Cerebras": "chip = wse_3",
    "Groq": "chip = groq_lpu, quantization.weights = int8",
    "SambaNova": "chip = sn40l, shard.attention_data = 16 / shard.tensor",
}
LAYOUTS = {
    "Cerebras": {"shard.pipeline": "1..92"},
    "Groq": {"shard.tensor": "[8, 16, 32, 40, 64]", "shard.attention_data": "[1, 2, 4, 8]", "shard.pipeline": "1..80"},
    "SambaNova": {"shard.tensor": "[8, 16]"},
}
GRIDS = {
    "Cerebras": {"engine.own_accepted_length": "steps(3, 10, 15)", "engine.draft_time": "steps(0 us, 500 us, 26)"},
    "Groq": {"engine.kernel_factor": "steps(0.2, 1.2, 51)"},
    "SambaNova": {"engine.own_accepted_length": "steps(1, 6, 21)", "engine.draft_time": "steps(0 us, 600 us, 31)"},
}


def swept(members, axes):
    sweeps = ", ".join(f"sweep {name} in {values}" for name, values in axes.items())
    source = f"""
    deployment one {{ {members}, workload {{ input = 1000, output = 1000 }}, serve.batch = 1 }}
    table grid of one {{ {sweeps}, show [fits, chips, tokens_per_step, speed] }}
    """
    return infer.loads(source).compile(only="grid").tables["grid"].rows


def speeds(provider, model):
    """The chips that it takes, its speed as shipped, and the grid of settings with the speed at each."""
    members = f"model = {model}, model.vision = none, {SETUPS[provider]}"
    layouts = [row for row in swept(members, LAYOUTS[provider]) if row["fits"]]
    fewest = min(layouts, key=lambda row: (-row["tokens_per_step"], row["chips"], -row["speed"]))
    layout = ", ".join(f"{name} = {fewest[name]}" for name in LAYOUTS[provider])
    return fewest["chips"], fewest["speed"], swept(f"{members}, {layout}", GRIDS[provider])


def report(provider, runs):
    found = {model: speeds(provider, model) for model, _ in runs}
    errors = np.log([[row["speed"] / measured for row in found[model][2]] for model, measured in runs])
    best = np.abs(errors).sum(axis=0).argmin()
    settings = {name: found[runs[0][0]][2][best][name] for name in GRIDS[provider]}
    print(f"\n{provider}, {len(runs)} speeds: {settings}")
    left_out = []
    for (model, measured), own in zip(runs, errors, strict=True):
        others = np.array([other != model for other, _ in runs])
        left_out.append(math.expm1(own[np.abs(errors[others]).sum(axis=0).argmin()]))
        chips, shipped, _ = found[model]
        print(
            f"  {model:22} {chips:5} chips {measured:5.0f} tok/s, {shipped:5.0f} shipped, {left_out[-1]:+.0%} left out"
        )
    median, p90 = np.quantile(np.abs(1 / (1 + np.array(left_out)) - 1), [0.5, 0.9])
    print(f"  error in TPOT with each model left out: median {median:.0%}, 90th percentile {p90:.0%}")


def main():
    with Path(sys.argv[1]).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for provider in SETUPS:
        runs = [
            (next(model for part, model in MODELS.items() if part in row["model"]), float(row["speed_p50"]))
            for row in rows
            if row["provider"] == provider
        ]
        report(provider, runs + LATER.get(provider, []))


if __name__ == "__main__":
    main()
