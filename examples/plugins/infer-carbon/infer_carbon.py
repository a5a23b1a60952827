"""What a deployment emits, and whether its site can power it."""

from collections.abc import Callable

from infer.plugin import Block, Deployment, Limit, Metric, Number, Outcome, Technique, hook, kind, quantity

JOULES_IN_A_KWH = 3.6e6


@kind("carbon")
class Carbon(Technique):
    """The site that powers the chips."""

    sort = "carbon"
    stage = "request"
    order = 90  # After the built-in techniques, so that it sees their energy.
    metrics = (Metric("emissions", "", "Grams of CO2 for a million output tokens.", needs="power"),)

    intensity: Number = quantity("", "Grams of CO2 in a kWh from the grid.")
    pue: Number = quantity("", "The site's power over the chips' power.", default=1.2, minimum=1)
    supply: Number = quantity("W", "The most that the site can draw.", default="100 kW", positive=True)

    def serve(self, deployment: Deployment, inner: Callable[[Deployment], Outcome]) -> Outcome:
        outcome = inner(deployment)
        kwh = 1e6 * outcome["energy"] * self.pue / JOULES_IN_A_KWH
        message = "the site would draw {need:W}, and has {have:W}; use fewer chips or raise `carbon.supply`"
        powered = Limit.at_most(outcome["power"] * self.pue, self.supply, message)
        return outcome.with_metrics(emissions=kwh * self.intensity).with_limits(powered)


@hook
def infer_kinds() -> list[type[Block]]:
    return [Carbon]
