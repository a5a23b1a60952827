"""The interface of a plugin that reads a benchmark client's result files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

Row = Mapping[str, object]
"""One run, by the columns of a table of runs. None stands for a column that the file does not give."""


class Reader:
    """Turns one client's files into rows, which are checked like any others. It gives none for another's file."""

    name: ClassVar[str]
    """What messages call the client."""

    def from_json(self, record: Mapping[str, Any]) -> Iterable[Row]:
        """The runs in a JSON file, or in one line of a JSON Lines file."""
        return ()

    def from_text(self, text: str) -> Iterable[Row]:
        """The runs in a log, or in text that was pasted from a terminal."""
        return ()

    def from_table(self, lines: Sequence[Sequence[str | float]]) -> Iterable[Row]:
        """The runs in a CSV file. A cell that holds a number is a float."""
        return ()
