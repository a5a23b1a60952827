"""`jax` and `jax.numpy`, imported on first use. Checking a spec, or running a cached program, never waits for them."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["jax", "jnp", "register_tree"]

_unregistered: list[type] = []


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # Tools that inspect a module's names ask for these.
            raise AttributeError(attribute)
        module = importlib.import_module(self._name)
        _register_trees()
        setattr(self, attribute, getattr(module, attribute))
        return getattr(module, attribute)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
else:
    jax, jnp = _Module("jax"), _Module("jax.numpy")


def register_tree(cls: type) -> None:
    """Makes an attrs class a pytree, now or as soon as JAX is loaded."""
    _unregistered.append(cls)
    if "jax" in sys.modules:
        _register_trees()


def _register_trees() -> None:
    while _unregistered:
        cls = _unregistered.pop()
        names = [field.name for field in attrs.fields(cls)]
        importlib.import_module("jax").tree_util.register_dataclass(cls, names, [])
