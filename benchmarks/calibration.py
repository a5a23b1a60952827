"""How well a few runs of a series predict the rest of it, through the file that `infer calibrate` writes.

    python benchmarks/calibration.py RUNS.csv... --configs FOLDER [--series 100] [--runs 5]

A series is one source's runs of one model, chip, engine and format, at any layout and load. It takes a seeded sample
of the series that have at least 12 runs, and that many runs of each at random.
"""

import argparse
import functools
import random
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from infer._api.runs.reading import read_runs
from infer._api.spec import registry
from infer.compiler.calibration.calibrate import calibrate
from infer.compiler.calibration.cases import cases_of
from infer.compiler.calibration.owners import by_name
from infer.compiler.calibration.writing import is_shipped_engine, written
from infer.compiler.runtime.evaluated import Points, evaluate_all

METRICS = ("tpot", "throughput", "ttft")
SHORTEST = 12


def series_of(runs):
    series = defaultdict(list)
    for run in runs:
        names = (run.settings.get(path) for path in ("model", "chip", "engine", *run.format_paths))
        series[run.tags.get("source"), run.config, run.policy, run.drafter, *names].append(run)
    return [own for own in series.values() if len(own) >= SHORTEST]


def scored(runs, spec=None):
    """For each measured metric of each run: its name, the error, whether the interval holds it, and high / low."""
    cases, _ = cases_of(runs, registry().language, spec)
    for case, result in zip(cases, evaluate_all([Points(case.node) for case in cases], ["high(tpot)"]), strict=True):
        for name in (name for name in METRICS if name in case.run.measured):
            measured = case.run.measured[name]
            low, value, high = (result.raw(own)[0] for own in (f"low({name})", name, f"high({name})"))
            error = abs(value / measured - 1) if result.fits[0] else float("inf")
            yield name, error, bool(result.fits[0] and low <= measured <= high), high / low


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--configs", action="append", type=Path)
    parser.add_argument("--series", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()

    chance, scores = random.Random(0), defaultdict(list)
    every = series_of(read_runs(arguments.files, registry(), arguments.configs).runs)
    chosen = chance.sample(every, min(arguments.series, len(every)))
    with tempfile.TemporaryDirectory() as folder:
        for index, runs in enumerate(chosen):
            chance.shuffle(runs)
            cases, document = cases_of(runs[: arguments.runs], registry().language)
            findings = calibrate(cases, by_name, functools.partial(is_shipped_engine, document), ["run"])
            spec = Path(folder, f"{index}.infer")
            spec.write_text(written(findings, by_name, document, families=False), encoding="utf-8")
            for stage, own in (("before", None), ("after", spec)):
                for name, *score in scored(runs[arguments.runs :], own):
                    scores[name, stage].append(score)

    print(f"{len(chosen)} of {len(every)} series")
    for (name, stage), rows in scores.items():
        errors, inside, widths = zip(*rows, strict=True)
        figures = f"median error {statistics.median(errors):.1%}, inside {statistics.mean(inside):.0%}"
        print(f"{name:11}{stage:7}{len(rows):5} runs: {figures}, high / low {statistics.median(widths):.2f}")


if __name__ == "__main__":
    main()
