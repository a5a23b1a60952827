"""Fitting chips and engines to measured runs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import attrs

from infer._api.runs.reading import read_runs
from infer._api.spec import read_source, registry
from infer.compiler.calibration import calibrate as fitting
from infer.compiler.calibration.cases import cases_of
from infer.compiler.calibration.owners import by_family, by_name
from infer.compiler.calibration.writing import written
from infer.compiler.questions.context import Progress, silent
from infer.dsl.diagnostics import error, suggest
from infer.dsl.document import Document

PathLike = str | os.PathLike[str]


@attrs.frozen
class Coefficient:
    block: str
    name: str
    unit: str
    before: float
    after: float
    determined: bool
    """Whether the runs constrain it. If not, it stays near its starting value."""


@attrs.frozen(kw_only=True)
class Calibration:
    text: str
    """A spec to save and import."""
    runs: int
    before: fitting.Errors
    after: fitting.Errors
    left_out: Mapping[str, fitting.Errors]
    """Cross-validation errors, by what was left out of the fit: runs, series, models or chips."""
    coefficients: tuple[Coefficient, ...]
    warnings: tuple[str, ...]


def calibrate(
    files: PathLike | Iterable[PathLike],
    *,
    spec: PathLike | None = None,
    base: str | None = None,
    configs: PathLike | None = None,
    leave_out: str | Iterable[str] = "run",
) -> Calibration:
    """Fit the chips and engines of the runs in `files`.

    Their names may be declared in `spec`, whose deployment `base` gives whatever the files do not say.
    """
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    folds = [leave_out] if isinstance(leave_out, str) else list(leave_out)
    return calibrated(paths, Path(spec) if spec else None, base, Path(configs) if configs else None, folds)


def calibrated(
    files: Sequence[Path],
    spec: Path | None,
    base: str | None,
    configs: Path | Sequence[Path] | None,
    leave_out: Sequence[str],
    families: bool = False,
    progress: Progress = silent,
) -> Calibration:
    for what in leave_out:
        if what not in fitting.LEAVE_OUT:
            raise error(f"cannot leave out `{what}`", help=suggest(what, fitting.LEAVE_OUT, "choose one of"))
    read = read_runs(files, registry(), configs)
    if not read.runs:
        raise error("no run can be used", help="; ".join(read.warnings[:3]) or "give a file with at least one run")
    cases, document = cases_of(read.runs, registry().language, spec, _base(spec, base))
    owner = by_family(document) if families else by_name
    findings = fitting.calibrate(cases, owner, leave_out, progress)
    return Calibration(
        text=written(findings, owner, document, families),
        runs=len(findings.cases),
        before=fitting.summary(findings.before),
        after=fitting.summary(findings.after),
        left_out={what: fitting.summary(logs) for what, logs in findings.left_out.items()},
        coefficients=tuple(
            Coefficient(own.owner, own.name, own.field.unit, own.start, fitted.value, fitted.is_determined)
            for fitted in findings.fitted
            for own in [fitted.coefficient]
        ),
        warnings=(*read.warnings, *findings.warnings),
    )


def _base(spec: Path | None, name: str | None) -> str | None:
    """The named deployment, or the spec's only one."""
    if spec is None:
        if name is not None:
            raise error("a base deployment needs its spec", help="add `--spec FILE`")
        return None
    document = Document(read_source(spec), registry().language)
    if name is not None:
        return document.find(name, "deployment").name
    own = document.own("deployment")
    return own[0].name if len(own) == 1 else None
