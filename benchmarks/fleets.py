"""Checks the fleet solver against brute force and against the simulator, on seeded small fleets.

python benchmarks/fleets.py [--fleets 100] [--first 0] [--requests 4000] [--wide]
"""

import argparse
import itertools
import math
import random

import numpy as np

import infer
from infer.compiler.fleets.loads import Loads
from infer.compiler.fleets.solved import Solved
from infer.compiler.simulation.fleets import simulated
from infer.compiler.simulation.traffic import Options
from infer.dsl.resolution.points import Point

CHIPS = ("h100_sxm", "h200_sxm", "b200", "mi300x")
MOST_REPLICAS = 511
SPLITS = {1: 100, 2: 12, 3: 5}
"""By the number of classes: the steps in which brute force splits a class between the two pools."""


def small_fleet(seed):
    """Two pools, up to three classes and two periods, with stock, spares and elastic pools at random."""
    rng = random.Random(seed)
    lines = [
        "deployment base { model = llama_3_1_70b, chip = h200_sxm, workload { input = 1, output = 1 } }",
        "fleet it {",
    ]
    for index, chip in enumerate(rng.sample(CHIPS, 2)):
        lines.append(f"""  pool p{index} : base {{
    chip : {chip} {{ price = {rng.uniform(2, 5):.2f} USD/h }}
    shard.tensor = {rng.choice([2, 4, 4, 8])}
    quantization {{ weights = fp8, kv_cache = fp8 }}
    scaling = {rng.choice(["fixed", "elastic"])}
    spare_nodes = {rng.choice([0, 0, 0, 1])}
    whole_nodes = {rng.choice(["false", "false", "true"])}
  }}""")
        if index == 0 and rng.random() < 0.4:
            lines.append(f"  stock few {{ chip = {chip}, count = {rng.choice([8, 16, 32])} }}")
    for index in range(rng.choice([1, 2, 2, 3])):
        prompt, reply = rng.choice([300, 1000, 2000, 6000]), rng.choice([100, 300, 600])
        shape = rng.choice(["", "", ", spread = 50 %", ", input_sigma = 0.6, output_sigma = 0.5"])
        lines.append(f"""  traffic c{index} {{
    workload {{ input = {prompt}, output = {reply}, rate = {rng.uniform(2, 20):.1f} req/s{shape} }}
    target {{ ttft = {0.3 + prompt / 2000 * rng.uniform(0.6, 2):.2f} s, tpot = {rng.choice([25, 30, 40, 60])} ms }}
    target.share = {rng.choice([90, 95, 99])} %
    curve = [{rng.choice([20, 50, 100])} %, {rng.choice([40, 100])} %]
  }}""")
    return "\n".join([*lines, "}"])


def wide_fleet(seed):
    """One pool, on which short requests meet a few with 4 to 100 times the prompt."""
    rng = random.Random(seed)
    settings = rng.choice(["", "engine = sglang", "engine = trtllm", "router : least_loaded { }", "shard.tensor = 1"])
    settings = rng.choice([settings, settings, settings, "serve : disaggregated { prefill { shard.tensor = 2 } }"])
    rate, long = rng.choice([10, 20, 40]), rng.choice([8000, 16_000, 30_000])
    first, second = (rng.choice(["", ", input_sigma = 0.5, output_sigma = 0.6"]) for _ in range(2))
    second += rng.choice(["", "", "", ", burstiness = 0.3"])
    return f"""deployment base {{
  model = llama_3_1_70b, chip : h200_sxm {{ price = 3 USD/h }}, workload {{ input = 1, output = 1 }}
  shard.tensor = 4, quantization {{ weights = fp8, kv_cache = fp8 }}
}}
fleet it {{
  pool main : base {{ {settings} }}
  traffic short {{
    workload {{ input = {rng.choice([300, 1000, 2000])}, output = {rng.choice([30, 150, 400])}{first} }}
    workload.rate = {rate} req/s
    target {{ ttft = {rng.choice([0.5, 1, 2])} s, tpot = {rng.choice([40, 60])} ms, share = {rng.choice([90, 95])} % }}
  }}
  traffic long {{
    workload {{ input = {long}, output = {rng.choice([100, 500, 2000])}{second} }}
    workload.rate = {rate * rng.choice([0.02, 0.05, 0.15]):.1f} req/s
    target {{ ttft = {1 + long / 2000} s, tpot = 50 ms }}
  }}
}}"""


def solved(text):
    document = infer.loads(text)._document
    return Solved.of(document.node(Point(document.scope.names["it"])))


def fewest_replicas(pools, pool, rates):
    """For each row's pool and rates by class: the fewest replicas with which every class there meets its target."""
    row, seen_by = np.nonzero(rates)
    low, high = np.zeros(len(row)), np.full(len(row), MOST_REPLICAS + 1.0)
    while (high - low > 1).any():
        middle = np.maximum((low + high) // 2, 1)
        loads = Loads(pool[row], rates[row], seen_by, middle[:, None])
        meets = pools.under(loads).figures("meets")["meets"] > 0
        low, high = np.where(meets, low, middle), np.where(meets, middle, high)
    needed = np.zeros(len(rates))
    np.maximum.at(needed, row, np.where(high > MOST_REPLICAS, np.inf, high))
    return needed


def billed_chips(pool, replicas):
    """By hand, from the fields, for replicas that fit in a node of eight."""
    size = pool.at("shard.tensor")
    chips = np.where(replicas > 0, replicas * size + 8 * pool.at("spare_nodes"), 0.0)
    return np.ceil(chips / 8) * 8 if pool.at("whole_nodes") else chips


def brute_force(fleet):
    """The least monthly cost over a grid of routings, with the solver's own routing added to it."""
    problem, plan, pools = fleet.problem, fleet.solution.plan, fleet.solution.capacities.pools
    nodes, classes = problem.node.children("pool"), len(problem.classes)
    grid = np.array(list(itertools.product(np.linspace(0, 1, SPLITS[classes] + 1), repeat=classes)))
    choices = []
    for period, demand in enumerate(problem.day.demand.T):
        rates = np.stack([grid * demand, (1 - grid) * demand])
        if plan:
            assert np.allclose(plan.rates[..., period].sum(axis=0), demand, rtol=1e-5)
            rates = np.concatenate([rates, plan.rates[:, None, :, period]], axis=1)
        replicas = fewest_replicas(pools, np.repeat([0, 1], rates.shape[1]), np.vstack(rates)).reshape(2, -1)
        chips = map(billed_chips, nodes, replicas)
        choices.append(set(zip(*chips, strict=True)))
    best, stock = math.inf, problem.node.number("stock.few.count", math.inf)
    for day in itertools.product(*choices):
        if max(first for first, _ in day) <= stock:
            sizes = (
                np.mean(own) if node.at("scaling") == "elastic" else max(own)
                for node, *own in zip(nodes, *day, strict=True)
            )
            best = min(best, 730 * sum(node.at("chip.price") * size for node, size in zip(nodes, sizes, strict=True)))
    return best


def simulated_misses(fleet, requests):
    """For each class in the busiest period, in points: its target's share, and its estimate, less the simulator's."""
    found, misses = simulated("it", fleet, Options(requests=requests)), []
    for name, reached in found.attainment.items():
        routes = [route for route in found.routes if route.traffic == name]
        estimate = np.average([own.estimates["attainment"] for own in routes], weights=[own.rate for own in routes])
        misses.append([found.shares[name] - reached, estimate - reached])
    return 100 * np.array(misses)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fleets", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--requests", type=int, default=4000, help="to simulate on each pool; 0 for no simulation")
    parser.add_argument("--no-brute-force", action="store_true")
    parser.add_argument("--wide", action="store_true", help="mixes of very different lengths, with no brute force")
    options, equal, misses = parser.parse_args(), [], []
    for seed in range(options.first, options.first + options.fleets):
        fleet = solved((wide_fleet if options.wide else small_fleet)(seed))
        cost, report = fleet.metrics.get("monthly_cost", math.inf), ""
        if not (options.no_brute_force or options.wide):
            equal.append(math.isclose(cost, best := brute_force(fleet), rel_tol=1e-9))
            report += "" if equal[-1] else f" brute force {best:,.0f}"
        if options.requests and fleet.solution.plan:
            misses.append(simulated_misses(fleet, options.requests))
            report += f" below target {misses[-1][:, 0].round(1)}, below estimate {misses[-1][:, 1].round(1)}"
        print(f"seed {seed}: {cost:,.0f} USD{report}", flush=True)
    if equal:
        print(f"equal to brute force: {sum(equal)} of {len(equal)}")
    if misses:
        print(
            f"every class within 3 points of its target: {sum(own[:, 0].max() <= 3 for own in misses)} of {len(misses)}"
        )
        errors = np.abs(np.concatenate(misses)[:, 1])
        print(f"estimates within 3 points, either way: {(errors <= 3).sum()} of {len(errors)} classes")


if __name__ == "__main__":
    main()
