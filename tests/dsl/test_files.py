"""A spec as people really save it reads as the clean one does."""

import pytest

import infer
from infer.dsl.files import checksummed
from support import DENSE

CLEAN = DENSE.lstrip() + "deployment a : base { chip.price = 2.5 USD/h, serve { batch = 4 } }\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-le without a mark": CLEAN.encode("utf-16-le"),
    "utf-16-be without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "tabs": CLEAN.replace(" ", "\t").encode(),
    "no-break spaces": CLEAN.replace(" ", "\u00a0").encode(),
    "narrow spaces": CLEAN.replace(" ", "\u202f").encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "trailing commas": CLEAN.replace(" }", ", }").encode(),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "braces on their own lines": CLEAN.replace(" {", "\n{").encode(),
    "comments in any script": CLEAN.replace("\n", ' # 速度 سرعة 🚀 "{\n').encode(),
    "a comment in Latin-1": ("# größe\n" + CLEAN).encode("latin-1"),
    "two files joined": (DENSE + "\ufeff" + CLEAN.splitlines()[-1]).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_way_of_saving_changes_nothing(checked, tmp_path, form):
    (path := tmp_path / "spec.infer").write_bytes(SAVED[form])
    spec = checked(path)
    assert [spec[f"a.{field}"] for field in ("chip.price", "serve.batch", "workload.output")] == [2.5, 4, 500]


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (bytes(range(256)) * 4, "binary|unexpected"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        (b"let gr\xf6\xdfe = 1", "UTF-8"),
    ],
)
def test_what_is_not_text_is_named(tmp_path, content, told):
    (path := tmp_path / "spec.infer").write_bytes(content)
    with pytest.raises(infer.SpecError, match=told):
        infer.load(path)


def test_a_cache_file_that_changed_behind_a_librarys_back_is_removed(tmp_path):
    def found(path=tmp_path / "cache" / "tables"):
        with checksummed(path):
            before = path.read_bytes() if path.exists() else None
            path.write_bytes(b"whole")
        return before

    assert [found(), found()] == [None, b"whole"]
    (tmp_path / "cache" / "tables").write_bytes(b"whale")
    assert [found(), found()] == [None, b"whole"]
