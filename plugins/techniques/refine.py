"""Parallel-distill-refine (arXiv:2510.01123).

Each round writes drafts side by side, from the prompt and the last workspace. One call then reads them all and distills
a new workspace. A last call answers from it. The server is modelled under the mean of those calls. The user waits for
a chain of particular ones, which are priced on the same replica.
"""

from collections.abc import Callable

from infer.plugin import (
    Deployment,
    Metric,
    Number,
    Outcome,
    Service,
    Step,
    Technique,
    Workload,
    count,
    jnp,
    kind,
    quantity,
)
from infer.plugins.techniques.calls import longest_output, room_for_width, step_with, with_longest_call


@kind("refine")
class Refine(Technique):
    """Parallel-distill-refine. A request is now a whole answer, made of many calls."""

    sort = "refine"
    stage = "request"
    metrics = (
        Metric("sequential_tokens", "tok", "Tokens that are generated one after another for an answer.", always=True),
        Metric("total_tokens", "tok", "Tokens that are generated for an answer in all.", always=True),
    )
    rounds: Number = count("Rounds of drafting and distilling before the answer; 0 is off.", minimum=0, maximum=1000)
    width: Number = count("Drafts in a round, each of `workload.output` tokens.")
    workspace: Number = quantity("tok", "The summary that a round leaves for the next.", minimum=1)

    @property
    def calls(self) -> Number:
        return self.rounds * (self.width + 1) + 1

    @property
    def stages(self) -> Number:
        """The calls that follow one another."""
        return 2 * self.rounds + 1

    def generated(self, workload: Workload, drafts: Number) -> Number:
        """An answer's tokens, counting that many drafts of each round."""
        return self.rounds * (drafts * workload.output + self.workspace) + workload.output

    def breadth(self, workload: Workload) -> Number:
        """The calls that an answer has in flight, on average over its time."""
        return self.generated(workload, self.width) / self.generated(workload, 1.0)

    def serve(self, deployment: Deployment, inner: Callable[[Deployment], Outcome]) -> Outcome:
        workload = deployment.workload
        served = deployment.replaced(workload=self._mean_call(workload))
        calls = inner(served)
        if workload.has_reuse:  # The stages' own prompts hit as many tokens as the mean call's does.
            workload = workload.replaced(
                cached=jnp.minimum(calls["hit_rate"] * served.workload.input / workload.input, 1.0)
            )
            served = served.replaced(workload=served.workload.replaced(cached=calls["hit_rate"]))
        ttft = self._first_token(workload, served, calls)
        latency = ttft + (workload.output - 1) * calls["tpot"]

        # Closed clients obey Little's law: the server's pace can hold them up, and a slow chain leaves it idle.
        is_closed = workload.concurrency > 0
        paced = jnp.where(is_closed, self.calls / self.breadth(workload) * calls["latency"], 0.0)
        ttft += jnp.maximum(paced - latency, 0.0)
        answers = calls.in_calls(self.calls, workload.output)
        answers = answers.with_metrics(
            ttft=ttft,
            # The rest is the decoding of earlier calls, which intervals leave out of TTFT's doubt.
            ttft_beyond_the_server=jnp.maximum(ttft - self.stages * calls["ttft"], 0.0),
            request_rate=answers["request_rate"] * jnp.where(is_closed, jnp.minimum(paced / latency, 1.0), 1.0),
            sequential_tokens=self.generated(workload, 1.0),
            total_tokens=self.generated(workload, self.width),
            **self._tail(workload, calls, ttft),
        )
        is_on = jnp.minimum(self.rounds, 1.0)
        more = is_on * (self.workspace + (self.width - 1) * workload.output)
        answers = with_longest_call(deployment, answers, more, "a distilling call", "lower `refine.width`")
        return answers.with_limits(room_for_width(served, calls, self.width, "refine.width").only_if(is_on > 0))

    def _mean_call(self, workload: Workload) -> Workload:
        """Only the user's own prompt can be found in a prefix cache."""
        workspaces = jnp.minimum(self.rounds, 1.0) * ((self.rounds - 1) * self.width + 1)
        read = workspaces * self.workspace + self.rounds * self.width * workload.output
        prompt = workload.input + read / self.calls
        return workload.replaced(
            user_requests=workload,
            input=prompt,
            output=self.generated(workload, self.width) / self.calls,
            cached=workload.cached * workload.input / prompt,
            concurrency=workload.concurrency * self.breadth(workload),
            rounds=workload.rounds * self.stages,
            rate=None if workload.rate is None else workload.rate * self.calls,
        )

    def _first_token(self, workload: Workload, served: Deployment, calls: Outcome) -> Number:
        """The time until the answer starts, without the queue that a closed load builds."""
        service, replicas = calls.service, served.shard.replicas
        together = jnp.maximum(self.width / replicas, 1.0)
        # A draft always has its siblings beside it. The mean call has them only now and then, or by chance.
        counted = 1.0 if workload.rate is not None else jnp.maximum(self.breadth(workload) / replicas, 1.0)
        earlier = self.workspace * jnp.maximum(self.rounds - 1, 0.0) / jnp.maximum(self.rounds, 1.0)
        crowded, mean_prompt, drafts, distiller, answer = _times(
            service,
            step_with(served, calls, together - counted),
            _prompts(served.workload, 1.0, 0.0),
            _prompts(workload, together, earlier),
            _prompts(workload, 1.0, self.width * workload.output),
            _prompts(workload, 1.0, jnp.minimum(self.rounds, 1.0) * self.workspace),
        )
        queued = jnp.maximum(1 - replicas * service.running / jnp.maximum(served.workload.concurrency, 1e-9), 0.0)
        wait = jnp.maximum(calls["ttft"] - mean_prompt - queued * calls["latency"], 0.0)
        drafting = (longest_output(workload, self.width) - 1) * calls["tpot"] * crowded / service.step_cost.time.total
        one_round = 2 * wait + drafts + drafting + distiller + (self.workspace - 1) * calls["tpot"]
        return jnp.where(self.rounds > 0, self.rounds * one_round + wait + answer, calls["ttft"])

    def _tail(self, workload: Workload, calls: Outcome, ttft: Number) -> dict[str, Number]:
        """The stages' waits are taken as independent, and a slow pace as lasting through all of them."""
        if "ttft_p99" not in calls.metrics:
            return {}
        waits = jnp.sqrt(self.stages) * (calls["ttft_p99"] - calls["ttft"])
        tokens = self.rounds * (longest_output(workload, self.width) + self.workspace)
        return {"ttft_p99": ttft + waits + tokens * (calls["tpot_p99"] - calls["tpot"])}


def _prompts(workload: Workload, count: Number, more: Number) -> Step:
    """That many prompts, each with `more` tokens after the workload's."""
    start = workload.input - workload.fresh
    return Step(prefill=count * (workload.fresh + more), prompts=count, start=start, end=workload.input + more)


def _times(service: Service, decode: Step, *prompts: Step) -> list[Number]:
    if service.prefiller is None:
        costs = service.replica.costs(decode, *prompts)
    else:
        costs = [service.replica.cost(decode), *service.prefiller.costs(*prompts)]
    return [cost.time.total for cost in costs]
