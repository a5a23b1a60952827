"""The way between the user and the server."""

from collections.abc import Callable

from infer.plugin import Deployment, Number, Outcome, Technique, flag, kind, quantity


@kind("network")
class Network(Technique):
    """Time that the user waits on the way to the server and back. It occupies no server."""

    sort = "network"
    stage = "request"
    order = 70  # After `refine`, whose calls stay in the data centre.
    round_trip: Number = quantity("s", "A request's way there, and its first token's way back.", default=0)
    handshake: Number = quantity("s", "Opening a connection, with all of its round trips.", default=0)
    persistent: Number = flag("The connection stays open, so no request pays the handshake.")

    def serve(self, deployment: Deployment, inner: Callable[[Deployment], Outcome]) -> Outcome:
        outcome = inner(deployment)
        delay = self.round_trip + (1 - self.persistent) * self.handshake
        delayed = (name for name in ("ttft", "ttft_p99") if name in outcome.metrics)
        beyond = outcome.metrics.get("ttft_beyond_the_server", 0.0) + delay  # Intervals leave it out of TTFT's doubt.
        return outcome.with_metrics(**{name: outcome[name] + delay for name in delayed}, ttft_beyond_the_server=beyond)
