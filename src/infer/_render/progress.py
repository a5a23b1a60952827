"""Shows long work on standard error."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from infer.dsl.diagnostics import printable

if TYPE_CHECKING:
    from infer.compiler.questions.context import Progress

_FIRST_LINE, _LATER_LINES = 2.0, 15.0
"""Seconds until a line goes to a pipe or a log."""


def shown(first: str = "Reading the input") -> "contextlib.AbstractContextManager[Progress]":
    """Print results after its block has ended."""
    return _on_a_terminal(first) if sys.stderr.isatty() and not os.environ.get("INFER_QUIET") else in_lines(first)


@contextlib.contextmanager
def in_lines(first: str) -> "Iterator[Progress]":
    """On a terminal too, for work that is seldom long or that prints as it goes."""
    line, ended, stream = first, threading.Event(), sys.stderr

    def on_progress(task: str, done: int, total: int | None) -> None:
        nonlocal line
        line = f"{task}: {done / total:.0%}" if total else task

    def report() -> None:
        delay = _FIRST_LINE
        while not os.environ.get("INFER_QUIET") and not ended.wait(delay):
            with contextlib.suppress(OSError):
                print(f"infer: {printable(line)} ...", file=stream, flush=True)
            delay = _LATER_LINES

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield on_progress
    finally:
        ended.set()
        reporter.join()


@contextlib.contextmanager
def _on_a_terminal(first: str) -> "Iterator[Progress]":
    """One line, which is gone once the block ends."""
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )

    def on_progress(task: str, done: int, total: int | None) -> None:
        if not display.live.is_started:
            return
        if [current.description for current in display.tasks] != [printable(task)]:
            for finished in display.task_ids:
                display.remove_task(finished)
            display.add_task(printable(task), total=total)
        display.update(display.task_ids[0], completed=done, total=total)

    with display:
        on_progress(first, 0, None)
        yield on_progress
