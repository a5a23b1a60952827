"""How far the closed forms' hit rate and TTFT lie from the simulator's, over seeded traffic and routers.

python benchmarks/reuse.py [--cases 200] [--seed 0] [--verbose]
"""

import argparse
import itertools
import math
import random
import statistics
import sys
from collections.abc import Iterator

import infer

HIT_POINTS, TTFT_SHARE, OF_CASES = 0.05, 0.30, 0.95
LAYOUTS = (
    ("llama_3_1_8b", "h100_sxm", "tensor = 1"),
    ("llama_3_1_8b", "l40s", "tensor = 1"),
    ("llama_3_1_70b", "h100_sxm", "tensor = 4"),
    ("llama_3_1_70b", "h200_sxm", "tensor = 4"),
    ("qwen3_30b_a3b", "h100_sxm", "tensor = 2"),
    ("qwen3_235b_a22b", "h200_sxm", "attention_data = 8, expert = 8"),
    ("gemma_3_27b", "h100_sxm", "tensor = 2"),
    ("qwen3_next_80b_a3b", "h100_sxm", "tensor = 4"),
)
"""Dense, MoE, DP attention, sliding windows and recurrent layers."""
REQUESTS, MOST_PAUSING = 3000, 6000
"""The second bounds the requests of all conversations that are under way, and so the warm-up."""


def cases(seed: int) -> Iterator[tuple[str, str, infer.Spec]]:
    """Each with its group and its members. Open loads run at 10 to 80% of what they could with their own hit rate."""
    rng = random.Random(seed)

    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    while True:
        (model, chip, layout), replicas = rng.choice(LAYOUTS), rng.choice((1, 2, 4, 8))
        traffic, is_open = rng.choice(("prefixes", "turns", "turns", "both")), rng.random() < 0.6
        prefix = 0 if traffic == "turns" else between(500, 12_000)
        turns, pause = (1, 0) if traffic == "prefixes" else (between(2, 16), between(1, 200))
        added, output = between(100, 3000), between(50, 800)
        workload = [f"input = {prefix + added * (turns + 1) // 2 + output * (turns - 1) // 2}", f"output = {output}"]
        workload += [f"prefix = {prefix}, prefixes = {between(1, 1000)}"] * (prefix > 0)
        workload += [f"turns = {turns}, pause = {pause} s"] * (turns > 1)
        workload += rng.choice(([], ["spread = 0.3"], ["input_sigma = 0.5, output_sigma = 0.5"]))
        members = [f"model = {model}, chip = {chip}, shard {{ {layout}, replicas = {replicas} }}"]
        members.append(f"engine = {rng.choice(('vllm', 'vllm', 'sglang'))}")
        router = rng.choice(("", "random", "least_loaded", "cache_aware", "cache_aware"))
        members += [f"router : {router} {{ }}"] * bool(router)
        if rng.random() < 0.3:
            members.append(f"chip.memory.host {{ capacity = {between(30, 1000)} GB, bandwidth = 40 GB/s }}")
            members.append("prefix_cache { tier = host }")
        if is_separate := rng.random() < 0.2:
            members.append(
                f"serve : disaggregated {{ prefill.shard {{ {layout}, replicas = {rng.choice((1, 2, 4))} }} }}"
            )
        load, use = f"concurrency = {replicas * between(2, 96)}", rng.uniform(0.1, 0.8)

        def loaded(load: str, members: list[str] = members, workload: list[str] = workload) -> tuple[str, infer.Spec]:
            text = f"{', '.join(members)}, workload {{ {', '.join(workload)}, {load} }}"
            return text, infer.loads(f"deployment it {{ {text} }}")

        text, spec = loaded("rate = 0.01 req/s" if is_open else load)
        metrics = spec.compile().deployments["it"]
        if is_open and metrics["fits"]:
            rate = use * 0.01 / float(metrics["utilization"] or 0)
            for _ in range(12):
                text, spec = loaded(f"rate = {rate:.4f} req/s")
                metrics, rate = spec.compile().deployments["it"], 0.8 * rate
                if metrics["fits"] and float(metrics["utilization"] or 0) < 1.05 * use:
                    break
        if metrics["fits"] and float(metrics["request_rate"] or 0) * pause * turns < MOST_PAUSING:
            yield f"{'separate pools' if is_separate else 'continuous'}, {'open' if is_open else 'closed'}", text, spec


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print every case")
    arguments = parser.parse_args()

    found: dict[str, list[tuple[float, float]]] = {}
    for group, members, spec in itertools.islice(cases(arguments.seed), arguments.cases):
        simulation = spec.simulate("it", requests=REQUESTS)
        ttft = simulation.classes["all"].ttft
        assert ttft
        errors = simulation.estimates["hit_rate"] - simulation.hit_rate, simulation.estimates["ttft"] / ttft.mean - 1
        found.setdefault(group, []).append(errors)
        if arguments.verbose:
            print(
                f"hit {simulation.hit_rate:.3f} {errors[0]:+.3f} ttft {ttft.mean:.3f} {errors[1]:+.2f}",
                members,
                flush=True,
            )
    found = {**dict(sorted(found.items())), "all": [row for rows in found.values() for row in rows]}

    print("| load | cases | `hit_rate`: median error | within 5 points | `ttft`: median error | within 30% |")
    print(f"|{' --- |' * 6}")
    for group, rows in found.items():
        hits, ttfts = ([abs(error) for error in errors] for errors in zip(*rows, strict=True))
        within = [
            statistics.mean(e <= most for e in errors) for errors, most in ((hits, HIT_POINTS), (ttfts, TTFT_SHARE))
        ]
        hit, ttft_error = f"{100 * statistics.median(hits):.1f} points", f"{statistics.median(ttfts):.0%}"
        print(f"| {group} | {len(rows)} | {hit} | {within[0]:.0%} | {ttft_error} | {within[1]:.0%} |")
    return 0 if min(within) >= OF_CASES else 1


if __name__ == "__main__":
    sys.exit(main())
