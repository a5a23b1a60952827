"""`infer.diff`."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

from infer._api.diff import snapshots
from infer._api.diff.changes import Change, changes, units_of
from infer._api.diff.revisions import Revision
from infer._api.diff.snapshots import Snapshot
from infer._api.diff.tolerances import Tolerances
from infer._api.loaders import intercepted
from infer._api.spec import Spec, checked, registry
from infer.compiler.questions.results import Results
from infer.dsl.diagnostics import error, suggest
from infer.dsl.document import Document
from infer.dsl.text.source import MAX_FILE_BYTES, Source, UnreadableError

MAX_SAVED_BYTES = 64 * 2**20

Side: TypeAlias = str | os.PathLike[str] | Spec | Results


@attrs.frozen(kw_only=True)
class Diff:
    """What `infer diff` prints."""

    changes: tuple[Change, ...]
    exceeded: tuple[Change, ...]
    """The changes that exceed the tolerance."""
    notes: tuple[str, ...]
    _units: Mapping[tuple[str, str], Mapping[str, str]]
    """The units of the settings in `Change.at`, by sort and name."""

    @property
    def ok(self) -> bool:
        return not self.exceeded


def diff(
    before: Side,
    after: Side | None = None,
    *,
    revision: str | None = None,
    tolerance: str | Iterable[str] = (),
    only: str | Iterable[str] = (),
    method: str = "auto",
) -> Diff:
    """Compare two specs or results, or one file with what it was at a git `revision`.

    A path names a spec or saved JSON. A tolerance is written as `"5%"`, `"cost=2%"` or `"cost=+2%"`.
    """
    tolerances = Tolerances.parse([tolerance] if isinstance(tolerance, str | int | float) else tolerance)
    names = [only] if isinstance(only, str) else list(only)
    if revision is None and after is not None:
        sides, notes = [_opened(before), _opened(after)], list[str]()
    elif revision is not None and after is None and isinstance(before, str | os.PathLike):
        present = _opened(before)
        past, notes = _at_revision(Path(before), revision)
        sides = [past, present]
    else:
        raise error("give two things to compare, or one file and a revision", help="as in `--revision main SPEC`")
    old, new = (_snapshot(side, names, method) for side in sides)
    for name in names:
        if name not in (*old.names, *new.names):
            known = [known for side in sides for known in _names(side)]
            raise error(f"neither side has `{name[:80]}`", help=suggest(name, known, "they have"))
    tolerances.check_names(dict.fromkeys([*_measured(old), *_measured(new)]))
    found = tuple(changes(old, new))
    units = {("table", name): table.units for side in (old, new) for name, table in side.tables.items()}
    units |= {("search", name): units_of(old, new) for name in new.searches}
    return Diff(
        changes=found,
        exceeded=tuple(filter(tolerances.are_exceeded_by, found)),
        notes=(*notes, *_notes(old, new)),
        units=units,
    )


def _opened(side: Side) -> Spec | Snapshot:
    if isinstance(side, Results):
        return snapshots.of_results(side)
    if isinstance(side, Spec):
        return side
    path = Path(side)
    try:
        source = Source.given(path, MAX_FILE_BYTES if path.suffix == ".infer" else MAX_SAVED_BYTES)
    except UnreadableError as problem:
        raise error(f"cannot read {path}: {problem}") from None
    return _saved(source) or checked(source)


def _saved(source: Source) -> Snapshot | None:
    is_json = source.name.lower().endswith(".json") or source.text.lstrip().startswith("{")
    return snapshots.of_json(source.name, source.text) if is_json else None


def _at_revision(path: Path, name: str) -> tuple[Spec | Snapshot, list[str]]:
    with tempfile.TemporaryDirectory(prefix="infer-") as scratch:
        revision = Revision(name, path, Path(scratch))
        try:
            if not revision.has(path):
                return Snapshot(), [f"{name} has no {path}, so everything in it is new."]
            source = revision.read(path)
        except UnreadableError as problem:
            raise error(f"cannot read {path} at {name}: {problem}") from None
        language = intercepted(registry().language, revision.load)
        side = _saved(source) or Spec(Document(source, language, read=revision.read), registry())
    return side, [f"Git does not hold {file}, so both sides use it as it is now." for file in revision.unversioned]


def _names(side: Spec | Snapshot) -> list[str]:
    if isinstance(side, Snapshot):
        return side.names
    return [
        name
        for name, found in side._document.scope.names.items()
        if found.sort in ("deployment", "fleet", "table", "search")
    ]


def _snapshot(side: Spec | Snapshot, only: Sequence[str], method: str) -> Snapshot:
    if isinstance(side, Snapshot):
        return side.only(only) if only else side
    present = [name for name in only if name in _names(side)]
    return snapshots.of_results(side.compile(only=present, method=method)) if present or not only else Snapshot()


def _measured(side: Snapshot) -> Iterator[str]:
    yield from (name for metrics in (*side.deployments.values(), *side.fleets.values()) for name in metrics)
    yield from (name for table in side.tables.values() for name in table.units)
    yield from (name for points in side.searches.values() for _, metrics in points for name in metrics)


def _notes(old: Snapshot, new: Snapshot) -> Iterator[str]:
    if old.version != new.version:
        yield f"The results come from infer {old.version} and {new.version}, whose cost models may differ."
    if old.fields is None or new.fields is None:
        yield "One side was saved without its fields, so only results are compared."
    if not old.names and not new.names and not old.asserts and not new.asserts:
        yield "Neither side has a deployment, table, search or assertion of its own."
    yield from (note for note in new.notes if note not in old.notes)
