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
REQUESTS, MOST_PAUSING = 2000, 2000
"""The second bounds the requests of all conversations that are under way, and so the warm-up."""


def drawn(rng: random.Random) -> tuple[str, str, str, float]:
    """A case's group, its members, its workload's members without a load, and its turns times its pause.

    A prefix of 0, one turn and a tier of 1 GB stand for none, so that the cases share few programs.
    """

    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    (model, chip, layout), replicas = rng.choice(LAYOUTS), rng.choice((1, 2, 4, 8))
    traffic, is_open = rng.choice(("prefixes", "turns", "turns", "both")), rng.random() < 0.6
    prefix = 0 if traffic == "turns" else between(500, 12_000)
    turns, pause = 1 if traffic == "prefixes" else between(2, 16), between(1, 200)
    added, output = between(100, 3000), between(50, 800)
    workload = [
        f"input = {prefix + added * (turns + 1) // 2 + output * (turns - 1) // 2}, output = {output}",
        f"prefix = {prefix}, prefixes = {between(1, 1000) if prefix else 1}, turns = {turns}, pause = {pause} s",
        *rng.choice(([], ["spread = 0.3"], ["input_sigma = 0.5, output_sigma = 0.5"])),
        *([] if is_open else [f"concurrency = {replicas * between(2, 96)}"]),
    ]
    members = [
        f"model = {model}, chip = {chip}, shard {{ {layout}, replicas = {replicas} }}",
        f"engine = {rng.choice(('vllm', 'vllm', 'sglang'))}",
        f"router : {rng.choice(('random', 'least_loaded', 'cache_aware', 'cache_aware'))} {{ }}",
        f"chip.memory.host {{ capacity = {between(30, 1000) if rng.random() < 0.3 else 1} GB, bandwidth = 40 GB/s }}",
        "prefix_cache.tier = host",
    ]
    if is_separate := model.startswith("llama") and rng.random() < 0.4:
        members.append(f"serve : disaggregated {{ prefill.shard {{ {layout}, replicas = {rng.choice((1, 2, 4))} }} }}")
    group = f"{'separate pools' if is_separate else 'continuous'}, {'open' if is_open else 'closed'}"
    return group, ", ".join(members), ", ".join(workload), (turns > 1) * turns * pause


def cases(seed: int) -> Iterator[tuple[str, str]]:
    """Each one's group and spec. Open loads run at 10 to 80% of the capacity that they have with their own hit rate."""
    rng = random.Random(seed)
    while True:
        (group, members, workload, pausing), use = drawn(rng), rng.uniform(0.1, 0.8)
        text = f"deployment it {{ {members}, workload {{ {workload} }} }}"
        if group.endswith("open"):
            rates = ", ".join(f"{0.01 * 1.1**step:.4f} req/s" for step in range(120))
            table = f"table rates {{ sweep workload.rate in [{rates}], show [request_rate, utilization] }}"
            rows = infer.loads(f"{text}\n{table}").compile(only="rates").tables["rates"]
            below = list(itertools.takewhile(lambda row, use=use: (row["utilization"] or 1) < use, rows))
            if not below:
                continue
            text = f"deployment it {{ {members}, workload {{ {workload}, rate = {below[-1]['request_rate']} req/s }} }}"
        metrics = infer.loads(text).compile().deployments["it"]
        if metrics["fits"] and float(metrics["request_rate"] or 0) * pausing < MOST_PAUSING:
            yield group, text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print every case")
    arguments = parser.parse_args()

    found: dict[str, list[tuple[float, float]]] = {}
    for group, text in itertools.islice(cases(arguments.seed), arguments.cases):
        simulation = infer.loads(text).simulate("it", requests=REQUESTS)
        ttft = simulation.classes["all"].ttft
        assert ttft
        errors = simulation.estimates["hit_rate"] - simulation.hit_rate, simulation.estimates["ttft"] / ttft.mean - 1
        found.setdefault(group, []).append(errors)
        if arguments.verbose:
            print(
                f"hit {simulation.hit_rate:.3f} {errors[0]:+.3f} ttft {ttft.mean:.3f} {errors[1]:+.2f}",
                text,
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
