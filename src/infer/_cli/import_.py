"""`infer import`."""

import os
import re
import textwrap
from pathlib import Path

import click

from infer._api.sources import repository
from infer._cli import options
from infer._cli.output import is_a_config, write
from infer.dsl.diagnostics import SpecError, error
from infer.dsl.files import write_atomically


@click.command("import")
@click.argument("source")
@click.option("--name", help="The model's name. By default it follows SOURCE.")
@click.option("--revision", help="The commit, tag or branch of a repository. By default main.")
@options.output
@click.option("--force", is_flag=True, help="Replace the output file if it holds something else.")
def command(source: str, name: str | None, revision: str | None, output: Path | None, force: bool) -> None:
    """Write a Hugging Face model as a self-contained `model` block.

    SOURCE is a config.json, its folder, or a repository as org/name. Weights are never downloaded.
    """
    from infer.plugin import LoadError
    from infer.plugins.huggingface.loader import HuggingFace

    if name is not None and not _is_name(name):
        raise error(f"{name!r} cannot be a model's name", help="use letters, digits and underscores, as in my_model_8b")
    if output is not None and is_a_config(output):
        raise error(f"{output} is a model's config, and the block would replace it", help="give `-o` another name")
    repo = repository(source)
    if revision is not None and repo is None:
        raise error(f"{source} is a path, and has no revisions", help="give --revision only with org/name")
    path = Path(os.path.abspath(source))  # noqa: PTH100 (the Hub's cache links to files, away from their siblings)
    try:
        members = HuggingFace(config=None if repo else str(path), repo=repo, revision=revision).load()
    except LoadError as refusal:
        raise error(str(refusal), help=refusal.advice) from refusal
    block = f"model {name or _default_name(Path(repo or path))} {{\n{textwrap.indent(members, '  ')}}}\n"
    if output is None:
        write([block])
    elif force or not output.is_file() or output.stat().st_size == 0 or output.read_bytes() == block.encode():
        write_atomically(output, block)
    else:
        raise error(f"{output} exists already", help="choose another file, or add --force to replace it")


def _default_name(path: Path) -> str:
    title = path.parent.name if path.name in ("config.json", "params.json") else path.name.removesuffix(".json")
    name = "_".join(re.findall(r"[a-z0-9]+", title.rpartition("--")[2].lower()))
    return name if _is_name(name) else f"model_{name}"


def _is_name(word: str) -> bool:
    from infer.dsl.text.parser import parse
    from infer.dsl.text.source import Source

    try:
        return word.isidentifier() and bool(parse(Source("--name", f"model {word} {{ }}")))
    except SpecError:
        return False
