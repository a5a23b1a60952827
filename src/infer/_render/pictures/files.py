"""Pictures as files in a folder."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from infer._render.pictures import svg
from infer._render.pictures.charts import Chart
from infer.dsl.files import write_atomically

_MAX_WORD = 80
"""In bytes. Two of these and a number stay within any file system's limit."""
_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)
"""Windows keeps these names, whatever the suffix."""


def save(charts: Iterable[Chart], folder: Path, form: str) -> None:
    from infer._render.pictures.drawing import drawn

    charts = list(charts)
    folder.mkdir(exist_ok=True)
    for chart, stem in zip(charts, stems(chart.name for chart in charts), strict=True):
        write_atomically(folder / f"{stem}.{form}", svg.as_file(chart) if form == "svg" else drawn(chart, form))


def stems(names: Iterable[tuple[str, ...]]) -> Iterator[str]:
    """File names of letters, digits, `_` and `-` alone, distinct even where a file system ignores case."""
    taken = set()
    for words in names:
        plain = "-".join(map(_plain, words))
        numbered = (f"{plain}-{number}" for number in itertools.count(2))
        stem = next(s for s in itertools.chain([plain], numbered) if not (_key(s) in taken or _DEVICE.fullmatch(s)))
        taken.add(_key(stem))
        yield stem


def _plain(word: str) -> str:
    return "_".join(re.findall(r"\w+", word)).encode()[:_MAX_WORD].decode(errors="ignore") or "column"


def _key(stem: str) -> str:
    return unicodedata.normalize("NFD", stem).casefold()
