"""Atomic file writes, and the location of the on-disk cache."""

import contextlib
import hashlib
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A temporary file that is renamed to `path` on success. A device or a pipe is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
    try:
        with _removed_on_signal(temporary):
            with temporary.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except OSError as failure:
        if failure.filename == str(temporary):
            failure.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def _removed_on_signal(path: Path) -> Iterator[None]:
    """SIGTERM and SIGHUP end a process without unwinding its stack. A program's own handlers are left alone."""

    def remove_and_end(number: int, _: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with contextlib.ExitStack() as handlers:
        for number in signal.Signals if threading.current_thread() is threading.main_thread() else ():
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                handlers.callback(signal.signal, number, signal.signal(number, remove_and_end))
        yield


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def checksummed(path: Path) -> Iterator[Path]:
    """A cache file that a library reads and writes. It is removed first unless it is as the library last left it."""
    record = path.with_suffix(".sha256")

    def digest() -> bytes:
        return hashlib.sha256(cache_entry(path)).digest()

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if digest() != (recorded := cache_entry(record)):
        discard(path)
    yield path
    if (left := digest()) != recorded:
        discard(record)
        write_atomically(record, left)


def cache_entry(path: Path) -> bytes:
    """Empty for one that is missing, cannot be read, or is no regular file: a pipe would wait for ever."""
    with contextlib.suppress(OSError):
        return path.read_bytes() if path.is_file() else b""
    return b""


def discard(path: Path) -> None:
    """Makes room for a cache entry. Writing over a bad one would keep its mode, or go where its link leads."""
    if path.is_dir() and not path.is_symlink():
        path.rmdir()  # One that holds files is someone else's.
    path.unlink(missing_ok=True)


def cache_folder() -> Path:
    return Path(os.environ.get("INFER_CACHE") or platformdirs.user_cache_dir("infer"))
