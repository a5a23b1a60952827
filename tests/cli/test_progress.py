import io
import sys
import threading

from infer._render import progress


def test_long_work_says_what_it_is_doing_in_a_pipe(monkeypatch):
    class Pipe(io.StringIO):
        def flush(self):
            if "rows" in self.getvalue():
                written.set()

    written = threading.Event()
    monkeypatch.delenv("INFER_QUIET")
    monkeypatch.setattr(sys, "stderr", Pipe())
    monkeypatch.setattr(progress, "_FIRST_LINE", 0.0)
    monkeypatch.setattr(progress, "_LATER_LINES", 0.01)
    with progress.shown() as on_progress:
        on_progress("rows", 1, 4)
        written.wait(60)
    assert sys.stderr.getvalue().endswith("infer: rows: 25% ...\n")


def test_short_work_says_nothing(monkeypatch, capsys):
    monkeypatch.delenv("INFER_QUIET")
    monkeypatch.setattr(progress, "_FIRST_LINE", 600.0)
    with progress.shown() as on_progress:
        on_progress("rows", 1, 4)
    assert capsys.readouterr().err == ""
