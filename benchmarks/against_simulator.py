"""How far the closed forms lie from the simulator, on seeded deployments and on those that searches pick.

python benchmarks/against_simulator.py [--cases 1143] [--seed 0] [--only continuous/open] [--verbose]
"""

import argparse
import itertools
import math
import random
import re
import statistics
import sys
from collections.abc import Iterator

import attrs

import infer

METRICS = ("tpot", "throughput", "ttft", "ttft_p99", "tpot_p99")
MEDIANS = dict(zip(METRICS, (0.05, 0.05, 0.15, 0.25, 0.25), strict=True))
"""Targets for the median of |estimate / simulated - 1| in each group."""
BOUNDS = {"tpot": (0.15, 1.0), "throughput": (0.15, 1.0), "ttft": (0.3, 0.95)}
"""An error, and the share of all deployments below `BUSY` that must keep to it."""
BUSY = 0.9
GROUPS = {
    "continuous/closed": 5,
    "continuous/open": 6,
    "static/closed": 1,
    "static/open": 1,
    "disaggregated/closed": 2,
    "disaggregated/open": 2,
    "picked/closed": 2,
    "picked/open": 2,
    "continuous/full": 1,
    "continuous/long": 1,
    "routed/open": 1,
}
"""Each with its weight among the cases. A `full` load takes every slot, and so lies outside `BOUNDS`. A `long` one has
long replies, and about as many clients as the KV cache holds, or more."""
MOST_SLOTS = 150
"""Of a `long` load, since preemptions are slow to simulate."""
DENSE = ("llama_3_1_8b", "llama_3_1_70b", "qwen2_5_32b", "llama_3_1_405b", "gemma_3_27b", "nemotron_h_56b")
MOE = ("qwen3_30b_a3b", "qwen3_235b_a22b", "mixtral_8x7b", "gpt_oss_120b", "deepseek_r1", "qwen3_next_80b_a3b")
DRAFTED = ("llama_3_1_8b", "llama_3_1_70b", "qwen3_30b_a3b", "qwen3_235b_a22b")
"""These get speculative decoding at times. Each further kind of model costs a trace of its own."""
CHIPS = ("h100_sxm", "h100_sxm", "h200_sxm", "b200", "mi300x", "a100_sxm_80gb", "l40s")
ENGINES = ("vllm", "vllm", "sglang", "sglang", "trtllm")
SEARCH = """search best of it {{
  vary shard.tensor in [1, 2, 4, 8], vary shard.pipeline in [1, 2, 4, 8], vary shard.attention_data in [1, 2, 8]
  vary shard.expert in [1, 8], vary serve.chunk in [512, 2048, 8192]
  minimize cost
  require tpot <= {tpot} ms, require utilization <= {busy}
}}"""
FEWEST_REQUESTS, STANDARD_ERROR, MOST_RUNS = 500, 0.03, 12
"""A simulation is repeated with other seeds until chance is a small part of the 15% that it is to check."""


@attrs.frozen
class Case:
    group: str
    members: str
    utilization: float
    in_flight: float
    seed: int

    def simulated(self) -> list["infer.Simulation"]:
        """A large batch takes many requests to forget where it started, and so does a queue near its capacity."""
        queueing = 120 / (1 - self.utilization) ** 2 if self.group.endswith("open") else 0
        requests = round(min(max(3000, 20 * self.in_flight, queueing), 20_000))
        spec, runs = infer.loads(f"deployment it {{ {self.members} }}"), []
        while len(runs) < MOST_RUNS and not is_settled(runs):
            runs.append(spec.simulate("it", requests=requests, seed=self.seed + len(runs)))
        return runs

    def __str__(self) -> str:
        return f"{self.members} (utilization {self.utilization:.0%})"


Row = tuple[Case, dict[str, float]]


def is_settled(runs: list["infer.Simulation"]) -> bool:
    if sum(run.classes["all"].requests for run in runs) < FEWEST_REQUESTS:
        return False
    errors = (math.hypot(*(run.standard_errors.get(name, 0.0) for run in runs)) for name in ("tpot", "throughput"))
    return max(errors) / len(runs) <= STANDARD_ERROR


def is_inside(results: "infer.Results", errors: dict[str, float]) -> bool:
    """Whether the simulated `tpot` and `throughput` lie in their 80% intervals."""
    ends, estimates = results.intervals["it"], results.deployments["it"]
    return all(
        ends[name][0] <= estimates[name] / (1 + errors[name]) <= ends[name][1] for name in ("tpot", "throughput")
    )


def compiled(members: str) -> "infer.Results":
    return infer.loads(f"deployment it {{ {members} }}").compile()


def estimated(members: str) -> dict:
    return compiled(members).deployments["it"]


def cases(group: str, seed: int) -> Iterator[Case]:
    """Without end, and only those that fit, below `BUSY`."""
    rng, (policy, load) = random.Random(f"{group} {seed}"), group.split("/")
    while True:
        members = drawn(rng, "continuous" if policy in ("picked", "routed") else policy, load)
        if policy == "routed":
            members = re.sub(r"replicas = \d+", f"replicas = {rng.choice((2, 4, 8, 16))}", members)
            members += ", router : least_loaded { }"
        if load == "open" and (trickle := estimated(f"{members}, workload.rate = 0.001 req/s"))["fits"]:
            members += f", workload.rate = {rng.uniform(0.1, BUSY) * 0.001 / trickle['utilization']:.6f} req/s"
        elif load == "open":
            continue
        if load == "long" and (full := estimated(members))["fits"] and full["running"] <= MOST_SLOTS:
            members += f", workload.concurrency = {math.ceil(full['running'] * 2 ** rng.uniform(-0.7, 1.5))}"
        elif load == "long":
            continue
        if policy == "picked" and not (members := picked(members, tpot=rng.choice((20, 50, 150)))):
            continue
        if (found := estimated(members))["fits"] and (load in ("full", "long") or found["utilization"] < BUSY):
            yield Case(
                group, members, found["utilization"], found["request_rate"] * found["latency"], rng.randrange(10**6)
            )


def layout(rng: random.Random, model: str) -> str:
    tensor, pipeline = rng.choice((1, 2, 4, 8)), rng.choice((1, 1, 1, 1, 2, 3, 4, 8))
    if model in MOE and rng.random() < 0.5:
        ranks = rng.choice((2, 4, 8, 8, 16))
        return f"attention_data = {ranks}, expert = {ranks}, pipeline = {rng.choice((1, 1, 1, 1, 2))}"
    return f"tensor = {tensor}, pipeline = {pipeline}"


def drawn(rng: random.Random, policy: str, load: str) -> str:
    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    model, batch, replicas = rng.choice(DENSE + MOE), 2 ** rng.randint(3, 9), rng.choice((1, 1, 2, 4))
    workload = [f"input = {between(100, 16_000)}", f"output = {between(16, 2000)}"]
    workload += rng.choice(([], ["spread = 0.2"], ["spread = 0.5"], ["input_sigma = 0.8", "output_sigma = 0.6"]))
    workload += rng.choice(([], [], [], ["cached = 0.5"]))
    if load == "closed":
        workload += [f"concurrency = {replicas * between(2, batch)}"]
        workload += rng.choice(([], [], [f"rounds = {rng.choice((1, 3, 10, 10))}"]))
    elif load == "open":
        workload += rng.choice(([], [], [], [], ["burstiness = 0.5"], ["burstiness = 100"]))
    elif load == "long":
        workload[1], replicas = f"output = {between(2000, 16_000)}", 1
        workload += rng.choice(([], [], ["rounds = 10"]))
    else:
        workload += rng.choice(([], [f"concurrency = {replicas * between(batch, 3 * batch)}"]))
    serve = [f"batch = {batch}"] * (load != "long" and (policy == "static" or load != "open" or rng.random() < 0.7))
    serve.append(f"chunk = {rng.choice((512, 2048, 8192, 8192))}")
    if policy == "static":
        serve += rng.choice(([], ["timeout = 100 ms"], ["timeout = 2 s"]))
    if policy == "disaggregated":
        serve.append(f"prefill {{ shard {{ {layout(rng, model)}, replicas = {rng.choice((1, 2, 4))} }} }}")
    drafts = model in DRAFTED and rng.random() < 0.3
    return (
        f"model = {model}, chip = {rng.choice(CHIPS)}, engine = {rng.choice(ENGINES)}, "
        f"shard {{ {layout(rng, model)}, replicas = {replicas} }}, workload {{ {', '.join(workload)} }}, "
        f"serve : {policy} {{ {', '.join(serve)} }}"
    ) + drafts * f", speculative : eagle {{ lookahead = {rng.randint(1, 4)}, acceptance = {rng.randint(50, 85)} % }}"


def picked(members: str, tpot: float) -> str:
    """The members of the cheapest layout for that load, or none."""
    spec = infer.loads(f"deployment it {{ {members} }}\n{SEARCH.format(tpot=tpot, busy=BUSY)}")
    for point in spec.compile(only="best", method="exhaustive").searches["best"].points:
        shard = ", ".join(f"{name[6:]} = {value}" for name, value in point.settings.items() if name.startswith("shard"))
        members = re.sub(r"shard \{.*?, replicas", f"shard {{ {shard}, replicas", members)
        return re.sub(r"chunk = \d+", f"chunk = {point.settings['serve.chunk']}", members)
    return ""


def figures(run: "infer.Simulation") -> dict[str, float]:
    found = {"throughput": run.throughput}
    for name in ("ttft", "tpot"):
        times = getattr(run.classes["all"], name)
        found |= {name: times.mean, f"{name}_p90": times.p90, f"{name}_p99": times.p99}
    return found


def errors_of(case: Case) -> dict[str, float]:
    """Each estimate over the simulated figure, less 1, and `attainment` at a simulated percentile, less that."""
    runs = case.simulated()
    simulated = {name: statistics.mean(figures(run)[name] for run in runs) for name in figures(runs[0])}
    # Where prefills starve decoding, no request may finish while the measured ones arrive.
    errors = {name: runs[0].estimates[name] / simulated[name] - 1 if simulated[name] else math.inf for name in METRICS}
    for metric, share in itertools.product(("ttft", "tpot"), (90, 99)) if case.group == "continuous/open" else ():
        limit = simulated[f"{metric}_p{share}"]
        attainment = estimated(f"{case.members}, target.{metric} = {limit:.9f} s")["attainment"]
        errors[f"{metric} attainment at {share}%"] = attainment - share / 100
    return errors


def missed_medians(found: dict[str, list[Row]]) -> Iterator[str]:
    print(f"| median (worst) | cases | {' | '.join(METRICS)} |\n|{' --- |' * (len(METRICS) + 2)}")
    for group, rows in found.items():
        cells = []
        for name, target in MEDIANS.items():
            median = statistics.median(abs(errors[name]) for _, errors in rows)
            cells.append(f"{median:.1%} ({max((errors[name] for _, errors in rows), key=abs):+.0%})")
            yield from [f"the median of {name} in {group}"] * (median > target)
        print(f"| {group} | {len(rows)} | {' | '.join(cells)} |")


def missed_bounds(rows: list[Row]) -> Iterator[str]:
    if not (calm := [row for row in rows if row[0].utilization < BUSY]):
        return
    print(f"\n{len(calm)} deployments below {BUSY:.0%} utilization")
    for name, (bound, share) in BOUNDS.items():
        within = statistics.mean(abs(errors[name]) <= bound for _, errors in calm)
        case, errors = max(calm, key=lambda row: abs(row[1][name]))
        print(f"{name} is within {bound:.0%} on {within:.1%}. The worst, {errors[name]:+.0%}: {case}")
        yield from [name] * (within < share)
    by_note: dict[str, list[float]] = {"with": [], "without": []}
    unwarned = 0
    for case, errors in calm:
        results, error = compiled(case.members), max(abs(errors["tpot"]), abs(errors["throughput"]))
        is_noted = any("infer simulate" in note for note in results.notes)
        by_note["with" if is_noted else "without"].append(error)
        unwarned += error > BOUNDS["tpot"][0] and not is_noted and not is_inside(results, errors)
    print(f"{unwarned} that miss either lie outside their intervals with no note")
    for label, off in by_note.items():
        missed = sum(error > BOUNDS["tpot"][0] for error in off)
        print(f"Of {len(off)} {label} a note to simulate, {missed} miss either. The worst: {max(off, default=0):.0%}")
    for name in dict.fromkeys(name for _, errors in calm for name in errors if name not in METRICS):
        points = [100 * abs(errors[name]) for _, errors in calm if name in errors]
        within = statistics.mean(error <= 3 for error in points)
        print(f"Open loads, {name}: median {statistics.median(points):.1f} points off, within 3 on {within:.0%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1143)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=GROUPS, action="append")
    parser.add_argument("--verbose", action="store_true", help="print every case")
    arguments = parser.parse_args()

    found: dict[str, list[Row]] = {}
    for group in arguments.only or GROUPS:
        found[group] = []
        count = math.ceil(arguments.cases * GROUPS[group] / sum(GROUPS.values()))
        for case in itertools.islice(cases(group, arguments.seed), count):
            found[group].append((case, errors := errors_of(case)))
            if arguments.verbose:
                print(*(f"{name} {error:+.0%}" for name, error in errors.items()), group, case, flush=True)
    missed = [*missed_medians(found), *missed_bounds([row for rows in found.values() for row in rows])]
    print(f"\nTargets missed: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
