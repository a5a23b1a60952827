"""One class against the same load as two classes, which must need the same chips however they use a prefix cache."""

import infer

FOLLOWING, RANDOM = "router : cache_aware { }", "router : random { }"
TIER = f"{FOLLOWING}, chip.memory.host {{ capacity = 400 GB, bandwidth = 5 GB/s }}, prefix_cache {{ tier = host }}"
AGENT = f"{FOLLOWING}, agent {{ steps = 10, growth = 2000, tool_time = 5 s }}"
REFINE = "refine { rounds = 1, width = 2, workspace = 200 }"
TALK = "input = 20_000, output = 300, turns = 10"
CASES = {
    "conversations": (FOLLOWING, f"{TALK}, pause = 20 s", 60),
    "routed at random": (RANDOM, f"{TALK}, pause = 20 s", 20),
    "short ones": (FOLLOWING, "input = 6000, output = 300, turns = 10, pause = 8 s", 200),
    "prefixes": (RANDOM, "input = 9000, output = 200, prefix = 8000, prefixes = 80 * SHARE", 200),
    "a slow tier": (TIER, f"{TALK}, pause = 20 s", 60),
    "a tier that is seldom read": (TIER, f"{TALK}, pause = 1 s", 60),
    "separate pools": (f"{FOLLOWING}, serve : disaggregated {{ }}", f"{TALK}, pause = 10 s", 40),
    "an agent": (AGENT, "input = 5000, output = 200", 100),
    "refine": (REFINE, "input = 9000, output = 200, cached = 90 %", 100),
}


def chips(pool: str, workload: str, rate: float, shares: list[float]) -> object:
    target = "target { ttft = 3 s, tpot = 40 ms, share = 90 % }"
    classes = "\n".join(
        f"traffic c{index} {{ workload {{ {workload}, rate = {rate} req/s * SHARE }}, {target} }}".replace(
            "SHARE", str(share)
        )
        for index, share in enumerate(shares)
    )
    base = f"deployment base {{ model = llama_3_1_8b, chip = h200_sxm, workload {{ input = 1, output = 1 }}, {pool} }}"
    return (
        infer.loads(f"{base}\nfleet it {{ pool main : base {{ }}\n{classes} }}")
        .compile(only="it")
        .fleets["it"]["chips"]
    )


if __name__ == "__main__":
    for name, case in CASES.items():
        print(f"{name}: {chips(*case, [1])} chips as one class, {chips(*case, [0.25, 0.75])} as two", flush=True)
