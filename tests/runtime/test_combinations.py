"""Every kind of layer, chip, policy and technique, combined in a few shapes, each at many seeded points."""

import functools

import numpy as np
import pytest
from interpreter import evaluated, points_of, sloped

from infer._api.spec import registry
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.tape import Tape
from infer.plugin import Attention, Chip, FeedForward, Policy, Technique

COUNT = 300
INDEXER = "top_k = 512, index_heads = 8, index_dim = 64"
RECURRENT = "heads = 16, head_dim = 64, state_dim = 64"
SPEC = f"""
model soft {{
  hidden = 2048, vocabulary = 32_000, context = 64Ki
  layers a {{ count = 4, attention : gqa {{ heads = 16, kv_heads = 4, window = 999 }}, ffn : gated {{ width = 8192 }} }}
  layers b {{ count = 4, attention : sparse_gqa {{ heads = 16, {INDEXER} }} }}
  layers c {{ count = 4, attention : mamba2 {{ {RECURRENT} }} }}
  pattern = [a, b, c]
}}
model latent {{
  hidden = 2048, vocabulary = 32_000
  layers a {{ count = 2, attention : sparse_mla {{ heads = 16, kv_rank = 512, {INDEXER} }} }}
  layers b {{
    count = 9
    attention : mla {{ heads = 16, kv_rank = 512 }}
    ffn : moe {{ experts = 32, active = 4, width = 1024 }}
  }}
}}
model linear {{
  hidden = 2048, vocabulary = 32_000
  layers a {{
    count = 3
    attention : compressed {{
      heads = 16, head_dim = 256, query_rank = 512, output_groups = 8, output_rank = 256
      window = 128, ratio = 4, {INDEXER}
    }}
  }}
  layers b {{ count = 9, attention : gated_delta {{ {RECURRENT} }}, ffn : plain {{ width = 8192 }} }}
}}
model small {{ hidden = 512, vocabulary = 32_000, layers a {{ count = 2, ffn : plain {{ width = 2048 }} }} }}
chip tiered : h100_sxm {{ memory host {{ capacity = 256 GB, bandwidth = 64 GB/s, latency = 10 us }} }}

let mixes = 1
let reserves = 0
let is_ideal = 0
deployment any {{
  chip = tiered, model = soft, workload {{ input = 1000, output = 100 }}
  engine {{ mixes_prefill = mixes > 0, reserves_output = reserves > 0, ideal = is_ideal > 0 }}
}}
deployment closed : any {{
  place {{ weights = [hbm, host], kv_cache = [hbm, host] }}
  speculative : draft {{ model = small, lookahead = 2, acceptance = 0.8 }}
  prefix_cache {{ tier = host }}
  quantization {{ weights = int4, activations = fp8 }}
  deterministic {{}}
  lora {{ adapters = 4 }}
  model.vision = llama_4_scout.vision, workload.images = 0.5
}}
deployment open : any {{
  model = linear, chip = wse_3, workload.rate = 1 req/s
  speculative : ngram {{ lookahead = 2, acceptance = 0.8 }}
  network {{ round_trip = 20 ms }}
  target {{ ttft = 1 s, tpot = 20 ms, latency = 5 s }}
}}
deployment batched : any {{
  model = latent, chip = tpu_v5e, serve : static {{ batch = 8 }}
  speculative : mtp {{ lookahead = 2, acceptance = 0.8 }}
  agent {{ steps = 3, success = 0.9 }}
}}
deployment split : any {{
  model = small, serve : disaggregated {{ prefill {{ chip = b200 }} }}
  speculative : eagle {{ lookahead = 2, acceptance = 0.8 }}
}}
deployment routed : any {{
  workload {{ prefix = 10, prefixes = 30, turns = 1.2, pause = 3 s }}
  router : cache_aware {{}}
  prefix_cache {{ tier = host }}
}}
deployment scattered : any {{ model = small, workload {{ turns = 1.2, rate = 1 req/s }}, router : random {{}} }}
deployment balanced : any {{ model = small, serve : disaggregated {{}}, router : least_loaded {{}} }}
deployment refined : any {{ model = small, refine {{ rounds = 1, width = 2, workspace = 100 }} }}
"""

# The first of each list is drawn half of the time, so that a good share of the points fit.
CHOICES = {
    "workload.input": [1000, 1, 2, 30, 8192, 60_000, 1e6],
    "workload.output": [200, 1, 2, 3, 20_000],
    "workload.spread": [0, 0.2, 1],
    "workload.cached": [0, 0.5, 1],
    "serve.batch": [8, 1, 2, 64, 4096],
    "serve.chunk": [8192, 1, 64, 512],
    "shard.tensor": [1, 2, 3, 4, 8, 16],
    "shard.attention_data": [1, 2, 8],
    "shard.pipeline": [1, 2, 5],
    "shard.replicas": [1, 3],
    "shard.expert": [1, 1, 2, 8],
    "shard.context": [1, 1, 1, 2],
    "mixes": [1, 0],
    "reserves": [0, 1],
    "is_ideal": [0, 0, 1],
    "engine.overlap": [0, 0.5, 1],
}
DRAFTS = {"speculative.lookahead": [3, 0, 1, 32], "speculative.acceptance": [0.8, 0, 1]}
CLIENTS = {"workload.concurrency": [16, 1, 2, 100, 100_000]}
OWN = {
    "closed": DRAFTS | CLIENTS | {"workload.rounds": [10, 1]},
    "open": DRAFTS | {"workload.rate": [1, 1e-4, 30, 1e5]},
    "batched": DRAFTS,
    "split": DRAFTS | CLIENTS,
    "routed": CLIENTS | {"workload.cached": [], "workload.turns": [2, 1, 1.5, 300], "workload.prefix": [10, 0, 990]},
    "scattered": {"workload.cached": [], "workload.pause": [1, 0, 1e5], "workload.rate": [1, 1e-4, 30, 1e5]},
    "balanced": CLIENTS,
    "refined": {"refine.rounds": [2, 0], "refine.width": [2, 1, 8]},
}


def drawn(name):
    random = np.random.default_rng(0)
    inputs = {
        path: np.where(random.random(COUNT) < 0.5, values[0], random.choice(values, COUNT))
        for path, values in (CHOICES | OWN[name]).items()
        if values
    }
    return points_of(SPEC, name, inputs)


@functools.cache
def taped(name):
    found = evaluated(drawn(name))
    program = evaluator(found.points.structure)
    assert isinstance(program.tape, Tape), "every built-in formula must fit a tape"
    return program, found


def test_the_shapes_hold_every_kind():
    used = {kind for name in OWN for kind in points_of(SPEC, name).structure.kinds()}
    every = [kind for kind in registry().providers if kind.__module__.startswith("infer.")]
    assert {kind for kind in every if issubclass(kind, Attention | FeedForward | Chip | Policy | Technique)} <= used


@pytest.mark.parametrize("name", OWN)
def test_finite_values_and_gradients_or_a_reason(name):
    _, found = taped(name)
    points, fits, size = found.points, found.fits, len(found.outputs.metrics)
    assert COUNT / 10 < fits.sum() < COUNT

    def culprits(is_bad):
        """The first few metrics and points at fault, for the failure's message."""
        at = np.argwhere(is_bad & fits)[:: max(1, (is_bad & fits).sum() // 3)]
        return [(found.outputs.metrics[row], {k: float(v[i]) for k, v in points.inputs.items()}) for row, i in at]

    assert all((found.excess[:, index] > 0).any() for index in np.flatnonzero(~fits)), "a point has no reason"
    assert culprits(found.rows[:size] < 0) == []
    values, slopes = sloped(points, np.float32)  # What overflows or cancels in 64 bits does so here first.
    assert culprits(~np.isfinite(values[:size])) == []
    assert culprits(~np.isfinite(slopes[:size])) == []
    for metric in ("ttft", "tpot", "throughput", "memory"):
        row = found.outputs.metrics.index(metric)
        np.testing.assert_allclose(values[row, fits], found.rows[row, fits], rtol=0.01, err_msg=f"{metric} in 32 bits")


@pytest.mark.parametrize("name", OWN)
def test_the_tape_gives_the_values_and_derivatives_that_jax_does(name):
    program, found = taped(name)
    points, numbers = found.points, found.points.numbers()
    size, chosen = len(found.outputs.metrics), np.flatnonzero(found.fits)[:50]
    values, slopes = (rows[:size, chosen] for rows in sloped(points))
    direction = np.where(numbers == 0, 1e-3, numbers)[:, chosen]
    ours, jacobian = program.jacobian(numbers[:, chosen], range(size), range(len(numbers)))
    np.testing.assert_allclose(ours[:size], values, rtol=1e-9)
    # Where two sides of a maximum tie, the last bit decides which one's slope counts.
    agree = np.isclose(np.einsum("rnp,np->rp", jacobian, direction), slopes, rtol=1e-6, atol=1e-9 * np.abs(values))
    assert agree.mean() > 0.98
