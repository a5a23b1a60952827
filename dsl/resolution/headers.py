"""What must hold of a file's top-level blocks before anything in them is resolved or quoted."""

import re
from collections.abc import Mapping

from infer.dsl.diagnostics import error, suggest, withheld
from infer.dsl.resolution.scopes import QUESTIONS
from infer.dsl.schema import Schema
from infer.dsl.text import syntax

_SCRIPT = re.compile(r"(\.([cm]?[jt]sx?|swift|rs|fsx?|ml|nix|nu|kql|vim)|vimrc)$", re.IGNORECASE)
"""Files of languages that have a spec's `let name = "text"`."""


def refuse_a_lookalike(file: syntax.File, schema: Schema) -> None:
    """A script or a server's settings can parse as a spec. Results and errors would then show its names and values."""
    if file.source.is_quotable:
        return
    blocks = [member for member in file.members if isinstance(member, syntax.Block)]
    for block in blocks:
        check_header(block, schema)
    if any(isinstance(member, syntax.Field) for member in file.members):
        raise withheld(file.source, "has an error, which is not shown")
    has_text = any('"' in each.span.text for each in file.members if not isinstance(each, syntax.Import))
    if has_text and not blocks and file.source.path and _SCRIPT.search(file.source.path.resolve().name):
        raise withheld(file.source, "holds text and no block, and is not read")


def check_header(block: syntax.Block, schema: Schema) -> None:
    sort = block.keyword.text
    known: Mapping[str, object] = {**schema.kinds, **dict.fromkeys(QUESTIONS)}
    if sort not in known:
        raise error(f"unknown block `{sort}`", block.keyword.span, help=suggest(sort, known, "a file declares"))
    if block.name is None:
        raise error(f"a top-level {sort} needs a name", block.keyword.span, help=f"write `{sort} main {{ ... }}`")
    if sort == "table" and block.base is not None:
        advice = f"write `{sort} {block.name.text} of {block.base.text}`"
        raise error(f"a {sort} has subjects, not a base", block.base.span, help=advice)
    if sort not in QUESTIONS and block.subjects:
        advice = f"to inherit, write `{sort} {block.name.text} : {block.subjects[0].text}`"
        raise error("only a `table` or a `search` takes `of`", block.subjects[0].span, help=advice)
