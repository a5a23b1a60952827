"""Follows a shell script far enough to know each command's words. Nothing is run, so no condition is decided."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath

import attrs
import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from infer.plugins.exporters.importer.processes import Process, unknown, unknowns
from infer.plugins.exporters.importer.words import BREAK, COMPUTED, Expander, source

_MOST_STEPS = 100_000
_PASTED = (
    (r"^[ \t]*\$ ", ""),  # A prompt.
    (r"\\[ \t]+$", r"\\"),
    (r"(?<=[ =/])<([A-Za-z][\w-]*)>", lambda found: f"${{{found[1].replace('-', '_')}}}"),  # A placeholder.
    (r"(?<=\s)[\u2013\u2014](?=[a-z])", "--"),
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_ONLY_MENTION = {"echo", "printf", "pkill", "pgrep", "grep", "pip", "pip3", "which", "log", "cat", "tee", ":"}


@attrs.define
class Shell:
    outer: Process
    """The script or the container that all commands run in."""
    given: Mapping[str, str]
    is_the_file: bool = False
    """Its lines are the file's, so that they can be named."""
    _steps: Iterator[int] = attrs.field(factory=itertools.count)
    started: list[Process] = attrs.field(factory=list)
    variables: dict[str, str] = attrs.field(factory=dict)
    _files: dict[str, str] = attrs.field(factory=dict)
    _functions: dict[str, Node] = attrs.field(factory=dict)
    _printed: str = COMPUTED
    """What the last command would print, for a redirection into a config file."""
    _script: bytes = b""

    def follow(self, text: str) -> list[Process]:
        text = text.translate(_TYPOGRAPHY)
        for pattern, replacement in _PASTED:
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        self._script = (text.rstrip().removesuffix("\\") + "\n").encode()
        self.variables, self._files = dict(self.outer.environment), dict(self.outer.files)
        node = Parser(Language(tree_sitter_bash.language())).parse(self._script).root_node
        if node.has_error:
            while faulty := [child for child in node.children if child.has_error]:
                node = faulty[0]
            advice = "check its quotes and brackets, or import only the command that starts the server"
            raise self._at(node).refusal("this does not read as shell", advice)
        self._visit(node)
        return self.started

    def start(self, process: Process) -> list[Process]:
        """Looks through `docker run` and `sh -c` to the command that they start."""
        words = process.words
        if {"docker", "podman", "nerdctl"} & set(words[:3]) and "run" in words[:5]:
            process = _in_docker(process)
        for index, flag in enumerate(words[1:]):
            is_a_shell = any(
                PurePosixPath(word).name in ("sh", "bash") for word in words[max(index - 16, 0) : index + 1]
            )
            if is_a_shell and re.fullmatch(r"-[a-z]*c[a-z]*", flag) and words[index + 2 :]:
                script, *arguments = words[index + 2 + (words[index + 2] == "--") :] or ("",)
                inner = attrs.evolve(process, environment={**process.environment, **_positional(arguments[1:])})
                script = re.sub("\0([^\0]*)\0", lambda name: f"${{{name[1]}}}".replace("{(...)}", "(:)"), script)
                return Shell(inner, self.given, steps=self._steps).follow(script)
        return [process]

    @property
    def _expander(self) -> Expander:
        return Expander(self.variables, self.given)

    def _at(self, node: Node) -> Process:
        line = self._script.count(b"\n", 0, node.start_byte) + 1
        return attrs.evolve(self.outer, place=f"{self.outer.place}:{line}") if self.is_the_file else self.outer

    def _visit(self, node: Node) -> None:
        if next(self._steps) > _MOST_STEPS:
            raise self.outer.refusal(f"it takes over {_MOST_STEPS:,} steps to follow", "import only the server's part")
        parts = node.named_children
        match node.type:
            case "variable_assignment":
                self.variables.update([self._assignment(node)])
            case "command":
                self._command(node)
            case "redirected_statement":
                self._redirected(node)
            case "function_definition":
                self._functions[source(parts[0])] = parts[-1]
            case "if_statement":
                others = [[part] for part in parts if part.type in ("elif_clause", "else_clause")]
                self._branches([[part for part in parts if [part] not in others], *others])
            case "case_statement":
                self._branches([[part] for part in parts if part.type == "case_item"])
            case "case_item" if source(parts[0]) in ("prefill", "decode"):  # TensorRT-LLM has no flag for its role.
                outer, self.outer = self.outer, attrs.evolve(self.outer, role=source(parts[0]))
                self._branches([parts[1:]])
                self.outer = outer
            case "for_statement" | "c_style_for_statement" | "while_statement":
                if name := source(node.child_by_field_name("variable")):
                    self.variables[name] = unknown(name)
                self._branches([parts[-1:]])
            case "list" if parts[0].type == "test_command" or source(node.children[1]) == "||":
                self._visit(parts[0])
                self._branches([parts[1:]])
            case _:
                for part in parts:
                    self._visit(part)

    def _branches(self, branches: Sequence[Sequence[Node]]) -> None:
        """Any one may run, or none, so whatever one of them changes is unknown afterwards."""
        variables, files, outer = self.variables, self._files, self.outer
        self.outer = attrs.evolve(outer, is_conditional=True)
        open_variables, open_files = dict[str, str](), dict[str, str]()
        for branch in branches:
            self.variables, self._files = dict(variables), dict(files)
            for node in branch:
                self._visit(node)
            open_variables |= {name: unknown(name) for name, _ in self.variables.items() - variables.items()}
            open_files |= {path: unknown("(a condition)") for path, _ in self._files.items() - files.items()}
        self.variables, self._files, self.outer = variables | open_variables, files | open_files, outer

    def _assignment(self, node: Node) -> tuple[str, str]:
        name, written = source(node.child_by_field_name("name")), node.child_by_field_name("value")
        value = self._expander.text(written) if written else ""
        if source(node.children[1]) == "+=":
            value = self.variables.get(name, "") + BREAK * (written is not None and written.type == "array") + value
        return name, unknown(name) if value == COMPUTED else value

    def _command(self, node: Node) -> None:
        parts = node.named_children
        own = dict(self._assignment(part) for part in parts if part.type == "variable_assignment")
        words = self._expander.words([*node.children_by_field_name("name"), *node.children_by_field_name("argument")])
        self._printed = COMPUTED
        if words and re.match(r"--?[a-z]", words[0]):
            raise self._at(node).refusal("a command starts with a flag", "end the line before it with a backslash")
        if words[:1] == ["echo"]:
            self._printed = " ".join(words[1:]) + "\n"
        elif words[:2] == ["printf", "%s\\n"]:
            self._printed = "".join(f"{word}\n" for word in words[2:])
        elif words and (body := self._functions.pop(words[0], None)):  # Popped, so that a recursion ends.
            outside, self.variables = self.variables, _named(self.variables) | own | _positional(words[1:])
            self._visit(body)
            self.variables = _named(self.variables) | {key: outside[key] for key in outside.keys() - _named(outside)}
            self._functions[words[0]] = body
        elif words and words[0] not in _ONLY_MENTION:
            environment = {**self.variables, **own, **self.given}
            process = attrs.evolve(self._at(node), words=tuple(words), environment=environment, files=dict(self._files))
            self.started += self.start(process)

    def _redirected(self, node: Node) -> None:
        redirects = node.children_by_field_name("redirect")
        for body in node.children_by_field_name("body"):
            self._visit(body)
        for heredoc in [each for each in redirects if each.type == "heredoc_redirect"]:
            parts = {part.type: part for part in heredoc.named_children}
            is_literal, body = source(parts["heredoc_start"])[0] in "'\"\\", parts["heredoc_body"]
            indent = self._script[self._script.rfind(b"\n", 0, body.start_byte) + 1 : body.start_byte].decode()
            self._printed = indent + (source(body) if is_literal else self._expander.text(body))
            redirects += heredoc.children_by_field_name("redirect")
        for redirect in (each for each in redirects if each.type == "file_redirect"):
            path, *more = redirect.children_by_field_name("destination") or [redirect]
            if any(source(word).startswith("--") for word in more):
                raise self._at(redirect).refusal("flags follow a redirection", "move the redirection to the end")
            if (sign := source(redirect.children[0])) in (">", ">>"):
                name = self._expander.text(path)
                self._files[name] = (self._files.get(name, "") if sign == ">>" else "") + self._printed


def _named(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name.isidentifier()}


def _positional(arguments: Sequence[str]) -> dict[str, str]:
    return {"@": BREAK.join(arguments)} | {str(number): word for number, word in enumerate(arguments, 1)}


def _in_docker(process: Process) -> Process:
    """A container has only the variables that it is handed."""
    environment, mounts = {}, {}
    words = [part for word in process.words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for flag, value in itertools.pairwise(words):
        if flag in ("-e", "--env"):
            name, is_stated, stated = value.partition("=")
            environment[name] = stated if is_stated else process.environment.get(name, unknown(name))
        elif flag in ("-v", "--volume") and ":" in value:
            outside, inside = value.split(":")[:2]
            is_here = unknowns(outside) in (["PWD"], unknowns(COMPUTED))  # As `$PWD` or `$(pwd)`.
            mounts[inside] = re.sub("\0.*\0", ".", outside) if is_here else outside
    return attrs.evolve(process, environment=environment, mounts=mounts)
