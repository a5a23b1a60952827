"""How far a fit expects each coefficient to move."""

import pytest

import infer
from infer.compiler.calibration.coefficients import of_block
from infer.compiler.calibration.owners import by_family, by_name

SPEC = "deployment it { model = llama_3_1_8b, chip = h100_sxm, workload { input = 10, output = 10 } }"


@pytest.mark.parametrize(
    ("block", "name", "of_a_family", "of_a_user"),
    [
        ("engine", "verify_share", (0.5, 0.3 * 0.5), (0.5, 0.3 * 0.5)),
        ("engine", "acceptance_factor", (0.15, 0), (0.15, 0.3 * 0.15)),
        ("chip", "link_efficiency", (0.15 * 0.25, 0.2 * 0.15 * 0.25), (0.25, 0.2 * 0.25)),
    ],
)
def test_only_the_catalogues_fit_holds_what_is_timed_or_no_engines_own(block, name, of_a_family, of_a_user):
    """Each pair has the spread of the factor that its whole sort shares, and of its own."""
    spec = infer.loads(SPEC)
    node = spec._document.node(spec._subject("it")[1]).at(block)
    for owner, expected in ((by_family(spec._document), of_a_family), (by_name, of_a_user)):
        (found,) = (each for each in of_block(node, owner) if each.name == name)
        assert (found.shared_spreads[block], found.own_spread) == pytest.approx(expected)
