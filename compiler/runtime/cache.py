"""Compiled programs, kept on disk so that a later run neither traces nor compiles them.

A missing, read-only, corrupt or shared cache costs only time.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib.version
from jax.experimental import serialize_executable

from infer.dsl.files import cache_folder, write_atomically

MAX_ENTRIES = 400
_CORE = ("ir", "lowering", "economics", "metrics", "serving", "runtime")
_STARTED = time.time()


def folder() -> Path:
    return cache_folder() / "programs"


def compiled(key: str, sources: Sequence[object], make: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    """What `make` gives: a compiled JAX function and picklable facts about it.

    `sources` are the classes and functions, beyond the core, whose code went into it.
    """
    code = [_code_of(module) for module in sorted({"infer.compiler.ir", *(source.__module__ for source in sources)})]
    # A class that a function made may differ from another of its name.
    if None in code or any(isinstance(source, type) and "<locals>" in source.__qualname__ for source in sources):
        return make()
    path = folder() / hashlib.sha256(repr((key, code, _machine())).encode()).hexdigest()[:40]
    with contextlib.suppress(Exception):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            (program, ins, outs), facts = pickle.loads(zlib.decompress(stored[32:]))
            with contextlib.suppress(OSError):
                path.touch()
            devices = jax.devices()[:1]
            return serialize_executable.deserialize_and_load(program, ins, outs, execution_devices=devices), facts
    function, facts = make()
    with contextlib.suppress(Exception):
        body = zlib.compress(pickle.dumps((serialize_executable.serialize(function), facts)), 1)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(body).digest() + body)
        for stale in sorted(path.parent.iterdir(), key=lambda entry: -entry.stat().st_mtime)[MAX_ENTRIES:]:
            stale.unlink()
    return function, facts


@functools.cache
def _machine() -> str:
    """Machine code suits only the processor and the JAX that made it, and a home folder may be shared."""
    features = platform.processor()
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), features)
    device = jax.devices()[0]
    runtime = (jax.__version__, jaxlib.version.__version__, sys.version, os.environ.get("XLA_FLAGS"))
    return repr((runtime, device.platform, device.device_kind, platform.machine(), features))


def _code_of(module: str) -> str | None:
    """A digest of the package that holds a module. None where its files may not be the code that runs."""
    parts = module.split(".")
    if parts[:2] == ["infer", "compiler"]:
        root = Path(__file__).parent.parent
        return _own_digest(*(root / stage for stage in dict.fromkeys((*_CORE, *parts[2:3]))))
    package = sys.modules.get(".".join(parts[: 3 if parts[0] == "infer" else 1]))
    file = getattr(package, "__file__", None)
    if file is None or module == "__main__":
        return None
    digest = _own_digest if parts[0] == "infer" else _digest  # A plugin's author may edit and reload it.
    return digest(Path(file).parent if Path(file).name == "__init__.py" else Path(file))


def _digest(*roots: Path) -> str | None:
    digest = hashlib.sha256()
    for root in roots:
        for file in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            with contextlib.suppress(OSError):
                digest.update(file.read_bytes())
                if _STARTED < file.stat().st_mtime <= time.time():
                    return None
    return digest.hexdigest()


_own_digest = functools.cache(_digest)
