"""What the commands that draw pictures share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infer._cli import options
from infer._render import progress
from infer.dsl.diagnostics import printable

if TYPE_CHECKING:
    from infer._render.report import Report

folder = click.option(
    "--plots",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    # Unlike a file, a folder may be called `-`.
    callback=lambda context, option, path: options.destination(context, option, path) or path,
    help="Also write each picture to a file in this folder.",
)
form = click.option("--plot-format", type=click.Choice(["svg", "png"]), help="The pictures' format, by default svg.")


def check(output: Path | None, plots: Path | None, plot_format: str | None) -> None:
    if plot_format and plots is None:
        raise click.UsageError("--plot-format needs --plots DIR")
    if output and output.suffix.lower() in (".svg", ".png"):
        raise click.UsageError("-o writes no picture: use --plots DIR for files of pictures, or -o page.html")


def page(report: "Report", spec: Path, settings: Sequence[str]) -> list[str]:
    from infer._render.html import page

    return [page.page(report, spec.name, settings)]


def save(report: "Report", plots: Path, plot_format: str | None) -> None:
    with progress.shown("Drawing the pictures"):
        from infer._render.pictures import files

        files.save(report.charts, plots, plot_format or "svg")
    for remark in report.omissions if report.charts else ["there is nothing to draw"]:
        click.echo(printable(f"warning: {remark}"), err=True)
