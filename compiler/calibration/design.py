"""Which further runs would say the most about a deployment: greedy Bayesian experimental design.

With J the slopes of a run's log metrics in the log coefficients, S their covariance and N that of the noise, the run
leaves S - S J' (J S J' + N)^-1 J S. Each pick is the run that leaves the least variance in the deployment's own
metrics (L-optimality; Chaloner and Verdinelli, Statistical Science 10, 1995).
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import paths
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import fields_of

Changes = dict[str, float | None]
Matrix = NDArray[np.float64]

_NOISE = {"ttft": 0.15, "tpot": 0.05, "throughput": 0.05}
"""How far a run's logarithm strays from any fit. Assumed; the choice of runs hardly depends on it."""
_SHORT_PROMPT, _SHORT_REPLY = 128, 16
_CLIENT_STEP = 4
_ROUNDS = 5.0


def candidates(deployment: Node, most_clients: int) -> Iterator[Changes]:
    """Closed loads that the same server can take, with the planned lengths or shorter ones."""
    prompt, reply = (float(str(deployment.at(f"workload.{side}"))) for side in ("input", "output"))
    has_reuse = any(deployment.at(f"workload.{name}") for name in ("prefix", "turns"))
    shorter = [] if has_reuse else [(min(prompt, _SHORT_PROMPT), reply), (prompt, min(reply, _SHORT_REPLY))]
    counts = {most_clients, *(_CLIENT_STEP**power for power in range(most_clients.bit_length()))}
    for lengths, clients in itertools.product(dict.fromkeys([(prompt, reply), *shorter]), sorted(counts)):
        if clients <= most_clients and (*lengths, clients) != (prompt, reply, deployment.at("workload.concurrency")):
            load = {"input": lengths[0], "output": lengths[1], "concurrency": clients, "rounds": _ROUNDS, "rate": None}
            yield {f"workload.{name}": value for name, value in load.items()}


def most_informative(deployment: Node, runs: list[Node], count: int) -> Iterator[tuple[int, float]]:
    """After a run of the deployment itself: the next run's position, and the share of the doubt that it leaves."""
    spreads = {
        ".".join((*path, name)): spread
        for path, block in deployment.blocks()
        for name, field in (fields_of(block.kind) if block.kind else {}).items()
        if (spread := getattr(field, "fit", None)) and block.fields.get(name) is not None
    }
    own = _slopes(deployment, spreads)
    slopes = {index: found for index, run in enumerate(runs) if (found := _slopes(run, spreads)).any()}
    if not own.any():
        return

    def variance(covariance: Matrix) -> float:
        return float(np.trace(own @ covariance @ own.T))

    prior = np.eye(len(spreads))
    covariance = _after(prior, own)
    for _ in range(min(count, len(slopes))):
        afterwards = {index: _after(covariance, run) for index, run in slopes.items()}
        best = min(afterwards, key=lambda index: variance(afterwards[index]))
        covariance = afterwards[best]
        del slopes[best]
        yield best, (variance(covariance) / variance(prior)) ** 0.5


def _slopes(run: Node, spreads: dict[str, float]) -> Matrix:
    """Of the log metrics, for one prior standard deviation of each coefficient. Zero for a run that does not fit."""
    point = Points(run)
    program, numbers, places = evaluator(point.structure), point.numbers(), paths(run)
    of, by = [program.metadata.metrics.index(name) for name in _NOISE], [places.index(path) for path in spreads]
    results, slopes = program.jacobian(numbers, of, by)
    relative = slopes[:, :, 0] * numbers[by, 0] * list(spreads.values()) / np.maximum(results[of], 1e-12)
    fits = (results[program.metadata.excesses] <= 0).all() and np.isfinite(relative).all()
    found: Matrix = relative if fits else np.zeros_like(relative)
    return found


def _after(covariance: Matrix, slopes: Matrix) -> Matrix:
    shared = covariance @ slopes.T
    return covariance - shared @ np.linalg.solve(slopes @ shared + np.diag(list(_NOISE.values())) ** 2, shared.T)
