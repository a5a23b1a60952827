"""What `engine.ideal` takes away. Only the core calls this, so no layer, chip, policy or technique has to."""

from infer.compiler.ir.engine import Engine
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number


def unless_ideal(engine: Engine, real: Number, bound: Number = 0.0) -> Number:
    """An ideal engine has no fixed costs, no communication, no pipeline bubbles and no straggling ranks."""
    return jnp.where(engine.ideal > 0, bound, real)
