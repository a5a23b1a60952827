"""Simulations on compiled step times."""

import json
from types import ModuleType

import pytest

import infer
from infer.plugin import hook, kind
from infer.policies import Continuous
from support import DENSE, run, variant


def simulated(members="", **options):
    return infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").simulate("it", **{"requests": 300} | options)


@pytest.fixture
def spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.infer").write_text(DENSE)
    (tmp_path / "t.csv").write_text("time_s,input,output\n0,1000,500\n100,1000,500\n200,900000,5\n")
    return "s.infer"


def test_one_client_gets_the_compiled_step_times():
    """Nothing queues, so the closed form is exact."""
    simulation, metrics = simulated("workload.concurrency = 1"), variant("workload.concurrency = 1")
    assert simulation.classes["all"].tpot.max == pytest.approx(metrics["decode_step"], rel=1e-3)
    assert simulation.classes["all"].ttft.max == pytest.approx(metrics["ttft"], rel=0.01)
    assert simulation.throughput == pytest.approx(metrics["throughput"], rel=1e-3)
    assert 0 < simulation.step_error <= simulation.worst_step_error < 0.01


def test_a_closed_load_obeys_littles_law():
    simulation = simulated("workload { concurrency = 40, spread = 50 % }, shard.replicas = 2", requests=1500)
    assert simulation.request_rate * simulation.classes["all"].latency.mean == pytest.approx(40, rel=0.01)


def test_rounds_set_the_number_of_requests():
    simulation = simulated("workload { concurrency = 8, rounds = 3 }")
    assert simulation.classes["all"].requests == 24
    assert simulation.notes == ("`workload.rounds` sets the number of requests.",)


def test_priority_is_reported_apart_and_goes_first():
    classes = simulated("workload.concurrency = 48", priority="20%", limits={"ttft": "2 s"}).classes
    assert classes["priority"].requests + classes["standard"].requests == classes["all"].requests
    assert classes["priority"].within["ttft"] > 0.9 > 0.1 > classes["standard"].within["ttft"]


def test_a_seed_decides_the_results():
    first, again, other = (simulated("workload.spread = 50 %", seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first.classes != other.classes


def test_a_replayed_trace_counts_what_cannot_run_as_outside_the_limits(spec):
    result = run("simulate", spec, "base", "--trace", "t.csv", "--speedup", 2, "--ttft", "1s", "--format", "json")
    found = json.loads(result.stdout)
    assert found["classes"]["all"]["within"] == {"ttft": 2 / 3, "all": 2 / 3}
    assert found["duration"] == pytest.approx(50 + found["classes"]["all"]["latency"]["max"])
    assert (found["refused"], found["estimates"]) == (1, {})
    assert "1 of the trace's 3 requests" in found["notes"][0]


def test_a_traces_lengths_go_with_the_deployments_load(spec):
    assert simulated(trace="t.csv", lengths_only=True).throughput == pytest.approx(simulated().throughput, rel=0.02)


@pytest.mark.parametrize(("form", "text"), [("table", "estimated p99"), ("markdown", "| ttft |")])
def test_people_get_a_table(spec, form, text):
    result = run("simulate", spec, "base", "--requests", 32, "--tpot", "1s", "--format", form)
    assert text in result.stdout
    assert "Within every limit: 100.0%" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ttft", "500"], "write it as in `500ms`"),
        (["--tpot", "5GB"], "cannot be `5GB`"),
        (["--priority", "10"], "at most 100%"),
        (["--requests", "0"], "from 1 to"),
        (["--seed", "-1"], "the seed"),
        (["--speedup", "2"], "only a replayed trace"),
        (["--speedup", "nan"], "the speedup"),
        (["--trace", "absent.csv"], "no such file"),
        (["--trace", "t.csv", "-o", "t.csv", "--format", "json"], "would replace it"),
        (["--set", "shard.tensor=1"], "does not fit: each chip needs"),
        (["--set", "workload.concurrency=1e9"], "the limit is 2,000,000"),
    ],
)
def test_a_wrong_call_names_the_cause(spec, arguments, cause):
    result = run("simulate", spec, "base", *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_technique_that_is_not_simulated_is_named():
    simulation = simulated("network.round_trip = 1 s", requests=16)
    assert "`network` is not simulated" in simulation.notes[0]
    assert simulation.estimates == {}


@pytest.mark.parametrize(
    "members",
    ["speculative : draft { model = llama_3_2_1b, lookahead = 2 }", "prefix_cache { }, workload.cached = 50 %"],
)
def test_a_technique_that_is_simulated_has_its_estimates_beside_it(members):
    simulation = simulated(members, requests=16)
    assert "is not simulated" not in " ".join(simulation.notes)
    assert simulation.estimates["tpot"] == variant(members)["tpot"]


def test_a_policy_without_a_scheduler_of_its_own_is_refused():
    @kind("other")
    class Other(Continuous):
        """Serves in some other way."""

        def serve(self, deployment):
            raise AssertionError

    plugin = ModuleType("other")
    plugin.infer_kinds = hook(lambda: [Other])
    spec = infer.loads(DENSE + "deployment it : base { serve : other { } }", plugins=[plugin])
    with pytest.raises(infer.SpecError, match="the policy `other` has no scheduler"):
        spec.simulate("it")


def test_a_run_whose_load_is_its_batch_warms_up():
    """Its one round waits for all of the warm-up."""
    members = "model = llama_3_1_8b, chip = h100_sxm, serve.batch = 8, workload { input = 100, output = 9, rounds = 1 }"
    cold, warm = (
        infer.loads(f"deployment it {{ {members}, engine.warmup_time = {seconds} s }}").simulate("it").duration
        for seconds in (1, 0)
    )
    assert cold - warm == pytest.approx(1, rel=0.05)
