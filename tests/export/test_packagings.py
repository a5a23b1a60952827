import json
import re
import shlex
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import infer
from infer.plugin import Command, Packaging, hook
from infer.plugins.exporters.engines import flags, llama_cpp, sglang, trtllm, vllm
from infer.plugins.exporters.packaging import pods
from support import DENSE, run

POOLS = "serve : disaggregated { batch = 16, prefill { shard { tensor = 4, replicas = 3 } } }"
FLEET = """
fleet site {
  pool main : base { scaling = elastic, serve.batch = none }
  pool spare : base { shard.tensor = 4, replicas = 1 }
  traffic chat { workload { input = 1000, output = 500, rate = 60 req/s }, curve = [20 %, 100 %], pools = [main] }
  traffic rare { workload { input = 500, output = 50, rate = 0.1 req/s }, pools = [spare] }
}
"""


def by_name(text):
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in yaml.safe_load_all(text)}


def value(words, flag):
    return words[words.index(flag) + 1]


def test_a_deployment_has_its_replicas_gpus_shared_memory_probes_and_service(export):
    found = by_name(export("vllm", "shard { tensor = 4, replicas = 3 }", form="kubernetes"))
    assert list(found) == ["Deployment/it", "Service/it"]
    spec = found["Deployment/it"]["spec"]
    pod, (container,) = spec["template"], spec["template"]["spec"]["containers"]
    assert (spec["replicas"], container["resources"]["limits"]) == (3, {"nvidia.com/gpu": 4})
    assert found["Service/it"]["spec"]["selector"] == pod["metadata"]["labels"] == spec["selector"]["matchLabels"]
    assert pod["spec"]["volumes"][0]["emptyDir"]["medium"] == "Memory"
    assert container["startupProbe"]["httpGet"]["port"] == int(value(container["args"], "--port"))


def test_a_replica_that_spans_hosts_is_a_group_whose_leader_serves(export, refusal):
    found = by_name(export("vllm", "chip = gb200", form="kubernetes"))
    group = found["LeaderWorkerSet/it"]["spec"]["leaderWorkerTemplate"]
    leader, worker = (group[name]["spec"]["containers"][0] for name in ("leaderTemplate", "workerTemplate"))
    assert (group["size"], value(worker["args"], "--nnodes"), worker["resources"]["limits"]["nvidia.com/gpu"]) == (
        2,
        "2",
        4,
    )
    assert ("--headless" in leader["args"], "--headless" in worker["args"]) == (False, True)
    selects = [group[name]["metadata"]["labels"] == found["Service/it"]["spec"]["selector"] for name in list(group)[1:]]
    assert selects == [True, False]
    assert "--as dynamo" in refusal("trtllm", "chip = gb200", form="kubernetes")


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_router_finds_both_pools_by_their_labels(export, engine):
    found = by_name(export(engine, POOLS, form="kubernetes"))
    router = found["Deployment/it-router"]["spec"]["template"]
    words = router["spec"]["containers"][0]["args"]
    for role, replicas in (("prefill", 3), ("decode", 1)):
        spec, start = found[f"Deployment/it-{role}"]["spec"], words.index(f"--{role}-selector") + 1
        assert dict(word.split("=") for word in words[start : start + 2]) == spec["template"]["metadata"]["labels"]
        assert spec["replicas"] == replicas
    assert found["Service/it"]["spec"]["selector"] == router["metadata"]["labels"]


def test_trtllms_router_lists_each_pools_service(export):
    found = by_name(export("trtllm", POOLS, form="kubernetes"))
    config = yaml.safe_load(found["ConfigMap/it-router"]["data"]["config.yaml"])
    assert config["context_servers"]["urls"] == ["it-prefill:8000"]
    assert "Service/it-prefill" in found
    assert yaml.safe_load(found["ConfigMap/it-prefill"]["data"]["config.yaml"])["disable_overlap_scheduler"] is True


def test_dynamo(export):
    (graph,) = by_name(export("trtllm", f"{POOLS}, chip = gb200, router : least_loaded {{ }}", form="dynamo")).values()
    frontend, prefill, decode = graph["spec"]["services"].values()
    assert value(frontend["extraPodSpec"]["mainContainer"]["args"], "--router-mode") == "least-loaded"
    assert (prefill["replicas"], prefill.get("multinode"), decode["multinode"]) == (3, None, {"nodeCount": 2})
    words = decode["extraPodSpec"]["mainContainer"]["args"]
    assert (value(words, "--tensor-parallel-size"), value(words, "--disaggregation-mode")) == ("8", "decode")
    assert json.loads(value(words, "--override-engine-args"))["cache_transceiver_config"] == {"backend": "NIXL"}


def dynamo_services(text):
    (graph,) = (each for each in yaml.safe_load_all(text) if each["kind"] == "DynamoGraphDeployment")
    services = graph["spec"]["services"].values()
    return [each | each["extraPodSpec"]["mainContainer"] for each in services]


def test_dynamos_router_remembers_a_prefix_as_long_as_the_cache():
    """Its default is 120 s, which half of these pauses outlast."""
    chats = "workload { input = 4000, turns = 8, pause = 3 min, rate = 0.2 req/s }, router : cache_aware { }"
    spec = infer.loads(f"{DENSE}deployment it : base {{ {chats} }}")
    frontend, _ = dynamo_services(spec.export("it", to="vllm", form="dynamo"))
    lifetime = spec.compile().deployments["it"]["cache_lifetime"]
    assert 120 < lifetime <= int(value(frontend["args"], "--router-ttl-secs")) < lifetime + 1


def test_dynamos_workers_are_told_of_images_and_adapters(export):
    members = "model = gemma_3_27b, workload.images = 1, lora { adapters = 2 }"
    _, worker = dynamo_services(export("vllm", members, form="dynamo"))
    assert "--enable-multimodal" in worker["args"]
    assert worker["envs"] == [{"name": "DYN_LORA_ENABLED", "value": "true"}]


def test_dynamos_older_sglang_gets_its_whole_chunk_and_kernels_for_a_split_sequence(export, refusal):
    members = "engine = sglang, model = deepseek_v3, chip = h200_sxm, shard.context = 2, serve.chunk = 32Ki"
    words = dynamo_services(export("sglang", members, form="dynamo"))[1]["args"]
    assert (value(words, "--max-prefill-tokens"), value(words, "--attention-backend")) == ("32768", "flashinfer")
    sparse = "engine = sglang, model = deepseek_v3_2, chip = b200, shard.context = 2"
    assert "Dynamo's SGLang has no decode context parallelism" in refusal("sglang", sparse, form="dynamo")


def test_dynamo_hands_a_revision_to_tensorrt_llm_itself(export):
    source = 'model.source = "https://huggingface.co/org/name/tree/abc123"'
    words = dynamo_services(export("trtllm", source, form="dynamo"))[1]["args"]
    assert json.loads(value(words, "--override-engine-args"))["revision"] == "abc123"


@pytest.mark.parametrize(
    ("engine", "form", "option"),
    [
        ("sglang", "kubernetes", "--enable-metrics"),
        ("sglang", "dynamo", "--enable-metrics"),
        ("trtllm", "kubernetes", "enable_iter_perf_stats: true"),
        ("trtllm", "dynamo", "--publish-metrics"),
    ],
)
def test_only_an_elastic_pool_serves_what_its_autoscaler_reads(engine, form, option):
    assert infer.loads(DENSE + FLEET).export("site", to=engine, form=form).count(option) == 1


def test_llm_d_puts_its_sidecar_before_the_decode_server(export, refusal):
    found = by_name(export("vllm", POOLS, form="llm-d"))
    pod = found["Deployment/it-decode"]["spec"]["template"]
    assert "--port=8000" in pod["spec"]["initContainers"][0]["args"]
    assert value(pod["spec"]["containers"][0]["args"], "--port") == "8200"
    router = yaml.safe_load(found["ConfigMap/it-router"]["data"]["values"])["router"]
    assert router["modelServers"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    picker = yaml.safe_load(router["epp"]["pluginsCustomConfig"]["plan.yaml"])
    assert [profile["name"] for profile in picker["schedulingProfiles"]] == ["prefill", "decode"]
    assert "llm-d runs vllm and sglang" in refusal("trtllm", form="llm-d")


def test_llm_d_routers_of_one_fleet_share_no_config_map():
    """The keys are those of llm-d-router-standalone's values.yaml, where both names default to `envoy`."""
    text = infer.loads(DENSE + FLEET).export("site", to="vllm", form="llm-d")
    for name in ("site-main", "site-spare"):
        router = yaml.safe_load(by_name(text)[f"ConfigMap/{name}-router"]["data"]["values"])["router"]
        envoy = router["proxy"]["presets"]["envoy"]
        assert envoy["configMap"] == envoy["volumes"][0]["configMap"] == {"name": f"{name}-envoy"}
    assert "Gateway API Inference Extension" in text


@pytest.mark.parametrize("form", ["kubernetes", "llm-d", "dynamo"])
def test_only_a_replica_that_spans_hosts_asks_for_a_controller(export, form):
    assert "A replica spans hosts, so install" in export("vllm", "chip = gb200", form=form)
    assert "spans hosts" not in export("vllm", "", form=form)


def test_a_fleet_exports_each_pool_and_bounds_the_elastic_one():
    spec = infer.loads(DENSE + FLEET)
    found, pool = (
        by_name(spec.export("site", to="vllm", form="kubernetes")),
        spec.compile().fleets["site"],
    )
    bounds = found["HorizontalPodAutoscaler/site-main"]["spec"]
    assert (
        (bounds["minReplicas"] + bounds["maxReplicas"]) / 2
        == pool["pool.main.mean_replicas"]
        < pool["pool.main.peak_replicas"]
    )
    assert found["Deployment/site-main"]["spec"]["replicas"] == bounds["maxReplicas"] == pool["pool.main.peak_replicas"]
    assert found["Deployment/site-spare"]["spec"]["replicas"] == 1
    assert "HorizontalPodAutoscaler/site-spare" not in found
    assert re.findall(r"^(\w+)\)$", spec.export("site", to="vllm"), re.MULTILINE) == ["site_main", "site_spare"]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("$()a1e.:#'\" -y{}\\é", min_size=1, max_size=8))
def test_any_text_comes_out_of_yaml_and_kubernetess_expansion_unchanged(text):
    (word,) = yaml.safe_load(pods.as_yaml(pods.process(Command(("server",), {"": text}))))["args"]
    assert re.sub(r"\$\$|\$\(.*?\)", lambda found: "$" if found[0] == "$$" else "EXPANDED", word) == text
    assert re.fullmatch(r"[a-z]([a-z0-9-]{0,28}[a-z0-9])?", pods.dns_name(text))


def test_words_that_only_kubernetes_reads_as_numbers_are_quoted():
    assert pods.as_yaml(["1e3", "y", "0o17"]) == "- '1e3'\n- 'y'\n- '0o17'\n"


@pytest.mark.parametrize("engine", [vllm, sglang, trtllm, llama_cpp])
def test_every_row_of_a_table_reads_back_what_it_wrote(engine):
    for row in engine.FLAGS:
        for own in row.words or [row.switch if row.switch is not None else 3 * (row.unit or 1)]:
            command = flags.written([row], (), {row.setting: own})
            word = {**command.flags, **command.config, **command.environment}.popitem()[1]
            while isinstance(word, dict):
                word = word.popitem()[1]
            word = int(word) if command.environment else word
            for spelling in (row.spelling, *row.aliases):
                assert flags.read(engine.FLAGS, {spelling: word, "--other": 1}) == ({row.setting: own}, {"--other": 1})


def test_a_plugins_packaging_gets_the_launch_plan(refusal):
    class Hosts(Packaging):
        name = "hosts"

        def package(self, plans):
            return str([(server.role, server.replicas, server.node_chips) for server in plans[0].servers])

    plugin = type("Plugin", (), {"infer_packagings": hook(lambda self: [Hosts])})()
    spec = infer.loads(f"{DENSE}deployment it : base {{ {POOLS} }}", plugins=[plugin])
    assert spec.export("it", to="sglang", form="hosts") == "[('prefill', 3, 4), ('decode', 1, 8)]"
    assert "did you mean `kubernetes`" in refusal("vllm", form="kubernets")


def clients(script):
    return [
        shlex.split(line) for line in script.replace("\\\n", "").splitlines() if line.startswith(("vllm", "aiperf"))
    ]


def test_a_benchmark_starts_with_the_planned_workload(export):
    members = "workload { rate = 2 req/s, burstiness = 0.5, cached = 25 % }, target { ttft = 1 s, tpot = 40 ms }"
    planned, *further = clients(export("vllm", members, form="benchmark"))
    wanted = {"--random-input-len": "750", "--random-prefix-len": "250", "--request-rate": "2", "--burstiness": "0.5"}
    assert {flag: value(planned, flag) for flag in wanted} == wanted
    assert {"ttft:1000", "tpot:40"} <= set(planned)
    assert len({(value(run, "--max-concurrency"), *run[7:11]) for run in further}) == 3
    assert all(int(value(run, "--max-concurrency")) <= 16 for run in further)


def test_conversations_reach_the_planned_mean_prompt(export):
    """Three turns of 250 tokens, with replies of 500, have prompts of 250, 1000 and 1750."""
    planned = clients(export("vllm", "workload { concurrency = 8, turns = 3, pause = 2 s }", form="benchmark"))[0]
    turns = [value(planned, flag) for flag in ("--isl", "--conversation-turn-mean", "--conversation-turn-delay-mean")]
    assert (planned[0], turns) == ("aiperf", ["250", "3", "2000"])


STAND_IN = """#!/bin/sh
while [ $# -gt 0 ]; do
  case "$1" in
    --random-input-len) i=$2 ;; --random-output-len) o=$2 ;; --num-prompts) n=$2 ;;
    --max-concurrency) c=$2 ;; --result-filename) file=$2 ;;
  esac
  shift
done
seconds=$((n / c * o / 50 + 1))
echo "{\\"num_prompts\\": $n, \\"completed\\": $n, \\"max_concurrency\\": $c, \\"request_rate\\": \\"inf\\",
  \\"duration\\": $seconds, \\"total_input_tokens\\": $((n * i)), \\"total_output_tokens\\": $((n * o)),
  \\"mean_ttft_ms\\": 150, \\"mean_tpot_ms\\": 20, \\"output_throughput\\": $((n * o / seconds))}" > "$file"
"""


def test_the_benchmarks_results_go_into_calibrate_as_it_says(tmp_path, monkeypatch):
    """The client is a stand-in that writes made-up results under the keys of `vllm bench serve`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.infer").write_text(DENSE)
    (tmp_path / "vllm").write_text(STAND_IN)
    (tmp_path / "vllm").chmod(0o755)
    assert run("export", "plan.infer", "base", "--to", "vllm", "--as", "benchmark", "-o", "bench.sh").exit_code == 0
    subprocess.run(["sh", "bench.sh", "unused"], env={"PATH": f"{tmp_path}:/bin:/usr/bin"}, check=True)
    files, *options = re.search(r"infer calibrate (.*)", (tmp_path / "bench.sh").read_text())[1].split()
    result = run("calibrate", *tmp_path.glob(files), *options, "--format", "json")
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["runs"] == 4


@pytest.mark.parametrize(
    ("turns", "repo", "is_warned"),
    [(3, None, True), (3, "meta-llama/Llama-3.1-70B-Instruct", False), (3, "Qwen/Qwen3-8B", False), (0, None, False)],
)
def test_conversations_need_a_checkpoint_with_a_chat_template(export, turns, repo, is_warned):
    members = f"workload {{ concurrency = 8, turns = {turns}, pause = 2 s }}" if turns else ""
    assert ("chat endpoint" in export("vllm", members, model=repo)) == is_warned


def test_a_pool_of_several_classes_admits_what_the_engine_does():
    """Its plan counts on vLLM's 1,024 slots on an H100, and not on a cap at the mean batch."""
    classes = (f"traffic c{size} {{ workload {{ input = {size}, output = 99, rate = 1 req/s }} }}" for size in (9, 999))
    spec = infer.loads(f"{DENSE}fleet site {{ pool main : base {{ serve.batch = none }}, {', '.join(classes)} }}")
    assert "--max-num-seqs 1024" in spec.export("site", to="vllm", model="org/name")


def test_a_repriced_chip_keeps_its_maker():
    spec = infer.loads(f"{DENSE}chip ours : gaudi_3 {{ price = 1 USD/h }}\ndeployment it : base {{ chip = ours }}")
    with pytest.raises(infer.SpecError, match="no image of it is known for `ours`"):
        spec.export("it", to="vllm", form="kubernetes")
