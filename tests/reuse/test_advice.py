"""Notes on hit rates, what `explain` offers, and routers from plugins."""

import types

import pytest

import infer
from infer.plugin import Router, hook, kind
from support import CONVERSATIONS as BASE

STATED = "workload.cached = 84 %, router = none"


def notes(members):
    return " ".join(infer.loads(f"{BASE}deployment it : base {{ {members} }}").compile(only="it").notes)


@pytest.mark.parametrize(
    ("members", "is_warned"),
    [
        (f"{STATED}, chip.memory.host.capacity = 4 GB", True),
        (f"{STATED}, chip.memory.host.capacity = 256 GB", False),
        (f"{STATED}, prefix_cache = none", False),
        (f"{STATED}, prefix_cache = none, workload.concurrency = 200", True),
    ],
)
def test_a_stated_hit_rate_that_cannot_last_gets_a_warning(members, is_warned):
    """A request leaves 2.7 GB every 2 s: 4 GB last 3 s, and 256 GB 190 s. 200 clients leave no room at all."""
    assert ("cannot sustain `workload.cached`" in notes(members)) == is_warned


@pytest.mark.parametrize(("rate", "is_warned"), [(0.5, False), (1.3, True)])
def test_a_load_that_needs_its_hits_gets_a_warning(rate, is_warned):
    """Without hits a request takes about a second: 390 TFLOP of prefill, and 500 reads of 2.7 GB."""
    assert ("only thanks to its cache hits" in notes(f"workload.rate = {rate} req/s")) == is_warned


@pytest.mark.parametrize(("pause", "is_warned"), [("10 ms", False), ("20 s", True)])
def test_a_run_that_waits_for_its_conversations_gets_a_warning(pause, is_warned):
    members = f"workload {{ concurrency = 4, rounds = 10, pause = {pause} }}"
    run = infer.loads(f"{BASE}deployment it : base {{ {members} }}").simulate("it")
    assert (run.throughput < 0.85 * run.estimates["throughput"]) == is_warned
    assert ("would wait for its last turns" in notes(members)) == is_warned


def test_adapters_that_would_share_a_prefix_get_a_warning():
    assert "share no KV cache" in notes("workload.prefix = 1000, lora.adapters = 8")
    assert "share no KV cache" not in notes("workload { prefix = 1000, prefixes = 8 }, lora.adapters = 8")


def test_explain_shows_what_more_cache_would_buy():
    chat = "deployment it : base { chip = h200_sxm, prefix_cache = none, workload.pause = 5 min, shard.replicas = 2 }"
    explanation = infer.loads(BASE + chat).explain("it")
    now, *options = explanation.caching
    assert [option.name.split()[1] for option in options] == ["the", "host", "cache-aware"]
    assert all(option.metrics["hit_rate"] > now.metrics["hit_rate"] for option in options)
    offloaded = infer.loads(f"{BASE}{chat}\ndeployment more : it {{ {options[1].members} }}").compile(only="more")
    assert offloaded.deployments["more"]["ttft"] == options[1].metrics["ttft"]
    assert "a cache-aware router" in explanation._repr_html_()


def test_a_plugin_can_add_a_router():
    @kind("first")
    class First(Router):
        """Everything goes to one replica."""

        def affinity(self):
            return 1.0

        def route(self, loads, hit, rng):
            return 0

    plugin = types.ModuleType("first")
    plugin.infer_kinds = hook(lambda: [First])
    spec = infer.loads(f"{BASE}deployment it : base {{ shard.replicas = 4, router : first {{ }} }}", plugins=[plugin])
    simulation = spec.simulate("it", requests=500)
    assert [simulation.hit_rate, simulation.estimates["hit_rate"]] == pytest.approx([1 - 3227 / 20_000] * 2, abs=0.01)


def test_a_search_that_ends_on_a_load_that_needs_its_hits_gets_that_warning():
    search = "search most of base { vary workload.rate in [0.5 req/s, 1.3 req/s], maximize throughput }"
    found = infer.loads(BASE + search).compile(only="most").notes
    assert any(note.startswith("most: It keeps up only thanks") for note in found)


@pytest.mark.parametrize("is_lost", [True, False])
def test_a_router_that_cannot_reach_the_attention_ranks_gets_a_note(is_lost):
    rule = f"engine.routes_only_to_replicas = {str(is_lost).lower()}"
    assert ("picks only a replica" in notes(f"shard.attention_data = 4, router : cache_aware {{ }}, {rule}")) == is_lost


@pytest.mark.parametrize("has_room", [True, False])
def test_lora_slots_with_room_for_unadapted_experts_get_a_note(has_room):
    members = (
        f"model = qwen3_30b_a3b, lora {{ adapters = 2 }}, engine.reserves_expert_adapters = {str(has_room).lower()}"
    )
    assert ("room for the routed experts" in notes(members)) == has_room
