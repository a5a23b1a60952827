"""Inheritance, `none`, late binding and `--set`. The expected values follow from docs/language.md."""

import pytest

import infer
from support import DENSE, errors

PRICED = "deployment a : base { chip : h100_sxm { price = 2 USD/h, power = 500 W } }\n"


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("serve.batch = 4", {"serve.batch": 4, "shard.tensor": 8, "chip.price": 2}),
        ("shard { pipeline = 2 }", {"shard.pipeline": 2, "shard.tensor": 8}),
        ("chip { power = 400 W }", {"chip.power": 400, "chip.price": 2}),
        ("chip : h100_sxm { power = 400 W }", {"chip.power": 400, "chip.price": 2}),
        ("serve : continuous { chunk = 512 }", {"serve.chunk": 512, "serve.batch": 16}),
        ("chip.memory.hbm.bandwidth = 1 TB/s", {"chip.memory.hbm.bandwidth": 1e12, "chip.price": 2}),
        ("chip { memory hbm { capacity = 1 GB } }", {"chip.memory.hbm.bandwidth": 3.35e12}),
    ],
)
def test_a_block_without_a_base_or_with_the_same_one_merges(checked, members, expected):
    spec = checked(PRICED + f"deployment b : a {{ {members} }}")
    assert {path: spec[f"b.{path}"] for path in expected} == expected


@pytest.mark.parametrize("members", ["chip = h200_sxm", "chip : h200_sxm { }", "chip = h100_sxm"])
def test_another_base_or_an_assignment_drops_earlier_changes(checked, members):
    assert checked(PRICED + f"deployment b : a {{ {members} }}")["b.chip.power"] == 700


def test_another_kind_starts_afresh(checked):
    assert checked("deployment b : base { serve : static { } }")["b.serve.batch"] is None


@pytest.mark.parametrize("members", ["chip.price = 9 USD/h, chip = b200", "chip = b200; chip { price = 9 USD/h }"])
def test_the_order_of_members_does_not_matter(checked, members):
    spec = checked(f"deployment b : base {{ {members} }}")
    assert (spec["b.chip"], spec["b.chip.price"]) == ("b200", 9)


def test_an_heir_leaves_its_base_and_the_catalogue_alone(checked):
    spec = checked("deployment b : base { chip.power = 1 W, serve.batch = 2 }\ndeployment c : base { }")
    assert (spec["base.chip.power"], spec["c.chip.power"], spec["c.serve.batch"]) == (700, 700, 16)


@pytest.mark.parametrize("none", ["none", "nothing"])
def test_none_unsets_a_field_or_a_block(checked, none):
    spec = checked(f"""
        let nothing = none
        deployment a : base {{ speculative : ngram {{ lookahead = 2, acceptance = 50 % }} }}
        deployment b : a {{ speculative = {none}, chip.price = {none}, shard.tensor = {none} }}
        deployment c : b {{ chip.link.nvlink = {none} }}
    """)
    assert [spec[f"c.{path}"] for path in ("speculative", "chip.price", "chip.link.nvlink")] == [None] * 3
    assert spec["b.shard.tensor"] == 1


def test_rate_and_concurrency_unset_each_other(checked):
    spec = checked("""
        deployment closed : base { workload.concurrency = 8 }
        deployment open : closed { workload.rate = 2 req/s }
        deployment again : open { workload.concurrency = 4 }
    """)
    assert (spec["open.workload.rate"], spec["open.workload.concurrency"]) == (2, None)
    assert (spec["again.workload.rate"], spec["again.workload.concurrency"]) == (None, 4)


def test_a_field_follows_what_it_reads_through_inheritance(checked):
    spec = checked("""
        deployment a : base { shard.expert = shard.tensor * shard.attention_data }
        deployment b : a { shard { tensor = 2, attention_data = 3 } }
    """)
    assert (spec["a.shard.expert"], spec["b.shard.expert"]) == (8, 6)


def test_a_price_follows_bandwidth_inside_a_named_chip(checked):
    spec = checked("""
        chip mine : h100_sxm { price = memory.hbm.bandwidth / 1 TB/s * 1 USD/h }
        deployment a : base { chip = mine, chip.memory.hbm.bandwidth = 5 TB/s }
    """)
    assert spec["a.chip.price"] == 5


def test_defaults_are_evaluated_last(checked):
    spec = checked("""
        deployment a : base { engine.chunk = 1024, quantization.weights = fp8 }
        deployment b : a { chip = wse_3 }
    """)
    assert (spec["a.serve.chunk"], spec["a.engine"], spec["a.quantization.experts"]) == (1024, "vllm", "fp8")
    assert (spec["b.serve.chunk"], spec["b.engine"]) == (1024, spec["b.chip.engine"])
    assert spec["b.engine"] != "vllm"


def test_a_field_can_build_on_its_base_by_name(checked):
    assert checked("deployment a : base { serve.batch = 2 * base.serve.batch }")["a.serve.batch"] == 32


def test_any_block_can_be_named_and_assigned(checked):
    spec = checked("""
        deployment a : base { shard = wide, serve = slow, shard.replicas = 3 }
        shard wide { tensor = 4, pipeline = 2 }
        serve slow : static { batch = shard.tensor }
    """)
    assert [spec[f"a.{path}"] for path in ("shard.pipeline", "shard.replicas", "serve.batch")] == [2, 3, 4]


SETTABLE = "let n = 2\ndeployment a : base { serve.batch = 4, shard.replicas = n }\ndeployment b : a { }"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["n=5"], {"a.shard.replicas": 5, "b.shard.replicas": 5}),
        (["serve.batch=7"], {"base.serve.batch": 7, "a.serve.batch": 7, "b.serve.batch": 7}),
        (["base.serve.batch=7"], {"base.serve.batch": 7, "a.serve.batch": 4}),
        (["a.serve.batch = 3 * n"], {"base.serve.batch": 16, "b.serve.batch": 6}),
        (["a.serve.batch=9", "serve.batch=7"], {"base.serve.batch": 7, "a.serve.batch": 9}),
        (["serve.batch=1", "serve.batch=2"], {"a.serve.batch": 2}),
        (["chip.price=9USD/h", "chip=b200"], {"a.chip": "b200", "a.chip.price": 9}),
        (["chip.price=9USD/h", "a.chip=b200"], {"a.chip": "b200", "a.chip.price": 9}),
        (["a.chip.price=9USD/h", "chip=b200"], {"a.chip": "b200", "a.chip.price": 9}),
        (["serve.batch=none"], {"a.serve.batch": None}),
    ],
)
def test_set(checked, settings, expected):
    spec = checked(SETTABLE, settings)
    assert {path: spec[path] for path in expected} == expected


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("serve.bach=1", "did you mean `batch`"),
        ("m=1", "no field `m`"),
        ("unusde=1", "did you mean `unused`"),
        ("serve.batch", "expected `name=value`"),
        ("serve.batch=", "incomplete"),
        ("serve.batch=0", "at least 1"),
        ("serve.batch=1,n=2", "expected `name=value`"),
        ("cost=1", "is a metric"),
        ("chip.price=3", "3 USD/h"),
        ("n=2ms", "found a time"),
    ],
)
def test_a_wrong_setting_is_refused(checked, setting, told):
    with pytest.raises(infer.SpecError, match=told):
        checked(SETTABLE.replace("let n = 2", "let n = 2\nlet unused = 1"), [setting])


def test_a_field_set_twice_is_an_error_even_to_the_same_value():
    assert "set twice" in errors(DENSE + "deployment a : base { serve.batch = 1, serve { batch = 1 } }")


def test_a_spec_changes_no_catalogue_entry_for_the_next():
    def chip(members="", **options):
        spec = infer.loads(f"{DENSE}deployment it : base {{ {members} }}", **options)
        return spec._document.node(spec._context().point("it")).at("chip")

    plain = chip()
    changed = chip("chip.memory.hbm.capacity = 1 GB", set={"chip.node_size": 2})
    assert (changed.at("memory.hbm.capacity"), changed.at("node_size")) == (1e9, 2)
    again = chip()
    assert (again.at("memory.hbm.capacity") > 80e9, again.at("node_size")) == (True, 8)
    assert again.at("evidence") is plain.at("evidence") is not None, "it was checked again"
