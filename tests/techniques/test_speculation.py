"""Expected values are from Leviathan et al. (arXiv:2211.17192), or by hand from the toy's sizes."""

import pytest

from support import errors, notes_of

DRAFTS = "lookahead = 4, acceptance = 0.8"
DRAFTERS = [f"draft {{ model = tiny, {DRAFTS} }}", *(f"{kind} {{ {DRAFTS} }}" for kind in ("eagle", "mtp", "ngram"))]
ALONE = {"sequences": 1, "context": 1}


@pytest.mark.parametrize(
    ("acceptance", "lookahead", "operations", "speedup"),
    [
        (0.6, 2, 1.53, 1.96),
        (0.7, 3, 1.58, 2.53),
        (0.8, 2, 1.23, 2.44),
        (0.8, 5, 1.63, 3.69),
        (0.9, 2, 1.11, 2.71),
        (0.9, 10, 1.60, 6.86),
    ],
)
def test_leviathan_table_1(toy, acceptance, lookahead, operations, speedup):
    """Drafts are free. The speed-up shows where reading sets the time, and the operations where arithmetic does."""
    drafts = f"speculative : ngram {{ lookahead = {lookahead}, acceptance = {acceptance} }}"

    def token_time(members, sequences):
        drafted = toy(f"model.layers.all.attention = none\n{members}")
        return drafted.time(sequences=sequences) / drafted.pool.gain

    assert token_time("", 1) / token_time(drafts, 1) == pytest.approx(speedup, abs=0.005)
    assert token_time(drafts, 1000) / token_time("", 1000) == pytest.approx(operations, abs=0.005)


@pytest.mark.parametrize(
    ("stated", "gain"),
    [
        ("lookahead = 3, acceptance = 0.8, retention = 0.5", 1 + 0.8 + 0.8 * 0.4 + 0.8 * 0.4 * 0.2),
        ("lookahead = 3, acceptance = 0.8, retention = 0", 1.8),
        ("lookahead = 32, acceptance = 1", 33),
        ("lookahead = 3, acceptance = 0", 1),
        ("lookahead = 3, accepted_length = 2.49", 2.49),
        ("lookahead = 0, accepted_length = 2.49", 1),
    ],
)
def test_tokens_for_a_step(toy, stated, gain):
    assert toy(f"speculative : mtp {{ {stated} }}").pool.gain == pytest.approx(gain)


@pytest.mark.parametrize(("lookahead", "mean"), [(1, 1.84), (2, 2.49), (3, 2.94), (5, 3.51), (8, 3.82)])
def test_an_unstated_acceptance_is_typical(toy, lookahead, mean):
    """The means of InferenceX's tokens for a step on SPEED-Bench's coding prompts."""
    assert toy(f"speculative : mtp {{ lookahead = {lookahead} }}").pool.gain == pytest.approx(mean, rel=0.02)


@pytest.mark.parametrize(
    ("drafter", "held", "read", "cached"),
    [
        # Two layers of 100k and two ends of 5M, in its own 16 bits. A pass reads all but the embedding.
        (DRAFTERS[0], 2 * 10.2e6, 2 * 5.2e6, 2 * 2 * 100),
        # In 16 bits: a layer of 10M, the joining matrix of 2M, and a head of 32M.
        (DRAFTERS[1], 2 * 44e6, 2 * 44e6, 2 * 1000),
        # A layer in the model's 8 bits, and the joining matrix in 16. It reads the model's head too.
        (DRAFTERS[2], 10e6 + 2 * 2e6, 10e6 + 2 * 52e6, 2 * 1000),
        (DRAFTERS[3], 0, 0, 0),
    ],
)
def test_a_drafters_memory_and_time(toy, drafter, held, read, cached):
    formats = "quantization { weights = fp8, kv_cache = fp8 }"
    plain, drafted = toy(formats), toy(f"{formats}, speculative : {drafter}")
    assert drafted.pool.weight_bytes - plain.pool.weight_bytes == pytest.approx(held)
    assert drafted.pool.token_bytes - plain.pool.token_bytes == pytest.approx(cached)
    assert drafted.times(**ALONE)["drafter"] == pytest.approx(4 * read / 1e12, rel=1e-3)


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_no_lookahead_is_no_speculation(toy, drafter):
    plain, off = toy("engine = vllm"), toy(f"engine = vllm, speculative : {drafter.replace('= 4', '= 0')}")
    step = {"sequences": 8, "context": 1000, "prefill": 500, "prompts": 1, "end": 500}
    assert off.time(**step) == pytest.approx(plain.time(**step))
    assert (off.pool.weight_bytes, off.pool.token_bytes) == (plain.pool.weight_bytes, plain.pool.token_bytes)


def test_a_drafter_takes_in_each_prompt_once(toy):
    times = toy(f"speculative : draft {{ model = toy, {DRAFTS} }}").times(prefill=8000, prompts=1, end=8000)
    heads = 3 * 100e6 / 1e12  # Each of the four passes reads its output head.
    assert times["drafter"] == pytest.approx(times.total() - times["drafter"] + heads, rel=1e-3)


@pytest.mark.parametrize(("pipeline", "sequences", "in_a_step"), [(1, 8, 8), (2, 8, 4), (4, 1, 1)])
def test_lookups_take_host_time_for_each_sequence(toy, pipeline, sequences, in_a_step):
    drafted = toy(f"engine = vllm, shard.pipeline = {pipeline}, speculative : {DRAFTERS[3]}")
    assert drafted.times(sequences=sequences)["n-gram lookup"] == pytest.approx(in_a_step * 10e-6)


def test_verifying_touches_more_experts(toy):
    plain, drafted = toy("model = sparse"), toy(f"model = sparse, speculative : {DRAFTERS[3]}")
    touched = 8 * (1 - (1 - 2 / 8) ** 5)
    assert drafted.time(**ALONE) - plain.time(**ALONE) == pytest.approx(10 * (touched - 2) * 12e6 / 1e12, rel=1e-3)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("lookahead = 2, accepted_length = 3.5", "at most `lookahead` + 1"),
        ("lookahead = 2, acceptance = 80", "acceptance"),
        ("lookahead = 33, acceptance = 0.8", "32"),
    ],
)
def test_impossible_drafts_are_refused(toy, stated, message):
    assert message in errors(f"{toy.text}deployment it : base {{ speculative : mtp {{ {stated} }} }}")


def test_a_drafter_that_may_be_an_eagle_head_gets_a_note():
    def is_noted(changes):
        notes = notes_of(f"speculative : draft {{ model : llama_3_1_70b {{ {changes} }}, {DRAFTS} }}")
        return any("use `speculative : eagle`" in note for note in notes)

    one = "layers.decoder.count = 1"
    assert [is_noted(one), is_noted("layers.decoder.count = 2"), is_noted(f"{one}, hidden = 4096")] == [1, 0, 0]


def test_a_drafter_with_another_vocabulary_gets_a_warning():
    def notes(drafter):
        return " ".join(notes_of(f"speculative : draft {{ model = {drafter}, {DRAFTS} }}"))

    assert "vocabulary of 151,936 tokens and the model 128,256" in notes("qwen3_0_6b")
    assert "vocabulary" not in notes("llama_3_2_1b")


@pytest.mark.parametrize(("vocabulary", "is_warned"), [(128_256, False), (151_936, True)])
def test_a_head_with_more_tokens_than_its_model_gets_a_warning(vocabulary, is_warned):
    notes = notes_of(f"speculative : eagle {{ vocabulary = {vocabulary}, {DRAFTS} }}")
    assert any("more than the model's 128,256 tokens" in note for note in notes) == is_warned
