"""Git writes a symlink as a text file that holds its target, where `core.symlinks` is off."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT


@pytest.fixture
def python(tmp_path):
    shutil.copytree(ROOT / "src" / "infer", tmp_path / "infer", symlinks=True)
    for link in [path for path in (tmp_path / "infer").iterdir() if path.is_symlink()]:
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    return lambda *words: subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)


def test_the_command_says_what_to_do(python):
    result = python("-m", "infer", "--help")
    assert result.returncode == 2
    assert result.stderr.startswith("error: this checkout has no symlinks")
    assert "git config core.symlinks true" in result.stderr


@pytest.mark.parametrize("program", ["import infer; infer.SpecError", "import infer.plugin"])
def test_a_program_is_told_the_same(python, program):
    assert "NoSymlinksError: this checkout has no symlinks" in python("-c", program).stderr
