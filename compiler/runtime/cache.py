"""Traced programs, kept on disk so that a later run need not trace them, or even import JAX.

A missing, read-only, corrupt or shared cache costs only time.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from infer.dsl import fields, schema
from infer.dsl.files import cache_entry, cache_folder, discard, write_atomically

MAX_ENTRIES = 1000
_CORE = ("ir", "lowering", "economics", "metrics", "serving", "runtime")
_STARTED = time.time()


def folder() -> Path:
    return cache_folder() / "programs"


def cached(key: str, sources: Sequence[object], make: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    """What `make` gives: a tape and its metadata. What cannot be pickled is made each time.

    `sources` are the classes and functions, beyond the core, whose code went into it.
    """
    code = [_code_of(module) for module in sorted({"infer.compiler.ir", *(source.__module__ for source in sources)})]
    if None in code or not all(_is_named(source) for source in sources if isinstance(source, type)):
        return make()
    path = folder() / hashlib.sha256(repr((key, code)).encode()).hexdigest()[:40]
    with contextlib.suppress(Exception):
        stored = cache_entry(path)
        if _checksum(path, stored[32:]) == stored[:32]:
            tape, metadata = pickle.loads(zlib.decompress(stored[32:]))
            with contextlib.suppress(OSError):
                path.touch()
            return tape, metadata
    tape, metadata = make()
    with contextlib.suppress(Exception):
        body = zlib.compress(pickle.dumps((tape, metadata)), 1)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        discard(path)
        write_atomically(path, _checksum(path, body) + body)
        for stale in sorted(path.parent.iterdir(), key=lambda entry: -entry.lstat().st_mtime)[MAX_ENTRIES:]:
            discard(stale)
    return tape, metadata


def _checksum(path: Path, body: bytes) -> bytes:
    """It covers the name, so that another formula's entry is not run in this one's place."""
    return hashlib.sha256(path.name.encode() + body).digest()


def _is_named(kind: type) -> bool:
    """A key holds only a class's name, and a function or a loop may make several classes of one name."""
    return getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind


def _code_of(module: str) -> str | None:
    """A digest of the package that holds a module. None where its files may not be the code that runs."""
    parts = module.split(".")
    if parts[:2] == ["infer", "compiler"]:
        root = Path(__file__).parent.parent
        stages = (root / stage for stage in dict.fromkeys((*_CORE, *parts[2:3])))
        return _own_digest(*stages, Path(fields.__file__), Path(schema.__file__))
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
