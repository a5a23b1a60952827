"""The tails of classes whose lengths differ widely, by hand. `benchmarks/fleets.py --wide` asks the simulator."""

import numpy as np
import pytest

import infer
from infer.compiler.fleets.caching import Hits
from infer.compiler.fleets.mixing import Lengths, wait_moments
from infer.compiler.fleets.problem import Problem
from infer.dsl.resolution.points import Point

RARE = """fleet it {
  pool main : standard { }
  traffic short {
    workload { input = 500, output = 200, rate = 60 req/s }
    target { ttft = 500 ms, share = 95 % }
  }
  traffic long { workload { input = 100k, output = 800, rate = 0.05 req/s } }
}"""


def lengths(text):
    document = infer.loads(text)._document
    return Lengths.of(Problem(document.node(Point(document.find("it", "fleet")))))


def test_a_rare_long_prompt_makes_only_those_wait_that_meet_it(flat):
    """It takes 8 s, so 0.4 replicas are busy with one at any time. At most 5% meet one on 8 replicas or more."""
    results = infer.loads(flat + RARE).compile(only="it")
    assert results.fleets["it"]["traffic.long.ttft"] == pytest.approx(8.5, rel=0.15)
    assert 8 <= results.fleets["it"]["pool.main.peak_replicas"] <= 16
    assert any("behind far longer ones" in note for note in results.notes)


def test_the_scale_of_a_wait_is_that_of_the_true_moments():
    """Nine of 1 s and one of 10 s have E[S²] = 10.9 and E[S³] = 100.9, where a log-normal has (10.9 / 1.9)³ = 189."""
    rates, sizes = np.array([[9.0, 1], [9, 1]]), np.array([[1.0, 10], [2, 2]])
    remainder, own_moments = wait_moments(rates, 1000 * sizes, np.array([[1, 1], [1.5, 1.5]]), sizes)
    assert remainder == pytest.approx([100.9 / 10.9 / 3, 2 * 1.5**2 / 3])
    assert own_moments == pytest.approx([1, 0], abs=1e-9)


def test_a_long_reply_has_a_steadier_tpot_than_the_mix(flat):
    """The mix's E[1 / reply] is 2 / 400, and the classes' are 1 / 200 and 1 / 800."""
    assert lengths(flat + RARE).widening(np.arange(2), 400, np.sqrt(np.log(2))) == pytest.approx([1, 0.5])


def test_bursts_of_long_prompts_count_by_their_work(flat):
    """One request in 200 has 100,000 of the mean 997.5 tokens, and its gaps' variance is 1 above Poisson's."""
    mix = lengths(flat + RARE.replace("rate = 0.05", "burstiness = 0.5, rate = 0.05"))
    hits = Hits(np.zeros((1, 2)), *np.ones((5, 1, 2)))
    found = mix.blended(np.array([[199.0, 1]]), hits, np.zeros((1, 2)), np.zeros(1))
    assert 1 / found["burstiness"] == pytest.approx(1 + (100_000 / 997.5) ** 2 / 200)
