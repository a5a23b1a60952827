"""The `evidence` blocks of a calibration, as text."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from infer.compiler.calibration.calibrate import Findings, Fitted
from infer.compiler.calibration.coefficients import Owner, SetupKey
from infer.compiler.calibration.earlier import block, earlier_setups, keys_of, restated
from infer.compiler.calibration.errors import summary
from infer.compiler.calibration.residuals import FittedWidths, narrowed
from infer.compiler.intervals.coverage import REGIMES, parts_of, regime_of
from infer.compiler.intervals.setups import datasheet_of, own_pools_of
from infer.compiler.intervals.widths import Width, Widths, widths_of
from infer.dsl.resolution.nodes import Node

_UNTRIED = {"step": Width(0.35, 0.35), "ttft": Width(0.7, 0.7), "ttft_p99": Width(0.9, 0.9)}
"""Judged widths for a chip or an engine with no evidence: about half as wide again as the catalogue's."""
_UNTRIED_WIDENING = 1.5


class Evidence:
    def __init__(self, findings: Findings, owner: Owner, families: bool) -> None:
        self._findings, self._families = findings, families
        self._residuals, self._cases = findings.residuals(owner)
        self._widths = FittedWidths.of(self._residuals) if families and findings.left_out else FittedWidths({}, {})
        self._parts = [parts_of(case.node) for case in findings.cases]

    def of_engine(self, name: str, users: dict[int, Node]) -> list[str]:
        """A user's runs speak through the setups on their chips, and add nothing to an engine's own evidence."""
        if not self._families:
            return []
        rows = list(users)
        members = [*self._counted(rows), self._kinds(range(len(self._parts))), *self._errors(rows)]
        regimes = [regime_of(self._findings.cases[row].node) for row in rows]
        for regime in REGIMES:
            if widths := self._widths.by_regime.get((name, regime)):
                members += _regime(regime, regimes.count(regime), widths)
        return block("evidence", members)

    def of_chip(self, name: str, users: dict[int, Node]) -> list[str]:
        members = []
        if self._families or any(chip.at("evidence") is None for chip in users.values()):
            members += [*self._counted(list(users)), _datasheets(users.values())]
            widenings = {field: by[name] for field, by in self._widths.widenings.items() if name in by}
            widenings = widenings if self._families else {"step_widening": _UNTRIED_WIDENING}
            members += [f"{field} = {factor:.3g}" for field, factor in widenings.items()]
        elif isinstance(earlier := next(iter(users.values())).at("evidence"), Node):
            members += restated(earlier.replaced({"setup": None}))
        if self._families:
            return block("evidence", members)
        setups: dict[SetupKey, list[Fitted]] = {}
        for fitted in self._findings.fitted:
            if isinstance(key := fitted.coefficient.owner, SetupKey) and key.chip == name:
                setups.setdefault(key, []).append(fitted)
        for key, (called, setup) in earlier_setups(self._findings.cases).items():
            if key.chip == name and key not in setups:
                members += block(f"setup {called}", restated(setup))
        names = setup_names(self._findings)
        return block(
            "evidence", members + [line for key in setups for line in self._setup(names[key], key, setups[key])]
        )

    def _setup(self, name: str, key: SetupKey, fitted: Sequence[Fitted]) -> list[str]:
        members = [f"engine = {json.dumps(key.engine)}", *[f"model = {json.dumps(key.shape)}"] * bool(key.shape)]
        factors = [f"{each.coefficient.name} = {each.value:.4g}" for each in fitted if abs(each.value - 1) >= 5e-4]
        members += block("factors", factors)
        if key.shape:
            rows = [row for row, case in enumerate(self._findings.cases) if key in keys_of(case.node)]
            chips = (chip for row in rows for _, chip, _ in own_pools_of(self._findings.cases[row].node))
            own = [f"runs = {len(rows)}", _datasheets(chip for chip in chips if chip.label == key.chip)]
            members += block("evidence", [*own, self._kinds(rows), *self._errors(rows), *self._narrowed(rows)])
        return block(f"setup {name}", members)

    def _narrowed(self, rows: Sequence[int]) -> Iterator[str]:
        by_regime: dict[str, list[int]] = {}
        for row in rows:
            by_regime.setdefault(regime_of(self._findings.cases[row].node), []).append(row)
        for regime, own in by_regime.items():
            prior = widths_of(self._findings.cases[own[0]].node)
            residuals = self._residuals[np.isin(self._cases, own)]
            count, correction = len({self._findings.cases[row].load for row in own}), self._findings.correction(own)
            widths = narrowed(_UNTRIED if isinstance(prior, str) else prior, residuals, count, correction)
            yield from _regime(regime, len(own), widths)

    def _counted(self, rows: Sequence[int]) -> list[str]:
        chips = ", ".join(sorted({self._findings.cases[row].chip for row in rows}))
        return [f"runs = {len(rows)}", f'chips = "{chips}"']

    def _kinds(self, rows: Iterable[int]) -> str:
        return f'kinds = "{", ".join(sorted({part for row in rows for part in self._parts[row]}))}"'

    def _errors(self, rows: Sequence[int]) -> Iterator[str]:
        if left_out := self._findings.left_out:
            yield f'left_out = "{" and ".join(left_out)}"'
            errors = summary(np.concatenate([logs[list(rows)] for logs in left_out.values()]))
            for name in ("tpot", "throughput", "ttft"):
                if name in errors and math.isfinite(errors[name].p90):
                    yield f"{name} = {100 * errors[name].median:.1f} %"
                    yield f"{name}_p90 = {100 * errors[name].p90:.1f} %"


def setup_names(findings: Findings) -> dict[SetupKey, str]:
    """Names for the blocks, such as `vllm` and `vllm_qwen3_32b`. No two on a chip are the same."""
    names = {key: name for key, (name, _) in earlier_setups(findings.cases).items()}
    for case in findings.cases:
        model = "".join(c if c.isascii() and c.isalnum() else "_" for c in case.model.lower())
        for key in (key for key in keys_of(case.node) if key not in names):
            name = f"{key.engine}_{model}" if key.shape else key.engine
            is_taken = any(other.chip == key.chip and taken == name for other, taken in names.items())
            names[key] = f"{name}_{len(names)}" if is_taken else name
    return names


def _datasheets(chips: Iterable[Node]) -> str:
    return f'datasheets = "{", ".join(sorted(set(map(datasheet_of, chips))))}"'


def _regime(name: str, runs: int, widths: Widths) -> list[str]:
    ratios = (
        f"{source}_{end} = {math.exp(side):.3g}"
        for source, (below, above) in widths.items()
        if below or above
        for end, side in (("low", -below), ("high", above))
    )
    return block(f"regime {name}", [f"runs = {runs}", *ratios])
