"""A pool's servers start once, with what the classes that may use them need, and with no more than that."""

import jax
import numpy as np
import pytest

import infer
from infer._api import export
from infer.compiler.fleets.blocks import deployments_in
from infer.compiler.fleets.evaluated import solved_fleet
from infer.compiler.fleets.loads import Loads, Pools
from infer.compiler.fleets.problem import Problem
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import deployment_of
from infer.dsl.resolution.points import Point

GEMMA = "deployment base { model = gemma_3_27b, chip = h200_sxm, engine = sglang, workload { input = 1, output = 1 } }"
TEXT = "traffic text { workload { input = 1000, output = 100, rate = 9 req/s } }"
PHOTOS = "traffic photos { workload { input = 100, output = 100, images = 4, rate = 0.1 req/s } }"
THINK = "traffic think { workload { input = 8000, output = 2000, rate = 1 req/s } }"
NIGHT = "traffic night { workload { input = 4000, output = 10, cached = 50 %, rate = 1 req/s }, curve = [1, 0] }"


def node(text, name="it"):
    document = infer.loads(text)._document
    return document.node(Point(document.scope.names[name]))


def test_an_engine_leaves_room_for_the_images_of_the_classes_that_may_use_its_pool():
    photos = PHOTOS.replace("} }", "}, pools = [b] }")
    text = f"""{GEMMA}
    deployment seeing : base {{ workload.images = 1 }}
    fleet it {{ pool a : seeing {{ }}, pool b : base {{ }}, {TEXT}, {photos} }}
    fleet moved : it {{ traffic.photos.pools = [a] }}
    """
    blind, seeing = (node(text, name).at("engine.engine_fraction") for name in ("base", "seeing"))
    # SigLIP has 27 layers of 1,152, in `adjust_mem_fraction_for_vlm`.
    assert seeing == pytest.approx(blind * 0.95 * (1.1 - 0.1 * (1152 / 1024) ** 2 * 27 / 24))
    for name, fractions in (("it", [blind, seeing]), ("moved", [seeing, blind])):
        assert [pool.at("serve.engine_fraction") for pool in node(text, name).children("pool")] == fractions


def test_the_intervals_of_a_pool_know_of_a_later_classs_images():
    (pool,) = deployments_in(node(f"{GEMMA}\nfleet it {{ pool a : base {{ }}, {TEXT}, {PHOTOS} }}"))
    assert pool.at("workload.images") == 4


def loaded(flat, classes, rates):
    """The pool of `flat` on four replicas, as the first class sees it."""
    pools = Pools(Problem(node(f"{flat}fleet it {{ pool main : standard {{ }}, {', '.join(classes)} }}")))
    rates = np.array(rates, float)
    return pools.under(
        Loads(np.zeros(len(rates), int), rates, np.zeros(len(rates), int), np.full((len(rates), 1), 4.0))
    )


@pytest.mark.parametrize(
    ("classes", "rates", "caches"),
    [((TEXT, THINK), [9, 1], 0), ((TEXT, THINK, NIGHT), [9, 1, 0], 1), ((TEXT, NIGHT), [9, 0], 1), ((TEXT,), [9], 0)],
)
def test_a_pool_caches_prefixes_all_day_if_a_class_has_reuse_and_otherwise_never(flat, classes, rates, caches):
    """Long replies to long prompts give a mix a `cached` above zero, with no hits."""
    points = Points(loaded(flat, classes, [rates]).deployment(0))
    with jax.enable_x64(True):
        assert deployment_of(points.structure, points.numbers()[:, 0]).workload.needs_prefix_cache == caches


@pytest.mark.parametrize(
    "fields",
    ["spread = 90 %", "output_sigma = 0.3, short_output = 10", "input_sigma = 0.8, burstiness = 0.5", "cached = 70 %"],
)
def test_a_class_has_a_plain_deployments_times_alone_and_in_a_mix_with_its_like(flat, fields):
    workload, names = (
        f"workload {{ input = 4000, output = 400, rate = 12 req/s, {fields} }}",
        ("ttft", "tpot", "tpot_p99"),
    )
    plain = infer.loads(f"{flat}deployment it : standard {{ {workload}, shard.replicas = 4 }}").compile(only="it")
    found = loaded(flat, [f"traffic {name} {{ {workload} }}" for name in "ab"], [[12, 0], [5, 7]]).figures(*names)
    for name, (alone, mixed) in found.items():
        assert alone == pytest.approx(plain.deployments["it"][name], rel=1e-9)
        assert mixed == pytest.approx(alone, rel=0.01)


def test_a_pool_gets_a_deployments_notes_on_the_hit_rate_of_each_class(flat):
    turns = "traffic later { workload { input = 2000, output = 400, pause = 5 s, max_length = 9, rate = 1 req/s } }"
    notes = " ".join(infer.loads(f"{flat}fleet it : flat {{ {turns} }}").compile(only="it").notes)
    assert "it.pool.main: `workload.pause` has no effect" in notes and "`workload.max_length` = 9 is below" in notes


def test_an_export_takes_the_images_of_a_class_off_the_peak_and_caches_no_prefixes_for_a_mix(flat, monkeypatch):
    photos = "traffic photos { workload { input = 9, output = 9, rate = 0.1 req/s }, curve = [1, 0] }"
    peak = (traffic.replace("} }", "}, curve = [0, 1] }") for traffic in (TEXT, THINK))
    spec = infer.loads(f"{flat}fleet it {{ pool main : standard {{ }}, {', '.join(peak)}, {photos} }}")
    subjects = export.subjects

    def with_images(name, fleet, declared):  # Tracing a vision tower would take seconds.
        solved = solved_fleet(fleet)
        assert solved.metrics
        solved.accounts.pools.lengths.images[2] = 4
        return subjects(name, fleet, declared)

    monkeypatch.setattr(export, "subjects", with_images)
    script = spec.export("it", to="vllm", model="org/name")
    assert '{"image": 4' in script and "--enable-prefix-caching" not in script
