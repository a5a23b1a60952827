"""Sends a load through a scheduler until every request has ended."""

from collections.abc import Callable, Mapping

import simpy

from infer.compiler.questions.context import Progress
from infer.compiler.simulation.cluster import Cluster, Machine, Request
from infer.compiler.simulation.loads import Load
from infer.compiler.simulation.routing import Dispatcher
from infer.dsl.diagnostics import error

Scheduler = Callable[[Cluster], Callable[[Request], None]]

_PROGRESS_EVERY = 1000


def run(
    load: Load,
    scheduler: Scheduler,
    machines: tuple[Machine, ...],
    settings: Mapping[str, float],
    handling: Callable[[Request, bool], float],
    progress: Progress,
    dispatcher: Dispatcher | None = None,
) -> None:
    """Runs to the end, and fills in each request's arrival, first token and end."""
    clock, ended = simpy.Environment(), 0

    def finish(request: Request) -> None:
        nonlocal ended
        ended += 1
        request.end = max(clock.now, request.first_token or 0.0)
        if ended % _PROGRESS_EVERY == 0:
            progress("Simulating", ended, len(load.requests))
        if dispatcher:
            dispatcher.leave(request)
        on_end(request)

    def send(request: Request) -> None:
        request.arrival = clock.now
        if dispatcher:
            before = request.replica
            dispatcher.assign(request)
            if load.clients and len(machines) == 1:  # A client counts where its request goes.
                cluster.clients[before] -= 1
                cluster.clients[request.replica] += 1
        is_cold = load.rounds > 0 and clock.now == 0
        clock.timeout(handling(request, is_cold)).callbacks.append(lambda _: submit(request))

    cluster = Cluster(clock=clock, machines=machines, settings=settings, finish=finish, stalled=clock.event())
    cluster.prefilled = dispatcher.leave if dispatcher else None
    submit = scheduler(cluster)
    on_end = load.start(cluster, send)
    clock.run()
    while (before := ended) < len(load.requests):
        stalled, cluster.stalled = cluster.stalled, clock.event()
        stalled.succeed()
        clock.run()
        if ended == before:
            raise error(f"the policy's scheduler stopped with {len(load.requests) - ended:,} requests unanswered")
    load.ended()
