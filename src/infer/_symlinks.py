"""In a checkout, src/infer/ reaches the top-level folders through symlinks. Git on Windows makes them text files."""

import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent


class NoSymlinksError(ImportError):
    def __init__(self) -> None:
        super().__init__(
            f"this checkout has no symlinks, so {_PACKAGE} cannot reach the top-level folders\n"
            "  = help: install it with `pip install .`, without `-e`; or turn on Developer Mode in Windows, and run "
            "`git config core.symlinks true` and `git checkout -- src/infer/dsl src/infer/compiler src/infer/plugins "
            "src/infer/specs src/infer/grammar.lark`"
        )


class _Finder:
    """Python asks it last, so it sees only the modules that nothing else has found."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in ("infer.compiler", "infer.dsl", "infer.plugins"):
            raise NoSymlinksError


def explain_if_missing() -> None:
    if (_PACKAGE / "dsl").is_file():
        sys.meta_path.append(_Finder())
