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
from infer.compiler.serving.acceptance import step_variance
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

    def factor(self, rng: random.Random, sigma: float) -> float:
        """A length over its mean."""
        return rng.uniform(1 - self.spread, 1 + self.spread) * rng.lognormvariate(-(sigma**2) / 2, sigma)

    def draws(self, rng: random.Random, longest: int) -> Lengths:
        """A request that would be longer than `longest` is shortened to it."""
        while True:
            lengths = self.input * self.factor(rng, self.input_sigma), self.output * self.factor(rng, self.output_sigma)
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


@attrs.define(kw_only=True)
class RequestFactory:
    """Makes requests of given lengths."""

    rng: random.Random
    replicas: int
    cached: float
    priority: float
    gain: float
    queries: float
    _numbers: Iterator[int] = attrs.field(factory=itertools.count, init=False)

    def requests(self, lengths: Lengths) -> Iterator[Request]:
        return itertools.starmap(self.request, lengths)

    def request(self, prompt: int, output: int) -> Request:
        return Request(
            number=next(self._numbers),
            input=prompt,
            output=output,
            cached=min(round(prompt * self.cached), prompt - 1),
            steps=self._steps(output - 1),
            replica=self.rng.randrange(self.replicas),
            is_priority=self.rng.random() < self.priority,
        )

    def _steps(self, tokens: int) -> int:
        """The decode steps for T tokens. By the renewal theorem they are nearly normal, with the mean T / gain."""
        if self.gain == 1 or tokens == 0:
            return tokens
        deviation = tokens / self.gain * math.sqrt(step_variance(tokens, self.gain, self.queries))
        steps = self.rng.gauss(tokens / self.gain + 0.5 - 0.5 / self.gain, deviation)
        return min(max(int(steps + self.rng.random()), math.ceil(tokens / self.queries)), tokens)


def arrival_times(rate: float, count: int, seed: int, burstiness: float) -> list[float]:
    times: list[float] = np.random.default_rng(seed).gamma(burstiness, 1 / (rate * burstiness), count).cumsum().tolist()
    return times


def scatter(requests: list[Request], rng: random.Random | None) -> None:
    """With `rng`, each starts partway through its output, as if its client had been sending for a long time."""
    for request in requests:
        left = rng.random() if rng else 1.0
        request.steps, request.output = math.ceil(left * request.steps), 1 + math.ceil(left * (request.output - 1))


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
        arrivals = arrival_times(rate, count + 2 * margin, seed, burstiness)
        sent = list(itertools.islice(requests, len(arrivals)))
        return cls(requests=sent, counted=range(margin, margin + count), arrivals=arrivals)

    @classmethod
    def in_rounds(cls, requests: Iterator[Request], clients: int, rounds: int) -> "Load":
        sent = list(itertools.islice(requests, clients * rounds))
        return cls(requests=sent, counted=range(len(sent)), clients=clients, rounds=rounds)

    @classmethod
    def steady(cls, requests: Iterator[Request], clients: int, count: int, rng: random.Random | None) -> "Load":
        margin, count = 3 * clients, clients * math.ceil(count / clients)
        sent = list(itertools.islice(requests, count + 2 * margin))
        scatter(sent[:clients], rng)
        return cls(requests=sent, counted=range(margin, margin + count), clients=clients)

    @property
    def is_whole(self) -> bool:
        return len(self.counted) == len(self.requests)

    def start(self, cluster: Cluster, send: Callable[[Request], None]) -> Callable[[Request], None]:
        """Start sending. It gives the function to call when a request finishes."""
        self._open(self.requests, cluster, send)
        if self.arrivals is not None:
            return lambda _: None
        # In rounds each client has its own requests. Otherwise it takes the next that nobody has sent.
        unsent = iter(self.requests[self.clients :])

        def send_next(ended: Request) -> None:
            following = ended.number + self.clients
            request = next(iter(self.requests[following : following + 1]) if self.rounds else unsent, None)
            if request is None:
                cluster.clients[ended.replica] -= 1
            else:
                request.replica = ended.replica
                send(request)

        return send_next

    def ended(self) -> None:
        """Called once every request has ended."""

    def _open(self, requests: list[Request], cluster: Cluster, send: Callable[[Request], None]) -> None:
        """Send these at their arrival times, or the first of them from each client."""
        if self.arrivals is not None:
            cluster.clock.process(_arrive(cluster.clock, send, zip(requests, self.arrivals, strict=True)))
        for client, request in enumerate(requests[: self.clients]):
            request.replica = client % cluster.machines[0].replicas
            cluster.clients[request.replica] += 1
            send(request)


def _arrive(
    clock: simpy.Environment, send: Callable[[Request], None], timed: Iterator[tuple[Request, float]]
) -> Generator[simpy.Event, Any, None]:
    for request, arrival in timed:
        if arrival > clock.now:
            yield clock.timeout(arrival - clock.now)
        send(request)
