"""A missing, read-only, corrupt or shared cache costs only time. A tiny formula stands in for a deployment's."""

import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from infer.compiler.runtime import cache
from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.structure import Structure
from infer.dsl.files import checksummed

FORMULA = """
import numpy as np
from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.structure import Structure

traces = []

def point(numbers):
    traces.append(1)
    return [numbers[0] * 2], "metadata"

def run():
    program = Program.of(Structure(None, (True,)), point, [1])
    return program(np.array([[1.0, 2.5]])).tolist(), program.metadata
"""
EXPECTED = ([[2, 5]], "metadata")


@pytest.fixture
def formula(tmp_path, monkeypatch):
    path = tmp_path / "formula.py"
    path.write_text(FORMULA)
    os.utime(path, (0, 0))
    monkeypatch.setenv("INFER_CACHE", str(tmp_path / "not" / "there"))
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("formula")
    del sys.modules["formula"]


def test_a_second_run_traces_nothing(formula):
    assert [formula.run(), formula.run(), len(formula.traces)] == [EXPECTED, EXPECTED, 1]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-100], lambda old: old[:99] + b"junk" + old[103:]])
def test_a_corrupt_entry_is_made_again(formula, damage):
    formula.run()
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [formula.run(), formula.run(), len(formula.traces)] == [EXPECTED, EXPECTED, 2]


@pytest.mark.parametrize("make", [Path.mkdir, os.mkfifo, lambda entry: entry.symlink_to(entry)])
def test_an_entry_that_is_no_file_is_made_again(formula, make):
    formula.run()
    (entry,) = cache.folder().iterdir()
    entry.unlink()
    make(entry)
    assert [formula.run(), formula.run(), len(formula.traces)] == [EXPECTED, EXPECTED, 2]


def test_another_keys_entry_is_not_used(formula):
    cache.cached("one", [], lambda: (1, None))
    (first,) = cache.folder().iterdir()
    cache.cached("two", [], lambda: (2, None))
    for entry in cache.folder().iterdir():
        entry.write_bytes(first.read_bytes())
    assert cache.cached("two", [], lambda: (2, None)) == (2, None)


@pytest.mark.parametrize("name", ["tables", "tables.sha256"])
@pytest.mark.parametrize("make", [Path.mkdir, os.mkfifo])
def test_a_librarys_cache_file_is_made_again(tmp_path, name, make):
    make(tmp_path / name)
    with checksummed(tmp_path / "tables") as path:
        path.write_text("built")
    with checksummed(tmp_path / "tables") as path:
        assert path.read_text() == "built"


def test_a_folder_that_cannot_be_made(formula, tmp_path):
    (tmp_path / "not").write_text("a file")
    assert formula.run() == EXPECTED


def test_a_read_only_cache_is_still_read(formula, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError  # Modes would not stop root.

    formula.run()
    monkeypatch.setattr(cache, "write_atomically", refuse)
    monkeypatch.setattr(cache.Path, "touch", refuse)
    assert [formula.run(), len(formula.traces)] == [EXPECTED, 1]
    next(cache.folder().iterdir()).unlink()
    assert [formula.run(), list(cache.folder().iterdir())] == [EXPECTED, []]


def test_two_runs_at_once(formula, tmp_path):
    script = f"import formula; assert formula.run() == {EXPECTED}"
    runs = [subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert [formula.run(), formula.traces, len(list(cache.folder().iterdir()))] == [EXPECTED, [], 1]


@pytest.mark.parametrize("reloads", [False, True])
def test_an_edit_never_pairs_old_code_with_new_files(formula, tmp_path, reloads):
    formula.run()
    path = tmp_path / "formula.py"
    path.write_text(FORMULA.replace("* 2", "* 10"))
    if reloads:
        importlib.reload(formula)
    assert formula.run()[0] == ([[10, 25]] if reloads else [[2, 5]])
    os.utime(path, (1, 1))  # As a later process would find it.
    assert importlib.reload(formula).run()[0] == [[10, 25]]


def test_classes_of_one_name_do_not_share_an_entry(formula):
    first, formula.Twin = (type("Twin", (), {"__module__": "formula"}) for _ in range(2))
    found = [cache.cached("key", [kind], lambda kind=kind: (kind is first, None))[0] for kind in (formula.Twin, first)]
    assert found == [False, True]


def test_the_entries_used_longest_ago_go_first(formula, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    cache.folder().mkdir(parents=True)
    for name, age in (("older", 200), ("old", 100)):
        (cache.folder() / name).touch()
        os.utime(cache.folder() / name, (time.time() - age,) * 2)
    formula.run()
    assert {entry.name for entry in cache.folder().iterdir()} & {"old", "older"} == {"old"}


def test_more_points_than_run_at_once(formula):
    program = Program.of(Structure(None, (True,)), formula.point, [1])
    numbers = np.arange(10_001.0)[None]
    assert (program(numbers) == 2 * numbers).all()
