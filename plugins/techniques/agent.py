"""Agents: a task is a chain of steps, each a request and then some tools, and any step can go wrong."""

from collections.abc import Callable
from typing import ClassVar

import attrs

from infer.plugin import (
    Block,
    Deployment,
    Limit,
    Metric,
    Number,
    Outcome,
    Router,
    Technique,
    Workload,
    block,
    count,
    flag,
    jnp,
    kind,
    quantity,
    share,
)
from infer.plugins.techniques.calls import longest_output, room_for_width, step_with, with_longest_call
from infer.plugins.techniques.candidates import MAX_CANDIDATES, any_right, majority_right

_NO_RECOVERY = -1.0


@kind("escalation")
class Escalation(Block):
    """Steps that are passed on to another model, after this one has tried."""

    sort = "escalation"
    to: Deployment = block("deployment", "Who takes them, under its own load. An `agent` block there is ignored.")
    success: Number = share("The chance that it gets such a step right.")
    share: Number = share("The share of the steps that is passed on.")


@attrs.frozen
class Attempt:
    """One try at a step, without its tools."""

    time: Number
    cost: Number
    success: Number


@kind("agent")
class Agent(Technique):
    """A task of many steps. Load and the other metrics still count single requests."""

    sort = "agent"
    stage = "request"
    order = 80  # After `network`, which each of its steps crosses.
    metrics = (
        Metric("task_time", "s", "The mean time of a task, with its tools and retries."),
        Metric(
            "task_cost", "USD", "The chip time of all requests of a task, whether it succeeds or not.", needs="price"
        ),
        Metric("task_success", "", "The chance that every step of a task ends right. It needs `agent.success`."),
    )
    rules: ClassVar = {
        "candidates == 1 or (independence > 0 and (council or selection > 0))": (
            "say what more candidates gain: set `independence`, and either `selection` or `council = true`"
        ),
    }
    steps: Number = count("Requests that follow one another in a task.", default=1)
    tool_time: Number = quantity("s", "The time outside the model after each reply.", default=0)
    growth: Number = quantity("tok", "What each step adds to the next one's prompt.", default=0)
    success: Number | None = share(
        "The chance that one reply is right. Unset, `task_success` is null and nothing is tried again.",
        optional=True,
        positive=True,
    )
    recovery: Number = quantity(
        "s", "What a failed step costs before it is tried again. Unset, it fails the task.", unset=_NO_RECOVERY
    )
    noticed: Number = share("The share of failed steps that `recovery` catches. The rest fail the task.", default=1)
    candidates: Number = count("Replies that are written side by side for a step.", default=1, maximum=MAX_CANDIDATES)
    independence: Number = share(
        "The share of steps on which candidates err independently. On the rest they are all right or all wrong.",
        default=0,
    )
    selection: Number = share(
        "The share of steps on which a right candidate is recognized. On the rest one is picked at random.", default=0
    )
    council: Number = flag("The candidates vote instead, and the wrong ones all agree.")
    prepared: Number = share("The share of steps whose reply is ready when it is wanted.", default=0)
    guesses: Number = quantity("", "Replies that are written ahead for a step, used or not.", default="prepared")
    escalation: Escalation | None = block("escalation", "A larger model for some of the steps.", optional=True)

    def serve(self, deployment: Deployment, inner: Callable[[Deployment], Outcome]) -> Outcome:
        outcome = self._mean_step(deployment, inner)
        attempt = self._attempt(deployment, outcome)
        outcome = outcome.with_limits(*self._room_for_candidates(deployment, outcome))
        if self.escalation is not None:
            larger = self._mean_step(_without_agent(self.escalation.to), Deployment.outcome)
            attempt = _escalated(attempt, larger, self.escalation)
            outcome = outcome.with_limits(*(limit.about("`agent.escalation.to`") for limit in larger.limits))

        caught = jnp.where(self.recovery == _NO_RECOVERY, 0.0, self.noticed)
        retried = 0.0 if self.success is None else caught * (1 - attempt.success)
        attempts = 1 / jnp.maximum(1 - retried, 1e-12)
        # Only a step's first attempt can have been prepared.
        waited = attempts - self.prepared
        step_time = waited * attempt.time + attempts * self.tool_time + (attempts - 1) * self.recovery
        step_cost = waited * attempt.cost + self.guesses * outcome["request_cost"]
        outcome = outcome.with_metrics(task_time=self.steps * step_time, task_cost=self.steps * step_cost)
        outcome = outcome.with_metrics(ttfts_in_a_task=self.steps * waited)  # For the interval of `task_time`.
        if self.success is None:
            return outcome
        right, wrong = jnp.maximum(attempt.success, 1e-30), (1 - caught) * (1 - attempt.success)
        return outcome.with_metrics(task_success=(right / (right + wrong)) ** self.steps)

    def _mean_step(self, deployment: Deployment, serve: Callable[[Deployment], Outcome]) -> Outcome:
        """The server sees the middle step's prompt, and must have room for the last one's."""
        workload, grown = deployment.workload, self.growth * (self.steps - 1)
        served = deployment.replaced(workload=self._requests(deployment).replaced(input=workload.input + grown / 2))
        advice = "lower `agent.steps` or `agent.growth`"
        return with_longest_call(deployment, serve(served), grown, "the task's last request", advice)

    def _requests(self, deployment: Deployment) -> Workload:
        """A task is a conversation where the spec has a cache, a prefix or a router, and no turns of its own."""
        workload = deployment.workload
        has_caches = Router.of(deployment) or any(own.sort == "prefix_cache" for own in deployment.techniques)
        if workload.turns is not None or not (has_caches or workload.has_reuse):
            return workload
        # Where the prompt does not grow, a step has nothing to do with the last one's.
        turns = jnp.where(self.growth >= 1, self.steps, 1.0)
        pause = jnp.where(workload.pause > 0, workload.pause, self.tool_time)
        return workload.replaced(turns=turns, growth=self.growth, pause=pause)

    def _attempt(self, deployment: Deployment, outcome: Outcome) -> Attempt:
        alone = 1.0 if self.success is None else self.success
        judged = alone + self.selection * (any_right(alone, self.candidates) - alone)
        chosen = jnp.where(self.council > 0, majority_right(alone, self.candidates), judged)
        return Attempt(
            time=self._slowest_candidate(deployment, outcome),
            cost=self.candidates * outcome["request_cost"],
            success=alone + self.independence * (chosen - alone),
        )

    def _slowest_candidate(self, deployment: Deployment, outcome: Outcome) -> Number:
        workload, service, pace = deployment.workload, outcome.service, outcome["tpot"]
        if workload.rate is not None:  # A closed load counts the siblings, but random arrivals come one by one.
            crowded = step_with(deployment, outcome, self.candidates / deployment.shard.replicas - 1)
            pace *= service.replica.time(crowded).total / service.step_cost.time.total
        return outcome["ttft"] + (longest_output(workload, self.candidates) - 1) * pace

    def _room_for_candidates(self, deployment: Deployment, outcome: Outcome) -> tuple[Limit, Limit]:
        clients = deployment.workload.concurrency
        message = (
            "{need} candidates are {need} requests at once, and `workload.concurrency` is {have}; "
            "raise it, since it counts requests and not agents"
        )
        loaded = Limit.at_most(self.candidates, clients, message).only_if(clients > 0)
        return loaded, room_for_width(deployment, outcome, self.candidates, "agent.candidates")


def _without_agent(deployment: Deployment) -> Deployment:
    return deployment.replaced(techniques=tuple(t for t in deployment.techniques if not isinstance(t, Agent)))


def _escalated(first: Attempt, larger: Outcome, escalation: Escalation) -> Attempt:
    passed = escalation.share
    return Attempt(
        time=first.time + passed * larger["latency"],
        cost=first.cost + passed * larger["request_cost"],
        success=(1 - passed) * first.success + passed * escalation.success,
    )
