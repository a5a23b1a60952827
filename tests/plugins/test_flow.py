"""A plugin acts on one stage, and the core carries its effect through the rest. Expected values are by hand."""

import functools
import sys

import pytest

from infer.plugin import Number, Operation, Policy, Replica, Service, Step, Technique, count, hook, kind, quantity
from support import DENSE, deployments


@kind("hosting")
class Hosting(Technique):
    sort = "hosting"
    fee: Number = quantity("USD/h", "A fee on top of the chips' price.", default=0)
    delay: Number = quantity("s", "Added to the first token.", default=0)

    def serve(self, deployment, inner):
        outcome = inner(deployment)
        return outcome.with_metrics(hourly_cost=outcome["hourly_cost"] + self.fee, ttft=outcome["ttft"] + self.delay)


@kind("tax")
class Tax(Technique):
    sort = "tax"
    order = 1
    amount: Number = quantity("USD/Mtok", "Added to a derived metric, before `hosting` changes its arguments.")

    def serve(self, deployment, inner):
        outcome = inner(deployment)
        return outcome.with_metrics(cost=outcome["cost"] + self.amount)


@kind("low_rank")
class LowRank(Technique):
    sort = "low_rank"
    stage = "graph"
    rank: Number = count("Of a pair of matrices beside each feed-forward matrix.", minimum=0)

    def size(self, part):
        return self.rank * part.total * (1 / part.inputs + 1 / part.outputs)

    def lower(self, pool, deployment):
        def adapted(work):
            yield work
            if work.name == "feed-forward":
                yield Operation("low rank", "weights", elements=sum(map(self.size, work.matrices)))

        held = pool.decoder.on_a_stage(lambda part: 2 * self.size(part) if part.role == "weights" else 0.0)
        return pool.rewritten(adapted).reserving("low rank", weights=held, workspace=1e6 * self.rank)


@kind("careless")
class Careless(Policy):
    def serve(self, deployment):
        workload = deployment.workload
        replica = Replica.holding(deployment.pool(), self.batch, workload.length, self.chunk, self.memory_fraction)
        step = Step(sequences=self.batch, context=workload.mean_context)
        times = {"ttft": 1.0, "tpot": 0.01, "request_rate": 1.0, "peak_rate": 1.0, "prefill_share": 0.5}
        return Service(
            replica=replica, step=step, step_cost=replica.cost(step), running=self.batch, memory=0.0, limits=(), **times
        )


@hook
def infer_kinds():
    return [Hosting, Tax, LowRank, Careless]


@functools.cache
def results():
    text = """
    deployment plain : base { engine = ideal, hosting { }, tax.amount = 0 USD/Mtok, low_rank.rank = 0 }
    deployment hosted : plain { hosting { fee = 100 USD/h, delay = 2 s } }
    deployment taxed : hosted { tax.amount = 3 USD/Mtok }
    deployment adapted : plain { low_rank.rank = 16 }
    deployment roomy : base { serve : careless { batch = 16 } }
    deployment one_chip : roomy { shard.tensor = 1 }
    deployment uneven : roomy { shard.tensor = 7 }
    deployment crowded : roomy { serve.batch = 5000 }
    """
    return deployments(DENSE + text, plugins=[sys.modules[__name__]])


def test_a_hosting_fee_moves_every_cost():
    plain, hosted = results()["plain"], results()["hosted"]
    dearer = (plain["hourly_cost"] + 100) / plain["hourly_cost"]
    for metric in ("hourly_cost", "cost", "request_cost", "input_cost", "output_cost"):
        assert hosted[metric] == pytest.approx(dearer * plain[metric], rel=1e-12)


def test_a_later_first_token_moves_the_latency():
    assert results()["hosted"]["latency"] == pytest.approx(results()["plain"]["latency"] + 2, rel=1e-12)


def test_what_a_plugin_adds_to_a_derived_metric_outlasts_a_later_change():
    assert results()["taxed"]["cost"] == pytest.approx(results()["hosted"]["cost"] + 3, rel=1e-12)


def test_a_pass_adds_operations_and_reserves_memory():
    plain, adapted = results()["plain"], results()["adapted"]
    size = 2 * 80 * 3 * 16 * (8192 + 28_672)  # Bytes, layers, matrices, rank and the two sides.
    assert adapted["weight_memory"] - plain["weight_memory"] == pytest.approx(size)
    assert adapted["memory"] - plain["memory"] == pytest.approx(size + 16e6)
    assert adapted["decode_step"] - plain["decode_step"] == pytest.approx(size / 3.35e12, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("one_chip", "141 GB for weights"), ("uneven", "does not divide"), ("crowded", "runs 5,000 sequences")],
)
def test_the_core_enforces_limits_that_a_policy_leaves_out(name, reason):
    assert results()["roomy"]["fits"]
    assert reason in results()[name]["why"]


def test_a_stage_gives_the_order_and_serve_implies_the_last_stage():
    assert (LowRank.stage, LowRank.order) == ("graph", 20)
    assert (Hosting.stage, Hosting.order) == ("request", 50)
