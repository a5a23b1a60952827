"""A new coefficient comes with a hand calculation."""

import re
from pathlib import Path

from infer._api.spec import registry
from infer.dsl.fields import FlagField, NumberField
from infer.dsl.schema import fields_of


def test_each_number_of_an_engine_a_chip_a_tier_and_a_link_is_set_by_a_test_here():
    tests = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    kinds = registry().language.schema.kinds
    declared = {
        name
        for sort in ("engine", "chip", "memory", "link")
        for kind in kinds[sort].values()
        for name, field in fields_of(kind).items()
        if isinstance(field, NumberField | FlagField)
    }
    assert declared - set(re.findall(r"(\w+) = ", tests)) == set()
