"""`infer compile`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infer._cli import options, pictures
from infer._cli.output import drawn, format_for, is_screen, refuse_to_replace_an_input, write
from infer.dsl.diagnostics import printable

if TYPE_CHECKING:
    from infer.compiler.questions.results import Results

FORMATS = ("table", "json", "csv", "markdown", "html")
ROWS_ON_SCREEN = 200


@click.command("compile")
@options.spec
@options.form(FORMATS)
@options.output
@pictures.folder
@pictures.form
@click.option("--only", metavar="NAME", multiple=True, help="Evaluate only this deployment, fleet, table or search.")
@options.settings
@options.method
def command(
    path: Path,
    form: str | None,
    output: Path | None,
    plots: Path | None,
    plot_format: str | None,
    only: tuple[str, ...],
    settings: tuple[str, ...],
    method: str,
) -> None:
    """Evaluate a spec's deployments, fleets, searches, tables and assertions.

    The exit status is 0 when done, even where some points do not fit; 1 when an assertion failed or a search found
    nothing; and 2 when the spec or the call is wrong.
    """

    form = format_for(form, output, FORMATS)
    refuse_to_replace_an_input(output, path)
    pictures.check(output, plots, plot_format)
    with options.loaded(path, settings) as spec:
        results = spec.compile(only=only, method=method)
        if form == "html" or plots:
            from infer._render import report

            illustrated = report.of_results(results)
        pieces = pictures.page(illustrated, path, settings) if form == "html" else _rendered(results, form, output)
        if not is_screen(output):
            write(pieces, output)
    if is_screen(output):
        write(pieces)
    if plots:
        pictures.save(illustrated, plots, plot_format)
    for remark in _remarks(results, form, output):
        click.echo(printable(remark), err=True)
    raise click.exceptions.Exit(0 if results.ok else 1)


def _rendered(results: "Results", form: str, output: Path | None) -> Iterable[str | bytes]:
    from infer._render import as_csv, as_json
    from infer._render.results import sections

    if form == "json":
        return as_json.written(results)
    if form == "csv":
        return as_csv.written(results)
    if form == "table" and is_screen(output):
        return list(drawn(sections(results, ROWS_ON_SCREEN)))
    return drawn(sections(results), form, output)


def _remarks(results: "Results", form: str, output: Path | None) -> Iterator[str]:
    """Warnings and failures for standard error, where the output format or file would hide them."""
    from infer._render.results import verdicts

    if not (results.deployments or results.fleets or results.tables or results.searches or results.asserts):
        yield "warning: this file has no deployment, table, search or assertion of its own"
    if form == "csv":
        yield from (f"note: {note}" for note in results.notes)
    if form in ("table", "markdown") and output is None:
        return
    yield from (f"the search `{name}` found nothing: {s.why}" for name, s in results.searches.items() if not s.points)
    if not all(assertion.holds for assertion in results.asserts):
        yield from (line.text for line in verdicts(results))
