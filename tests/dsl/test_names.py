"""What a name stands for: lets, shadowing and imports."""

import pytest

import infer
from infer.dsl.resolution.points import Point
from support import DENSE, errors


def test_a_local_name_shadows_the_catalogue_and_can_build_on_it(checked):
    spec = checked("chip h100_sxm : h100_sxm { price = 9 USD/h }")
    assert (spec["base.chip.price"], spec["base.chip.power"]) == (9, 700)


def test_names_inside_the_catalogue_mean_the_catalogues(checked):
    spec = checked("engine vllm : ideal { chunk = 7 }\nchip hopper : wse_3 { }\ndeployment a : base { engine = vllm }")
    assert spec["a.serve.chunk"] == 7
    assert spec["base.serve.chunk"] == checked("")["base.serve.chunk"]
    assert spec["base.chip.kernel_time"] == checked("")["base.chip.kernel_time"]


def test_a_name_is_looked_up_by_the_sort_that_its_place_expects(checked):
    spec = checked("""
        workload b200 { input = 1, output = 2 }
        workload hbm : b200 { }
        deployment fp8 : base { chip = b200, workload = b200, quantization.weights = fp8, place.weights = hbm }
    """)
    assert (spec["fp8.chip.power"], spec["fp8.workload.output"], spec["fp8.quantization.weights.bits"]) == (1000, 2, 8)
    assert spec["fp8.place.weights"].names == ("hbm",)


def test_the_users_let_wins_over_a_field_and_a_metric(checked):
    spec = checked("""
        let tensor = 2
        let speed = 3
        deployment a : base { shard { replicas = tensor } }
        table t of a { show x = speed }
    """)
    assert spec["a.shard.replicas"] == 2
    assert spec.question("t").variants[0].values[0].term == 3


def test_a_let_never_reaches_into_a_default(checked):
    assert checked("let bf16 = 1\nlet hidden = 1")["base.chip.compute.fp16"] == 989e12


def test_a_let_can_stand_for_a_block_a_choice_or_a_list(checked):
    spec = checked("""
        let card = b200
        let basis = spot
        let sizes = [1, 2]
        deployment a : base { chip : card { price_basis = basis, power = card.power / 2 } }
        table t of a { sweep serve.batch in sizes }
    """)
    assert (spec["a.chip"], spec["a.chip.price_basis"], spec["a.chip.power"]) == ("b200", "spot", 500)
    assert spec.question("t").axes[0].size == 2


def test_declarations_stand_in_any_order(checked):
    spec = checked("deployment b : a { serve.batch = x }\nlet x = y + 1\ndeployment a : base { }\nlet y = 2")
    assert spec["b.serve.batch"] == 3


@pytest.mark.parametrize("name", ["速度", "größe", "_x", "sweep_", "android", "of_", "inner", "nothing"])
def test_names_take_any_script_and_may_start_like_a_keyword(checked, name):
    assert checked(f"let {name} = 4\ndeployment a : base {{ serve.batch = 2 * {name} }}")["a.serve.batch"] == 8


@pytest.fixture
def project(tmp_path):
    def write(**files):
        for name, text in files.items():
            path = tmp_path / f"{name.replace('__', '/')}.infer"
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        return tmp_path / "main.infer"

    return write


def test_imports_are_relative_transitive_and_read_once(checked, project):
    spec = checked(
        project(
            main='import "lib/left.infer"\nimport "lib/right.infer"\ndeployment a : left { serve.batch = n }',
            lib__left='import "../common.infer"\ndeployment left : base { }\nassert false',
            lib__right='import "../lib/../common.infer"\nlet n = 5',
            common=DENSE,
        )
    )
    assert spec["a.serve.batch"] == 5
    assert [found.name for found in spec.document.own("deployment")] == ["a"]
    assert spec.document.assertions == []


def test_an_imported_file_does_not_see_its_importer(checked, project):
    spec = checked(project(main='import "common.infer"\nchip h100_sxm : b200 { }', common=DENSE))
    assert spec["base.chip.power"] == 700
    with pytest.raises(infer.SpecError, match="unknown name `n`"):
        checked(project(main='import "common.infer"\nlet n = 1', common="let m = n + 1"))


def test_set_reaches_an_imported_let(checked, project):
    main = project(main='import "common.infer"', common=DENSE.replace("16", "n") + "let n = 1")
    assert checked(main, ["n=3"])["base.serve.batch"] == 3


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"main": 'import "a.infer"\nlet n = 1', "a": "let n = 2"}, "declared twice"),
        ({"main": 'import "a.infer"', "a": 'import "main.infer"'}, "leads back"),
        ({"main": 'import "a.infer"', "a": "let n = "}, r"a\.infer:1:9"),
        ({"main": 'import "."'}, "it is a folder"),
        ({"main": 'import "a\\u0000"'}, "cannot import"),
    ],
)
def test_wrong_imports(checked, project, files, told):
    with pytest.raises(infer.SpecError, match=told):
        checked(project(**files))


@pytest.mark.parametrize("use", ["let x = base.cost", "deployment a : base { serve.batch = running }"])
def test_only_questions_read_metrics(use):
    assert "cannot be read here" in errors(DENSE + use)


def test_deployments_share_a_block_that_reads_them_only_where_it_comes_out_the_same(checked):
    spec = checked(
        "deployment a : base { chip = l40s, engine = vllm }\ndeployment b : a { workload.input = 5 }\n"
        "deployment c : a { chip = b200 }\ndeployment d : a { }"
    )
    assert [spec[f"{name}.engine.chunk"] for name in "abcd"] == [2048, 2048, 16384, 2048]
    a, b = (spec.document.node(Point(spec.document.scope.names[name])) for name in "ab")
    assert a.at("engine") is b.at("engine")
