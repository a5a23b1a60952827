"""`infer fmt`."""

import codecs
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from infer._render import progress
from infer.dsl.diagnostics import SpecError, error, printable
from infer.dsl.files import write_atomically
from infer.dsl.text.source import MAX_FILE_BYTES, SUFFIX, Source

_STANDARD_INPUT = "-"


@click.command("fmt")
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True))
@click.option("--check", is_flag=True, help="Change nothing. Exit with 1 if a file is not in the canonical style.")
def command(paths: tuple[str, ...], check: bool) -> None:
    """Rewrite specs in the canonical style.

    PATHS are files, folders of .infer files, or - to filter standard input.
    """
    status = 0
    with progress.in_lines("Formatting"):
        for path in dict.fromkeys(_files(paths)):
            try:
                if _format(path, check) and check:
                    status = max(status, 1)
            except SpecError as failure:
                click.echo(str(failure), err=True)
                status = 2
    raise click.exceptions.Exit(status)


def _files(paths: Iterable[str]) -> Iterator[Path | None]:
    """None stands for standard input."""
    for path in paths:
        if path == _STANDARD_INPUT:
            yield None
        elif Path(path).is_dir():
            yield from _specs_under(Path(path))
        else:
            yield Path(path)


def _specs_under(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if _is_the_users(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".infer") and name[0] != ".")


def _is_the_users(folder: Path) -> bool:
    return not folder.name.startswith(".") and folder.name not in ("node_modules", "site-packages")


def _format(path: Path | None, check: bool) -> bool:
    """Whether the text was not in the canonical style."""
    name = str(path or "<stdin>")
    if path and path.suffix == SUFFIX and not _is_a_spec(path):
        raise error(f"cannot format {name}: it is a pipe, a device or a link to another kind of file")
    try:
        with click.open_file(str(path.absolute()) if path else _STANDARD_INPUT, "rb") as stream:
            before: bytes = stream.read(MAX_FILE_BYTES + 1)
        after = _reformatted(name, before)
        if path is None and not check:
            click.echo(after, nl=False)
        elif after != before:
            if path and not check:
                _replace(path, after)
            click.echo(printable(f"{'Would reformat' if check else 'Reformatted'} {name}"), err=True)
    except BrokenPipeError:
        raise
    except OSError as failure:
        raise error(f"cannot format {name}: {str(failure.strerror).lower()}") from None
    return after != before


def _is_a_spec(path: Path) -> bool:
    """A checkout can hold a link to any file. One that is missing fails when it is opened."""
    return not os.path.exists(path) or (path.is_file() and path.resolve().suffix == SUFFIX)  # noqa: PTH110 (never raises)


def _replace(path: Path, content: bytes) -> None:
    if not path.is_file():
        raise error(f"cannot format {path}: it is not a regular file", help="pipe it to `infer fmt -`")
    if not os.access(path, os.W_OK):
        raise error(f"cannot format {path}: it is read-only")
    write_atomically(path, content)


def _reformatted(name: str, data: bytes) -> bytes:
    """In the file's own encoding, and with the line end of its first line."""
    from infer.dsl.text.formatter import formatted

    if len(data) > MAX_FILE_BYTES:
        raise error(f"cannot format {name}: it is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as failure:
        line = data[: failure.start].count(b"\n") + 1
        problem = f"line {line} is not valid {encoding.removesuffix('-sig').upper()}"
        raise error(f"cannot format {name}: {problem}", help="save the file as UTF-8") from None
    if "\0" in text:
        raise error(f"cannot format {name}: it holds binary data, not text", help="save the file as UTF-8")
    first_line, has_end, _ = text.partition("\n")
    result = formatted(Source(name, text)).replace("\n", "\r\n" if has_end and first_line.endswith("\r") else "\n")
    if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return f"\ufeff{result}".encode(f"{encoding}-be")
    return result.encode(encoding)
