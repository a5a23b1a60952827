"""Classes that share a pool share its prefix cache."""

import numpy as np
import pytest

import infer
from infer.compiler.fleets.caching import stretches
from infer.compiler.fleets.loads import Loads, Pools
from infer.compiler.fleets.problem import Problem
from infer.dsl.resolution.points import Point

TALK = "workload { input = 20_000, output = 300, turns = 10, pause = 10 s, rate = 1 req/s }"
SITE = f"""
deployment small {{
  model = llama_3_1_8b
  chip = h200_sxm
  chip.memory.host {{ capacity = 200 GB, bandwidth = 5 GB/s }}
  prefix_cache {{ tier = host }}
  router : cache_aware {{ }}
  workload {{ input = 100, output = 100 }}
}}
fleet site {{
  pool main : small {{ }}
  traffic one {{ {TALK} }}
  traffic two {{ {TALK} }}
}}
"""


def test_a_class_that_is_split_in_two_keeps_its_times():
    document = infer.loads(SITE)._document
    pools, first = Pools(Problem(document.node(Point(document.find("site", "fleet"))))), np.zeros(2, int)
    loads = Loads(first, np.array([[12.0, 0], [3, 9]]), first, np.full((2, 1), 8.0))
    for whole, split in pools.under(loads).figures("ttft", "ttft_p99", "tpot", "utilization").values():
        assert split == pytest.approx(whole, rel=0.1)


def test_a_class_that_writes_more_shortens_the_lifetime_for_all():
    """Alone they turn the cache over in 90 s and in 10 s. At half of each, that is 1 / (1 / 180 + 1 / 20) = 18 s."""
    alone = np.array([90.0, 10.0])
    assert alone / stretches(lambda _: alone, np.full(2, 0.5), np.zeros(2, int)) == pytest.approx(18)
