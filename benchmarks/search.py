"""Print how often the gradient method finds enumeration's optimum, and how local search does without descent.

python benchmarks/search.py [FAMILY ...]
"""

import statistics
import sys
import time
from typing import NamedTuple

import numpy as np
from search_problems import SPACES, Case, cases

import infer
from infer.compiler.questions.searches import posed
from infer.compiler.search import starts
from infer.compiler.search.archive import Archive
from infer.compiler.search.driver import optimize
from infer.compiler.search.goals import Goal

EXACT = 1e-9


class Trial(NamedTuple):
    case: Case
    gap: float
    """How far above the optimum its answer is. Infinite if it found none."""
    evaluations: int
    until_near: int
    """The evaluations that it took to come within 1%."""
    seconds: float


METHODS = {"gradient": starts.by_descent, "local": starts.by_sampling}


def tried(case, method):
    context = infer.loads(case.text)._context()
    problem, _ = posed(context.document.question(context.document.find("best", "search")), context)
    archive, began = Archive(problem, lambda done: None), time.process_time()
    optimize(archive, method(archive))
    seconds, scores = time.process_time() - began, archive.scores
    gaps = np.where(Goal().violation(scores) == 0, scores["objectives"][:, 0] / case.optimum - 1, np.inf)
    assert gaps.min() > -EXACT, f"better than enumeration: {case.text}"
    near = np.flatnonzero(gaps <= 0.01)
    until_near = archive.evaluations - (len(scores) - near[0] - 1 if len(near) else 0)
    return Trial(case, float(gaps.min()), archive.evaluations, int(until_near), seconds)


def report(trials):
    print(
        "| method | problems | count | exact | within 1% | worst | none found | evaluations | until within 1% |", end=""
    )
    print(" most, of over a million | CPU seconds |\n|" + " --- |" * 11)
    for method, every in trials.items():
        for family in [*dict.fromkeys(trial.case.family for trial in every), "all"]:
            own = [trial for trial in every if family in (trial.case.family, "all")]
            gaps = np.array([trial.gap for trial in own])
            shares = [trial.evaluations / trial.case.size for trial in own if trial.case.size > 1e6]
            cells = [
                *(method, family, len(own), (gaps <= EXACT).sum(), (gaps <= 0.01).sum()),
                *(f"{max(0, gaps[np.isfinite(gaps)].max()):.2%}", np.isinf(gaps).sum()),
                f"{statistics.median(trial.evaluations for trial in own):,.0f}",
                f"{statistics.median(trial.until_near for trial in own):,.0f}",
                f"{max(shares, default=0):.1%}",
                f"{statistics.median(trial.seconds for trial in own):.1f}",
            ]
            print(f"| {' | '.join(map(str, cells))} |")
    print("\nEvaluations and seconds are medians.")


def main(families):
    trials = {name: [] for name in METHODS}
    for family in families:
        for space in SPACES[family]:
            for case in cases(family, space):
                for name, method in METHODS.items():
                    trials[name].append(tried(case, method))
            print(f"{family}: {space[1]}, {case.size:,} points", file=sys.stderr)
    report(trials)


if __name__ == "__main__":
    main(sys.argv[1:] or list(SPACES))
