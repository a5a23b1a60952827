from types import SimpleNamespace

import pytest

import infer
from infer.plugin import Exporter, Technique, hook, kind
from support import DENSE, run

EXPERTS = "model = qwen3_235b_a22b, chip = h200_sxm"
DRAFT = "speculative : draft { model = llama_3_2_1b, lookahead = 3, acceptance = 70 % }"


@pytest.mark.parametrize(
    ("engine", "members", "cause"),
    [
        ("vllm", "shard.tensor = 1", "does not fit"),
        ("vllm", "engine = ideal", "an ideal engine"),
        ("vllm", "engine.mixes_prefill = false", "no setting for `engine.mixes_prefill`"),
        ("vllm", "engine.overlap = 50 %", "cannot overlap"),
        ("vllm", f"{EXPERTS}, shard.expert = 4", "over all 8 ranks or over none"),
        ("vllm", "shard.context = 2", "8 KV heads"),
        ("vllm", "quantization.weights = int4", "name a checkpoint that is stored so"),
        ("vllm", "quantization { weights = fp8, activations = bf16 }", "activations in bf16"),
        ("vllm", "quantization.kv_cache : fp8 { bits = 6 }", "no KV cache in 6 bits"),
        ("vllm", "model.checkpoint.weights = fp8", "another model than meta-llama/Llama-3.1-70B"),
        ("vllm", "model.layers.decoder.count = 40", "another model than"),
        ("vllm", 'model.source = "a paper"', "does not say where the weights are"),
        ("sglang", "quantization.kv_cache = int8", "no KV cache in int8"),
        ("sglang", f"{DRAFT}, shard.pipeline = 2", "across pipeline stages"),
        ("vllm", "engine = sglang, shard.context = 2", "8 KV heads"),
        ("sglang", f"{DRAFT}, shard.attention_data = 2", "no `draft` speculation"),
        ("trtllm", "quantization.weights = fp8", "name a checkpoint that is stored so"),
        ("trtllm", f"{EXPERTS}, shard {{ tensor = 4, attention_data = 2 }}", "not by both"),
        ("trtllm", "engine = trtllm, shard.context = 2", "further chips"),
        ("trtllm", "chip = mi300x", "NVIDIA's chips"),
        ("trtllm", "serve : static { batch = 4 }", "no setting for `serve : static`"),
    ],
)
def test_what_an_engine_cannot_express_is_an_error_in_the_users_file(refusal, engine, members, cause):
    message = refusal(engine, members)
    assert cause in message
    assert "--> <text>:" in message


def test_a_rule_in_the_engines_spec_stops_an_export_and_a_search(refusal):
    """Llama 2 7B's width of 11,008 is 86 groups of 128."""
    narrow = "model.layers.decoder.ffn.width = 11_008, quantization.weights = int4"
    assert "cuts through the weights' groups" in refusal("vllm", narrow, model="org/awq")
    search = f"deployment it : base {{ {narrow} }}\nsearch s of it {{ vary shard.tensor in [2, 4, 8], minimize tpot }}"
    assert infer.loads(DENSE + search).compile().searches["s"].points[0].settings == {"shard.tensor": 2}


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ("model.layers.decoder.ffn.width = 11_008, quantization.weights = int4", "cuts through the weights' groups"),
        ("model.layers.decoder.ffn.width = 11_008, model.checkpoint.weights = fp8", "the checkpoint's blocks"),
    ],
)
def test_the_rules_are_those_of_the_engine_that_is_exported_to(refusal, export, members, cause):
    assert cause in refusal("vllm", f"{members}, engine = trtllm", model="org/name")
    patched = f"{members}, engine : trtllm {{ needs_whole_blocks = false }}"
    assert "vllm serve" in export("vllm", patched, model="org/name")


@pytest.mark.parametrize("model", ["", "--port", "org/name\nreboot"])
def test_a_model_that_is_no_name(refusal, model):
    assert "is not a repository or a folder" in refusal("vllm", model=model)


def test_an_unknown_engine(refusal):
    assert "did you mean `sglang`" in refusal("sglan")


def test_an_unknown_plugins_block_is_not_dropped():
    @kind("pruning")
    class Pruning(Technique):
        """Stands for any plugin's block."""

        sort = "pruning"

    plugin = type("Plugin", (), {"infer_kinds": hook(lambda self: [Pruning])})()
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ pruning {{ }} }}", plugins=[plugin])
    with pytest.raises(infer.SpecError, match="no setting for `pruning`"):
        spec.export("it", to="vllm")


def test_a_plugins_exporter_gets_plain_values():
    seen = SimpleNamespace()

    class Notes(Exporter):
        name = "notes"

        def export(self, plan):
            seen.plan = plan
            return "done"

    plugin = type("Plugin", (), {"infer_exporters": hook(lambda self: [Notes])})()
    assert infer.loads(DENSE, plugins=[plugin]).export("base", to="notes") == "done"
    plan = seen.plan
    assert (plan.values["chip"], plan.kinds["chip"], plan.values["shard.tensor"]) == ("h100_sxm", "gpu", 8)
    assert plan.origins["serve.batch"] == "<text>"
    assert "serve.chunk" not in plan.origins
    assert "workload.rate" not in plan.values
    assert plan.metrics_with({"shard.replicas": "shard.tensor"})["chips"] == 64


def test_the_command_exports_a_searchs_result(tmp_path):
    spec, script = tmp_path / "plan.infer", tmp_path / "start.sh"
    spec.write_text(f"{DENSE}\nsearch best of base {{ vary serve.batch in [2, 24, 8], maximize throughput }}")
    result = run("export", spec, "best", "--to", "sglang", "-o", script)
    assert (result.exit_code, result.stdout) == (0, "")
    assert "--max-running-requests 24 " in script.read_text()
    assert "warning: the predictions are for the engine `vllm`" in result.stderr


def test_a_refusal_leaves_the_old_file(tmp_path):
    spec, script = tmp_path / "plan.infer", tmp_path / "start.sh"
    spec.write_text(DENSE)
    script.write_text("old")
    assert run("export", spec, "base", "--to", "vllm", "-o", script, "--set", "shard.tensor=1").exit_code == 2
    assert run("export", spec, "base", "--to", "vllm", "-o", spec).exit_code == 2
    assert (script.read_text(), spec.read_text()) == ("old", DENSE)
