import pytest

from support import deployments, variant

TWO_ROUNDS = "refine { rounds = 2, width = 4, workspace = 200 }"
QUIET = "workload.rate = 1e-6 req/s"

EXPERTS = """
deployment base {
  model = deepseek_r1
  chip = h200_sxm
  workload { input = 2000, output = 500 }
  shard { tensor = 8 }
  serve { batch = 16 }
  speculative : mtp { lookahead = 0, acceptance = 85 % }
}
"""


def test_no_rounds_is_one_plain_request(under_arrivals):
    plain, refined = under_arrivals(), under_arrivals("refine { rounds = 0, width = 64, workspace = 200 }")
    assert refined == pytest.approx({**plain, "sequential_tokens": 500, "total_tokens": 500})


def test_the_load_and_the_money_count_answers(under_arrivals):
    """By hand: an answer is 2 * (4 * 500 + 200) + 500 = 4900 tokens, of which 2 * (500 + 200) + 500 are in a row."""
    found = under_arrivals(f"workload.rate = 0.1 req/s, {TWO_ROUNDS}")
    assert (found["sequential_tokens"], found["total_tokens"]) == (1900, 4900)
    assert found["request_rate"] == pytest.approx(0.1)
    assert found["throughput"] == pytest.approx(490)
    assert found["request_cost"] == pytest.approx(found["hourly_cost"] / 360)
    assert found["latency"] == pytest.approx(found["ttft"] + 499 * found["tpot"])
    assert found["ttft_p99"] > found["ttft"]


@pytest.mark.parametrize(("width", "output"), [(4, 500), (32, 2000), (16, 50)])
def test_an_idle_server_takes_as_long_as_the_stages_run_one_by_one(under_arrivals, width, output):
    """The stages are evaluated apart, as closed loads with no `refine` block."""

    def stage(clients, prompt, reply):
        load = f"workload {{ input = {prompt}, output = {reply}, concurrency = {clients}, rounds = 1 }}"
        return variant(f"chip = h200_sxm, serve.batch = 32, {load}")["latency"]

    chain = stage(width, 2000, output) + stage(1, 2000 + width * output, 200) + stage(1, 2200, output)
    refine = f"refine {{ rounds = 1, width = {width}, workspace = 200 }}"
    assert under_arrivals(f"{QUIET}, workload.output = {output}, {refine}")["latency"] == pytest.approx(chain, rel=0.1)


def test_drafts_load_the_server(under_arrivals):
    assert under_arrivals()["fits"]
    assert "queue grows" in under_arrivals(TWO_ROUNDS)["why"]


@pytest.mark.parametrize("clients", [1, 4, 100])
def test_closed_clients_obey_littles_law(clients):
    found = variant(f"workload.concurrency = {clients}, {TWO_ROUNDS}", EXPERTS)
    assert found["request_rate"] * found["latency"] == pytest.approx(clients)
    assert found["throughput"] == pytest.approx(4900 * found["request_rate"])
    assert found["cost"] * found["throughput"] * 3600 / 1e6 == pytest.approx(found["hourly_cost"])


def test_a_queue_of_answers_keeps_the_server_full():
    found = deployments(f"""{EXPERTS}
        deployment full : base {{ {TWO_ROUNDS} }}
        deployment queued : full {{ workload.concurrency = 100 }}""")
    assert found["queued"]["throughput"] == pytest.approx(found["full"]["throughput"], rel=0.02)


def test_the_distiller_must_fit_the_context(under_arrivals):
    found = under_arrivals(f"{QUIET}, model.context = 4000, {TWO_ROUNDS}")
    assert "a distilling call of 4,200 tok" in found["why"]
    assert found["latency"] is None and found["total_tokens"] == 4900


def test_the_drafts_must_fit_the_batch(under_arrivals):
    assert "`refine.width` runs 4 calls at once" in under_arrivals(f"{QUIET}, serve.batch = 2, {TWO_ROUNDS}")["why"]
    assert under_arrivals(f"{QUIET}, serve.batch = 2, shard.replicas = 2, {TWO_ROUNDS}")["fits"]


def test_an_overload_is_told_in_answers_and_not_in_their_eleven_calls(under_arrivals):
    assert "arrive at 100 req/s" in under_arrivals(f"workload.rate = 100 req/s, {TWO_ROUNDS}")["why"]
