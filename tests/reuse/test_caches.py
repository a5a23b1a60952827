"""The simulator's caches, against a plain LRU of single blocks and hand calculations."""

import collections
import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infer
from infer.compiler.measurements.prefix_tree import prefix_paths
from infer.compiler.simulation.caches import BlockCache, CacheLayout, SlowTier
from support import CONVERSATIONS as BASE
from support import reference

PROMPTS = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=30)


def served(cache, segments):
    found = cache.acquire(segments)
    cache.release(segments, segments[-1][1])
    cache.evict(0.0)
    return found


def block_by_block(prompts, capacity):
    """The leading blocks that each prompt finds, where a block is named by all that comes before it."""
    cache = collections.OrderedDict()
    for prompt in prompts:
        blocks = [tuple(prompt[: end + 1]) for end in range(len(prompt))]
        yield sum(block in cache for block in blocks)
        for block in reversed(blocks):
            cache[block] = cache.pop(block, None)
        while len(cache) > capacity:
            cache.popitem(last=False)


@given(prompts=PROMPTS, room=st.integers(1, 20), tier=st.integers(1, 40))
def test_runs_of_blocks_hit_as_single_blocks_do(prompts, room, tier):
    paths = prefix_paths([np.array(prompt) for prompt in prompts], [4 * len(prompt) for prompt in prompts], 4)
    cache = BlockCache(CacheLayout(room=4 * room, token_bytes=1, block=4, tiers=(SlowTier(4 * tier, 2.0, 0.0),)))
    near, far = (list(block_by_block(prompts, capacity)) for capacity in (room, max(room, tier)))
    assert [served(cache, path) for path in paths] == [(4 * b, 4 * (b - a) / 2) for a, b in zip(near, far, strict=True)]


def test_a_checkpoint_takes_room_and_is_evicted_whole():
    """Each node is its 100 tokens and a state of 50 bytes, so 290 bytes hold only one."""
    cache = BlockCache(CacheLayout(room=290, token_bytes=1, block=32, sequence_bytes=lambda length: length + 50))
    assert [served(cache, ((key, 100),))[0] for key in (1, 1, 2, 1)] == [0, 96, 0, 0]


def test_a_running_request_pins_its_prefix_and_shares_it():
    cache, first, second = (
        BlockCache(CacheLayout(room=10, token_bytes=2, block=1)),
        ((0, 80), (1, 90)),
        ((0, 80), (2, 95)),
    )
    cache.acquire(first)
    cache.evict(180.0)
    assert (cache.shared(second), cache.acquire(second)[0]) == (160, 80)
    assert (cache.release(first, 90), cache.release(second, 95)) == (160, 0)


def simulated(members, **options):
    return infer.loads(f"{BASE}deployment it : base {{ {members} }}").simulate("it", **options)


@pytest.mark.parametrize(
    "members",
    [
        "shard.replicas = 8, workload.rate = 4 req/s",
        "workload.pause = 200 s, chip.memory.host.capacity = 200 GB",
        "serve : disaggregated { }, workload.pause = 60 s",
        "workload { turns = 1, input = 9000, prefix = 8000, prefixes = 200, concurrency = 32 }",
        "shard.replicas = 4, router : cache_aware { }, workload { pause = 30 s, rate = 4 req/s }",
    ],
)
def test_the_closed_form_agrees(members):
    simulation = simulated(members, requests=3000)
    assert simulation.hit_rate == pytest.approx(simulation.estimates["hit_rate"], abs=0.05)
    assert simulation.notes == ()


def unbounded(trace):
    return simulated("chip.memory.host.capacity = 1000 TB", trace=trace, speedup=0.05)


def counted(records, block):
    seen, hits = set(), 0
    for record in records:
        ids = record["hash_ids"]
        blocks = [tuple(ids[: end + 1]) for end in range(len(ids))]
        hits += min(block * sum(own in seen for own in blocks), record["input_length"] - 1)
        seen.update(blocks)
    return hits / sum(record["input_length"] for record in records)


def test_mooncake_replays_with_the_reuse_of_its_hashes():
    path = reference("measurements", "traces", "mooncake_conversation_first2000.jsonl")
    reuse = counted([json.loads(line) for line in path.read_text().splitlines()], 512)
    assert unbounded(path).hit_rate == pytest.approx(reuse, rel=1e-6)
    derived = f'workload : trace {{ file = "{path}", rate = 0.1 req/s }}, chip.memory.host.capacity = 1000 TB'
    found = infer.loads(f"{BASE}deployment it : base {{ {derived} }}").compile(only="it").deployments["it"]
    assert found["hit_rate"] == pytest.approx(reuse, rel=1e-3)


@pytest.fixture
def chats(tmp_path):
    """In Qwen-Bailian's layout: 40 conversations of 3 turns, 20 s apart, after one system prompt of 64 tokens."""
    rng, records = random.Random(0), []
    for chat in range(40):
        ids = [0, 1, 2, 3]
        for turn in range(3):
            ids = [*ids, *(rng.randrange(4, 10**9) for _ in range(10))]
            names = {
                "chat_id": 3 * chat + turn,
                "parent_chat_id": 3 * chat + turn - 1 if turn else -1,
                "turn": turn + 1,
            }
            lengths = {"input_length": 16 * len(ids), "output_length": 50}
            records.append({**names, "timestamp": chat + 20.0 * turn, **lengths, "type": "text", "hash_ids": ids})
    records.sort(key=lambda record: record["timestamp"])
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    return tmp_path / "chats.jsonl", records


def test_a_trace_gives_a_workload_its_prefix_turns_and_pause(chats):
    text = f'{BASE}deployment it : base {{ workload : trace {{ file = "{chats[0]}", rate = 1 req/s }} }}'
    shown = "table t of it { show [workload.prefix, workload.prefixes, workload.pause, hit_rate] }"
    (row,) = infer.loads(f"{text}\n{shown}").compile(only="t").tables["t"]
    assert list(row.values())[-4:] == pytest.approx([64 * 119 / 120, 1, 20, counted(chats[1], 16)], rel=0.02)


def test_a_replayed_turn_waits_for_the_reply_that_it_repeats(chats):
    simulation = simulated("", trace=chats[0], speedup=1e6)
    assert simulation.hit_rate == pytest.approx(counted(chats[1], 16))
    assert simulation.duration > 3 * 49 * simulation.classes["all"].tpot.p50 * 0.9


def test_a_draft_model_and_a_tier_are_simulated():
    draft = "speculative : draft { model = llama_3_2_1b, lookahead = 3, acceptance = 0.8 }"
    simulation = simulated(f"{draft}, router = none, workload.cached = 1 %", requests=500)
    assert simulation.notes == ()
    assert simulation.classes["all"].tpot.mean == pytest.approx(simulation.estimates["tpot"], rel=0.25)
