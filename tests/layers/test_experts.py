"""Mixtures of experts. Expected values are hand calculations, or come from drawing the routes at random."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from infer.plugins.layers.experts import MixtureOfExperts
from support import notes_of

MIXTRAL = {"experts": 8, "active": 2, "width": 14336}
DEEPSEEK = {"experts": 256, "active": 8, "width": 2048, "shared_width": 2048}
LARGE, SMALL = 3 * 4096 * 14336, 3 * 4096 * 2048  # One expert of each.


def test_parameters(place):
    layer = place(MixtureOfExperts, DEEPSEEK)
    assert layer.parameters == 257 * SMALL + 4096 * 256
    assert layer.active_parameters == 9 * SMALL + 4096 * 256


def test_latent_experts_work_at_their_own_width(place):
    layer = place(MixtureOfExperts, MIXTRAL | {"latent": 1024, "gated": False})
    assert layer.parameters == 8 * 2 * 1024 * 14336 + 2 * 4096 * 1024 + 4096 * 8


@pytest.mark.parametrize(("tokens", "touched"), [(1, 2), (3, 8 * (1 - 0.75**3)), (1000, 8)])
def test_only_the_chosen_experts_are_read(place, tokens, touched):
    routed = place(MixtureOfExperts, MIXTRAL).step(sequences=tokens)["routed experts"]
    assert routed.elements == approx(touched * LARGE, rel=1e-5)
    assert routed.flops == approx(2 * tokens * 2 * LARGE, rel=1e-5)


def test_real_routing_touches_fewer(place):
    routed = place(MixtureOfExperts, MIXTRAL, spread=0.5).step(sequences=9)["routed experts"]
    assert routed.elements == approx(8 * (1 - 0.75**3) * LARGE, rel=1e-5)


@pytest.mark.parametrize(
    ("shard", "held"),
    [
        ({"tensor": 8}, 32),
        ({"tensor": 8, "expert": 8}, 32),
        ({"tensor": 2, "attention_data": 8, "expert": 4}, 16),
        ({"attention_data": 48, "expert": 48}, 6),  # 256 / 48 is 5.3, and an expert is whole.
    ],
)
def test_experts_on_the_fullest_chip(place, shard, held):
    layer = place(MixtureOfExperts, DEEPSEEK, **shard)
    assert layer.held("experts") == approx(held * SMALL)
    assert layer.held("weights") == SMALL / shard.get("tensor", 1)


@pytest.mark.parametrize(("ranks", "tokens"), [(2, 16), (8, 1), (8, 16), (32, 1), (32, 32), (256, 1)])
def test_the_busiest_rank_against_random_routes(place, ranks, tokens):
    scores = np.random.default_rng(0).random((400, tokens, 256))
    touched = (scores <= np.sort(scores)[..., 7:8]).any(axis=1)
    busiest = touched.reshape(400, ranks, -1).sum(axis=2).max(axis=1).mean()
    layer = place(MixtureOfExperts, DEEPSEEK, ideal=False, tensor=ranks, expert=ranks)
    assert layer.step(sequences=tokens)["routed experts"].elements == approx(busiest * SMALL, rel=0.15)


def test_imbalance_grows_with_each_doubling_of_ranks(place):
    layer = place(MixtureOfExperts, DEEPSEEK, imbalance=0.1, tensor=8, expert=8)
    assert layer.step(prefill=4096)["routed experts"].flops == approx(1.3 * 2 * 4096 * SMALL, rel=1e-5)


def test_attention_ranks_pool_their_tokens_and_exchange_them(place):
    step = place(MixtureOfExperts, DEEPSEEK, attention_data=16, expert=16).step(sequences=100)
    assert step["routed experts"].flops == approx(2 * (1600 * 8 / 16) * SMALL, rel=1e-5)
    assert step["shared experts"].flops == approx(2 * 100 * SMALL)
    exchange, ranks_hit = step["expert all-to-all"], 16 * (1 - (15 / 16) ** 8)
    assert (exchange.group, exchange.repeats) == (16, 2)
    assert exchange.bytes == approx(100 * ranks_hit * 4096 * 2, rel=1e-5)


def test_one_attention_rank_needs_no_all_to_all(place):
    assert place(MixtureOfExperts, DEEPSEEK, tensor=8, expert=8).step(sequences=9)["expert all-to-all"].repeats == 0


def test_more_ranks_than_experts(place):
    assert place(MixtureOfExperts, MIXTRAL, tensor=16, expert=16).broken
    assert not place(MixtureOfExperts, MIXTRAL, tensor=16, expert=8).broken


@given(tokens=st.integers(1, 5000), ranks=st.sampled_from([1, 2, 8, 48, 256]), spread=st.floats(0.5, 1))
def test_more_tokens_touch_more_experts_and_never_more_than_are_held(place, tokens, ranks, spread):
    layer = place(MixtureOfExperts, DEEPSEEK, ideal=False, spread=spread, tensor=ranks, expert=ranks)
    fewer, more = (layer.step(sequences=count)["routed experts"].elements / SMALL for count in (tokens, 2 * tokens))
    assert 1 <= fewer <= more + 1e-4 <= np.ceil(256 / ranks) + 2e-4


@pytest.mark.parametrize(("model", "is_warned"), [("llama_3_1_70b", True), ("deepseek_r1", False)])
def test_expert_parallelism_on_a_dense_model_gets_a_warning(model, is_warned):
    notes = notes_of(f"model = {model}, shard.expert = 8")
    assert any("`shard.expert` has no effect" in note for note in notes) == is_warned
