"""The shell's expansion of words, on tree-sitter's syntax tree. It runs no command, and reads no environment."""

import operator
import re
from collections.abc import Iterable, Mapping

import attrs
from tree_sitter import Node

from infer.plugin import LoadError
from infer.plugins.exporters.importer.processes import unknown, unknowns, whole

BREAK = "\x1f"
"""Where a value falls into words: between an array's items, and at the spaces of an unquoted variable."""
COMPUTED = unknown("(...)")

_LONGEST_WORD = 2**20
_SUBSTITUTIONS = ("simple_expansion", "expansion", "arithmetic_expansion", "command_substitution")
_PARAMETER = re.compile(r"\$\{?(\w+|[@*])(?:\[[@*]\])?(?:(:?[-=+?])(.*))?\}?", re.DOTALL)
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv, "%": operator.mod}


def source(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


@attrs.frozen
class Expander:
    variables: dict[str, str]
    given: Mapping[str, str]
    """The user's values, which no assignment changes."""

    def value(self, name: str) -> str | None:
        return self.given.get(name, self.variables.get(name))

    def words(self, nodes: Iterable[Node]) -> list[str]:
        return [word for node in nodes for word in self.text(node, splits=True).split(BREAK) if word]

    def text(self, node: Node, splits: bool = False) -> str:
        match node.type:
            case "raw_string" | "ansi_c_string":
                return source(node).removeprefix("$")[1:-1]
            case "string":
                return self._spliced(node, node.start_byte + 1, node.end_byte - 1)
            case "heredoc_body":
                return self._spliced(node, node.start_byte, node.end_byte)
            case "concatenation" | "command_name":
                return _bounded("".join(self.text(part, splits) for part in node.children))
            case "array":
                return _bounded(BREAK.join(self.words(part for part in node.named_children if part.type != "comment")))
            case kind if kind in _SUBSTITUTIONS:
                return re.sub(r"\s+", BREAK, self._substituted(node)) if splits else self._substituted(node)
        return re.sub(r"\\\n|\\(.)", r"\1", source(node))

    def _spliced(self, node: Node, start: int, end: int) -> str:
        """Text as between double quotes, from that byte of the script to that one."""

        def literal(start: int, end: int) -> str:
            written = (node.text or b"")[start - node.start_byte : end - node.start_byte].decode()
            return re.sub(r'\\\n|\\([$`"\\])', r"\1", written)

        text = ""
        for part in node.named_children:
            if part.type in _SUBSTITUTIONS:
                dollar = part.start_byte + len(source(part)) - len(source(part).lstrip())
                text, start = _bounded(text + literal(start, dollar) + self._substituted(part)), part.end_byte
        return text + literal(start, end)

    def _substituted(self, node: Node) -> str:
        if node.type == "arithmetic_expansion":
            return self._number(node)
        if node.type == "command_substitution":  # People comment on a continued line with `# ...`.
            return "" if source(node).lstrip().startswith("`#") else COMPUTED
        found = _PARAMETER.fullmatch(source(node).strip())
        if found is None:
            return COMPUTED
        name, sign, value = found[1], found[2] or "", self.value(found[1])
        if name in "@*":
            return value or ""
        if sign[-1:] in ("", "?") or unknowns(value):
            return unknown(name) if value is None else value
        is_set = bool(value) if sign.startswith(":") else value is not None
        if is_set != sign.endswith("+"):
            return value or ""
        signs = [index for index, part in enumerate(node.children) if source(part) == sign]
        other = "".join(map(self.text, node.children[signs[0] + 1 : -1])) if signs else COMPUTED
        if sign.endswith("="):
            self.variables[name] = other
        return other

    def _number(self, node: Node) -> str:
        parts = node.named_children
        if node.type in ("variable_name", "word"):
            return self.value(source(node)) or unknown(source(node))
        if node.type in ("arithmetic_expansion", "parenthesized_expression") and len(parts) == 1:
            return self._number(parts[0])
        if node.type != "binary_expression":
            return self.text(node) if node.type in ("number", "simple_expansion", "expansion") else COMPUTED
        sides, sign = [self._number(part) for part in parts], source(node.child_by_field_name("operator"))
        left, right = whole(sides[0]), whole(sides[-1])
        if left is None or right is None or sign not in _OPERATORS or (sign in "/%" and not right):
            return next((side for side in sides if unknowns(side)), COMPUTED)
        return str(_OPERATORS[sign](left, right))


def _bounded(text: str) -> str:
    if len(text) > _LONGEST_WORD:
        raise LoadError("a word of the script grows beyond 1 MiB", "import only the command that starts the server")
    return text
