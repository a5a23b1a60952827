"""Checks a plan's winner in the simulator, since a search favours the points at which an estimate is too hopeful."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from infer._api.planning.request import Request

if TYPE_CHECKING:
    from infer._api.spec import Spec
    from infer.compiler.simulation.report import Simulation

SLACK = 0.05
"""The best plan lies right at an SLO, so a miss counts only beyond this share, which a seed can move a mean by."""


@attrs.frozen
class Verification:
    simulation: "Simulation"
    misses: Mapping[str, float]
    """Each SLO that the simulated mean is above by more than `SLACK`, with the share by which it is."""

    @classmethod
    def of(cls, spec: "Spec", search: str, request: Request) -> "Verification":
        from infer.compiler.simulation.report import Simulation

        limits = {name: limit for name, limit in (("ttft", request.ttft), ("tpot", request.tpot)) if limit}
        simulation = spec.simulate(search, limits=limits, method="local")
        assert isinstance(simulation, Simulation)
        times = {name: getattr(simulation.classes["all"], name) for name in limits}
        above = {name: own.mean / simulation.limits[name] - 1 for name, own in times.items() if own}
        return cls(simulation, {name: share for name, share in above.items() if share > SLACK})
