"""`spec.function` under the caller's own transformations, in JAX's default 32 bits."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from interpreter import evaluated, points_of

import infer
from support import DENSE, variant

SPEC = DENSE + "let rent = 3 USD/h\ndeployment it : base { chip.price = 2 * rent }"
METRICS = ("tpot", "ttft", "cost")
FIELDS = ("chip.memory.hbm.bandwidth", "chip.compute.bf16", "workload.input", "workload.output", "serve.batch", "rent")
FITTING = [(3.35e12, 989e12, 1000, 500, 16, 3), (1e12, 400e12, 11_000, 60, 40, 0.5), (8e12, 2e15, 150, 2000, 3, 9)]
EDGES = [(3.35e12, 989e12, 1000, 1, 1, 3), (3.35e12, 989e12, 1, 2, 1, 0)]
UNFIT = [(3.35e12, 989e12, 9e4, 500, 5000, 3), (0, 0, 0, 0, 0, 0), (-1, np.inf, np.nan, 1e38, 16, 3)]


@pytest.fixture(scope="module")
def computed():
    """The metrics at every point, and their gradients, from one trace."""
    f = infer.loads(SPEC).function("it")

    def metrics(values):
        found = f(dict(zip(FIELDS, values, strict=True)))
        return {name: found[name] for name in METRICS}, found

    points = np.array([*FITTING, *EDGES, *UNFIT], float)
    return jax.jit(jax.vmap(jax.jacrev(metrics, has_aux=True)))(points)


@pytest.mark.parametrize("index", range(len(FITTING)))
def test_gradients_match_central_differences_in_64_bits(computed, index):
    point = np.array(FITTING[index])
    moves = np.diag(1e-6 * point)
    around = np.concatenate([point + moves, point - moves])
    beside = evaluated(points_of(SPEC, inputs=dict(zip(FIELDS, around.T, strict=True))))
    for name in METRICS:
        above, below = np.split(beside.raw(name), 2)
        elasticities = (above - below) / 2e-6 / above
        assert np.abs(elasticities).max() > 0.05
        assert computed[0][name][index] * point / above == pytest.approx(elasticities, rel=1e-3, abs=1e-4), name


def test_values_are_those_of_compile(computed):
    exact = variant("chip.price = 6 USD/h")
    assert set(exact) - set(computed[1]) >= {"why", "bound"}
    for name, values in computed[1].items():
        assert values.dtype == (bool if name == "fits" else np.float32)
        assert values[0] == pytest.approx(exact[name], rel=1e-4), name


def test_everything_is_finite_whether_it_fits_or_not(computed):
    assert computed[1]["fits"].tolist() == [True] * len(FITTING + EDGES) + [False] * len(UNFIT)
    assert all(np.isfinite(values).all() for values in jax.tree.leaves(computed))


def test_metrics_without_a_price_are_left_out():
    f = infer.loads(DENSE + "deployment it : base { chip.price = none }").function("it")
    assert {"tpot", "cost"} & set(jax.eval_shape(f)) == {"tpot"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"serve.bach": 8}, "did you mean `batch`"),
        ({"serve.batch": "8"}, "takes one number"),
        ({"serve.batch": None}, "takes one number"),
        ({"serve.batch": [1, 2]}, "use `jax.vmap`"),
        ({"serve.batch": np.ones(2)}, "use `jax.vmap`"),
        ({"chip": 1.0}, "chip"),
        (8, "takes a dict"),
    ],
)
def test_bad_arguments_are_named(fields, message):
    with pytest.raises(infer.SpecError, match=message):
        infer.loads(SPEC).function("it")(fields)


def test_using_infer_changes_no_jax_setting():
    script = f"""
import jax
before = dict(jax.config.values)
import infer, infer.plugin
infer.loads({DENSE!r}).compile()
assert {{name: jax.config.values[name] for name in before}} == before
assert jax.numpy.asarray(1.0).dtype == "float32"
"""
    variant()  # So that the other process finds the program compiled.
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_smooth_model_has_the_slope_that_explain_shows():
    spec = infer.loads(DENSE + "deployment it : base { shard.tensor = 4, serve.batch = none }")
    (row,) = (row for row in spec.explain("it").sensitivities if row.field == "chip.memory.hbm.capacity")

    def elasticity(smooth):
        f = spec.function("it", smooth=smooth)
        return jax.grad(lambda factor: jax.numpy.log(f({row.field: factor * row.value})["cost"]))(1.0)

    assert elasticity(smooth=False) == 0
    assert elasticity(smooth=True) == pytest.approx(row.effects["cost"], rel=1e-4)
    more = variant(f"shard.tensor = 4, serve.batch = none, {row.field} = {1.05 * row.value} B")
    assert np.log(more["cost"] / spec.compile().deployments["it"]["cost"]) / np.log(1.05) == pytest.approx(
        row.effects["cost"], rel=0.25
    )


def test_forward_mode_and_no_fields_at_all():
    f = infer.loads(SPEC).function("it")
    assert jax.jacfwd(lambda rent: f({"rent": rent})["hourly_cost"])(3.0) == 2 * 8
    assert f()["hourly_cost"] == 2 * 3 * 8


def test_with_xla_there_is_no_callback_and_second_derivatives_trace():
    def cost(xla):
        f = infer.loads(SPEC).function("it", xla=xla)
        return lambda batch: f({"serve.batch": batch})["cost"]

    assert "callback" not in str(jax.make_jaxpr(cost(xla=True))(8.0))
    assert jax.eval_shape(jax.hessian(cost(xla=False)), 8.0).shape == ()
