"""Times a large fleet: 10 pools, 24 periods and about 100,000 chips.

python benchmarks/fleet_scale.py [CLASSES]
"""

import math
import random
import resource
import sys
import time

import infer

CHIPS = ("h100_sxm", "h200_sxm", "b200", "mi300x", "mi355x")
STOCK = (30_000, 25_000, 15_000, 25_000, 10_000)


def large_fleet(classes, seed=0):
    """Every class may use every pool, and the stock of the cheaper chips runs out."""
    rng = random.Random(seed)
    lines = [
        "deployment base {",
        "  model = llama_3_1_70b, chip = h200_sxm, workload { input = 1, output = 1 }",
        "  quantization { weights = fp8, kv_cache = fp8 }",
        "}",
        "fleet it {",
    ]
    for chip, count in zip(CHIPS, STOCK, strict=True):
        lines.append(f"stock {chip} {{ chip = {chip}, count = {count} }}")
        for tensor, scaling in ((2, "fixed"), (8, "elastic")):
            fields = f"chip = {chip}, shard.tensor = {tensor}, scaling = {scaling}, spare_nodes = 2"
            lines.append(f"pool {chip}_{tensor} : base {{ {fields} }}")
    for index in range(classes):
        prompt, reply, peak = rng.randint(300, 6000), rng.randint(100, 800), rng.uniform(10, 18)
        curve = ", ".join(f"{0.65 + 0.35 * math.cos((hour - peak) * math.pi / 12):.3f}" for hour in range(24))
        target = f"ttft = {0.5 + prompt / 2000:.2f} s, tpot = {rng.randint(15, 60)} ms, share = 95 %"
        timing = "deferrable = true" if index % 10 == 9 else f"target {{ {target} }}, curve = [{curve}]"
        rate = rng.uniform(0.5, 1.5) * 72_000 / classes
        lines.append(f"traffic c{index} {{ workload {{ input = {prompt}, output = {reply}, rate = {rate:.0f} req/s }}")
        lines.append(f"  {timing} }}")
    return "\n".join([*lines, "}"])


if __name__ == "__main__":
    metrics = infer.loads(large_fleet(int(sys.argv[1]) if sys.argv[1:] else 10)).compile(only="it").fleets["it"]
    print({name: metrics[name] for name in ("fits", "why", "chips", "monthly_cost", "gap")})
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{time.process_time():.1f} CPU s with start-up, {memory:.0f} MB")
