"""A name that is built in after 0.1 takes nothing from a plugin or a spec.

To have such names to test, the list of 0.1's is cut short, so that some of today's count as later ones.
"""

import json

import pytest
from interpreter import evaluated

import infer
from infer import plugin as p
from infer._api.spec import registry
from infer.compiler import compatibility
from infer.compiler.ir.added_fields import added_field
from infer.compiler.runtime.evaluated import Points
from support import DENSE, run

LATER = {
    "deployment": {"refine", "network", "place", "energy", "utilization"},
    "ffn": {":gated"},
    "chip": {"lifetime"},
    "workload": {"cached"},
    "prefill": {"shard"},
}


@pytest.fixture(autouse=True)
def earlier_release(monkeypatch):
    released = {sort: names - LATER.get(sort, set()) for sort, names in compatibility.RELEASED.items()}
    del released["refine"], released["network"], released["place"]
    monkeypatch.setattr(compatibility, "RELEASED", released)
    monkeypatch.setattr(compatibility, "RELEASED_ADAPTERS", compatibility.RELEASED_ADAPTERS - {"sglang"})
    registry.cache_clear()
    yield
    registry.cache_clear()


class Plugin:
    def __init__(self, *kinds, exporters=()):
        self.kinds, self.exporters = kinds, exporters

    @p.hook
    def infer_kinds(self):
        return self.kinds

    @p.hook
    def infer_exporters(self):
        return self.exporters


def technique(name, metric):
    @p.kind(name)
    class Marker(p.Technique):
        sort = name
        metrics = (p.Metric(metric, "", "Its mark."),)
        mark = p.count("A number.")

        def serve(self, deployment, inner):
            return inner(deployment).with_metrics(**{metric: self.mark})

    return Marker


def node(members, *plugins, beside=""):
    spec = infer.loads(f"{DENSE}{beside}\ndeployment it : base {{ {members} }}", plugins=plugins)
    return spec._document.node(spec._subject("it")[1])


def metrics(members, plugin):
    return evaluated(Points(node(members, plugin))).metrics(registry(plugin).language.schema.metrics.values())


@pytest.mark.parametrize("name", ["refine", "utilization"])
def test_a_technique_takes_the_name_of_a_later_technique_or_metric(name):
    assert metrics(f"{name} {{ mark = 7 }}", Plugin(technique(name, "marked")))["marked"] == 7


def test_a_technique_takes_the_name_of_a_later_field(monkeypatch):
    monkeypatch.setattr(
        p.Deployment.__init__, "__kwdefaults__", p.Deployment.__init__.__kwdefaults__ | {"place": p.Place()}
    )
    assert metrics("place { mark = 7 }", Plugin(technique("place", "marked")))["marked"] == 7


@pytest.mark.parametrize("name", ["energy", "network"])
def test_a_metric_takes_a_later_name_and_is_null_without_its_block(name):
    plugin = Plugin(technique("marker", name))
    assert (metrics("marker.mark = 7", plugin)[name], metrics("", plugin)[name]) == (7, None)


def test_a_kind_takes_a_later_name_in_specs_but_not_in_the_catalogue():
    @p.kind("gated")
    class Gated(p.FeedForward):
        pass

    plugin = Plugin(Gated)
    found = node("model { layers own { count = 1, ffn : gated { } } }", plugin).at("model.layers").fields
    assert [layers.at("ffn").kind is Gated for layers in found.values()] == [False, True]


def test_a_field_of_an_outside_kind_hides_a_later_one_of_its_base():
    @p.kind("aging")
    class Aging(p.Chip):
        lifetime = p.count("Cycles.", default=3)

    @p.kind("plain")
    class Plain(p.Chip):
        pass

    datasheet = {"compute": None, "memory": (), "price_basis": None, "engine": None}
    assert Aging(**datasheet).lifetime == 3
    assert added_field(Aging(**datasheet), "lifetime") == 35_040 * 3600
    assert added_field(Plain(**datasheet, lifetime=5.0), "lifetime") == 5


def test_outside_workloads_models_and_metrics_keep_the_names_of_images_and_conversations():
    @p.kind("own")
    class Load(p.Workload):
        images, turns, prefix, short_output = (p.count("Its own.", default=2) for _ in range(4))
        burstiness = p.count("Its own.", default=0, minimum=0)

        @property
        def length(self):
            return self.input + self.output + self.images

    @p.kind("own")
    class Seeing(p.Model):
        vision = p.flag("Its own.")

    members = """
    model : own {
      hidden = 1024, vocabulary = 1000, context = 4096, vision = true
      layers all { count = 2, attention : gqa { heads = 8 }, ffn : gated { width = 4096 } }
    }
    workload : own { input = 1000, output = 500, rate = 1 req/s }, router : random { }, marker.mark = 7
    """
    found = metrics(members, Plugin(Load, Seeing, technique("marker", "image_tokens")))
    assert (found["why"], found["hit_rate"], found["image_tokens"]) == (None, 0, 7)
    assert found["kv_per_sequence"] == 1502 * 2 * 2 * 1024 * 2


def test_an_outside_layer_has_a_default_that_reads_its_model():
    @p.kind("own")
    class Own(p.Attention):
        size = p.count("A number.", default="hidden / 2")

    found = node("model { layers own { count = 1, attention = half } }", Plugin(Own), beside="attention half : own { }")
    assert found.at("model.layers.own.attention.size") == 4096


def test_an_exporter_takes_a_later_name_but_not_a_released_one():
    def exporting(name):
        exporter = type("Own", (p.Exporter,), {"name": name, "export": lambda self, setup: "own"})
        return infer.loads(DENSE, plugins=[Plugin(exporters=[exporter])]).export("base", to=name)

    assert exporting("sglang") == "own"
    with pytest.raises(infer.SpecError, match="claim the exporter `vllm`"):
        exporting("vllm")


@pytest.mark.parametrize(
    "plugins",
    [
        [Plugin(technique("agent", "marked"))],
        [Plugin(technique("marker", "cost"))],
        [Plugin(technique("refine", "one")), Plugin(technique("refine", "other"))],
    ],
)
def test_other_clashes_stay_errors(plugins):
    with pytest.raises(infer.SpecError, match=r"both .* claim"):
        infer.loads(DENSE, plugins=plugins)


def test_a_declaration_comes_before_a_later_field():
    assert node("chip { source = lifetime }", beside="shard lifetime { }").at("chip.source") == "lifetime"


def test_an_older_field_further_out_comes_before_a_later_one():
    found = node("serve : disaggregated { prefill { shard { tensor = 4 }, chunk = 1k * shard.tensor } }")
    assert found.at("serve.prefill.chunk") == 8000


def test_a_later_field_is_read_where_nothing_else_has_its_name():
    assert node("workload { cached = 0.5, spread = cached }").at("workload.spread") == 0.5


def test_a_declaration_comes_before_a_later_metric_or_block_in_a_question(tmp_path):
    (tmp_path / "it.infer").write_text(f"""{DENSE}
        chip energy : h100_sxm {{ }}
        chip refine : h100_sxm {{ }}
        table utilization {{ sweep chip in [energy, refine], show [chip == energy, chip == refine, utilization] }}
    """)
    first, second = json.loads(run("compile", tmp_path / "it.infer", "--format", "json").stdout)["tables"][
        "utilization"
    ]["rows"]
    assert (first["chip == energy"], first["chip == refine"], second["chip == refine"]) == (True, False, True)
    assert first["utilization"] == pytest.approx(1, rel=0.01)
