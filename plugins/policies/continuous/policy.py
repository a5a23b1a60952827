"""Continuous batching: a sequence joins the batch as soon as there is room, and its prompt is prefilled in chunks."""

import functools

import attrs

from infer.plugin import Deployment, Number, Policy, Request, Schedule, Service, Workload, admit, kind
from infer.plugins.policies.continuous.closed_loop import closed_loop
from infer.plugins.policies.continuous.open_loop import open_loop
from infer.plugins.policies.continuous.scheduler import continuous, max_num_seqs
from infer.plugins.policies.queueing.queues import Delay


@kind("continuous", default=True)
class Continuous(Policy):
    """Continuous (in-flight) batching with chunked prefill: sequences join and leave the batch at every step."""

    is_measured = True

    @staticmethod
    def queue_key(request: Request) -> float:
        """The simulator admits the request with the lowest key first, and preempts it last. Ties go by arrival."""
        return 0.0

    def queue_wait(self, fcfs: Delay, load: Number, workload: Workload) -> Delay:
        """A prompt's wait behind other prompts in the order of `queue_key`, under open arrivals.

        `fcfs` is that wait in the order of arrival, and `load` the prefill rate over its peak.
        """
        return fcfs

    def serve(self, deployment: Deployment) -> Service:
        admission, workload = admit(self, deployment), deployment.workload
        if workload.rate is not None:
            return open_loop(admission, workload, workload.rate, self.queue_wait)
        service = closed_loop(admission, workload)
        # Another order can starve a client of a closed load, which the p99 of first come, first served would hide.
        return service if self.queue_key is Continuous.queue_key else attrs.evolve(service, ttft_p99=None)

    def schedule(self, deployment: Deployment) -> Schedule:
        admission, scheduler = admit(self, deployment), functools.partial(continuous, key=self.queue_key)
        settings = {"batch": max_num_seqs(admission)}
        return Schedule(replicas=(admission.replica,), slots=admission.slots, settings=settings, scheduler=scheduler)
