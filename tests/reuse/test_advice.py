"""Notes on hit rates, what `explain` offers, and routers from plugins."""

import types

import pytest

import infer
from infer.plugin import Router, hook, kind
from support import CONVERSATIONS as BASE
from support import run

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


def test_explain_shows_what_more_cache_would_buy(tmp_path):
    spec = tmp_path / "chat.infer"
    spec.write_text(f"{BASE}deployment it : base {{ workload.pause = 5 min, shard.replicas = 2, prefix_cache = none }}")
    now, *options = infer.load(spec).explain("it").caching
    assert [option.name.split()[1] for option in options] == ["the", "in", "cache-aware"]
    assert options[0].metrics["hit_rate"] > now.metrics["hit_rate"] < options[2].metrics["hit_rate"]
    settings = [word for setting in options[2].settings for word in ("--set", f"it.{setting}")]
    assert (
        f"{options[2].metrics['hit_rate']}"
        in run("compile", spec, "--only", "it", "--format", "json", *settings).stdout
    )
    assert "a cache-aware router" in run("explain", spec, "it").stdout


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
