"""Print how often each method finds enumeration's optimum, and how long it takes.

python benchmarks/search.py [--seed N] [--methods gradient,local,exhaustive] [FAMILY ...]
"""

import argparse
import statistics
import sys
import time
from typing import NamedTuple

import numpy as np
from search_problems import SPACES, Case, cases

import infer
from infer.compiler.questions.searches import posed
from infer.compiler.search import methods
from infer.compiler.search.goals import Goal

EXACT = 1e-9


class Trial(NamedTuple):
    case: Case
    gap: float
    """How far above the optimum its answer is. Infinite if it found none."""
    evaluations: int
    seconds: float


def problem_of(case):
    context = infer.loads(case.text)._context()
    return posed(context.document.question(context.document.find("best", "search")), context)[0]


def tried(case, method):
    problem, began = problem_of(case), time.process_time()
    scores, evaluations = methods.run(method, problem, lambda done, total: None)
    seconds = time.process_time() - began
    gaps = np.where(Goal().violation(scores) == 0, scores["objectives"][:, 0] / case.optimum - 1, np.inf)
    assert gaps.min() > -EXACT, f"better than enumeration: {case.text}"
    return Trial(case, float(gaps.min()), evaluations, seconds)


def report(trials):
    print("| method | problems | count | exact | within 1% | worst | none found | evaluations |", end="")
    print(" most, of over a million | CPU seconds |\n|" + " --- |" * 10)
    for method, every in trials.items():
        for family in [*dict.fromkeys(trial.case.family for trial in every), "all"]:
            own = [trial for trial in every if family in (trial.case.family, "all")]
            gaps = np.array([trial.gap for trial in own])
            shares = [trial.evaluations / trial.case.size for trial in own if trial.case.size > 1e6]
            cells = [
                *(method, family, len(own), (gaps <= EXACT).sum(), (gaps <= 0.01).sum()),
                *(f"{max(0, gaps[np.isfinite(gaps)].max()):.2%}", np.isinf(gaps).sum()),
                f"{statistics.median(trial.evaluations for trial in own):,.0f}",
                f"{max(shares, default=0):.1%}",
                f"{statistics.median(trial.seconds for trial in own):.2f}",
            ]
            print(f"| {' | '.join(map(str, cells))} |")
    print("\nEvaluations and seconds are medians.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(SPACES))
    parser.add_argument("--seed", type=int, default=2, help="the methods are tuned on 0 and 1")
    parser.add_argument("--methods", default="gradient,local")
    parser.add_argument("--problems", type=int, default=6, help="in each space")
    arguments = parser.parse_args()
    trials = {name: [] for name in arguments.methods.split(",")}
    for family in arguments.families:
        for space in SPACES[family]:
            for index, case in enumerate(cases(family, space, arguments.seed, arguments.problems)):
                # Whichever method runs first pays for specializing the program, so they take turns.
                for method in list(trials)[:: 1 if index % 2 else -1]:
                    trials[method].append(tried(case, method))
            print(f"{family}: {space[1]}, {case.size:,} points", file=sys.stderr)
    report(trials)


if __name__ == "__main__":
    main()
