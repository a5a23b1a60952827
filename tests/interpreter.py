"""Runs what JAX itself traces and differentiates in NumPy, at either precision, since XLA takes seconds to compile it.

Every array has one more axis than JAX knows of, at the end: the points, or 1 where they all agree.
"""

import functools
import itertools

import jax
import jax.extend
import numpy as np

import infer
from infer._api.spec import registry
from infer.compiler.runtime.batched import _one_traceback
from infer.compiler.runtime.evaluated import Points, evaluate_all
from infer.compiler.runtime.programs import trace

NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative", "max": "maximum", "min": "minimum"}
NAMES |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
NAMES |= {"and": "bitwise_and", "or": "bitwise_or", "not": "invert", "pow": "power", "add_any": "add"}
NAMES |= {name: name for name in ("add", "abs", "ceil", "floor", "sqrt", "square", "exp", "expm1", "log", "log1p")}
NAMES |= {"is_finite": "isfinite", "round": "rint"}
NAMES |= dict.fromkeys(("convert_element_type", "stop_gradient"), "asarray")
ELEMENTWISE = {name: getattr(np, function) for name, function in NAMES.items()}


def interpreted(text, name="it"):
    """The metrics of a deployment, as `compile` gives them."""
    return evaluated(points_of(text, name)).metrics(registry().language.schema.metrics.values())


def points_of(text, name="it", inputs=None):
    spec = infer.loads(text)
    document, inputs = spec._document, {path: np.asarray(values, float) for path, values in (inputs or {}).items()}
    node = document.node(document.with_inputs(spec._context().point(name), inputs))
    return Points(node, inputs, max(map(len, inputs.values()), default=1))


def evaluated(points):
    return evaluate_all([points])[0]


def sloped(points, precision=np.float64):
    """The rows of `evaluated`, and JAX's slope of each as all numbers grow: one bad partial derivative spoils it."""
    numbers = points.numbers()
    direction = np.where(numbers == 0, 1e-3, numbers)
    return np.split(_matrix(_with_slopes(points.structure), [*numbers, *direction], precision), 2)


@functools.cache
def _with_slopes(shape):
    """By plain JAX, without the shortcuts that a tape's trace takes."""

    def formulas(*numbers):
        return [jax.numpy.asarray(row, float) for row in trace(shape, numbers)[0]]

    with jax.enable_x64(True), _one_traceback():
        rows = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(formulas)(*np.ones(shape.size)))
        return jax.make_jaxpr(functools.partial(jax.jvp, rows))(*[tuple(np.ones(shape.size))] * 2)


def _matrix(program, numbers, precision):
    with jax.enable_x64(True), np.errstate(all="ignore"):
        rows = _run(program, [row.astype(precision) for row in numbers], precision)
    return np.stack([np.broadcast_to(row, numbers[0].shape) for row in rows]).astype(float)


def _run(closed, arguments, precision):
    def typed(value, variable):
        return np.asarray(value, precision if variable.aval.dtype.kind == "f" else variable.aval.dtype)

    def read(variable):
        return typed(variable.val, variable)[..., None] if hasattr(variable, "val") else known[variable]

    program = closed.jaxpr
    known = {name: typed(value, name)[..., None] for name, value in zip(program.constvars, closed.consts, strict=True)}
    known |= zip(program.invars, arguments, strict=True)
    for equation in program.eqns:
        results = _apply(equation, [read(variable) for variable in equation.invars], precision)
        known |= ((name, typed(value, name)) for name, value in zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in program.outvars]


def _apply(equation, values, precision):
    name, options = equation.primitive.name, equation.params
    if name in ELEMENTWISE:
        return [ELEMENTWISE[name](*values)]
    if name in RULES:
        return [RULES[name](*values, **options)]
    if name in ("jit", "custom_jvp_call"):
        return _run(options.get("jaxpr") or options["call_jaxpr"], values, precision)
    if name == "cond":
        branches = [_run(branch, values[1:], precision) for branch in options["branches"]]
        return [np.where(values[0], yes, no) for no, yes in zip(*branches, strict=True)]
    if name == "unstack":
        return list(np.moveaxis(values[0], options["axis"], 0))
    return _scan(options, values, equation.outvars, precision) if name == "scan" else _by_jax(equation, values)


def _broadcast(value, *, shape, broadcast_dimensions, **_):
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(value, new), (*shape, value.shape[-1]))


def _slice(value, *, start_indices, limit_indices, strides):
    return value[tuple(map(slice, start_indices, limit_indices, strides or itertools.repeat(1)))]


def _alike(values):
    count = max((value.shape[-1] for value in values), default=1)
    return [np.broadcast_to(value, (*value.shape[:-1], count)) for value in values]


RULES = {
    "argmax": lambda value, axes, **_: value.argmax(axes[0]),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *values, dimension: np.concatenate(_alike(values), dimension),
    "integer_pow": lambda value, y: value**y if y >= 0 else 1 / value**-y,
    "reduce_sum": lambda value, axes, **_: value.sum(tuple(axes)),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
    "slice": _slice,
    "squeeze": lambda value, dimensions: value.squeeze(dimensions),
    "stack": lambda *values, axis: np.stack(_alike(values), axis),
    "transpose": lambda value, permutation: value.transpose(*permutation, -1),
}


def _scan(options, values, results, precision):
    """What is stacked has an axis more outside the body than in it."""
    body = options["jaxpr"]
    whole = sum(value.ndim - 1 == inner.ndim for value, inner in zip(values, body.in_avals, strict=True))
    carried = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(results, body.out_avals, strict=True))
    fixed, carry, rounds = values[: whole - carried], values[whole - carried : whole], []
    assert not options["reverse"]
    for index in range(options["length"]):
        found = _run(body, [*fixed, *carry, *(value[index] for value in values[whole:])], precision)
        carry = found[:carried]
        rounds.append(found[carried:])
    return [*carry, *(np.stack(np.broadcast_arrays(*each)) for each in zip(*rounds, strict=True))]


def _by_jax(equation, values):
    """For the few other operations, each of which compiles a kernel."""
    values = [value.astype(known.aval.dtype) for value, known in zip(_alike(values), equation.invars, strict=True)]
    bind = functools.partial(equation.primitive.bind, **equation.params)
    found = jax.vmap(bind, -1, -1, axis_size=values[0].shape[-1] if values else 1)(*values)
    return found if equation.primitive.multiple_results else [found]
