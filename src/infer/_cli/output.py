"""Where a command's results go, and in which format."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from infer._render.github import inert
from infer.dsl.diagnostics import error
from infer.dsl.files import replacing
from infer.dsl.text.source import UnreadableError, read_text

if TYPE_CHECKING:
    from infer._render.sections import Section

_SUFFIXES = {
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    # No command writes these, and a text table under such a name would only fail later.
    **{f".{form}": form for form in ("xlsx", "xls", "ods", "tsv", "parquet", "pdf", "yaml", "yml")},
}
_PAGE_WIDTH = 120
_CONFIGS = ("config.json", "hf_quant_config.json", "params.json")
_CONFIG_KEY = re.compile(r'"model_type"\s*:')


def format_for(stated: str | None, path: Path | None, offered: Sequence[str]) -> str:
    """The stated format, else the one that the file's suffix suggests, else the first offered."""
    suggested = _SUFFIXES.get(path.suffix.lower()) if path else None
    if stated is None and suggested is not None and suggested not in offered:
        raise error(f"this command writes no {suggested}", help=f"give `--format` one of {', '.join(offered)}")
    return stated or suggested or offered[0]


def is_screen(path: Path | None) -> bool:
    return path is None and sys.stdout.isatty()


def drawn(sections: "Iterable[Section]", form: str = "table", path: Path | None = None) -> Iterator[str]:
    """As `markdown`, or as a `table` that suits where it goes."""
    if form == "markdown":
        from infer._render import markdown

        return markdown.drawn(sections)
    from infer._render import terminal

    width = _PAGE_WIDTH if path else shutil.get_terminal_size((_PAGE_WIDTH, 0)).columns
    return terminal.drawn(sections, width, coloured=is_screen(path))


def show(sections: "Iterable[Section]", form: str = "table", path: Path | None = None) -> None:
    write(drawn(sections, form, path), path)


def write(pieces: Iterable[str | bytes], path: Path | None = None) -> None:
    """In UTF-8, to standard output or to a file that appears only once it is whole."""
    try:
        sys.stdout.flush()
        with replacing(path) if path else contextlib.nullcontext(sys.stdout.buffer) as stream:
            for piece in pieces if path else map(_for_a_log, pieces):
                stream.write(piece.encode(errors="replace") if isinstance(piece, str) else piece)
            stream.flush()
    except BrokenPipeError:
        discard_output()


def _for_a_log(piece: str | bytes) -> str:
    return inert(piece if isinstance(piece, str) else piece.decode())


class InertStream:
    """A text stream through which no command reaches a CI runner."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(inert(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def discard_output() -> None:
    """Send output to the null device after a broken pipe, so that Python's flush at exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def refuse_to_replace_an_input(path: Path | None, *inputs: Path | None) -> None:
    """Refuse an output path that is one of `inputs`, or any spec or model config, which an input may read."""
    if path is None or not path.is_file():
        return
    if path.suffix == ".infer":
        what = "a spec"
    elif is_a_config(path):
        what = "a model's config"
    elif any(source and source.exists() and path.samefile(source) for source in inputs):
        what = "an input of this command"
    else:
        return
    raise error(f"{path} is {what}, and the results would replace it", help="give `-o` another name")


def is_a_config(path: Path) -> bool:
    try:
        return path.is_file() and (path.name in _CONFIGS or _CONFIG_KEY.search(read_text(path)) is not None)
    except UnreadableError:
        return False
