"""`infer check`."""

from pathlib import Path

import click

from infer._cli import options
from infer._render import progress
from infer.dsl.diagnostics import Diagnostic, SpecError


@click.command("check")
@click.argument("paths", metavar="SPEC...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "github"]),
    default="text",
    show_default=True,
    help="github writes annotations for GitHub Actions to standard output.",
)
@options.settings
def command(paths: tuple[Path, ...], form: str, settings: tuple[str, ...]) -> None:
    """Validate specs without evaluating them.

    It prints nothing where all is well. The exit status is 2 when any spec is wrong.
    """
    from infer._api.spec import checked, read_source
    from infer._render.github import annotation

    # Files that import the same wrong file report it once.
    found: dict[str, tuple[Diagnostic, Path]] = {}
    with progress.in_lines("Checking") as on_progress:
        for path in paths:
            on_progress(f"Checking {path}", 0, None)
            try:
                checked(read_source(path), settings)
            except SpecError as failure:
                found |= {diagnostic.render(): (diagnostic, path) for diagnostic in failure.diagnostics}
    if found and form == "github":
        click.echo("\n".join(annotation(diagnostic, str(path)) for diagnostic, path in found.values()))
        raise click.exceptions.Exit(2)
    if found:
        raise SpecError(*(diagnostic for diagnostic, _ in found.values()))
