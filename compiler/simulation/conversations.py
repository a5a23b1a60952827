"""Conversations, generated or from a trace, and the loads that send each turn after the last one's reply."""

import heapq
import itertools
import random
from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np

from infer.compiler.measurements.traces import Trace
from infer.compiler.simulation.cluster import Cluster, Request
from infer.compiler.simulation.loads import Distribution, Load, RequestFactory, arrival_times


@attrs.frozen(kw_only=True)
class ConversationFactory:
    """The fields of `Conversations` as plain numbers, with the lengths' variation."""

    turns: float
    prefix: float
    prefixes: float
    first: float
    growth: float
    reply: float
    lengths: Distribution
    forgets_replies: float = 0.0

    def conversations(self, requests: RequestFactory, rng: random.Random, longest: int) -> Iterator[list[Request]]:
        """One draw scales all that a conversation's user adds. It ends early where it would pass `longest`."""
        lengths, prefix = self.lengths, round(self.prefix)
        for key in itertools.count():
            shared = ((-1 - rng.randrange(round(self.prefixes)), prefix),) if prefix else ()
            size, turns = lengths.factor(rng, lengths.input_sigma), list[Request]()
            prompt = min(prefix + _whole(self.first * size, rng), longest - 1)
            for _ in range(_whole(self.turns, rng)):
                output = _whole(lengths.output * lengths.factor(rng, lengths.output_sigma), rng)
                if prompt + output > longest and turns:
                    break
                turns.append(requests.request(prompt, min(output, longest - prompt)))
                reply = round(turns[-1].output * self.reply / lengths.output)
                turns[-1].segments = (*shared, (key, prompt + (0 if self.forgets_replies else reply)))
                prompt += reply + _whole((self.growth - self.reply) * size, rng)
            yield turns


@attrs.frozen
class NextTurn:
    request: Request
    pause: float = 0.0
    earliest: float = 0.0


@attrs.frozen(kw_only=True)
class ConversationLoad(Load):
    """`arrivals` are those of the `openings`. A client that is free takes a turn that is due, or else an opening."""

    openings: list[Request]
    following: Mapping[Request, NextTurn]

    @classmethod
    def generated(
        cls, conversations: Iterator[list[Request]], pause: float, count: int, margin: int, rng: random.Random
    ) -> "ConversationLoad":
        """Pauses are exponential. It still lacks its arrivals or clients."""
        requests, openings, following = list[Request](), [], dict[Request, NextTurn]()
        while (left := count + 2 * margin - len(requests)) > 0:
            turns = next(conversations)[:left]
            requests += turns
            openings.append(turns[0])
            following |= {a: NextTurn(b, pause * rng.expovariate(1)) for a, b in itertools.pairwise(turns)}
        return cls(requests=requests, counted=range(margin, margin + count), openings=openings, following=following)

    def opening_at_random(self, rate: float, seed: int, burstiness: float) -> "ConversationLoad":
        """The requests of all turns come at `rate`. Few openings would miss it by chance, so they are stretched."""
        times = arrival_times(1.0, len(self.openings), seed, burstiness)
        return attrs.evolve(self, arrivals=[time / times[-1] * len(self.requests) / rate for time in times])

    @classmethod
    def replayed(cls, trace: Trace, requests: list[Request], arrivals: list[float]) -> "ConversationLoad":
        """A turn comes at its time in the trace, but not before the reply that it repeats."""
        names = np.arange(len(requests)) if trace.conversations is None else trace.conversations
        latest, openings, following = dict[int, Request](), {}, {}
        for name, request, arrival in zip(names.tolist(), requests, arrivals, strict=True):
            if name in latest:
                following[latest[name]] = NextTurn(request, earliest=arrival)
            else:
                openings[request] = arrival
            latest[name] = request
        return cls(
            requests=requests,
            counted=range(len(requests)),
            arrivals=list(openings.values()),
            openings=list(openings),
            following=following,
        )

    def start(self, cluster: Cluster, send: Callable[[Request], None]) -> Callable[[Request], None]:
        clock, unopened = cluster.clock, iter(self.openings[self.clients :])
        due: list[tuple[float, int, Request]] = []

        def send_first_due() -> Request:
            time, _, request = heapq.heappop(due)
            clock.timeout(max(time - clock.now, 0.0)).callbacks.append(lambda _: send(request))
            return request

        def send_next(ended: Request) -> None:
            if turn := self.following.get(ended):
                heapq.heappush(due, (max(clock.now + turn.pause, turn.earliest), turn.request.number, turn.request))
            if self.arrivals is not None:
                if due:
                    send_first_due()
            elif not (due and due[0][0] <= clock.now) and (opening := next(unopened, None)):
                opening.replica = ended.replica
                send(opening)
            elif due:
                send_first_due().replica = ended.replica
            else:
                cluster.clients[ended.replica] -= 1

        self._open(self.openings, cluster, send)
        return send_next

    def ended(self) -> None:
        """Which requests count depends on when they were sent."""
        self.requests.sort(key=lambda request: request.arrival)


def begun_partway(conversations: Iterator[list[Request]], count: int, rng: random.Random) -> Iterator[list[Request]]:
    """The first `count` begin at a random turn. Short first prompts would let a closed load open too many at once."""
    for turns in itertools.islice(conversations, count):
        yield turns[rng.randrange(len(turns)) :]
    yield from conversations


def _whole(value: float, rng: random.Random) -> int:
    """Rounded at random, which keeps the mean."""
    return max(int(value + rng.random()), 1)
