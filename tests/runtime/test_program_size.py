"""The time to differentiate and compile a program follows the number of its operations."""

import jax
import numpy as np
import pytest
from interpreter import points_of

import infer
from infer.compiler.runtime.programs import trace
from infer.compiler.runtime.simplify import simplified
from infer.compiler.runtime.structure import paths
from support import DENSE, deployments

GROUP = (
    "layers g{0} {{ count = {1}, attention : gqa {{ heads = 32, kv_heads = {2} }}, ffn : gated {{ width = {3} }} }}\n"
)


def spec(*groups, members=""):
    layers = "".join(GROUP.format(index, *group) for index, group in enumerate(groups))
    model = f"model m {{ hidden = 4096, vocabulary = 32_000\n{layers} }}"
    return f"{model}{DENSE}deployment it : base {{ model = m, {members} }}"


def operation_count(jaxpr):
    """Those inside calls and loops included. A loop's body counts once."""
    count = 0
    for equation in jaxpr.eqns:
        values = [value for each in equation.params.values() for value in (each if type(each) is tuple else [each])]
        count += sum(operation_count(value) for value in values if hasattr(value, "eqns")) or 1
    return count


def operations(text):
    points = points_of(text)
    with jax.enable_x64(True):
        formulas = simplified(lambda numbers: trace(points.structure, numbers)[0])
        return operation_count(jax.make_jaxpr(formulas)(list(points.numbers()[:, 0])))


def test_32_layer_groups_trace_hardly_more_than_one():
    assert operations(spec(*[(1, 8, 1024 * size) for size in range(1, 33)])) < 1.2 * operations(spec((32, 8, 1024)))


def test_too_many_groups_are_refused_once():
    groups = "".join(f"layers g{index} {{}}\n" for index in range(4100))
    with pytest.raises(infer.SpecError, match="more `layers` blocks than the limit of 4096") as refusal:
        infer.loads(f"model m {{ hidden = 4096, vocabulary = 32_000\n{groups} }}")
    assert sum("than the limit" in each.message for each in refusal.value.diagnostics) == 1


def test_only_groups_that_differ_count_against_the_limit_of_a_deployment():
    """Release 0.1 opened both, and would have compiled either for hours."""
    equal, one = (points_of(spec(*groups)) for groups in ([(1, 8, 1024)] * 300, [(300, 8, 1024)]))
    np.testing.assert_array_equal(equal.numbers(), one.numbers())
    opened = infer.loads(spec(*[(1, 8, 8 * size) for size in range(1, 258)]))
    with pytest.raises(infer.SpecError, match="257 of the model's `layers` blocks differ, and the limit is 256"):
        opened.compile()


def test_the_fullest_stage_of_many_groups_has_the_largest_layers():
    """Of 40 layers in four stages, it has two of each of the five widest, so the mean width is 18 * 1024."""
    groups = [(2, 8, 1024 * (7 * index % 20 + 1)) for index in range(20)]
    members = "shard { tensor = 1, pipeline = 4 }"
    many, one = (deployments(spec(*each, members=members))["it"] for each in (groups, [(40, 8, 18 * 1024)]))
    assert many["kv_capacity"] == pytest.approx(one["kv_capacity"], rel=5e-3)  # The widest sets the workspace.


@pytest.mark.parametrize("pattern", ["", "model.pattern = [{}]"])
def test_a_model_written_layer_by_layer_has_the_program_of_its_distinct_groups(pattern):
    wide, narrow = (1, 8, 2048), (1, 4, 1024)
    long, short = (
        points_of(spec(*groups, members=pattern.format(", ".join(f"g{at}" for at in range(len(groups))))))
        for groups in ([narrow, wide, narrow] * 42, [(42, 8, 2048), (84, 4, 1024)])
    )
    np.testing.assert_array_equal(long.numbers(), short.numbers())
    assert len(paths(long.node)) == short.structure.size
    assert (long.structure == short.structure) == (not pattern)  # Only their patterns' lengths differ.


def test_a_swept_layer_stays_apart_from_its_equals():
    """Its three matrices each gain 1,024 rows of 4,096."""
    table = "\ntable wider of it { sweep model.layers.g7.ffn.width in [1024, 2048], show [parameters] }"
    first, second = infer.loads(spec(*[(1, 8, 1024)] * 70) + table).compile(only="wider").tables["wider"].rows
    assert second["parameters"] - first["parameters"] == 3 * 1024 * 4096


def test_equal_groups_give_what_one_group_does():
    one, three = (deployments(spec(*groups))["it"] for groups in ([(30, 8, 1024)], [(10, 8, 1024)] * 3))
    numbers = [name for name, value in one.items() if isinstance(value, float | int)]
    np.testing.assert_allclose([three[name] for name in numbers], [one[name] for name in numbers], rtol=1e-12)


def test_a_limit_names_the_group_that_breaks_it():
    found = deployments(
        spec(
            (10, 8, 1024),
            (10, 8, 1024),
            (10, 8, 1024),
            members="model.layers.g1.attention.heads = 12, model.layers.g1.attention { kv_heads = 4, head_dim = 128 }",
        )
    )
    assert "shard.tensor = 8 does not divide the 12 attention heads" in found["it"]["why"]


def test_simplifying_drops_repeated_and_unused_operations():
    def formula(x):
        jax.numpy.sin(x)
        return jax.numpy.exp(x) * 1.0 + jax.numpy.exp(x)

    assert operation_count(jax.make_jaxpr(simplified(formula))(1.0)) == 2
    assert simplified(formula)(0.0) == 2.0
