"""Workflow commands: diagnostics that GitHub Actions shows in a pull request, and text that must not be one."""

import re

from infer.dsl.diagnostics import Diagnostic, printable

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})
_ANYWHERE = re.compile(r"(?<=#)#(?=\w*\[)")
"""`##[error]`, which GitHub obeys anywhere in a line, as Azure Pipelines does `##vso[` and TeamCity `##teamcity[`."""
_AT_A_LINES_START = re.compile(r"((?:^|\r)[^\S\r\n]*):(?=:)", re.MULTILINE)


def inert(text: str) -> str:
    """The text with the mark of each CI runner's command escaped, in a way that JSON and a spec's strings read back."""
    if "##" in text:
        text = _ANYWHERE.sub(r"\\u0023", text)
    return _AT_A_LINES_START.sub(r"\1\\u003a", text) if "::" in text else text


def annotation(diagnostic: Diagnostic, file: str) -> str:
    """`file` stands in for a diagnostic that has no place."""
    properties: dict[str, object] = {"file": file}
    if span := diagnostic.span:
        line, column = span.source.position(span.start)
        last_line, last_column = span.source.position(max(span.end - 1, span.start))
        properties = {"file": span.source.name, "line": line, "endLine": last_line}
        if line == last_line:
            properties |= {"col": column, "endColumn": last_column}
    listed = ",".join(f"{name}={printable(str(value)).translate(_IN_PROPERTY)}" for name, value in properties.items())
    lines = [diagnostic.message, *(f"{place}: {label}" for place, label in diagnostic.related)]
    lines += [f"help: {diagnostic.help}"] if diagnostic.help else []
    return "::" + inert(f"error {listed}::" + "\n".join(map(printable, lines)).translate(_IN_MESSAGE))
