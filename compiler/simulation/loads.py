"""Seeded requests, and the clients that send them."""

import itertools
import math
import random
from collections.abc import Callable, Generator, Iterator
from typing import Any

import attrs
import numpy as np
import simpy

from infer.compiler.measurements.traces import Trace
from infer.compiler.simulation.cluster import Cluster, Request

Lengths = Iterator[tuple[int, int]]


@attrs.frozen(kw_only=True)
class Distribution:
    """A workload's lengths."""

    input: float
    output: float
    spread: float
    input_sigma: float
    output_sigma: float

    def draws(self, rng: random.Random, longest: int) -> Lengths:
        """A request that would be longer than `longest` is shortened to it."""

        def length(mean: float, sigma: float) -> float:
            return mean * rng.uniform(1 - self.spread, 1 + self.spread) * rng.lognormvariate(-(sigma**2) / 2, sigma)

        while True:
            lengths = length(self.input, self.input_sigma), length(self.output, self.output_sigma)
            prompt, output = (max(int(exact + rng.random()), 1) for exact in lengths)
            if prompt + output > longest:
                prompt = min(max(prompt * longest // (prompt + output), 1), longest - 1)
                output = longest - prompt
            yield prompt, output


def resampled(trace: Trace, rng: random.Random) -> Lengths:
    """The trace's lengths, again and again, each time in another order."""
    pairs = list(zip(trace.inputs.tolist(), trace.outputs.tolist(), strict=True))
    while True:
        yield from rng.sample(pairs, len(pairs))


@attrs.frozen(kw_only=True)
class Maker:
    """Makes requests of given lengths."""

    rng: random.Random
    replicas: int
    cached: float
    priority: float
    gain: float
    queries: float

    def requests(self, lengths: Lengths) -> Iterator[Request]:
        for number, (prompt, output) in enumerate(lengths):
            yield Request(
                number=number,
                input=prompt,
                output=output,
                cached=min(round(prompt * self.cached), prompt - 1),
                steps=self._steps(output - 1),
                replica=self.rng.randrange(self.replicas),
                is_priority=self.rng.random() < self.priority,
            )

    def _steps(self, tokens: int) -> int:
        """The decode steps for T tokens, where speculative decoding accepts 1 to `queries` tokens in each.

        By the renewal theorem they are nearly normal, with mean T / g and variance T v / g³, for a gain of mean g and
        variance v.
        """
        if self.gain == 1 or tokens == 0:
            return tokens
        # v lies between that of tokens accepted independently and that of drafts accepted or rejected whole.
        variance = (self.gain - 1) * max(self.queries - self.gain, 0.0) / math.sqrt(self.queries - 1)
        steps = self.rng.gauss(tokens / self.gain + 0.5 - 0.5 / self.gain, math.sqrt(tokens * variance / self.gain**3))
        return min(max(int(steps + self.rng.random()), math.ceil(tokens / self.queries)), tokens)


@attrs.frozen(kw_only=True)
class Load:
    """Requests, and when they are sent."""

    requests: list[Request]
    counted: range
    """The measured requests. Earlier ones are the warm-up, and later ones keep up the load until these finish."""
    arrivals: list[float] | None = None
    clients: int = 0
    rounds: int = 0

    @classmethod
    def at_random(
        cls, requests: Iterator[Request], rate: float, count: int, margin: int, seed: int, burstiness: float = 1.0
    ) -> "Load":
        arrivals = np.random.default_rng(seed).gamma(burstiness, 1 / (rate * burstiness), count + 2 * margin).cumsum()
        sent = list(itertools.islice(requests, len(arrivals)))
        return cls(requests=sent, counted=range(margin, margin + count), arrivals=arrivals.tolist())

    @classmethod
    def in_rounds(cls, requests: Iterator[Request], clients: int, rounds: int) -> "Load":
        sent = list(itertools.islice(requests, clients * rounds))
        return cls(requests=sent, counted=range(len(sent)), clients=clients, rounds=rounds)

    @classmethod
    def steady(cls, requests: Iterator[Request], clients: int, count: int, rng: random.Random | None) -> "Load":
        """With `rng`, each client starts partway through a output, as if it had been sending for a long time."""
        margin, count = 3 * clients, clients * math.ceil(count / clients)
        sent = list(itertools.islice(requests, count + 2 * margin))
        for request in sent[:clients]:
            left = rng.random() if rng else 1.0
            request.steps, request.output = math.ceil(left * request.steps), 1 + math.ceil(left * (request.output - 1))
        return cls(requests=sent, counted=range(margin, margin + count), clients=clients)

    @property
    def is_whole(self) -> bool:
        return len(self.counted) == len(self.requests)

    def start(self, cluster: Cluster, send: Callable[[Request], None]) -> Callable[[Request], None]:
        """Start sending. It gives the function to call when a request finishes."""
        clock, clients = cluster.clock, cluster.clients
        if self.arrivals is not None:
            clock.process(self._arrive(clock, send, self.arrivals))
            return lambda _: None
        # In rounds each client has its own requests. Otherwise it takes the next that nobody has sent.
        unsent = iter(self.requests[self.clients :])

        def send_next(ended: Request) -> None:
            following = ended.number + self.clients
            request = next(iter(self.requests[following : following + 1]) if self.rounds else unsent, None)
            if request is None:
                clients[ended.replica] -= 1
            else:
                request.replica = ended.replica
                send(request)

        for request in self.requests[: self.clients]:
            request.replica = request.number % cluster.machines[0].replicas
            clients[request.replica] += 1
            send(request)
        return send_next

    def _arrive(
        self, clock: simpy.Environment, send: Callable[[Request], None], arrivals: list[float]
    ) -> Generator[simpy.Event, Any, None]:
        for request, arrival in zip(self.requests, arrivals, strict=True):
            if arrival > clock.now:
                yield clock.timeout(arrival - clock.now)
            send(request)
