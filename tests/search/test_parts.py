"""Invariants of the pieces that need no model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infer
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import evaluator
from infer.compiler.search.boxes import Boxes
from infer.compiler.search.margins import margin
from infer.compiler.search.quadratic import best_steps, updated
from infer.compiler.search.smooth import smoothed
from infer.compiler.search.space import Space
from infer.dsl.resolution.points import Point
from infer.dsl.terms import Input, apply, evaluate
from support import DENSE

numbers = st.floats(-1e6, 1e6).map(lambda value: round(value, 3))


def space_of(axes, before=""):
    document = infer.loads(f"{DENSE}{before}\nsearch it of base {{ {axes}; minimize cost }}")._document
    return Space.of(document.question(document.find("it", "search")))


@given(numbers, numbers, st.sampled_from(["<=", ">="]), st.booleans())
def test_a_margin_is_positive_just_where_its_condition_fails(value, limit, operator, is_negated):
    term = apply(operator, Input("x"), limit)
    term = apply("not", term) if is_negated else term
    if value != limit:
        assert (margin(term, {"x": value}) > 0) == (not evaluate(term, {"x": value}))


@pytest.mark.parametrize(
    "axis",
    ["serve.batch in 3..900", "serve.batch in [64, 2, 8, 8]", "workload.cached in 0..0.9", "chip.power in 1 W .. 9 kW"],
)
def test_levels_and_positions_are_inverses(axis):
    (knob,) = space_of(f"vary {axis}").knobs
    levels = np.linspace(0, 1, 50)
    assert knob.level(knob.at_level(levels)) == pytest.approx(levels)
    assert knob.value(knob.at_level(levels))[[0, -1]].tolist() == [knob.axis.low, knob.axis.high]


def test_a_block_that_is_unset_has_no_knobs():
    """Five batches without the block, and five times four with it."""
    axes = "vary speculative in [none, guess]; vary speculative.lookahead in 1..4; vary serve.batch in 1..5"
    space = space_of(axes, "speculative guess : ngram { lookahead = 1, acceptance = 50 % }")
    every = Boxes.joined([Boxes.of(space, variant) for variant in range(len(space.variants))]).points(7)
    assert space.size == len(np.unique(np.vstack(list(every)), axis=0)) == 25


@given(st.lists(st.floats(-3, 3).map(lambda value: round(value, 2)), min_size=3, max_size=3))
def test_a_step_in_a_box_is_the_clipped_gradient(gradient):
    """With the identity as its Hessian, the quadratic program is the projection of -g on the box."""
    box = np.vstack([np.eye(3), -np.eye(3)])[None]
    step, _ = best_steps(np.eye(3)[None], np.array([gradient]), box, np.ones((1, 6)), np.zeros((1, 6)))
    assert step[0] == pytest.approx(np.clip(-np.array(gradient), -1, 1), abs=5e-3)


def test_steep_parallel_constraints_leave_a_step():
    """Both say that 10,000 d <= -1,000."""
    step, _ = best_steps(
        np.ones((1, 1, 1)), np.zeros((1, 1)), np.full((1, 2, 1), 1e4), np.full((1, 2), -1e3), np.zeros((1, 2))
    )
    assert step[0] == pytest.approx([-0.1])


def test_bfgs_meets_the_secant_equation_and_stays_positive_definite():
    """B s = y where the curvature is positive (Nocedal and Wright, equation 6.6)."""
    steps, changes = np.array([[1.0, 2.0], [1.0, 2.0]]), np.array([[3.0, 1.0], [-3.0, -1.0]])
    hessians = updated(np.tile(np.eye(2), (2, 1, 1)), steps, changes)
    assert hessians[0] @ steps[0] == pytest.approx(changes[0])
    assert (np.linalg.eigvalsh(hessians) > 0).all()


def test_the_smoothed_program_has_no_staircase():
    """80 layers over 3 stages put 27 on the fullest, and the smooth model 80 / 3: as `Rounding` relaxed does."""
    document = infer.loads(f"{DENSE}deployment it : base {{ shard.pipeline = 3 }}")._document
    points = Points(document.node(Point(document.find("it", "deployment"))))
    exact, relaxed = evaluator(points.structure), evaluator(points.structure, 1)
    row = exact.metadata.metrics.index("weight_memory")
    whole, smooth, expected = (program(points.numbers())[row, 0] for program in (exact, smoothed(exact), relaxed))
    assert smooth == pytest.approx(expected)
    assert smooth < whole
