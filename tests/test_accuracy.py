"""The shipped coefficients keep the accuracy that the manual states, on the published runs of older models."""

import re

import numpy as np
import pytest

from infer._api.runs.reading import read_runs
from infer._api.spec import registry
from infer.compiler.calibration.cases import cases_of
from infer.compiler.runtime.evaluated import Points, evaluate_all
from support import ROOT, reference

ROUNDING = 1.05
"""The manual gives two digits."""


def documented():
    """The median and the 90th percentile of each metric's error."""
    page = (ROOT / "docs" / "accuracy.md").read_text(encoding="utf-8")
    (row,) = re.findall(r"^\| the fitted runs of older .*", page, re.MULTILINE)
    errors = [(float(median) / 100, float(p90) / 100) for median, p90 in re.findall(r"([\d.]+)% \(([\d.]+)%\)", row)]
    return dict(zip(("tpot", "throughput", "ttft"), errors, strict=True))


@pytest.fixture(scope="module")
def sample():
    """Each run's measurements, and what is predicted for it."""
    runs = read_runs([reference("measurements", "serving.csv")], registry(), reference("models", "configs")).runs
    cases, _ = cases_of(runs, registry().language)
    metrics, predicted = registry().language.schema.metrics.values(), evaluate_all([Points(c.node) for c in cases])
    return [(case.run.measured, found.metrics(metrics)) for case, found in zip(cases, predicted, strict=True)]


def test_every_run_fits(sample):
    assert len(sample) > 800
    assert [predicted["why"] for _, predicted in sample if not predicted["fits"]] == []


@pytest.mark.parametrize("metric", ["tpot", "throughput", "ttft"])
def test_the_errors_are_as_documented(sample, metric):
    errors = [abs(predicted[metric] / measured[metric] - 1) for measured, predicted in sample if metric in measured]
    assert np.all(np.quantile(errors, [0.5, 0.9]) <= ROUNDING * np.array(documented()[metric]))
