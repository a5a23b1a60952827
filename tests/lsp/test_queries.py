"""Completion, hover and definition. `|` marks the cursor."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infer._api.spec import registry
from infer._lsp.loaders import Fetched
from infer._lsp.queries import Queries
from infer.dsl.text.source import Source
from support import DENSE

SPEC = f"let budget = 2 USD/Mtok\n{DENSE}search best of base {{ vary serve.batch in 1..8, minimize cost }}\n"


@functools.cache
def queries():
    return Queries(Fetched().language(registry().language, may_fetch=False), Source.read)


def at(marked, path=None):
    text = SPEC + marked
    return Source("main", text.replace("|", ""), path), text.index("|")


def offered(marked, path=None):
    return {symbol.name for symbol in queries().completions(*at(marked, path))[0]}


@pytest.mark.parametrize(
    ("marked", "present", "absent"),
    [
        ("dep|", "deployment table let chip", "batch"),
        ("deployment d {\n  |", "model shard serve speculative", "deployment cost"),
        ("deployment {\n  shard { te|", "tensor replicas", "model"),
        ("deployment d : base { shard { tensor = 2, pi| } }", "pipeline", "batch"),
        ("deployment d : base { serve.| }", "batch chunk", "timeout"),
        ("deployment d : base\n{\n  serve : static { | }\n}", "batch timeout", "tensor"),
        ("deployment s : base { serve : static { } }\ndeployment d : s { serve.ti|", "timeout", "tensor"),
        ("deployment d : base { serve : | }", "continuous static disaggregated", "gpu"),
        ("deployment d : base { serve : st| { batch = 1 } }", "static", "gpu"),
        ("deployment d : |", "base", "d h100_sxm"),
        ("chip mine : gpu { }\ndeployment d { chip = h2| }", "mine h200_sxm gpu", "llama_3_1_70b base"),
        ("deployment d { model = |\n  oops oops oops\n}", "llama_3_1_70b huggingface", "h100_sxm"),
        ("deployment d {\n  chip = |\n\n# Later.\nchip later : gpu { }", "later", "base"),
        ("deployment d : base { chip = wse_3, chip.memory.| }", "sram", "hbm"),
        ("deployment d : base { chip.memory.hbm.| }", "capacity bandwidth", "hbm"),
        ("chip c : h100_sxm { memory | }", "hbm", "nvlink"),
        ("chip c : gpu { memory host { | } }", "capacity", "power"),
        ("model m : huggingface { | }", "config repo context", "price"),
        ("model m { layers a { attention : | } }", "gqa mla", "moe"),
        ("deployment d : base { quantization.weights = | }", "fp8 int4", "h100_sxm"),
        ("deployment d : base { place { weights = [| }", "hbm", "fp8"),
        ("chip c : h100_sxm { price_basis = | }", "on_demand", "hbm"),
        ("deployment d : base { shard.expert = shard.| }", "tensor", "cost"),
        ("deployment d : base { serve.batch = base.| }", "serve", "cost"),
        ("deployment d : base { chip.price = 3 | }", "USD/h", "ms"),
        ("table t of base, |", "base best", "budget"),
        ("table t of base { | }", "sweep show", "vary model"),
        ("search s of best { | }", "vary sweep minimize require", "show"),
        ("table t of base { sweep | }", "serve budget", "cost"),
        ("table t of base { sweep chip in [h100_sxm, |", "b200", "cost"),
        ("table t of best {\n  show [cost,  # a, b\n    sp|\n}", "speed shard near base", "sweep"),
        ("assert base.fits and\n  best.|", "tpot cost serve", "base"),
        ("table t of base { show hi| }", "low high", "sweep"),
        ("assert high(base.|", "tpot cost", "base"),
        ("assert h100_sxm.|", "price", "cost"),
        ("fleet f { | }", "pool traffic stock power_limit", "model"),
        ("fleet f { pool main : | }", "base", "h100_sxm"),
        ("fleet f { pool main : base { | } }", "scaling spare_nodes shard quantization", "curve"),
        ("fleet f { pool main : base { }, traffic chat { pools = [| } }", "main", "chat"),
        ("fleet f { pool main : base { } }\nassert f.|", "monthly_cost pool", "tpot"),
        ("fleet f { pool main : base { } }\nassert f.pool.main.|", "peak_replicas shard", "tpot"),
        ("fleet f { traffic chat { } }\ntable t of f { show traffic.chat.| }", "attainment curve", "chips"),
        ("fleet f { }\ntable t of |", "f base", "budget"),
    ],
)
def test_completion(marked, present, absent):
    found = offered(marked)
    assert found >= set(present.split())
    assert not found & set(absent.split())


@pytest.mark.parametrize(
    "marked", ["# base.|", 'assert true "base.|', "let x = 3.|", "let x = 12|", "nonsense x { | }"]
)
def test_nothing_is_offered_where_no_name_belongs(marked):
    assert offered(marked) == set()


def test_files_and_imported_names(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/chips.infer").write_text('import "../main.infer"\nchip ours : gpu { }\nchip broken {')
    (tmp_path / "lib/ok.infer").write_text("chip ours : gpu { }\nchip broken {")
    (tmp_path / "lib/config.json").write_text("{}")
    main = tmp_path / "main.infer"
    main.write_text('import "lib/chips.infer"')
    assert offered('import "lib/|"', main) == {"lib/chips.infer", "lib/ok.infer"}
    assert "lib/config.json" in offered('model m : huggingface { config = "lib/c|" }', main)
    assert "ours" in offered('import "missing"\nimport "lib/ok.infer"\ndeployment d { chip = | }', main)
    assert "b200" in offered('import "lib/chips.infer"\ndeployment d { chip = | }', main)


@pytest.mark.parametrize(
    ("marked", "detail", "told"),
    [
        ("assert base.t|pot < 1 s", "a metric: a time (s)", "token"),
        ("assert base.chip.memory.hbm.|bandwidth > 0", "takes B/s > 0", "bandwidth = 3.35 TB/s"),
        (
            "deployment d : base { shard { repli|cas = 2 * 3 } }",
            "takes count >= 1",
            "Default: `1`.\n\n```infer\nreplicas = 6",
        ),
        ("let x = 400 Gb|it/s", "a bandwidth (B/s)", "`1 Gbit/s` is `125000000 B/s`"),
        ("let x = 1.5 |ns", "a time (s)", "`1e-09 s`"),
        ("deployment d : base { serve : sta|tic { } }", "a kind of serve", "batch"),
        ("deployment d : base { chip = h2|00_sxm }", "chip from the catalogue", "4800 GB/s"),
        ('# Why.\nlet x = "```"\nlet y = x|', "let", '````infer\n# Why.\nlet x = "```"\n````'),
    ],
)
def test_hover(marked, detail, told):
    symbol, _ = queries().symbol(*at(marked))
    assert symbol.detail == detail
    assert told in symbol.doc


@pytest.mark.parametrize(
    ("marked", "file", "line"),
    [
        ("assert base.cost < bud|get", "main", "let budget = 2 USD/Mtok"),
        ("deployment d : base { }\nassert d.shard.ten|sor == 8", "main", "  shard { tensor = 8 }"),
        ("chip b200 : b2|00 { }", "<catalogue>/blackwell.infer", "chip b200 :"),
        ("chip b200 : b200 { }\ndeployment d { chip = b2|00 }", "main", "chip b200 : b200"),
        ("table t of be|st {", "main", "search best"),
    ],
)
def test_definition(marked, file, line):
    home = queries().symbol(*at(marked))[0].home
    assert home.source.name == file
    assert home.source.line(home.line).startswith(line)


TYPED = """import "none.infer"
model m : huggingface { config = "a.json", layers.x.count = 2 }
deployment d : base {  # 😀
  serve : disaggregated { prefill { shard.tensor = min(2, 4) } }
  chip : h100_sxm { memory host { capacity = 1.5 TB } }
  place.weights = [hbm, host]
}
table t of d, best { sweep chip in [b200], show x = -speed / d.speed }
"""


@settings(max_examples=100)
@given(st.integers(0, len(TYPED)), st.integers(0, 200), st.text('{}[]()".,:=\n\\# a1', max_size=3))
def test_any_half_written_text_gets_an_answer(offset, removed, typed):
    source, cursor = at(f"{TYPED[:offset]}{typed}|{TYPED[offset + removed :]}")
    _, replaced = queries().completions(source, cursor)
    assert replaced.start <= cursor <= replaced.end and "\n" not in replaced.text
    found = queries().symbol(source, cursor)
    assert found is None or found[0].name == found[1].text
