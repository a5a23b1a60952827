"""Scripts and manifests as people write them. Each expected field is worked out by hand from the engine's flags."""

import json

import pytest

import infer

LLAMA, DEEPSEEK = "meta-llama/Llama-3.1-70B", "deepseek-ai/DeepSeek-V3"
PLAIN = f"vllm serve {LLAMA} --tensor-parallel-size 4 --max-num-seqs 64 --max-model-len 8192\n"
CONFIG = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "vocab_size": 1000,
    "num_attention_heads": 8,
    "max_position_embeddings": 8192,
}


def pod(container, more=""):
    return f"""apiVersion: apps/v1
kind: Deployment
metadata: {{name: imported}}
spec:
  template:
    spec:
      containers: [{container}]
{more}"""


def fields(result, *paths):
    assert result.exit_code == 0, result.stderr
    spec = infer.loads(result.stdout)
    node = spec._document.node(spec._context().point("imported"))
    return [getattr(node.at(path), "label", node.at(path)) for path in paths]


SAME = {
    "short and equals": f"vllm serve {LLAMA} -tp=4 --max_num_seqs=64 --max-model-len 8K",
    "a paste": f"```bash\r\n$ vllm serve {LLAMA} \\  \r\n -tp 4 \\\r\n "
    "\u2013max-num-seqs 64 --max-model-len 8192\r\n```",
    "the module": f"nohup python -m vllm.entrypoints.openai.api_server --model {LLAMA} --tensor-parallel 4 "
    "--max-num-seqs 64 --max-model-len 8192 --port <port> > log 2>&1 &",
    "variables": f'M={LLAMA}; : "${{N:=2}}"\nA=(-tp $((N * 2)))\nA+=(--max-num-seqs "${{B:-64}}")\n'
    'C="--max-model-len 8192"\n'
    "echo vllm serve other\nCUDA_VISIBLE_DEVICES=0,1,2,3 vllm serve --trust-remote-code "
    '"$M" "${A[@]}" $C "$@"',
    "a function": f'up() {{ vllm serve {LLAMA} -tp "$1" --max-num-seqs 64 --max-model-len 8192; }}\nup 4',
    "docker": f"docker run --gpus all -e HF_TOKEN vllm/vllm-openai:latest {PLAIN.removeprefix('vllm serve')}",
    "a shell in docker": f"docker run -e N=4 some/image bash -lc '{PLAIN.replace(' 4 ', ' $N ')}'",
    "a config": f"N=64\ncat > c.yaml <<EOF\nmodel: {LLAMA}\nmax_num_seqs: $N\nmax-model-len: 8192\n"
    "tensor-parallel-size: 2\nEOF\nvllm serve --config c.yaml -tp 4",
    "a second host": PLAIN + PLAIN.replace("\n", " --node-rank 1 --headless"),
    "compose": "services:\n  imported:\n    image: vllm/vllm-openai\n    command: >\n"
    f"      --model {LLAMA} -tp ${{N:-4}}\n      --max-num-seqs 64 --max-model-len 8192\n  db: {{image: redis}}",
    "a fenced pod without a name": "```yaml\nkind:\u00a0Pod\nspec:\n  containers:\n"
    f"  - command: [sh, -c, {PLAIN.strip()}]\n```",
    "a pod": pod(
        f"{{image: vllm/vllm-openai, env: [{{name: N, value: '4'}}], "
        f"args: [{LLAMA}, -tp, $(N), --max-num-seqs, 64, --max-model-len=8192]}}"
    ),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_every_way_to_write_it_gives_the_same(imported, text):
    assert fields(imported(PLAIN), "shard.tensor", "serve.batch", "model.context") == [4, 64, 8192]
    assert imported(text).stdout == imported(PLAIN).stdout


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            f"vllm serve {DEEPSEEK} -tp 2 -dp 4 -ep --max-num-seqs 10 --max-num-batched-tokens 512",
            [2, 4, 8, 1, 40, 512],
        ),
        (f"vllm serve {LLAMA} -tp 2 -dp 4 --max-num-seqs 10 --max-num-batched-tokens 512", [2, 1, 1, 4, 10, 512]),
        (
            f"sglang serve --model {DEEPSEEK} --tp 8 --dp 4 --enable-dp-attention --moe-a2a-backend deepep "
            "--max-running-requests 40 --chunked-prefill-size 2048",
            [2, 4, 8, 1, 40, 512],
        ),
        (
            f"python -m sglang.launch_server --model-path {DEEPSEEK} --tp 8 --dp 2 --max-running-requests 40 "
            "--chunked-prefill-size 2048",
            [8, 1, 1, 2, 40, 2048],
        ),
        (
            f"sglang serve --model {DEEPSEEK} --tp 8 --speculative-algorithm EAGLE --speculative-num-steps 3 "
            "--chunked-prefill-size 2048",
            [8, 1, 1, 1, 48, 2048],
        ),
        (
            "echo 'enable_attention_dp: true' > e.yml\n"
            f"mpirun -n 1 trtllm-serve {DEEPSEEK} --tp_size 8 --ep_size 4 --max_batch_size 5 --max_num_tokens 512 "
            "--extra_llm_api_options e.yml",
            [1, 8, 4, 1, 40, 512],
        ),
    ],
)
def test_each_engine_counts_in_its_own_way(imported, command, expected):
    layout = (f"shard.{name}" for name in ("tensor", "attention_data", "expert", "replicas"))
    assert fields(imported(command), *layout, "serve.batch", "serve.chunk") == expected


def test_flags_without_a_field_are_listed_and_no_secret_is(imported, tmp_path):
    flags = "--enforce-eager --cpu-offload-gb 10 -q awq --kv-cache-dtype odd "
    flags += "--api-key hush --new-flag hush --pin-key 123 $MORE"
    result = imported(f"export HF_TOKEN=hush VLLM_API_KEY=hush\nVLLM_USE_X=0 vllm serve {LLAMA} $(touch ran) {flags}")
    listed = ["--enforce-eager", "--cpu-offload-gb 10", "-q ...", "--kv-cache-dtype odd", "--new-flag ...", "${MORE}"]
    assert [flag for flag in [*listed, "VLLM_USE_X=0"] if f"#   {flag}\n" not in result.stdout] == []
    assert "--enforce-eager" in result.stderr
    assert "hush" not in result.output and "123" not in result.output and not (tmp_path / "ran").exists()


def test_a_model_is_found_by_source_then_as_a_folder(imported, tmp_path):
    for folder in (LLAMA, "own/Small-1"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "config.json").write_text(json.dumps(CONFIG))
    assert fields(imported(PLAIN), "model.hidden") == [8192]
    assert fields(imported("vllm serve own/Small-1"), "model.hidden") == [512]
    assert fields(imported("docker run -v $PWD/own:/m vllm/vllm-openai --model /m/Small-1"), "model.hidden") == [512]
    assert fields(imported("vllm serve /absent", "--model=qwen3_8b"), "model") == ["qwen3_8b"]
    cached = "vllm serve /hub/models--meta-llama--Llama-3.1-70B-Instruct/snapshots/0abc"
    assert fields(imported(cached), "model.source") == [f"https://huggingface.co/{LLAMA}-Instruct"]


@pytest.mark.parametrize("flag", ["--data-parallel-rank", "-dpn", "-dpr", "-r"])
def test_the_ranks_of_one_server_are_not_replicas(imported, flag):
    """As vLLM's manual starts them behind an external load balancer."""
    result = imported("".join(f"vllm serve {DEEPSEEK} -tp 8 -dp 2 {flag} {rank} &\n" for rank in (0, 1)))
    assert fields(result, "shard.tensor", "shard.attention_data", "shard.replicas") == [8, 2, 1]
    assert result.stdout.count("deployment") == 1


@pytest.mark.parametrize(("rank", "replicas"), [("$(POD_INDEX)", 1), ("0", 2)])
def test_pods_that_work_out_their_rank_are_the_hosts_of_a_replica(imported, rank, replicas):
    """Two pods of eight GPUs make one server of 16. Two that are both rank 0 lead a server each."""
    command = f"[sglang, serve, --model, {DEEPSEEK}, --tp, 16, --nnodes, 2, --node-rank, '{rank}']"
    result = imported(pod(f"{{command: {command}, resources: {{limits: {{nvidia.com/gpu: 8}}}}}}", "  replicas: 2"))
    assert fields(result, "shard.tensor", "shard.replicas") == [16, replicas]


def test_ranked_pods_without_a_gpu_limit_get_a_note(imported):
    command = f"[sglang, serve, --model, {DEEPSEEK}, --tp, 16, --nnodes, 2, --node-rank, '$(POD_INDEX)']"
    assert "no GPU limit" in imported(pod(f"{{command: {command}}}", "  replicas: 2")).stdout


def test_a_slice_of_a_gpu_gets_a_note(imported):
    container = f"{{command: [vllm, serve, {LLAMA}], resources: {{limits: {{nvidia.com/mig-3g.71gb: 1}}}}}}"
    assert "MIG instance" in imported(pod(container)).stdout


@pytest.mark.parametrize(
    ("more", "is_noted"), [("-FP8-dynamic", True), ("-AWQ", True), ("-FP8 -q fp8", False), ("", False)]
)
def test_a_model_in_16_bits_does_not_stand_in_silence_for_a_quantized_checkpoint(imported, more, is_noted):
    result = imported(f"vllm serve /models/Llama-3.3-70B-Instruct{more}", "--model=llama_3_3_70b")
    assert ("is in 16 bits" in result.stdout) == is_noted


def test_the_manifest_names_the_chip_and_a_variable_can_be_given(imported):
    selector = "      nodeSelector: {cloud.google.com/gke-accelerator: nvidia-h100-80gb}"
    text = pod(f"{{command: [vllm, serve, {LLAMA}, -tp, '${{N}}'], resources: {{limits: {{gpu: 8}}}}}}", selector)
    result = imported(text, "--var=N=4")
    assert fields(result, "chip", "shard.tensor") == ["h100_sxm", 4]
    assert "given 8 GPUs, and its flags use 4" in result.stdout


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (f"vllm serve {LLAMA} -tp $TP", "--var TP=VALUE"),
        (f"N=2\nif [ -e x ]; then N=4; fi\nvllm serve {LLAMA} -tp $N", "server:3: `-tp` depends on `$N`"),
        (f"N=$(nvidia-smi -L | wc -l)\nvllm serve {LLAMA} -tp $N", "depends on `$N`"),
        (f"vllm serve {LLAMA}\n  -tp 4", "server:2: a command starts with a flag"),
        (f"vllm serve {LLAMA} -tp 0", "a whole number above zero"),
        (f"vllm serve {LLAMA} --gpu-memory-utilization 90", "a fraction"),
        (f"vllm serve {LLAMA} --config absent.yaml", "`absent.yaml` is not here"),
        (f"vllm serve '{LLAMA}", "does not read as shell"),
        ("vllm serve s3://user:hush@bucket/weights", "`weights` is not on this machine"),
        (f"sglang serve --model {LLAMA} --disaggregation-mode prefill", "needs one kind of decode server"),
        ("llama-server -m a.gguf", "starts no server"),
        ("kind: Pod\nspec: {{ .Values.hush }}\n  a: b", "helm template"),
        ("kind: Pod\na0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "values"),
        ("A=xx\n" + "A=$A$A\n" * 40, "beyond 1 MiB"),
        ("kind: Pod\nspec: " + "[" * 2000, "nested too deeply"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_known_is_refused_with_its_reason(imported, text, told):
    result = imported(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert told in result.stderr and "hush" not in result.stderr


@pytest.mark.parametrize("method", ["fp8", "fp8_per_tensor", "fp8_per_block", "fp8_per_channel"])
def test_each_of_vllms_ways_to_quantize_to_fp8_while_loading(imported, method):
    assert fields(imported(f"vllm serve {LLAMA} -tp 4 -q {method}"), "quantization.weights") == ["fp8"]


def test_a_dynamo_worker_takes_its_flags_from_variables_too(imported):
    variables = "DYN_TRTLLM_TENSOR_PARALLEL_SIZE=4 DYN_TRTLLM_MAX_BATCH_SIZE=8 DYN_TRTLLM_ENABLE_ATTENTION_DP=off"
    spec = imported(f"{variables} python -m dynamo.trtllm --model Qwen/Qwen3-30B-A3B --max-batch-size 16").stdout
    assert "shard { tensor = 4 }" in spec and "batch = 16" in spec
    assert "tensor = 1" in imported(f"{variables} trtllm-serve Qwen/Qwen3-30B-A3B").stdout


@pytest.mark.parametrize(
    ("router", "kind"),
    [
        ("python -m sglang_router.launch_router --worker-urls a", "cache_aware"),
        ("vllm-router --worker-urls a", "cache_aware"),
        ("vllm-router --policy round_robin", None),
        ("pip install vllm-router", None),
        ("python -m dynamo.frontend", None),
        ("python -m dynamo.frontend --router-mode power-of-two", "least_loaded"),
    ],
)
def test_a_router_has_its_own_default_policy(imported, router, kind):
    spec = imported(f"{router} &\nvllm serve Qwen/Qwen3-32B").stdout
    assert f"router : {kind}" in spec if kind else "router" not in spec


def test_newer_names_of_flags_are_read(imported):
    sglang = imported("sglang serve --model-path Qwen/Qwen3-32B --enable-lora --max-device-loras 32 --debug-cuda-graph")
    assert "adapters = 32" in sglang.stdout and "--debug-cuda-graph" in sglang.stderr
    vllm = imported("vllm serve Qwen/Qwen3-32B --device-memory-utilization 0.8 --disable-prefix-caching")
    assert "engine_fraction" in vllm.stdout and not vllm.stderr


@pytest.mark.parametrize(("more", "is_noted"), [("", True), ("--mem-fraction-static 0.8", False)])
def test_sglangs_room_for_images_is_noted_where_it_picks_its_fraction(imported, more, is_noted):
    spec = imported(f"sglang serve --model-path google/gemma-3-27b-it --enable-multimodal {more}").stdout
    assert ("leaves room for images" in spec) is is_noted


@pytest.mark.parametrize(
    ("command", "is_cached"),
    [
        ("sglang serve --model-path Qwen/Qwen3-Next-80B-A3B-Instruct --tp-size 2", True),
        ("sglang serve --model-path Qwen/Qwen3-Next-80B-A3B-Instruct --tp-size 2 --page-size 64", True),
        ("sglang serve --model-path Qwen/Qwen3-Next-80B-A3B-Instruct --tp-size 2 --disable-radix-cache", False),
        ("vllm serve Qwen/Qwen3-Next-80B-A3B-Instruct -tp 2", True),
        ("trtllm-serve Qwen/Qwen3-Next-80B-A3B-Instruct --tp_size 2", False),
        ("sglang serve --model-path Qwen/Qwen3-30B-A3B", False),
    ],
)
def test_a_hybrid_model_pays_for_the_prefix_cache_that_is_on_by_default(imported, command, is_cached):
    """SGLang then keeps five states a request and not one (mem_cache/kv_cache_configurator.py)."""
    text = imported(command).stdout
    infer.loads(text)
    assert ("prefix_cache" in text) is is_cached


QWEN_NEXT = "Qwen/Qwen3-Next-80B-A3B-Instruct"


def sglang_pools(model, decode=""):
    command = f"sglang serve --model-path {model} --tp-size 2 --disaggregation-mode"
    return f"{command} prefill &\n{command} decode {decode}"


def vllm_pools(decode=""):
    command = (
        f"""vllm serve {QWEN_NEXT} -tp 2 --kv-transfer-config '{{"kv_connector":"NixlConnector","kv_role":"%s"}}'"""
    )
    return f"{command % 'kv_producer'} &\n{command % 'kv_consumer'} {decode}"


@pytest.mark.parametrize(
    ("script", "is_cached"),
    [
        (vllm_pools(), True),
        (vllm_pools("--no-enable-prefix-caching"), False),
        (sglang_pools(QWEN_NEXT), False),
        (sglang_pools(QWEN_NEXT, "--page-size 64"), False),
        (sglang_pools(QWEN_NEXT, "--disaggregation-decode-enable-radix-cache"), True),
    ],
)
def test_a_hybrid_models_decode_pool_pays_for_its_own_prefix_cache(imported, script, is_cached):
    """SGLang's has none unless told (arg_groups/pd_disaggregation_hook.py)."""
    text = imported(script).stdout
    infer.loads(text)
    assert "serve : disaggregated" in text and ("prefix_cache" in text) is is_cached


@pytest.mark.parametrize(
    ("script", "batch"),
    [
        (f"sglang serve --model-path {QWEN_NEXT} --max-mamba-cache-size 500", 100),
        (f"sglang serve --model-path {QWEN_NEXT} --max-mamba-cache-size 500 --max-running-requests 64", 64),
        (sglang_pools(QWEN_NEXT, "--max-mamba-cache-size 500 --max-running-requests 1000"), 500),
    ],
)
def test_sglang_runs_no_more_requests_than_it_has_states_for(imported, script, batch):
    """Five each with the radix cache, and one without (mem_cache/kv_cache_configurator.py)."""
    assert f"batch = {batch}" in imported(script).stdout


@pytest.mark.parametrize(("decode", "is_fixed"), [("", True), ("--max-running-requests 64", False)])
def test_sglang_divides_its_cache_by_fixed_ratios_unless_it_knows_its_batch(imported, decode, is_fixed):
    """And has no radix cache (model_executor/pool_configurator.py, mem_cache/kv_cache_configurator.py)."""
    assert ("47%" in imported(sglang_pools(QWEN_NEXT, decode)).stdout) is is_fixed
    assert ("reserves_windows = true" in imported(sglang_pools("openai/gpt-oss-120b", decode)).stdout) is is_fixed
    assert "reserves_windows = true" in imported(f"sglang serve --model-path google/gemma-3-27b-it {decode}").stdout


@pytest.mark.parametrize(
    "script",
    [
        "sglang serve --model-path google/gemma-3-27b-it --disable-hybrid-swa-memory",
        "vllm serve google/gemma-3-27b-it --disable-hybrid-kv-cache-manager",
    ],
)
def test_a_server_without_a_pool_for_windows_keeps_every_token(imported, script):
    spec = imported(script).stdout
    assert "reserves_windows = true" in spec and "disable-hybrid" not in spec and "80%" not in spec
