"""`infer calibrate`."""

from pathlib import Path
from typing import Any

import click

from infer._cli.output import show, write
from infer.dsl.diagnostics import error, printable
from infer.dsl.text.source import UnreadableError, read_text

_PATH = click.Path(path_type=Path)
_MARK = "# Written by `infer calibrate"


@click.command("calibrate")
@click.argument("files", metavar="RUNS...", nargs=-1, required=True, type=_PATH)
@click.option("-o", "--output", type=_PATH, default="calibrated.infer", show_default=True, help="The spec to write.")
@click.option("--spec", type=_PATH, help="A spec that declares the runs' own chips, engines or models.")
@click.option("--base", metavar="NAME", help="The deployment in --spec that fills in what the files do not say.")
@click.option("--configs", type=_PATH, multiple=True, help="A folder of the files in a `config` column. Repeat it.")
@click.option(
    "--leave-out",
    type=click.Choice(["run", "series", "model", "chip"]),
    multiple=True,
    default=["run"],
    show_default=True,
    help="What to leave out of the fit in turn, to check it. Repeat it for several.",
)
@click.option("--families", is_flag=True, help="Fit the catalogue's own families afresh, as for a release.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "markdown"]),
    default="table",
    help="The format of the report.",
)
def command(output: Path, form: str, **arguments: Any) -> None:
    """Fit chips and engines to measured runs.

    RUNS are CSV tables, or the result files of vllm bench serve, SGLang's bench_serving, AIPerf or GuideLLM.
    """
    import attrs

    from infer._api.calibration import calibrated
    from infer._render import as_json, calibrations, progress

    _refuse_to_overwrite(output)
    with progress.shown() as on_progress:
        calibration = calibrated(**arguments, progress=on_progress)
    write([calibration.text], output)
    for warning in calibration.warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
    if form == "json":
        report = attrs.asdict(calibration, filter=lambda field, _: field.name != "text", value_serializer=_strict)
        write([as_json.document(**report)])
    else:
        show(calibrations.sections(calibration), form)
    click.echo(printable(f"Wrote {output}. Import it in a spec to use it."), err=True)


def _refuse_to_overwrite(output: Path) -> None:
    if not output.parent.is_dir():
        raise error(f"cannot write {output}: there is no such folder")
    try:
        is_ours = not output.is_file() or read_text(output).startswith(_MARK) or not output.stat().st_size
    except UnreadableError:
        is_ours = False
    if not is_ours or output.is_dir():
        raise error(f"{output} is not an earlier calibration, and would be replaced", help="give `-o` another name")


def _strict(owner: object, field: object, value: object) -> object:
    return None if value == float("inf") else value
