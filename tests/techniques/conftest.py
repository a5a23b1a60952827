"""A deployment under an open load, and a toy whose steps are priced directly and can be worked out by hand."""

import collections

import jax
import pytest
from interpreter import points_of

from infer.compiler.runtime.programs import deployment_of
from infer.plugin import Replica, Step
from support import variant

OPEN = """
deployment base {
  model = llama_3_1_70b
  chip = h200_sxm
  workload { input = 2000, output = 500, rate = 1 req/s }
  shard { tensor = 8 }
  serve { batch = 32 }
}
"""

TOY = """
model toy {
  hidden = 1000, vocabulary = 50_000, context = 100_000
  layers all { count = 10, norms = 0, attention : gqa { heads = 10 }, ffn : gated { width = 2000 } }
  other_parameters = 0
}
model tiny : toy { hidden = 100, layers.all { count = 2, ffn.width = 200 } }
model sparse : toy { layers.all.ffn : moe { experts = 8, active = 2, width = 2000 } }
chip round : h100_sxm {
  compute { bf16 = 100 TFLOP/s, fp8 = 200 TFLOP/s, int8 = 250 TFLOP/s, fp4 = 400 TFLOP/s }
  memory hbm { capacity = 100 GB, bandwidth = 1 TB/s }
}
deployment base { model = toy, chip = round, engine = ideal, workload { input = 1000, output = 100 }, serve.batch = 1 }
"""


class Toy:
    """A layer has 4M parameters of attention and 6M of feed-forward; the embedding and the head have 50M each."""

    text = TOY

    def __init__(self, members=""):
        points = points_of(f"{TOY}\ndeployment it : base {{ {members} }}")
        self.pool = deployment_of(points.structure, points.numbers()[:, 0]).pool()

    def times(self, **step):
        """Seconds by operation."""
        replica, times = Replica.holding(self.pool, 1.0, 1100.0, 8192.0, 1.0), collections.Counter()
        for name, cost in replica.parts(Step(**{name: float(value) for name, value in step.items()})):
            times[name] += float(cost.time.total)
        return times

    def time(self, **step):
        return sum(self.times(**step).values())

    def arithmetic(self, role):
        """The peak in TFLOP/s, and whether the stored values are widened first."""
        peak, widened = self.pool.decoder.precision.arithmetic(role, self.pool.chip.compute)
        return float(peak) / 1e12, bool(widened)

    def bits(self, *roles):
        return tuple(float(self.pool.decoder.precision.of(role).bits) for role in roles)


@pytest.fixture
def toy():
    with jax.enable_x64(True):
        yield Toy


@pytest.fixture(scope="session")
def under_arrivals():
    return lambda members="": variant(members, OPEN)
