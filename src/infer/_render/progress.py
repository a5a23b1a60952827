"""Shows long work on standard error, where that is a terminal."""

import contextlib
import sys
from collections.abc import Iterator

from infer.compiler.questions.context import Progress, silent
from infer.dsl.diagnostics import printable


@contextlib.contextmanager
def shown() -> Iterator[Progress]:
    """One line, which is gone once the block ends. Print results after that."""
    if not sys.stderr.isatty():
        yield silent
        return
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
        yield on_progress
