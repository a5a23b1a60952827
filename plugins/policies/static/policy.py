"""Static batching: a batch fills, runs to its end, and only then the next starts."""

from infer.plugin import Deployment, Number, Policy, Router, Schedule, Service, admit, jnp, kind, quantity
from infer.plugins.policies.static.closed_loop import closed_loop
from infer.plugins.policies.static.open_loop import open_loop
from infer.plugins.policies.static.scheduler import static
from infer.plugins.policies.static.turns import NEVER


@kind("static")
class Static(Policy):
    """Static (request-level) batching: a batch fills, runs to its end, and only then the next starts."""

    is_measured = True
    timeout: Number = quantity(
        "s", "Start a batch that is not full once its first request has waited this long.", unset=NEVER
    )

    def serve(self, deployment: Deployment) -> Service:
        admission, workload = admit(self, deployment, whole_batch=True), deployment.workload
        if workload.rate is None:
            return closed_loop(admission, workload, self.timeout, Router.of(deployment))
        return open_loop(admission, workload, self.timeout)

    def schedule(self, deployment: Deployment) -> Schedule:
        admission = admit(self, deployment, whole_batch=True)
        settings = {"batch": admission.slots, "timeout": jnp.where(self.timeout < NEVER, self.timeout, jnp.inf)}
        return Schedule(
            replicas=(admission.replica,), slots=admission.slots, settings=settings, in_step=True, scheduler=static
        )
