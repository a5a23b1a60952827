"""`infer import`."""

import os
import re
import sys
import textwrap
from pathlib import Path

import click

from infer._api.sources import repository
from infer._cli.output import is_a_config, write
from infer._render import progress
from infer.dsl.diagnostics import error, printable
from infer.dsl.files import write_atomically

_LAUNCH_FILES = (".sh", ".bash", ".yaml", ".yml", ".sbatch")


@click.command("import")
@click.argument("source")
@click.option("--name", help="The name of the model or the deployment. By default it follows SOURCE.")
@click.option("--revision", help="The commit, tag or branch of a repository. By default main.")
@click.option("--chip", help="The server's chip, where SOURCE names none.")
@click.option("--input", metavar="TOKENS", help="The server's mean input length (ISL).")
@click.option("--output", metavar="TOKENS", help="Its mean output length (OSL). Without --input, the same as -o.")
@click.option("--rate", metavar="RATE", help="Its requests per second.")
@click.option("--concurrency", metavar="COUNT", help="Its closed-loop clients. By default one for each slot.")
@click.option("--model", help="Its model, where SOURCE's is not to be found: as for `infer plan`.")
@click.option("--var", "variables", multiple=True, metavar="NAME=VALUE", help="The value of a variable in SOURCE.")
@click.option("-o", "path", type=click.Path(path_type=Path, dir_okay=False), metavar="PATH", help="Write to this file.")
@click.option("--force", is_flag=True, help="Replace the output file if it holds something else.")
def command(
    source: str,
    name: str | None,
    revision: str | None,
    output: str | None,
    variables: tuple[str, ...],
    path: Path | None,
    force: bool,
    **server: str | None,
) -> None:
    """Write a running server as a `deployment`, or a Hugging Face model as a self-contained `model` block.

    With --input and --output, SOURCE is a shell script, a Compose file, a Kubernetes manifest, or - for standard
    input. Nothing in it is run. Otherwise it is a config.json, its folder, or a repository as org/name. Weights are
    never downloaded.
    """
    from infer._api.writing import is_name

    is_a_server = bool(variables or any(server.values())) or source == "-" or source.endswith(_LAUNCH_FILES)
    if name is not None and not is_name(name):
        sort = "deployment" if is_a_server else "model"
        raise error(
            f"{name!r} cannot be a {sort}'s name", help="use letters, digits and underscores, as in my_model_8b"
        )
    if is_a_server and (server["input"] is None or output is None):
        raise error(
            "a server's flags do not say what it serves", help="add the mean lengths: --input 2000 --output 500"
        )
    if is_a_server and revision is not None:
        raise error("a server's revision is in its own flags", help="give --revision only with org/name")
    path = path if is_a_server or output is None else Path(output)
    if path is not None and is_a_config(path):
        raise error(f"{path} is a model's config, and the block would replace it", help="give `-o` another name")
    with progress.in_lines(f"Importing {source}"):
        if is_a_server:
            text, unexpressed = _deployments(source, name, variables, path, output=output, **server)
        else:
            text, unexpressed = _model(source, name, revision), []
    if path is None:
        write([text])
    elif force or not path.is_file() or path.stat().st_size == 0 or path.read_bytes() == text.encode():
        write_atomically(path, text)
    else:
        raise error(f"{path} exists already", help="choose another file, or add --force to replace it")
    if unexpressed and (path or not sys.stdout.isatty()):
        click.echo(printable(f"warning: the estimates leave out {', '.join(unexpressed)}"), err=True)


def _deployments(
    source: str, name: str | None, variables: tuple[str, ...], path: Path | None, **given: str | None
) -> tuple[str, list[str]]:
    from infer._api.importing.specs import MAX_BYTES, Import
    from infer._api.planning.request import catalogued, model_named, workload_of
    from infer.dsl.text.source import Source, UnreadableError, as_text

    if not all(re.match(r"\w+=", each) for each in variables):
        raise error("`--var` takes a name and its value", help="as in `--var TP=8`")
    chip, model = given.pop("chip"), given.pop("model")
    try:
        if source == "-":
            file = Source("stdin", as_text(sys.stdin.buffer.read(MAX_BYTES + 1).decode(errors="replace")))
        else:
            file = Source.given(Path(source), MAX_BYTES)
        if len(file.text.encode()) > MAX_BYTES:
            raise UnreadableError("it is larger than the limit of 1 MiB")
    except UnreadableError as problem:
        raise error(f"cannot read {source}: {problem}") from None
    if path and file.path and path.exists() and path.samefile(file.path):
        raise error(f"{path} is what is imported, and the spec would replace it", help="give `-o` another name")
    return Import(
        source=file,
        workload=workload_of(given),
        chip=chip and catalogued("chip", chip),
        model=model and model_named(model),
        name=name,
        variables=dict(each.split("=", 1) for each in variables),
        destination=path,
    ).spec()


def _model(source: str, name: str | None, revision: str | None) -> str:
    from infer.plugin import LoadError
    from infer.plugins.huggingface.loader import HuggingFace

    repo = repository(source)
    if revision is not None and repo is None:
        raise error(f"{source} is a path, and has no revisions", help="give --revision only with org/name")
    path = Path(os.path.abspath(source))  # noqa: PTH100 (the Hub's cache links to files, away from their siblings)
    try:
        members = HuggingFace(config=None if repo else str(path), repo=repo, revision=revision).load()
    except LoadError as refusal:
        raise error(str(refusal), help=refusal.advice) from refusal
    return f"model {name or _default_name(Path(repo or path))} {{\n{textwrap.indent(members, '  ')}}}\n"


def _default_name(path: Path) -> str:
    from infer._api.writing import is_name

    title = path.parent.name if path.name in ("config.json", "params.json") else path.name.removesuffix(".json")
    name = "_".join(re.findall(r"[a-z0-9]+", title.rpartition("--")[2].lower()))
    return name if is_name(name) else f"model_{name}"
