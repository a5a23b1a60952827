"""Print what the gradient method finds for the co-design study, and what random search finds in the same time."""

import time
from importlib import resources

import numpy as np

import infer
from infer.compiler.questions.searches import posed
from infer.compiler.search import methods
from infer.compiler.search.goals import feasible

CHUNK = 8000


def least(scores):
    return feasible(scores)["objectives"].min(initial=np.inf)


def at_random(problem, seconds, seed):
    """Each knob is drawn evenly on its logarithmic scale."""
    random, began = np.random.default_rng(seed), time.process_time()
    best, count = np.inf, 0
    while time.process_time() - began < seconds:
        points = problem.space.rounded(problem.space.drawn(random.choice(problem.usable, CHUNK), random))
        best, count = min(best, least(problem.scores(points))), count + CHUNK
    return best, count


def main():
    context = infer.load(resources.files("infer") / "specs" / "studies" / "codesign.infer")._context()
    problem, _ = posed(context.document.question(context.document.find("designed", "search")), context)
    # Nothing is compiled or imported while the clock runs.
    methods.run("gradient", problem, lambda done, total: None)
    at_random(problem, 1e-3, 0)

    print("| method | USD/Mtok | evaluations | CPU seconds |\n| --- | --- | --- | --- |")
    for method in ("local", "gradient"):
        began = time.process_time()
        scores, evaluations = methods.run(method, problem, lambda done, total: None)
        seconds = time.process_time() - began
        print(f"| {method} | {least(scores):.4f} | {evaluations:,} | {seconds:.1f} |")
    best, count = at_random(problem, seconds, seed=0)
    print(f"| random | {best:.4f} | {count:,} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
