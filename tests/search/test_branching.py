"""Bounds change nothing that enumeration reports. Expected values are those of evaluating every point."""

import attrs
import pytest

import infer
from infer.compiler.search import branching, methods

AXES = (
    "vary serve.batch in 1..400; vary shard.tensor in 1..8; vary shard.replicas in 1..6; vary chip in [h100_sxm, b200]"
)


@pytest.fixture
def bounded(search, monkeypatch):
    def run(members):
        monkeypatch.setattr(branching, "WORTH_BOUNDING", 1000)
        monkeypatch.setattr(branching, "_LEAF", 16)
        return search(members, "exhaustive")

    return run


@pytest.mark.parametrize(
    "goals",
    [
        "minimize cost; require tpot <= 20 ms and 200 ms >= ttft; require chips <= 8",
        "maximize throughput / (1 + chips); require speed >= 60 tok/s or chips < 3; require not (serve.batch == 7)",
        'minimize max(tpot, ttft / 20); require bound != "compute" and high(tpot) <= 30 ms; require cost <= base.cost',
        "minimize cost; maximize speed; require ceil(chips / 8) <= 1",
    ],
)
def test_the_same_optimum_runners_up_and_gains(search, bounded, goals):
    every = search(f"{AXES}; {goals}", "exhaustive")
    found = bounded(f"{AXES}; {goals}")
    assert every.points
    assert found.evaluations < every.evaluations == every.size
    assert attrs.evolve(found, evaluations=every.evaluations) == every


def test_bounds_prove_that_nothing_is_feasible(bounded):
    found = bounded(f"{AXES}; minimize cost; require chips >= 100")
    assert (found.proven, found.points, found.nearest.metrics["chips"]) == (True, (), 48)


def test_a_space_that_bounds_leave_too_large_is_refused(bounded, monkeypatch):
    monkeypatch.setattr(methods, "MAX_ROWS", 100)
    with pytest.raises(infer.SpecError, match=r"bounds leave .* at most 100"):
        bounded(f"{AXES}; minimize cost")
