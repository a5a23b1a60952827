"""The schedulers on made-up step times, so that queueing theory or a hand calculation gives the answer."""

import itertools
import math
import random

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infer import SpecError
from infer.compiler.questions.context import silent
from infer.compiler.simulation.caches import BlockCache, CacheLayout, SlowTier
from infer.compiler.simulation.conversations import ConversationFactory, ConversationLoad
from infer.compiler.simulation.loads import Distribution, Load, RequestFactory
from infer.compiler.simulation.routing import Dispatcher
from infer.compiler.simulation.run import run
from infer.plugin import Machine
from infer.plugins.policies.continuous.scheduler import continuous
from infer.plugins.policies.disaggregated.scheduler import disaggregated
from infer.plugins.policies.static.scheduler import static
from infer.plugins.routers import CacheAware, Random


class Times:
    """A step takes 10 ms, and 0.1 ms for each prompt token on its fullest rank."""

    def plain(self, sequences, context):
        return 0.01

    def mixed(self, sequences, context, tokens, prompts, position):
        return 0.01 + 1e-4 * tokens


MACHINE = Machine(
    replicas=1,
    ranks=1,
    stages=1,
    stage_share=1.0,
    chunk=1000,
    queries=1.0,
    entry_steps=0.5,
    mixes_prefill=True,
    reserves_output=False,
    cache_room=1e9,
    cache_bytes=float,
    times=Times(),
)
SETTINGS = {"timeout": math.inf, "size": 100, "send_time": 0.0, "latency": 0.0, "links": 1}


def requests(lengths, replicas=1, cached=0.0, priority=0.0, gain=1.0, queries=1.0):
    fields = {"replicas": replicas, "cached": cached, "priority": priority, "gain": gain, "queries": queries}
    return RequestFactory(rng=random.Random(0), **fields).requests(iter(lengths))


def served(load, scheduler=continuous, settings=None, request_time=0.0, batch=100, **fields):
    machine = attrs.evolve(MACHINE, **fields)
    run(
        load,
        scheduler,
        (machine, machine),
        SETTINGS | {"batch": batch} | (settings or {}),
        lambda *_: request_time,
        silent,
    )
    return load.requests[load.counted.start : load.counted.stop]


def timed(*rows):
    sent = list(requests(row[1:] for row in rows))
    return Load(requests=sent, counted=range(len(sent)), arrivals=[row[0] for row in rows])


def times(done):
    return [time for request in done for time in (request.first_token, request.end)]


SERVICE = 0.02 + 8 * 0.01
"""Of 100 tokens in and 9 out."""


@pytest.mark.parametrize(("scheduler", "load"), [(continuous, 0.3), (continuous, 0.7), (static, 0.5)])
def test_a_batch_of_one_is_m_d_1(scheduler, load):
    """Pollaczek and Khinchine's mean wait, and Erlang's distribution of it up to one service: (1 - load) e^(rate t)."""
    rate = load / SERVICE
    done = served(Load.at_random(requests(itertools.repeat((100, 9))), rate, 20_000, 100, 0), scheduler, batch=1)
    waits = np.array([request.end - request.arrival - SERVICE for request in done])
    assert waits.mean() == pytest.approx(load * SERVICE / (2 * (1 - load)), rel=0.05)
    for wait in (1e-9, SERVICE / 2, SERVICE):
        assert (waits <= wait).mean() == pytest.approx((1 - load) * math.exp(rate * wait), abs=0.015)


def test_priority_waits_as_in_cobhams_formula():
    """W0 / (1 - high) for the first class and W0 / ((1 - high)(1 - all)) for the second, with W0 = all * S / 2."""
    sent = requests(itertools.repeat((100, 9)), priority=0.25)
    done = served(Load.at_random(sent, 0.6 / SERVICE, 20_000, 100, 0), batch=1)
    for is_priority, factor in ((True, 1 / 0.85), (False, 1 / 0.85 / 0.4)):
        waits = [r.end - r.arrival - SERVICE for r in done if r.is_priority == is_priority]
        assert np.mean(waits) == pytest.approx(0.3 * SERVICE * factor, rel=0.05)


def test_a_prompt_rides_along_in_chunks():
    """By hand. The second waits for the step that ends at 30 ms, and passes 999 and 501 tokens beside the first."""
    done = served(timed((0, 100, 10), (0.025, 1500, 2)))
    assert times(done) == pytest.approx([0.02, 0.26, 0.2, 0.21])


def test_an_engine_that_plans_a_step_ahead_admits_a_step_later():
    """Steps take 10 ms, after a first of 10.1 ms."""
    done = served(timed((0, 1, 10), (0.025, 100, 2)), entry_steps=1.5)
    assert done[1].first_token == pytest.approx(0.0401 + 0.02)


def test_a_client_of_a_closed_load_waits_for_the_planned_steps_by_their_count():
    """The second sends again at 40 ms. It is handled in the next step, and the one after that is planned."""
    load = Load.in_rounds(requests([(100, 20), (100, 2), (100, 1), (100, 1)]), 2, 2)
    done = served(load, request_time=0.001, entry_steps=1.5)
    assert done[3].first_token - done[3].arrival == pytest.approx(2 * 0.01 + 0.02)


def test_clients_that_send_together_come_in_over_the_arrival_steps():
    """Two in each of two steps of 30 ms."""
    done = served(Load.in_rounds(requests(itertools.repeat((100, 5))), 4, 1), arrival_steps=1.0)
    assert [request.first_token for request in done] == pytest.approx([0.03, 0.03, 0.06, 0.06])


def test_in_a_pipeline_a_prefill_that_goes_first_pauses_only_its_own_micro_batch():
    """Four prompts take a step of 20 ms each. One of two micro-batches decodes in those, which saves two steps."""
    rows = [(0, 100, 41), *((0.025 + 0.05 * index, 100, 1) for index in range(4))]
    first, *_ = served(timed(*rows), stages=2, stage_share=0.5, mixes_prefill=False)
    assert first.end == pytest.approx(0.02 + 38 * 0.01 + 4 * 0.02)


def test_a_run_has_the_stated_rate_and_mean_lengths():
    draws = Distribution(input=500, output=80, spread=0, input_sigma=0.8, output_sigma=0.6).draws
    load = Load.at_random(requests(draws(random.Random(1), 10**6, 1000)), 4.0, 1000, 0, 1)
    assert load.arrivals[-1] == pytest.approx(250)
    assert np.mean([(r.input, r.output) for r in load.requests], axis=0) == pytest.approx([500, 80], rel=0.005)


def test_spacers_keep_equal_replies_apart_and_are_not_measured():
    sent, rng = requests(itertools.repeat((100, 41))), random.Random(0)
    load = Load.steady(sent, 4, 2000, rng).kept_apart(sent, rng, longest=1000)
    assert [request.output for request in load.measured] == [41] * 2000
    spacers = [load.requests[index] for index in load.spacers]
    assert {request.output for request in spacers} == set(range(21, 62))
    assert all(request.steps == request.output - 1 for request in spacers)


def test_without_mixing_a_prompt_stops_the_others():
    done = served(timed((0, 100, 10), (0.025, 1500, 2)), mixes_prefill=False)
    assert times(done) == pytest.approx([0.02, 0.28, 0.2, 0.21])


@pytest.mark.parametrize(("queries", "ends"), [(1.0, [0.28, 0.26]), (2.0, [0.28, 0.28])], ids=["plain", "with drafts"])
def test_without_mixing_a_prompt_stops_only_its_own_rank(queries, ends):
    """The third prompt takes two steps on the first rank. The second rank decodes in them, unless it has drafts."""
    rows = (0, 100, 10), (0, 100, 10), (0.025, 1500, 2)
    done = served(timed(*rows), mixes_prefill=False, ranks=2, queries=queries)
    assert [request.end for request in done] == pytest.approx([*ends, 0.21])


def test_a_rank_that_pauses_does_not_grow_its_kv_cache():
    """The first rank holds a prompt of 15 chunks beside a reply that 15 more steps would make too long."""
    rows = (0, 100, 10), (0, 100, 10), (0.025, 1500, 2)
    done = served(timed(*rows), mixes_prefill=False, ranks=2, chunk=100, cache_room=1606.0)
    assert [request.preemptions for request in done] == [0, 0, 0]
    assert [request.end for request in done] == pytest.approx([0.41, 0.19, 0.34])


def test_ranks_prefill_side_by_side_and_step_together():
    assert times(served(timed((0, 1000, 2), (0, 100, 2)), ranks=2)) == pytest.approx([0.11, 0.12] * 2)


@pytest.mark.parametrize("scheduler", [continuous, static, disaggregated])
def test_chunks_follow_one_another_through_a_pipeline(scheduler):
    """Two chunks of 110 ms through two stages: the second ends half a pass after the first."""
    (done,) = served(timed((0, 2000, 1)), scheduler, stages=2, stage_share=0.5)
    assert done.first_token == pytest.approx(0.165)


@pytest.mark.parametrize("scheduler", [continuous, disaggregated])
@pytest.mark.parametrize(("least", "first_token"), [(1000, 0.09), (400, 0.05 * 5 / 4)])
def test_a_pipeline_spreads_a_lone_prompt_over_its_stages(scheduler, least, first_token):
    """800 tokens go in one chunk or in two, and c chunks take (c + 3) / 4 passes."""
    (request,) = served(timed((0, 800, 1)), scheduler, stages=4, stage_share=0.25, micro_batch_tokens=least)
    assert request.first_token == pytest.approx(first_token)


def test_a_prefill_pool_without_a_pipeline_fills_its_chunk():
    done = served(timed((0, 300, 1), (0, 300, 1), (0, 300, 1)), disaggregated, ranks=2, micro_batch_tokens=100)
    assert [request.first_token for request in done] == pytest.approx([0.07] * 3)


def test_a_chunk_of_the_next_round_cannot_overtake_those_in_the_pipeline():
    """The second chunk leaves at 165 ms, and the third, of 20 ms through both stages, half a pass later."""
    (done,) = served(timed((0, 2100, 1)), stages=2, stage_share=0.5)
    assert done.first_token == pytest.approx(0.175)


@pytest.mark.parametrize(("third", "first_token"), [(0.045, 0.07), (0.5, 0.1)])
def test_a_prompt_is_delayed_until_another_rank_has_one_or_its_steps_are_up(third, first_token):
    """It is seen at 30 ms, and may wait five decode steps of 10 ms. Its own step takes 20 ms."""
    requests = timed((0, 100, 100), (0.025, 100, 2), (third, 100, 2))
    done = served(requests, ranks=2, rank_alignment=1.0, hold_steps=5)
    assert done[1].first_token == pytest.approx(first_token)


def test_prompts_on_one_rank_neither_end_a_hold_nor_share_a_step_that_they_overflow():
    """The second rank is empty from 40 ms on, and gets both. Each waits five steps, and its own takes 70 ms.

    The first is seen at 50 ms. Its step is the first of the other's five.
    """
    requests = timed(*2 * [(0, 100, 100), (0, 100, 2)], *2 * [(0.045, 600, 2)])
    done = served(requests, ranks=2, rank_alignment=1.0, hold_steps=5)
    assert [request.first_token for request in done[4:]] == pytest.approx([0.17, 0.28])


@pytest.mark.parametrize(("running", "first_token"), [(1, 0.05), (2, 0.1)])
def test_some_engines_hold_a_prompt_only_while_every_rank_decodes(running, first_token):
    """It is seen at 30 ms, and its own step takes 20 ms. Beside a request on each rank it waits five steps of 10 ms."""
    requests = timed(*running * [(0, 100, 100)], (0.025, 100, 2))
    done = served(requests, ranks=2, rank_alignment=1.0, hold_steps=5, holds_beside_decodes=True)
    assert done[-1].first_token == pytest.approx(first_token)


def test_a_hold_of_under_half_a_step_is_none():
    """Both prompts would otherwise wait for the empty rank. They share one step of 70 ms on two ranks."""
    requests = timed(*2 * [(0, 100, 100), (0, 100, 2)], *2 * [(0.045, 600, 2)])
    done = served(requests, ranks=2, rank_alignment=1.0, hold_steps=0.4)
    assert [request.first_token for request in done[4:]] == pytest.approx([0.12, 0.12])


def test_a_prompt_that_comes_between_the_chunks_of_another_is_held():
    """The long one takes three steps from 80 to 360 ms. The last waits for two of them and three decode steps."""
    requests = timed((0, 100, 100), (0.025, 2500, 2), (0.1, 100, 2))
    done = served(requests, ranks=2, rank_alignment=1.0, hold_steps=5)
    assert [request.first_token for request in done[1:]] == pytest.approx([0.36, 0.41])


def test_a_full_cache_preempts_the_later_request_which_computes_its_reply_again():
    """Both hold 100 tokens and grow by 100/99 a step, so 251 are full after 25 steps."""
    first, second = served(timed((0, 100, 100), (0, 100, 100)), cache_room=251)
    assert (first.preemptions, second.preemptions, second.prefilled) == (0, 1, 100 + 125)
    assert second.end == pytest.approx(first.end + 0.0225 + 74 * 0.01)


def test_a_preempted_request_waits_for_its_own_rank():
    """The first and the third share a rank, as above. The other rank is empty after one step, and has its own queue."""
    first, _, third = served(timed((0, 100, 100), (0, 100, 1), (0, 100, 100)), ranks=2, cache_room=251)
    assert third.end == pytest.approx(first.end + 0.0225 + 74 * 0.01)


def test_a_request_without_room_on_any_rank_holds_up_only_one():
    """Each rank has room for 150 beside its first request. The prompt of 200 waits, and the one of 100 does not."""
    done = served(timed((0, 150, 50), (0, 150, 50), (0, 200, 1), (0, 100, 1)), ranks=2, cache_room=300)
    assert done[2].first_token > done[0].end
    assert done[3].first_token == pytest.approx(0.035)


@pytest.mark.parametrize("scheduler", [continuous, disaggregated])
def test_a_prompt_does_not_wait_for_those_that_are_routed_to_another_rank(scheduler):
    """It shares the first step, of 110 ms, with the first of the other rank's four chunks."""
    load = timed((0, 2000, 1), (0, 2000, 1), (0, 100, 1))
    for request, rank in zip(load.requests, (0, 0, 1), strict=True):
        request.rank = rank
    assert served(load, scheduler, ranks=2)[2].first_token == pytest.approx(0.11)


def test_ranks_that_share_one_slot_take_it_in_the_order_of_arrival():
    load = timed(*4 * [(0, 100, 1)])
    for request, rank in zip(load.requests, (0, 1, 0, 0), strict=True):
        request.rank = rank
    assert [request.end for request in served(load, ranks=2, batch=1)] == pytest.approx([0.02, 0.04, 0.06, 0.08])


def test_a_preempted_request_is_not_admitted_again_before_the_others_have_stepped():
    """The second's prompt has room but its first step has none, and prompts go first: that could go on for ever."""
    first, second = served(timed((0, 100, 100), (0, 100, 100)), cache_room=201.5, mixes_prefill=False)
    assert (second.preemptions, second.end) == (1, pytest.approx(first.end + 0.02 + 0.99))


@pytest.mark.parametrize(("cache_room", "waits"), [(279, True), (281, False)])
def test_a_reserve_keeps_room_for_its_share_of_both_replies(cache_room, waits):
    """Each claims its 100 tokens of prompt, and 40 of its reply's 100."""
    first, second = served(timed((0, 100, 100), (0, 100, 100)), cache_room=cache_room, output_reserve=0.4)
    assert second.first_token == pytest.approx(first.end + 0.02 if waits else first.first_token)


def test_an_engine_that_reserves_queues_instead():
    first, second = served(timed((0, 100, 100), (0, 100, 100)), cache_room=251, reserves_output=True)
    assert (second.preemptions, second.first_token) == (0, pytest.approx(first.end + 0.02))


def test_a_static_batch_waits_for_its_timeout_and_for_its_longest_reply():
    done = served(timed((0, 100, 2), (0.5, 100, 11), (1.035, 100, 1)), static, {"timeout": 1.0}, batch=4)
    assert times(done) == pytest.approx([1.03, 1.04, 1.03, 1.13, 2.055, 2.055])


def test_prompts_of_one_instant_are_spread_over_the_idle_prefill_replicas():
    """Two replicas take two prompts each, in 10 + 20 ms. One that took all four would need 50."""
    done = served(timed(*4 * [(0, 100, 2)]), disaggregated, replicas=2)
    assert [request.first_token for request in done] == pytest.approx(4 * [0.03])


def test_a_cache_waits_for_the_link():
    """Both prompts pass in 30 ms. Each takes 50 ms to send, and 5 ms more to arrive."""
    done = served(timed((0, 100, 2), (0, 100, 2)), disaggregated, {"send_time": 0.05, "latency": 0.005})
    assert times(done) == pytest.approx([0.085, 0.095, 0.135, 0.145])


def test_handling_a_request_delays_it_and_occupies_no_server():
    done = served(timed((0, 100, 1), (0, 100, 1)), request_time=1.0, batch=1)
    assert [request.end for request in done] == pytest.approx([1.02, 1.04])


def test_speculation_gains_its_mean_in_a_step():
    sent = list(requests([(10, 601)] * 500, gain=3.0, queries=5.0))
    assert np.mean([request.steps for request in sent]) == pytest.approx(200, rel=0.005)


def test_a_scheduler_that_loses_requests_is_an_error():
    with pytest.raises(SpecError, match="1 requests unanswered"):
        served(timed((0, 100, 1)), lambda cluster: lambda request: None)


@given(
    scheduler=st.sampled_from([continuous, static, disaggregated]),
    load=st.sampled_from(["open", "rounds", "steady"]),
    fields=st.fixed_dictionaries(
        {
            "replicas": st.integers(1, 3),
            "ranks": st.integers(1, 3),
            "stages": st.integers(1, 2),
            "chunk": st.sampled_from([16, 1000]),
            "mixes_prefill": st.booleans(),
            "reserves_output": st.booleans(),
            "output_reserve": st.sampled_from([0.0, 0.4]),
            "cache_room": st.sampled_from([300.0, 700.0, 1e9]),
            "batch": st.integers(1, 12),
        }
    ),
    gain=st.sampled_from([1.0, 2.5]),
    timeout=st.sampled_from([0.0, 0.3, math.inf]),
    seed=st.integers(0, 99),
)
def test_requests_and_tokens_are_conserved(scheduler, load, fields, gain, timeout, seed):
    rng = random.Random(seed)
    lengths = Distribution(input=60, output=40, spread=0, input_sigma=1, output_sigma=1.5).draws(rng, 300)
    sent = requests(lengths, fields["replicas"], cached=0.3, priority=0.2, gain=gain, queries=4.0)
    load = {
        "open": lambda: Load.at_random(sent, 30.0, 60, 5, seed),
        "rounds": lambda: Load.in_rounds(sent, 7, 9),
        "steady": lambda: Load.steady(sent, 7, 30, rng),
    }[load]()
    served(load, scheduler, {"timeout": timeout}, 0.001, **fields)
    for request in load.requests:
        assert request.arrival < request.first_token <= request.end
        assert request.stepped == request.steps
        again = request.prefilled - (request.input - request.cached)
        assert 0 <= again <= request.preemptions * (request.input + request.output)
        assert not (request.preemptions and (fields["reserves_output"] or fields["cache_room"] > 1e6))


@given(
    scheduler=st.sampled_from([continuous, static, disaggregated]),
    router=st.sampled_from([None, Random(), CacheAware()]),
    clients=st.sampled_from([0, 7]),
    replicas=st.integers(1, 2),
    ranks=st.integers(1, 2),
    room=st.sampled_from([400.0, 1e9]),
    seed=st.integers(0, 99),
)
def test_conversations_end_and_leave_nothing_pinned(scheduler, router, clients, replicas, ranks, room, seed):
    rng, lengths = random.Random(seed), Distribution(input=0, output=30, spread=0, input_sigma=0.5, output_sigma=1)
    shape = ConversationFactory(turns=3, prefix=40, prefixes=3, first=30, growth=50, reply=30, lengths=lengths)
    factory = RequestFactory(rng=rng, replicas=replicas, cached=0.0, priority=0.0, gain=1.0, queries=1.0)
    load = ConversationLoad.generated(shape.conversations(factory, rng, 400), 0.5, 50, 0, rng)
    load = attrs.evolve(load, clients=clients) if clients else load.opening_at_random(30.0, seed, 1.0)
    layout = CacheLayout(room=room, token_bytes=1.0, block=4, tiers=(SlowTier(900.0, 1e5, 0.0),))
    pools = [[[BlockCache(layout) for _ in range(ranks)] for _ in range(replicas)] for _ in range(2)]
    machines = tuple(
        attrs.evolve(MACHINE, replicas=replicas, ranks=ranks, cache_room=room, caches=own) for own in pools
    )
    dispatcher = router and Dispatcher(router, machines[scheduler is disaggregated], rng)
    run(load, scheduler, machines, SETTINGS | {"batch": 6}, lambda *_: 0.001, silent, dispatcher)
    for request in load.requests:
        assert request.arrival < request.first_token <= request.end
        assert request.preemptions or request.prefilled == request.input - request.cached
        assert not any(cache.shared(request.segments) for pool in pools for own in pool for cache in own)
    assert all(turn.request.arrival >= before.end + turn.pause - 1e-9 for before, turn in load.following.items())
