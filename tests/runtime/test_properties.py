"""What must hold of any deployment, at seeded random points of the dense shape."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interpreter import evaluated, points_of

import infer
from infer.compiler.runtime.evaluated import evaluate_all
from support import DENSE, variant

COUNT = 1000
CHIPS = ("h100_sxm", "a100_sxm_80gb", "b200", "mi300x", "h100_pcie")
ENGINES = ("vllm", "sglang", "trtllm", "nim", "atom")
FORMATS = ("bf16", "fp8", "int8", "int4", "nvfp4")


def drawn(seed):
    random = np.random.default_rng(seed)
    spread = {"workload.input": 30_000, "workload.output": 4000, "serve.batch": 512}
    return {
        **{path: np.round(most ** random.random(COUNT)) for path, most in spread.items()},
        "shard.tensor": random.choice([1, 2, 4, 8, 16, 32], COUNT),
        "shard.pipeline": random.choice([1, 1, 2, 3], COUNT),
        "shard.attention_data": random.choice([1, 1, 2], COUNT),
        "chip.memory.hbm.bandwidth": 1e11 * 1000 ** random.random(COUNT),
        "chip.link.scale_out.bandwidth": 1e9 * 1000 ** random.random(COUNT),
    }


def run(members, inputs):
    (found,) = evaluate_all([points_of(f"{DENSE}deployment it : base {{ {members} }}", inputs=inputs)])
    assert found.fits.sum() > COUNT / 10
    return found


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("path", ["chip.memory.hbm.bandwidth", "chip.link.scale_out.bandwidth"])
def test_more_bandwidth_never_slows_a_step(chip, path):
    inputs = drawn(1)
    more = inputs | {path: inputs[path] * np.geomspace(1.001, 10, COUNT)}
    slow, fast = (run(f"chip = {chip}", each).raw("decode_step") for each in (inputs, more))
    assert (fast <= slow * (1 + 1e-12)).all()
    assert (fast < slow).any()


@pytest.mark.parametrize(("chip", "format"), list(zip(CHIPS, FORMATS, strict=True)))
def test_no_engine_beats_the_ideal_step(chip, format):
    def step(engine):
        found = run(f"chip = {chip}, engine = {engine}, quantization.weights = {format}", drawn(2))
        return found.raw("decode_step"), found.fits

    bound, bound_fits = step("ideal")
    starting = [engine for engine in ENGINES if (engine, chip) != ("trtllm", "mi300x")]  # It needs CUDA.
    for real, fits in map(step, starting):
        assert (real >= bound)[fits].all()
        assert bound_fits[fits].all()


@settings(max_examples=8)
@given(
    chips=st.lists(st.sampled_from(CHIPS), min_size=2, max_size=2, unique=True),
    batches=st.lists(st.integers(1, 2000), min_size=2, max_size=2, unique=True),
    format=st.sampled_from(FORMATS),
    tensor=st.sampled_from([1, 3, 4, 8, 16]),
)
def test_a_sweeps_row_is_the_same_deployment_declared_alone(chips, batches, format, tensor):
    sweeps = {"chip": chips, "serve.batch": batches, "quantization.weights": [format], "shard.tensor": [tensor]}
    lines = "\n".join(f"sweep {path} in [{', '.join(map(str, values))}]" for path, values in sweeps.items())
    names = list(variant())
    table = infer.loads(f"{DENSE}table t of base {{\n{lines}\nshow [{', '.join(names)}] }}").compile().tables["t"]
    assert len(table) == 4
    for row in table:
        assert {name: row[name] for name in names} == variant(", ".join(f"{path} = {row[path]}" for path in sweeps))


def test_the_tests_interpreter_agrees_with_the_compiled_program():
    compiled = run("", drawn(3))
    np.testing.assert_allclose(evaluated(compiled.points).rows, compiled.rows, rtol=1e-7, atol=1e-12)
