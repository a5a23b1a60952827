"""`infer explain`."""

from pathlib import Path

import click

from infer._cli import options, pictures
from infer._cli.output import format_for, refuse_to_replace_an_input, show, write

FORMATS = ("table", "json", "markdown", "html")


@click.command("explain")
@options.spec
@click.argument("name")
@options.form(FORMATS)
@options.output
@pictures.folder
@pictures.form
@options.settings
@options.method
def command(
    path: Path,
    name: str,
    form: str | None,
    output: Path | None,
    plots: Path | None,
    plot_format: str | None,
    settings: tuple[str, ...],
    method: str,
) -> None:
    """Show where time and memory go, and what would change them.

    NAME is a deployment, a fleet, or a search with one result. A deployment that does not fit gets its reason and its
    memory. A fleet gets its bill, its day, and what more of each limit is worth.
    """
    import attrs

    from infer._render import as_json, report
    from infer._render.explanations import sections

    form = format_for(form, output, FORMATS)
    refuse_to_replace_an_input(output, path)
    pictures.check(output, plots, plot_format)
    with options.loaded(path, settings) as spec:
        explanation = spec.explain(name, method=method)
        page = pictures.page(report.of_explanation(explanation), path, settings) if form == "html" else []
    if form == "json":
        write([as_json.document(**attrs.asdict(explanation))], output)
    elif form == "html":
        write(page, output)
    else:
        show(sections(explanation), form, output)
    if plots:
        pictures.save(report.of_explanation(explanation), plots, plot_format)
