"""Errors on published figures that no coefficient was fitted to.

    python benchmarks/published.py

docs/accuracy.md gives the sources.
"""

import infer

WIDE = """
deployment wide {
  model = deepseek_v3, chip = h100_sxm
  # Two half batches take turns, tokens leave in fp8, and spare copies of the busiest experts level the ranks.
  # DeepEP sends each rank's own tokens, unpadded, at nearly the NIC's rate.
  engine : sglang { overlap = 100 %, dispatch_bits = 8, expert_imbalance = 0 }
  engine { rank_padding = 0, network_dispatch_factor = 1 }
  workload { input = 1, output = 100 }
  shard.expert = shard.attention_data
  serve.memory_fraction = 100 %
}
"""
# Name, chip, GPUs, sequences on a GPU, context, and tokens a second for a node of eight.
WIDE_DECODE = [
    ("SGLang, EP72", "h100_sxm", 72, 256, 2000, 22_282),
    ("DeepSeek's profile, EP128", "h800", 128, 128, 4096, 18_598),
    ("DeepSeek in production, EP144", "h800", 144, 88, 4989, 14_800),
]
# Name, chip, prompt length, and tokens a second for a node. Each of 32 GPUs passes 16,384 tokens at once.
WIDE_PREFILL = [
    ("SGLang, 1k", "h100_sxm", 1024, 57_674),
    ("SGLang, 2k", "h100_sxm", 2048, 54_543),
    ("SGLang, 4k", "h100_sxm", 4096, 50_302),
    ("DeepSeek's profile, 4k", "h800", 4096, 62_713),
]

# InferenceX's comparison. Its lengths and formats are assumed, and each chip gets the best layout of a grid.
RACKS = """
deployment pools {
  model = deepseek_r1, chip = b200, engine = trtllm
  workload { input = 922, output = 922, concurrency = 64 }
  quantization { weights = bf16, experts = nvfp4, kv_cache = fp8 }
  speculative : mtp { lookahead = 3 }
  shard.expert = shard.tensor * shard.attention_data
  serve : disaggregated { prefill { shard { attention_data = 4, expert = 4 } } }
}
search layouts of pools {
  sweep chip in [b200, gb200]
  vary shard.tensor in [1, 4, 8]
  vary shard.attention_data in [1, 8, 16, 32]
  vary shard.replicas in [1, 4]
  vary serve.prefill.shard.replicas in [1, 2, 4]
  vary workload.concurrency in 16..4096
  maximize chip_throughput
  require speed >= 125 tok/s
}
table best of layouts { show [chip_throughput] }
"""

EAGLE_3 = {2: 1.81, 4: 1.82, 8: 1.62, 16: 1.48, 24: 1.39, 32: 1.32, 48: 1.38, 56: 1.34, 64: 1.38}
EAGLE = """
deployment plain {
  model = llama_3_1_8b, chip = h100_sxm, engine = sglang
  workload { input = 150, output = 300 }  # Assumed for MT-Bench.
  speculative : eagle { lookahead = 0, accepted_length = 2.88 }  # Another model's EAGLE-3, at a chain of three.
}
"""


def compiled(preamble, base, bodies):
    text = preamble + "".join(f"\ndeployment d{index} {base} {{ {body} }}" for index, body in enumerate(bodies))
    found = infer.loads(text).compile(only=[f"d{index}" for index in range(len(bodies))]).deployments
    return list(found.values())


def report(name, predicted, published):
    style = "10,.0f" if published > 100 else "10.2f"
    shown = "  does not fit" if predicted is None else f"{predicted:{style}}  {predicted / published - 1:+.1%}"
    print(f"  {name:40}{published:{style}}{shown}")


def wide_expert_parallelism():
    print("DeepSeek-V3 with wide expert parallelism, in tokens a second for a node: published, predicted, error")
    bodies = [
        f"chip = {chip}, shard.attention_data = {gpus}, serve.batch = {gpus * batch}, "
        f"workload {{ input = {context - 50}, cached = 100 % }}"
        for _, chip, gpus, batch, context, _ in WIDE_DECODE
    ]
    for (name, _, _, batch, _, published), found in zip(WIDE_DECODE, compiled(WIDE, ": wide", bodies), strict=True):
        report(f"decode: {name}", found["decode_step"] and 8 * batch / found["decode_step"], published)
    bodies = [
        f"chip = {chip}, shard.attention_data = 32, workload {{ input = {length}, output = 1 }}, "
        f"serve {{ chunk = 16Ki, batch = {32 * 16_384 // length} }}"
        for _, chip, length, _ in WIDE_PREFILL
    ]
    for (name, _, length, published), found in zip(WIDE_PREFILL, compiled(WIDE, ": wide", bodies), strict=True):
        report(f"prefill: {name}", found["request_rate"] and found["request_rate"] * length / 4, published)


def racks():
    print("DeepSeek-R1 at 125 tok/s a user, GB200's throughput a chip over B200's: published, predicted, error")
    found = infer.loads(RACKS).compile(only="best").tables["best"].rows
    report("separate pools, MTP", found[1]["chip_throughput"] / found[0]["chip_throughput"], 4.4)
    # Its best published run of a B200 near that speed, with these lengths and formats, had 126 tok/s.
    report("the B200 alone, in tokens a second", found[0]["chip_throughput"], 449)


def eagle():
    print("EAGLE-3's gain in throughput: published, predicted, error")
    bodies = [f"serve.batch = {batch}, speculative.lookahead = {chain}" for batch in EAGLE_3 for chain in (0, 3)]
    found = [metrics["throughput"] for metrics in compiled(EAGLE, ": plain", bodies)]
    for (batch, published), plain, drafted in zip(EAGLE_3.items(), found[::2], found[1::2], strict=True):
        report(f"batch {batch}", drafted / plain, published)


if __name__ == "__main__":
    wide_expert_parallelism()
    racks()
    eagle()
