"""`infer export`."""

from pathlib import Path
from typing import Any

import click

from infer._cli import options
from infer._cli.output import refuse_to_replace_an_input, write


@click.command("export")
@options.spec
@click.argument("name")
@click.option("--to", metavar="ENGINE", required=True, help="vllm, sglang, trtllm, llama_cpp, or a plugin's.")
@click.option(
    "--as",
    "form",
    metavar="FORM",
    default="script",
    show_default=True,
    help="script, kubernetes, dynamo, llm-d, benchmark, or a plugin's.",
)
@click.option("--model", metavar="REPO", help="The checkpoint to serve. By default, the model's `source`.")
@click.option("--draft-model", metavar="REPO", help="The checkpoint of a draft model or an EAGLE head.")
@options.output
@options.settings
@options.method
def command(path: Path, name: str, output: Path | None, settings: tuple[str, ...], **arguments: Any) -> None:
    """Write what starts a deployment, a fleet or a search's result on an engine, or what measures it.

    What the engine cannot express is an error, and so is a deployment that does not fit.
    """
    refuse_to_replace_an_input(output, path)
    with options.loaded(path, settings) as spec:
        script = spec.export(name, **arguments)
    write([script], output)
    if output:
        for line in script.splitlines():
            if line.startswith("# warning: "):
                click.echo(line.removeprefix("# "), err=True)
