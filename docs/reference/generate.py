"""Writes the pages of this folder from the declarations: `python docs/reference/generate.py`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from infer._api.spec import registry
from infer._cli import main
from infer._render import catalogue, kinds, markdown
from infer._render.sections import Line, Section
from infer.dsl.files import write_atomically
from infer.dsl.schema import Block, own_metrics

FOLDER = Path(__file__).parent
NOTICE = "<!-- Written by generate.py. Change the declarations, and run it again. -->"


def pages() -> dict[str, str]:
    found = registry()
    own = [kind for kind in found.providers if kind.__module__.startswith("infer.")]
    metrics = {metric.name: metric for kind in own for metric in kind.metrics}
    of_fleets = [kinds.metrics(own_metrics(kind).values(), kind.sort) for kind in own if own_metrics(kind)]
    entries = (catalogue.entries(found.language, sort) for sort in ("chip", "model", "engine", "format"))
    return {
        "blocks.md": _page(
            "Blocks and fields",
            "A number takes any unit of the dimension shown, and is not negative. A share runs from 0 to 100 %. "
            "A field with no default may stay unset. A deployment needs those marked required.",
            markdown.drawn(_blocks(own)),
        ),
        "metrics.md": _page(
            "Metrics",
            "Where `fits` is false, times, rates and costs are null. Sizes and counts are still given.",
            markdown.drawn([kinds.metrics(metrics.values(), ""), *of_fleets]),
        ),
        "catalogue.md": _page(
            "The catalogue",
            "These names need no import. `infer show NAME` gives an entry's fields and sources.",
            markdown.drawn(entries),
        ),
        "options.md": _page("Commands and options", "What `infer COMMAND --help` prints.", _helps()),
    }


def _page(title: str, opening: str, body: Iterable[str]) -> str:
    """Sections are a page's headings here, and the declarations' backticks are meant as code."""
    text = "".join(body).replace("### ", "## ").replace("\\`", "`").rstrip()
    return f"{NOTICE}\n\n# {title}\n\n{opening}\n\n{text}\n"


def _blocks(own: list[type[Block]]) -> Iterator[Section]:
    """For each sort, the fields that its kinds share, then what each adds."""
    schema = registry().language.schema
    declared = schema.fields
    for sort in dict.fromkeys(kind.sort for kind in own):
        family = [kind for kind in own if kind.sort == sort]
        shared = {n: f for n, f in declared(family[0]).items() if all(declared(kind).get(n) == f for kind in family)}
        if len(family) == 1:  # A fleet's pool has a deployment's fields, and lists only its own.
            shared = dict(schema.root_fields) if schema.extends_root(family[0]) else {}
        elif shared:
            yield kinds.fields(f"{sort}, of every kind", shared)
        for kind in family:
            yield Section(kinds.heading_of(kind), lines=[Line(kinds.summary_of(kind)), *kinds.rules(kind)])
            if added := {name: field for name, field in declared(kind).items() if name not in shared}:
                yield kinds.fields("", added)


def _helps() -> Iterator[str]:
    root = click.Context(main, info_name="infer", terminal_width=110, **main.context_settings)
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        assert command is not None
        yield f"## infer {name}\n\n```text\n{command.get_help(click.Context(command, root, name))}\n```\n\n"


if __name__ == "__main__":
    for name, text in pages().items():
        write_atomically(FOLDER / name, text)
