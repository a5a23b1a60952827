import pytest

import infer
from support import ROOT

STUDIES = ["agent", "batching", "buy_or_rent", "coding_agent", "fast_mode", "fast_tier", "voice", "wafer_scale"]


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_says_what_it_claims(name):
    results = infer.load(ROOT / "specs" / "studies" / f"{name}.infer").compile()
    assert results.asserts
    assert [(item.text, item.why) for item in results.asserts if not item.holds] == []
    assert {name: search.why for name, search in results.searches.items() if not search.points} == {}
    for table in results.tables.values():
        # A row may not fit, but no column may be empty.
        empty = [heading.name for heading in table.columns if all(row[heading.name] is None for row in table)]
        assert empty == [], table.name
