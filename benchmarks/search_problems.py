"""Seeded search problems, each with the optimum that listing its whole space as a table gives."""

import zlib
from typing import NamedTuple

import numpy as np

import infer

UNITS = {"ttft": "s", "tpot": "s", "latency": "s", "cost": "USD/Mtok", "energy": "J/tok", "chips": ""}

GPUS = "chip in [h100_sxm, h200_sxm, b200]"
FORMATS = "quantization.weights in [bf16, fp8, int4]"
TENSOR = "shard.tensor in [1, 2, 4, 8, 16]"
CHUNK = "serve.chunk in powers(256, 16Ki)"
FINE_CHUNK = "serve.chunk in steps(512, 16Ki, 32)"
PAIRS = "shard.tensor in [1, 2]"
FP8 = "chip = h200_sxm, quantization { weights = fp8, kv_cache = fp8 }"
DRAFT = f"{FP8}, speculative : draft {{ model = llama_3_2_1b, lookahead = 0, acceptance = 70 % }}"
POOLS = f"{FP8}, serve : disaggregated {{ prefill {{ shard {{ tensor = 1 }} }} }}"
SPLIT = "shard.tensor in [1, 2, 4, 8]; serve.prefill.shard.tensor in [1, 2, 4, 8]"
EXPERTS = "shard.tensor in [1, 2, 4, 8]; shard.attention_data in powers(1, 32); shard.expert in powers(1, 64)"
LOOKAHEAD = "speculative.lookahead in 0..7"


def batch(most):
    return f"serve.batch in 1..{most}"


def stages(most):
    return f"shard.pipeline in 1..{most}"


def replicas(most):
    return f"shard.replicas in 1..{most}; serve.prefill.shard.replicas in 1..{most}"


# For each family: its settings, then each space's model, input, output and knobs.
SPACES = {
    "dense": [
        (FP8, "llama_3_1_8b", 1000, 1000, [batch(1024), TENSOR, stages(4), CHUNK]),
        (FP8, "llama_3_1_70b", 8000, 200, [batch(256), TENSOR, stages(8), CHUNK, GPUS]),
        (FP8, "qwen2_5_72b", 2000, 500, [batch(512), TENSOR, stages(8), CHUNK, GPUS, FORMATS]),
        (FP8, "llama_3_1_405b", 4000, 1000, [batch(256), TENSOR, stages(12), FINE_CHUNK, GPUS]),
    ],
    "speculation": [
        (DRAFT, "llama_3_1_8b", 500, 2000, [batch(512), TENSOR, LOOKAHEAD, CHUNK]),
        (DRAFT, "llama_3_1_70b", 16000, 500, [batch(128), TENSOR, stages(4), LOOKAHEAD, CHUNK, GPUS]),
        (DRAFT, "llama_3_1_405b", 1000, 500, [batch(512), TENSOR, stages(8), LOOKAHEAD, CHUNK]),
        (DRAFT, "llama_3_1_70b", 4000, 500, [batch(1024), TENSOR, stages(4), LOOKAHEAD, CHUNK, GPUS]),
    ],
    "experts": [
        (FP8, "qwen3_30b_a3b", 1000, 1000, [batch(1024), EXPERTS]),
        (FP8, "mixtral_8x22b", 4000, 500, [batch(512), EXPERTS, stages(4)]),
        (FP8, "qwen3_coder_480b_a35b", 16000, 1000, [batch(512), EXPERTS, stages(2), CHUNK]),
        (FP8, "qwen3_235b_a22b", 2000, 2000, [batch(1400), EXPERTS, stages(2), CHUNK, GPUS]),
    ],
    "disaggregated": [
        (POOLS, "llama_3_1_8b", 2000, 200, [batch(256), SPLIT, replicas(6)]),
        (POOLS, "qwen2_5_32b", 1000, 1000, [batch(256), SPLIT, replicas(8)]),
        (POOLS, "llama_3_1_70b", 16000, 500, [batch(128), SPLIT, replicas(8), GPUS]),
        (POOLS, "llama_3_1_70b", 4000, 500, [batch(256), SPLIT, replicas(16)]),
    ],
    "wafer": [
        ("chip = wse_3", "llama_3_1_8b", 1000, 1000, [batch(1024), stages(16), CHUNK]),
        ("chip = wse_3", "qwen2_5_32b", 8000, 500, [batch(256), stages(32), CHUNK, FORMATS]),
        ("chip = wse_3", "llama_3_1_70b", 2000, 500, [batch(512), stages(40), CHUNK, FORMATS]),
        ("chip = wse_3", "llama_3_1_405b", 4000, 1000, [batch(512), stages(64), PAIRS, CHUNK, FORMATS]),
    ],
}


class Case(NamedTuple):
    family: str
    text: str
    size: int
    optimum: float


def cases(family, space, seed, count):
    settings, model, prompt, reply, knobs = space
    start = f"deployment start {{ model = {model}, workload {{ input = {prompt}, output = {reply} }}, {settings} }}\n"
    axes = [axis for knob in knobs for axis in knob.split("; ")]
    size, metrics = listed(start, axes)
    random = np.random.default_rng([seed, zlib.crc32(repr(space).encode())])
    for index in range(count):
        objective, limits = posed(metrics, random, is_tight=index % 2 == 0)
        allowed = np.logical_and.reduce([metrics[name] <= limit for name, limit in limits.items()])
        members = [*(f"vary {axis}" for axis in axes), f"minimize {objective}"]
        members += [f"require {name} <= {limit!r} {UNITS[name]}" for name, limit in limits.items()]
        text = f"{start}search best of start {{ {'; '.join(members)} }}"
        yield Case(family, text, size, float(metrics[objective][allowed].min()))


def listed(start, axes):
    """The size of a space, and the metrics of each of its points that fits."""
    sweeps = "; ".join(f"sweep {axis}" for axis in axes)
    spec = infer.loads(f"{start}table all of start {{ {sweeps}; show [{', '.join(UNITS)}] }}")
    table = spec.compile(only="all").tables["all"]
    parts = [[chunk.columns[name][chunk.fits] for name in UNITS] for chunk in table._chunks()]
    return len(table), dict(zip(UNITS, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def posed(metrics, random, is_tight):
    """The limits lie just above a point that trades them off well, or up to four times above it."""
    objective = str(random.choice(["cost", "cost", "cost", "energy", "latency", "tpot"]))
    against = "tpot" if objective in ("cost", "energy") else "cost"
    limited = [against, *(name for name in ("ttft", "chips") if random.random() < 0.7)]
    weights = random.dirichlet(np.ones(len(limited) + 1))
    blend = sum(weight * np.log(metrics[name]) for weight, name in zip(weights, [objective, *limited], strict=True))
    anchor = blend.argmin()
    room = (1.002, 1.1) if is_tight else (1.3, 4.0)
    return objective, {name: float(f"{metrics[name][anchor] * random.uniform(*room):.5g}") for name in limited}
