"""Arguments and options that several commands take."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from infer._api.spec import Spec


@contextlib.contextmanager
def loaded(path: Path, settings: Sequence[str]) -> "Iterator[Spec]":
    """The spec that the arguments name, with a progress bar until the block ends."""
    from infer._api.spec import checked, read_source
    from infer._render import progress

    with progress.shown() as on_progress:
        yield checked(read_source(path), settings, progress=on_progress)


def form(formats: Sequence[str]) -> Callable[[Any], Any]:
    described = "By default it follows -o's suffix, or is table."
    return click.option("--format", "form", type=click.Choice(formats), help=described)


def destination(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Check an output path up front, so that a typo does not cost a long evaluation."""
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}")
    return None if path == Path("-") else path


spec = click.argument("path", metavar="SPEC", type=click.Path(path_type=Path))
settings = click.option(
    "--set", "settings", metavar="NAME=VALUE", multiple=True, help="Override a let or a field. Repeat it for several."
)
output = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="PATH",
    callback=destination,
    help="Write to this file, not to standard output.",
)
method = click.option(
    "--method",
    type=click.Choice(["auto", "gradient", "exhaustive", "local"]),
    default="auto",
    show_default=True,
    help="How searches run.",
)
