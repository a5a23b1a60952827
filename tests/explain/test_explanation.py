import pytest

import infer
from support import DENSE, variant


def explain(members="", before=""):
    return infer.loads(f"{before}\n{DENSE}\ndeployment it : base {{ {members} }}").explain("it")


def effects(explanation):
    return {row.field: row.effects for row in explanation.sensitivities}


@pytest.fixture(scope="module")
def base():
    return explain()


def test_a_decode_step_adds_up_both_ways(base):
    step = base.decode
    assert step.time == pytest.approx(base.metrics["decode_step"])
    assert sum(operation.time for operation in step.operations) == pytest.approx(step.time)
    assert max(step.causes, key=step.causes.get) == base.metrics["bound"]
    assert (step.sequences, step.context, base.prefill.prompt_tokens) == (16, 1250, 1000)


def test_an_ideal_step_is_its_roofline():
    """By hand: 80 layers of three 8192 x 28672 matrices on 8 chips. Decoding reads them, and a prompt multiplies."""
    found, weights = explain("engine = ideal"), 80 * 3 * 8192 * 28672 / 8
    decode, prefill = (step.operations[0] for step in (found.decode, found.prefill))
    assert (decode.name, decode.causes["memory"]) == ("feed-forward", pytest.approx(2 * weights / 3.35e12))
    assert (prefill.name, prefill.causes["compute"]) == ("feed-forward", pytest.approx(2000 * weights / 989e12))


def test_a_long_prompt_is_shown_a_chunk_at_a_time():
    assert explain("workload.input = 9000, serve.chunk = 4096").prefill.prompt_tokens == 3000


def test_memory_agrees_with_the_metrics(base):
    (hbm,) = base.memory
    assert hbm.weights == base.metrics["weight_memory"]
    assert hbm.kv_cache == pytest.approx(16 * 1500 * 80 * 2 * 128 * 2)
    assert hbm.capacity - hbm.withheld - hbm.free == pytest.approx(base.metrics["memory"])


def test_slopes_agree_with_finite_differences(base):
    assert len(base.sensitivities) > 10
    for row in base.sensitivities[:12]:
        moved = variant(f"{row.field} = {row.value * (1 + 1e-6)!r} {row.unit}")
        differences = {metric: (moved[metric] / base.metrics[metric] - 1) / 1e-6 for metric in row.effects}
        assert row.effects == pytest.approx(differences, abs=1e-4), row.field


def test_sensitivities_are_ranked_and_name_what_is_fitted(base):
    sizes = [round(max(map(abs, row.effects.values())), 6) for row in base.sensitivities]
    assert sizes == sorted(sizes, reverse=True)
    fitted = {row.field: row.fitted for row in base.sensitivities}
    assert fitted["chip.memory_efficiency"] and not fitted["chip.memory.hbm.bandwidth"]
    assert not any(field.startswith(("model.", "chip.engine.")) for field in fitted)


def test_fields_and_lets_pull_their_followers(base):
    """A price that grows with the square of bandwidth adds 2 to the elasticity of cost."""
    tied = "chip.memory.hbm.bandwidth = speedup * 3.35 TB/s"
    priced = "chip.price = 1 USD/h * (chip.memory.hbm.bandwidth / (1 TB/s)) ^ 2"
    found = effects(explain(f"{tied}, {priced}", "let speedup = 1\nlet tier = hbm\nlet unused = 3"))
    expected = effects(base)["chip.memory.hbm.bandwidth"]["cost"] + 2
    assert found["chip.memory.hbm.bandwidth"]["cost"] == pytest.approx(expected)
    assert "unused" not in found
    both = effects(explain(f"{tied}, chip.price = speedup ^ 2 * 1 USD/h", "let speedup = 1"))
    assert both["speedup"]["cost"] == pytest.approx(expected)


def test_capacity_counts_where_memory_sets_the_batch():
    full = "shard.tensor = 4, serve.batch = none"
    found = explain(full)
    row = next(row for row in found.sensitivities if row.field == "chip.memory.hbm.capacity")
    larger = variant(f"{full}, chip.memory.hbm.capacity = 1.01 * 79.2 GiB")
    assert row.effects["tpot"] == pytest.approx(100 * (larger["tpot"] / found.metrics["tpot"] - 1), rel=0.2)


def test_whole_numbers_get_the_nearest_that_fit(base):
    rows = {(row.field, row.neighbour): row for row in base.neighbours}
    assert [value for field, value in rows if field == "shard.tensor"] == [4, 16]
    assert [value for field, value in rows if field == "serve.batch"] == [15, 17]
    expected = variant("shard.tensor = 4")["tpot"] / base.metrics["tpot"] - 1
    assert rows["shard.tensor", 4].changes["tpot"] == pytest.approx(expected)
    assert not {field for field, _ in rows} & set(effects(base))


def test_a_speed_that_the_engines_chunk_reads_is_no_whole_number(base):
    """vLLM's default chunk is smaller on an A100, which it knows by its peak."""
    assert effects(base)["chip.compute.bf16"]["ttft"] < 0
    assert "chip.compute.bf16" not in {row.field for row in base.neighbours}


def test_what_does_not_fit_gets_its_reason_and_its_memory():
    found = explain("shard.tensor = 1")
    assert "shard over more chips" in found.metrics["why"]
    assert found.memory[0].free < 0
    assert (found.decode, found.prefill, found.sensitivities, found.neighbours) == (None, None, (), ())


def test_without_a_price_cost_is_left_out():
    found = explain("chip.price = none")
    assert set(found.sensitivities[0].effects) == {"tpot", "ttft", "throughput"}
    assert any("has no price" in note for note in found.notes)


def test_a_search_is_explained_at_its_result():
    search = "search best of base { vary serve.batch in 1..8, minimize cost }"
    found = infer.loads(DENSE + search).explain("best")
    assert found.decode.sequences == 8
    assert {row.neighbour for row in found.neighbours if row.field == "serve.batch"} == {7, 9}


def test_a_whole_let_that_a_search_set_moves_all_that_read_it():
    text = "let load = 2\ndeployment it : base { serve.batch = load, workload.concurrency = 2 * load }"
    search = "search best of it { vary load in 1..8, minimize cost }"
    rows = [row for row in infer.loads(f"{DENSE}{text}\n{search}").explain("best").neighbours if row.field == "load"]
    assert [(row.value, row.neighbour) for row in rows] == [(8, 7), (8, 9)]
