"""`infer diff`."""

from pathlib import Path
from typing import Any

import click

from infer._cli import options
from infer._cli.output import format_for, refuse_to_replace_an_input, show, write
from infer._render import progress

FORMATS = ("table", "markdown", "json")


@click.command("diff")
@click.argument("before", type=click.Path(path_type=Path))
@click.argument("after", type=click.Path(path_type=Path), required=False)
@click.option("--revision", metavar="REV", help="Compare one file with what it was at this git revision.")
@click.option(
    "--tolerance",
    metavar="[METRIC=]N%",
    multiple=True,
    help="Exit with 1 past it: 5% for every metric, cost=2% for one, cost=+2% for a rise only. Repeat it for several.",
)
@options.form(FORMATS)
@options.output
@click.option("--only", metavar="NAME", multiple=True, help="Compare only this deployment, table or search.")
@options.method
def command(before: Path, after: Path | None, form: str | None, output: Path | None, **arguments: Any) -> None:
    """Show which fields changed, and what that did to each metric.

    BEFORE and AFTER are specs, or results that `infer compile --format json` saved. With --revision, give one file.
    """
    from infer._api.diff.comparison import diff
    from infer._render.diff import document, sections

    form = format_for(form, output, FORMATS)
    refuse_to_replace_an_input(output, before, after)
    with progress.shown("Evaluating both sides"):
        found = diff(before, after, **arguments)
    if form == "json":
        write([document(found)], output)
    else:
        show(sections(found, bool(arguments["tolerance"])), form, output)
    if not found.ok and (output or form == "json"):
        click.echo(f"Changes past the tolerance: {len(found.exceeded):,}.", err=True)
    raise click.exceptions.Exit(0 if found.ok else 1)
