import pytest

from support import run


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """The command's result for a file with that text."""
    monkeypatch.chdir(tmp_path)

    def result(text, *more, chip="h200_sxm"):
        (tmp_path / "server").write_bytes(text.encode())
        return run("import", "server", "--input=1000", "--output=200", *([f"--chip={chip}"] if chip else []), *more)

    return result
