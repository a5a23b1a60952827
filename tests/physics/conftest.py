"""A toy model, chip and engine in round numbers. Every expected value in this folder is worked out by hand from them.

The chip runs at its datasheet and the engine costs nothing, so a test turns on only the coefficient that it is about,
and no refit of the catalogue moves it.
"""

import collections
import functools

import jax
import pytest
from interpreter import interpreted, points_of

from infer.compiler.runtime.programs import deployment_of
from infer.plugin import Replica, Step

DATASHEET = """
  compute { bf16 = 100 TFLOP/s, fp8 = 200 TFLOP/s, fp4 = 400 TFLOP/s }
  memory hbm { capacity = 100 GB, bandwidth = 1 TB/s }
  link node { bandwidth = 100 GB/s, latency = 0 us, span = 64 }
  kernel_time = 0 us, compute_efficiency = 1
"""
LOSSLESS = """
  memory_efficiency = 1, cache_efficiency = 1, narrow_cache_efficiency = 1, stream_efficiency = 1
  narrow_efficiency = 1, unpack_efficiency = 1, expert_efficiency = 1, attention_efficiency = 1, link_efficiency = 1
  narrow_kernel_time = 0 us, collective_time = 0 us, idle_rows = 0, idle_weights = 0, softness = 0, link_softness = 0
"""
TOY = f"""
# A layer has 4M weights of attention and 6M of feed-forward, and caches 4 kB a token.
# The embedding and the head have 50M each.
model toy {{
  hidden = 1000, vocabulary = 50_000, other_parameters = 0
  layers all {{ count = 10, norms = 0, attention : gqa {{ heads = 10 }}, ffn : gated {{ width = 2000 }} }}
}}
chip toy_gpu : gpu {{ {DATASHEET} {LOSSLESS} }}
engine free {{
  max_batch = 1000, chunk = 10_000, memory_fraction = 1
  reserved_memory = 0 B, activation_copies = 0, logit_copies = 0
  step_time = 0 us, sequence_time = 0 us, stream_time = 0 us, launch_time = 0 us
  request_time = 0 us, tokenize_time = 0 us, warmup_time = 0 us
  entry_steps = 0, arrival_steps = 0, rank_alignment = 0, hold_steps = 0
  kernel_factor = 1, matmul_factor = 1, attention_factor = 1, expert_factor = 1, collective_factor = 1
  expert_traffic = 0, routing_spread = 1, expert_imbalance = 0, overlap = 0, dispatch_bits = 16
}}
deployment base {{ model = toy, chip = toy_gpu, engine = free, workload {{ input = 1000, output = 100 }} }}
"""
OTHERS = {
    "sparse": "model sparse : toy { layers.all.ffn : moe { experts = 8, active = 2, width = 2000 } }",
    "toy_tpu": f"chip toy_tpu : tpu {{ {DATASHEET} {LOSSLESS} }}",
    "toy_wafer": f"chip toy_wafer : wafer {{ {DATASHEET} reduction_time = 0 us, width_exponent = 0 }}",
}
LINEAR = """
# A step takes 10 ms, and 0.1 ms for each token: 50M weights in fp32 at 1 TFLOP/s, and all else is free.
# A request is 100 tokens of prompt and 100 decode steps. A token caches 40 B.
deployment linear : base {
  model { checkpoint { weights = fp32, attention = bf16 } }
  model.layers.all { attention { heads = 1, head_dim = 1 }, ffn : plain { width = 2500 } }
  chip { compute { bf16 = 1e20 FLOP/s, fp32 = 1 TFLOP/s }, memory.hbm.bandwidth = 1e20 B/s }
  chip.link.node.bandwidth = 1e20 B/s
  engine.step_time = 10 ms
  workload { input = 100, output = 101 }
}
"""


@functools.cache
class Toy:
    """A deployment whose formulas run on plain floats, so that nothing is compiled."""

    def __init__(self, members=""):
        others = "\n".join(text for name, text in OTHERS.items() if name in members)
        points = points_of(f"{TOY}{others}\ndeployment it : base {{ {members} }}")
        self.deployment = deployment_of(points.structure, points.numbers()[:, 0])
        self.chip, self.engine = self.deployment.chip, self.deployment.engine

    @property
    def pool(self):
        return self.deployment.pool()

    def replica(self, sequences=1.0, length=1000.0, chunk=2000.0, fraction=1.0, **options):
        return Replica.holding(self.pool, sequences, length, chunk, fraction, **options)

    def parts(self, **step):
        """Microseconds by operation."""
        times = collections.Counter()
        for name, cost in self.replica().parts(self.step(**step)):
            times[name] += 1e6 * float(cost.time.total)
        return times

    def cost(self, **step):
        return self.replica().cost(self.step(**step))

    def time(self, **step):
        """Microseconds in all."""
        return 1e6 * float(self.cost(**step).time.total)

    @staticmethod
    def step(**step):
        return Step(**{name: float(value) for name, value in step.items()})


@pytest.fixture
def toy():
    with jax.enable_x64(True):
        yield Toy


@pytest.fixture
def served():
    """The metrics of the deployment `linear` with these members on top."""
    return lambda members: interpreted(f"{TOY}{LINEAR}deployment it : linear {{ {members} }}")
