"""The `infer` command as a process of its own."""

import gc
import os
import sys

from infer._symlinks import NoSymlinksError


def start() -> None:
    # Imports make many objects that live to the end, and looking through them for garbage would slow a short run.
    gc.set_threshold(1_000_000, 20, 20)
    # CUDA's JAX would take three quarters of a GPU's memory, where a sweep needs some megabytes.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        from infer._cli import main
        from infer.compiler.runtime.stack import with_room

        with_room(lambda: main(prog_name="infer"))
    except NoSymlinksError as failure:
        print(f"error: {failure}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()


if __name__ == "__main__":
    start()
