"""Checks a plan's winner in the simulator, since a search favours the points at which an estimate is too hopeful."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from infer._api.planning.request import Request
from infer.dsl.units import parse_quantity

if TYPE_CHECKING:
    from infer._api.spec import Spec
    from infer.compiler.simulation.report import Simulation

SLACK = 0.05
"""The best plan lies right at an SLO, so a miss counts only beyond this share, which a seed can move a mean by."""


@attrs.frozen
class Verification:
    simulation: "Simulation"
    misses: Mapping[str, float]
    """Each SLO that the simulated mean is above by more than `SLACK`, with the share by which it is.

    Under a percentile, `attainment` instead: the share of all requests by which those within the limits are too few.
    """

    @classmethod
    def of(cls, spec: "Spec", search: str, request: Request) -> "Verification":
        from infer.compiler.simulation.report import Simulation

        limits = {name: limit for name, limit in (("ttft", request.ttft), ("tpot", request.tpot)) if limit}
        simulation = spec.simulate(search, limits=limits, method="local")
        assert isinstance(simulation, Simulation)
        if request.percentile:
            wanted, met = parse_quantity(request.percentile)[0], simulation.classes["all"].within["all"]
            return cls(simulation, {"attainment": wanted - met} if wanted - met > _slack_of(wanted) else {})
        times = {name: getattr(simulation.classes["all"], name) for name in limits}
        above = {name: own.mean / simulation.limits[name] - 1 for name, own in times.items() if own}
        return cls(simulation, {name: share for name, share in above.items() if share > SLACK})


def _slack_of(percentile: float) -> float:
    """Half as many misses again as the percentile allows: `SLACK` at the 90th, and a tenth of it at the 99th."""
    return min(SLACK, (1 - percentile) / 2)
