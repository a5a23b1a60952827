"""Print how `gradient` and `local` do on seeded variations of the co-design study, whose chip has continuous knobs.

python benchmarks/search_codesign.py [FIRST_SEED [COUNT]]
"""

import statistics
import sys
import time
from importlib import resources

import numpy as np

import infer
from infer.compiler.questions.searches import posed
from infer.compiler.search import methods
from infer.compiler.search.goals import feasible

STUDY = (resources.files("infer") / "specs" / "studies" / "codesign.infer").read_text(encoding="utf-8")
SPEEDS = {"llama_3_1_8b": 400, "qwen2_5_32b": 200, "llama_3_1_70b": 150, "llama_3_1_405b": 40}
"""The highest speed that is asked of each model, in tok/s."""
METHODS = ("gradient", "local")


def problem_of(seed):
    """The study with another model, other lengths and other limits."""
    random = np.random.default_rng(seed)
    model = random.choice(list(SPEEDS))
    text = STUDY.replace("100 tok/s", f"{SPEEDS[model] * random.uniform(0.3, 1):.0f} tok/s")
    text = text.replace("500 ms", f"{random.integers(1000, 3000)} ms").replace(
        "1000 W", f"{random.integers(600, 1500)} W"
    )
    lengths = {"today.workload.input": random.integers(500, 8000), "today.workload.output": random.integers(100, 2000)}
    context = infer.loads(text, set={"today.model": model, **lengths})._context()
    return posed(context.document.question(context.document.find("designed", "search")), context)[0]


def least(scores):
    return feasible(scores)["objectives"].min(initial=np.inf)


def tried(problem, method):
    began = time.process_time()
    scores, evaluations = methods.run(method, problem, lambda done, total: None)
    return least(scores), evaluations, time.process_time() - began


def at_random(problem, seconds):
    """Each knob is drawn evenly on its logarithmic scale."""
    random, began = np.random.default_rng(0), time.process_time()
    best, count = np.inf, 0
    while time.process_time() - began < seconds:
        points = problem.space.rounded(problem.space.drawn(random.choice(problem.usable, 8000), random))
        best, count = min(best, least(problem.scores(points))), count + len(points)
    return best, count, time.process_time() - began


def main(first=100, count=10):
    trials = {method: [] for method in (*METHODS, "random")}
    for seed in range(first, first + count):
        problem = problem_of(seed)
        # Whichever method runs first pays for specializing the program, so they take turns.
        for method in METHODS[:: 1 if seed % 2 else -1]:
            trials[method].append(tried(problem, method))
        trials["random"].append(at_random(problem, trials["gradient"][-1][2]))
    best = np.min([[cost for cost, _, _ in own] for own in trials.values()], axis=0)
    print("| method | within 0.1% of the best | median gap | worst | evaluations | CPU seconds |\n|" + " --- |" * 6)
    for method, own in trials.items():
        costs, evaluations, seconds = zip(*own, strict=True)
        gaps = np.array(costs)[np.isfinite(best)] / best[np.isfinite(best)] - 1
        print(
            f"| {method} | {(gaps <= 1e-3).sum()} of {len(gaps)} | {np.median(gaps):.2%} | {gaps.max():.2%} "
            f"| {statistics.median(evaluations):,.0f} | {statistics.median(seconds):.2f} |"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
