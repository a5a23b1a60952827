"""`infer calibrate`."""

import re
from pathlib import Path
from typing import Any

import click

from infer._cli.output import show, write
from infer.dsl.diagnostics import error, printable
from infer.dsl.text.source import UnreadableError, read_text

_PATH = click.Path(path_type=Path)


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

    earlier = _replaced(output)
    with progress.shown() as on_progress:
        calibration = calibrated(**arguments, progress=on_progress)
    write([calibration.text], output)
    lost = "" if arguments["families"] else ", ".join(sorted(_measured(earlier) - _measured(calibration.text)))
    advice = "next time, add `--spec` with that file, or with a spec that imports it"
    for warning in (*calibration.warnings, *[f"{output} no longer holds {lost}; {advice}"] * bool(lost)):
        click.echo(printable(f"warning: {warning}"), err=True)
    if form == "json":
        report = attrs.asdict(calibration, filter=lambda field, _: field.name != "text", value_serializer=_strict)
        write([as_json.document(**report)])
    else:
        show(calibrations.sections(calibration), form)
    instead = f", in place of any calibration in {arguments['spec']}" if arguments["spec"] not in (None, output) else ""
    click.echo(printable(f"Wrote {output}. Import it in a spec to use it{instead}."), err=True)


def _replaced(output: Path) -> str:
    """The earlier calibration that the new one is written over. Any other file is refused."""
    from infer.compiler.calibration.earlier import MARK

    if not output.parent.is_dir():
        raise error(f"cannot write {output}: there is no such folder")
    try:
        text = read_text(output) if output.is_file() else ""
    except UnreadableError:
        text = None
    if text is None or (text and not text.startswith(MARK)) or output.is_dir():
        raise error(f"{output} is not an earlier calibration, and would be replaced", help="give `-o` another name")
    return text


def _measured(text: str) -> set[str]:
    """The setups of a calibration's file, each with its chip."""
    chips = re.findall(r"^chip (\w+)(.*?)^}", text, re.MULTILINE | re.DOTALL)
    return {f"`{setup}` on `{chip}`" for chip, body in chips for setup in re.findall(r"setup (\w+)", body)}


def _strict(owner: object, field: object, value: object) -> object:
    return None if value == float("inf") else value
