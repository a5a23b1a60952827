"""Files as a git revision has them. Only git runs, and the working tree is not touched."""

import os
import subprocess
from pathlib import Path
from typing import IO

import attrs

from infer._api.loaders import Load, paths
from infer.dsl.diagnostics import error
from infer.dsl.schema import Loader, LoadError
from infer.dsl.text.source import SUFFIX, Source, UnreadableError, read_text

_LINK, _FOLDER, _SUBMODULE = "120000", "040000", "160000"
_MAX_LINKS = 40


class Revision:
    def __init__(self, name: str, spec: Path, scratch: Path) -> None:
        """A revision of the repository that holds `spec`. Files are copied out to `scratch`."""
        if not name or name.startswith("-") or not name.isprintable():
            raise error(f"`{name[:80]}` is not a git revision", help="name a branch, a tag or a commit, as in `HEAD~1`")
        self.name, self._scratch, self._root = name, scratch, spec.absolute().parent
        self.unversioned: dict[Path, None] = {}
        """What was read from the disk, because it is outside the repository or git ignores it."""
        self._root = Path(self._output("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
        found = self._git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        if found.returncode or not found.stdout.strip().isalnum():
            advice = "check its name; a shallow clone must fetch it first"
            raise error(f"the repository {self._root} has no revision `{name[:80]}`", help=advice)
        self._entries: dict[Path, tuple[str, str]] = {}
        for line in self._output("ls-tree", "-r", "-t", "-z", found.stdout.decode().strip()).split("\0")[:-1]:
            description, _, path = line.partition("\t")
            mode, _, identity = description.split()
            self._entries[self._root / path] = (mode, identity)
        self._entries[self._root] = (_FOLDER, "")

    def has(self, path: Path) -> bool:
        return self._real(path) in self._entries

    def read(self, path: Path) -> Source:
        real = self._real(path)
        if self._is_unversioned(real):
            return Source.read(path)
        if self._entries[real][0] == _FOLDER:
            raise UnreadableError("it is a folder; name a file in it")
        copy = self._scratch / "spec"
        self._copy(real, copy)
        name = f"{self.name}:{real.relative_to(self._root).as_posix()}"
        return Source(name, read_text(copy), real, is_quotable=real.suffix.lower() == SUFFIX)

    def load(self, loader: Loader, load: Load) -> str:
        """Run a loader on the revision's copies of its files."""
        try:
            copies = {name: str(self._mirrored(Path(path))) for name, path in paths(loader).items()}
        except UnreadableError as problem:
            raise LoadError(f"cannot read {', '.join(paths(loader).values())}: {problem}") from None
        try:
            return load(attrs.evolve(loader, **copies))  # type: ignore[misc]
        except LoadError as failure:
            message = str(failure).replace(str(self._scratch / "tree") + os.sep, f"{self.name}:")
            raise LoadError(message, failure.advice) from None

    def _mirrored(self, path: Path) -> Path:
        """A file comes with the JSON files beside it, and a folder with those in it."""
        if self._is_unversioned(real := self._real(path)):
            return path
        is_folder = self._entries[real][0] == _FOLDER
        folder = real if is_folder else self._real(path.parent)
        mirror = self._scratch / "tree" / (folder if folder in self._entries else real.parent).relative_to(self._root)
        beside = [file for file in self._entries if file.suffix == ".json" and file.parent == folder]
        for file in beside if is_folder else [path, *beside]:
            if self._entries.get(target := self._real(file), (_FOLDER,))[0] not in (_FOLDER, _SUBMODULE):
                self._copy(target, mirror / file.name)
        return mirror if is_folder else mirror / path.name

    def _is_unversioned(self, real: Path) -> bool:
        """Raises `UnreadableError` for a file that the revision should have, and has not."""
        if any(self._entries.get(place, ("",))[0] == _SUBMODULE for place in (real, *real.parents)):
            raise UnreadableError("it is in a submodule; compare saved results instead")
        if real in self._entries:
            return False
        if real.is_relative_to(self._root) and self._git("check-ignore", "--no-index", "--", str(real)).returncode:
            raise UnreadableError(f"{self.name} has no such file")
        self.unversioned[real] = None
        return True

    def _real(self, path: Path) -> Path:
        """As `Path.resolve`, but with the revision's symbolic links."""
        if "\0" in str(path):
            raise UnreadableError("its name holds a null character")
        real, waiting, links = Path(), list(reversed(path.absolute().parts)), 0
        while waiting:
            part = waiting.pop()
            real = real.parent if part == ".." else real / part
            if (target := self._link(real)) is not None:
                real, links = real.parent, links + 1
                waiting += reversed(target.parts)
            if links > _MAX_LINKS:
                raise UnreadableError("its symbolic links form a loop")
        return real

    def _link(self, path: Path) -> Path | None:
        if path.is_relative_to(self._root):
            mode, identity = self._entries.get(path, ("", ""))
            return Path(self._output("cat-file", "blob", identity)) if mode == _LINK else None
        return path.readlink() if os.path.islink(path) else None  # noqa: PTH114 (it never raises)

    def _copy(self, real: Path, copy: Path) -> None:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as file:
            self._output("cat-file", "blob", self._entries[real][1], into=file)

    def _output(self, *arguments: str, into: IO[bytes] | None = None) -> str:
        done = self._git(*arguments, into=into)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
            raise error(f"git cannot read {self.name} in {self._root}: {said}")
        return os.fsdecode(done.stdout or b"")

    def _git(self, *arguments: str, into: IO[bytes] | None = None) -> subprocess.CompletedProcess[bytes]:
        # A hook's GIT_DIR would make git take the spec's folder for the top of the repository.
        environment = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE")}
        command = ["git", "-c", "core.fsmonitor=false", "-C", str(self._root), *arguments]
        try:
            return subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
            )
        except FileNotFoundError:
            raise error("comparing with a revision needs git", help="install it, or compare saved results") from None
