"""A tape computes what JAX does. Expected values are JAX's own, or by hand."""

import subprocess
import sys

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interpreter import points_of
from jax.scipy.special import ndtr

import infer
from infer.compiler.runtime import xla
from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.bounds import Bounds
from infer.compiler.runtime.opcodes import OPCODES
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import Structure
from infer.compiler.runtime.tape import Tape
from infer.compiler.runtime.value_recorder import ValueRecorder
from infer.plugin import solve
from support import DENSE, ROOT


def arrays(x, y):
    table = jnp.stack([x, y, x * y]) ** jnp.arange(1.0, 3.0)[:, None]
    parts = jnp.concatenate([jnp.cumsum(table.T.reshape(-1))[::-1][:2], table.max(axis=0)])
    return [
        parts.prod(),
        jnp.argmax(table[0]) * x,
        jax.nn.sigmoid(x - y) * jax.lax.erf(x) * jax.lax.erfc(y / 4) + ndtr(x - y),
        x**-3 + jnp.abs(-y) + jnp.round(y),
    ]


def control_flow(x, y):
    last, each = jax.lax.scan(lambda total, k: (total * k + x, total), y, jnp.arange(3.0), reverse=True)
    return [last, each[1], jax.lax.cond(x > y, lambda: jnp.log1p(x), lambda: jnp.expm1(y) / x)]


def sorts(x, y):
    found = []
    for size in (1, 2, 7, 16, 37):
        places = jnp.arange(1.0, size + 1)
        keys, others = jax.lax.sort(((places * x - 9.1 * y) ** 2, places * y), is_stable=False)
        found += [jnp.sum(keys * places), jnp.sum(others * places)]
    return found


def beyond_a_tape(x, y):
    return [jnp.sort(jnp.stack([x, y]))[0] * y, jax.lax.while_loop(lambda z: z < 9, lambda z: z * 2, x)]


def program_of(formula):
    return Program.of(Structure(None, (True, True)), lambda numbers: (formula(*numbers), None), [2], formula.__name__)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INFER_CACHE", str(tmp_path))


@pytest.mark.parametrize("formula", [arrays, control_flow, sorts, beyond_a_tape])
def test_values_and_derivatives(formula):
    points, program = np.array([[0.5, 2.0, 1.3], [1.5, 0.7, 3.5]]), program_of(formula)
    assert isinstance(program.tape, Tape) == (formula is not beyond_a_tape)
    with jax.enable_x64(True):
        both = jax.jacfwd(lambda point: (jnp.stack(formula(*point)),) * 2, has_aux=True)
        slopes, values = jax.jit(jax.vmap(both, -1, -1))(points)
    found = program.jacobian(points, range(len(values)), [0, 1])
    for ours, theirs in zip((program(points), *found), (values, values, slopes), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_tracing_leaves_jax_as_it_was_and_keeps_its_promotion():
    def mixed(x, y):
        doubled, _ = jax.lax.scan(lambda total, _: (total + x * y, None), 0.0, length=2)
        return [doubled + x * y, (x > 1) * 3 / 2 - y, jnp.sum(jnp.stack([x, y]) * jnp.stack([x, y])[:, None]), 1 - x]

    before = dict(vars(jax.core.Tracer))
    assert program_of(mixed)(np.array([[2.0], [5.0]]))[:, 0].tolist() == [30, -3.5, 49, -1]
    assert dict(vars(jax.core.Tracer)) == before


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")
def test_a_formula_may_switch_to_float32():
    def narrow(x, y):
        with jax.enable_x64(False):
            return [x * 0.5 + y]

    assert program_of(narrow)(np.array([[2.0], [5.0]])).tolist() == [[6]]


def test_a_root_has_the_derivative_of_the_root():
    def root(x, y):
        return [solve(lambda at: at**2 - x, 0.0, y, rounds=14)]

    values, slopes = program_of(root).jacobian(np.array([[4.0, 4.0], [3.0, 1.0]]), [0], [0, 1])
    assert values[0] == pytest.approx([2, 1])  # The second stops at the end of its range.
    assert slopes[0] == pytest.approx(np.array([[1 / (2 * 2), 0], [0, 1]]), abs=1e-9)


@given(st.lists(st.tuples(st.integers(1, 500), st.integers(1, 20_000)), min_size=2, max_size=5))
def test_a_point_gives_the_same_alone_and_among_others(settings):
    batches, inputs = zip(*settings, strict=True)
    points = points_of(DENSE, "base", {"serve.batch": batches, "workload.input": inputs})
    program = evaluator(points.structure)
    assert (program(points.rows())[:, :1] == program(points.numbers()[:, :1])).all()


@st.composite
def tapes(draw):
    """Of two inputs. Every slot is an output."""
    constants, instructions = (0.0, 1.0, -1.0, 0.5, 3.0), []
    numbers = list(range(2 + len(constants)))
    opcodes = "add sub mul div max max min min pow neg abs sqrt exp expm1 log log1p tanh ceil floor gt ge lt le eq ne"
    for opcode in draw(st.lists(st.sampled_from(opcodes.split()), min_size=10, max_size=30)):
        a, b, c, d = (draw(st.sampled_from(numbers[::-1])) for _ in range(4))
        is_test = opcode in ("gt", "ge", "lt", "le", "eq", "ne")
        instructions.append((opcode, (a, b)[: 2 if is_test else len(OPCODES[opcode].partials) or 1]))
        if is_test:
            instructions.append(("select_n", (1 + len(constants) + len(instructions), c, d)))
        numbers.append(1 + len(constants) + len(instructions))
    return Tape(2, constants, tuple(instructions), tuple(numbers))


@given(tapes())
def test_ranges_change_no_value_where_all_are_finite(tape):
    inputs = list(np.random.default_rng(0).choice([-7, -1, -0.3, 0, 0.5, 1, 2, 3, 40], (2, 200)))
    plain, short = (
        np.stack([np.broadcast_to(row, 200) for row in each.run(inputs)])
        for each in (tape, tape.specialized({}, ValueRecorder))
    )
    is_finite_so_far = np.logical_and.accumulate(np.isfinite(plain))
    np.testing.assert_allclose(short[is_finite_so_far], plain[is_finite_so_far], rtol=1e-9)


@given(tapes())
def test_bounds_hold_at_every_point_of_a_box(tape):
    random = np.random.default_rng(0)
    low, point, high = np.sort(random.choice([-800, -2, -1, -0.3, -0.0, 0, 0.5, 1, 2, 800], (3, 2, 300)), axis=0)
    with np.errstate(all="ignore"):
        boxes = map(Bounds.of, tape.run(list(map(Bounds.between, low, high))))
        for value, bounds in zip(tape.run(list(point)), boxes, strict=True):
            assert np.where(np.isnan(value), bounds.may_be_nan, (bounds.low <= value) & (value <= bounds.high)).all()


def test_ranges_drop_idle_guards_but_keep_a_nan_that_is_meant():
    def guarded(x, y):
        return [
            jnp.clip(x, 1.0, y) * jnp.maximum(1 + x * x, 0.0),
            jnp.where(x > 0, jnp.nan, y),
            jnp.where(x > 0, y, jnp.nan),
        ]

    tape = program_of(guarded).tape
    assert [opcode for opcode, _ in tape.specialized({1: 1.0}, ValueRecorder, [0]).instructions] == ["mul", "add"]
    np.testing.assert_array_equal(tape.specialized({1: 1.0}, ValueRecorder).run([np.float64(2), 1]), [5, np.nan, 1])


def test_xla_gives_a_large_table_what_numpy_does(monkeypatch):
    sweeps = "sweep serve.batch in 1..900, sweep shard.tensor in [1, 3, 8]"
    table = (
        infer.loads(f"{DENSE}table t of base {{ {sweeps}, show [tpot, cost, bound, fits, why] }}").compile().tables["t"]
    )
    expected = table.rows
    monkeypatch.setattr("infer.compiler.runtime.sweeps.WORTH_JITTING", 1)
    assert table.rows == [
        row | {name: pytest.approx(row[name], rel=1e-9) for name in ("tpot", "cost") if row[name]} for row in expected
    ]
    assert {row["fits"] for row in expected} == {True, False}


def test_the_longest_kernel_runs_in_linear_time():
    """Each difference reads the last two, so a kernel that computed an operand twice would never end."""
    count = xla._LONGEST_KERNEL - 1
    chain = Tape(2, (), tuple(("sub", (slot + 1, slot)) for slot in range(count)), (count + 1,))
    assert xla.can_be_jitted(chain)
    assert not xla.can_be_jitted(attrs.evolve(chain, constants=(1.0,)))
    inputs = [np.arange(3.0), np.full(3, 5.0)]
    np.testing.assert_array_equal(xla.Jitted(chain, [0, 1])(inputs, 3), chain.run(inputs))


def test_only_a_new_structure_imports_jax(tmp_path):
    script = """
import sys
from infer._cli import main
for arguments in sys.argv[1:]:
    main(arguments.split(), standalone_mode=False)
import infer._lsp.server
sys.exit("jax" in sys.modules)
"""

    def imports_jax(*commands):
        done = subprocess.run([sys.executable, "-c", script, *commands], cwd=ROOT, capture_output=True)
        assert b"Traceback" not in done.stderr
        return done.returncode

    spec, config = "specs/quickstart.infer", tmp_path / "config.json"
    sizes = '"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4'
    config.write_text(f'{{"model_type": "llama", "vocab_size": 100, {sizes}}}')
    evaluating = (f"compile {spec}", f"explain {spec} chat")
    assert imports_jax(*evaluating)
    assert not imports_jax(f"check {spec}", f"fmt --check {spec}", "list", "show vllm", f"import {config}", *evaluating)
