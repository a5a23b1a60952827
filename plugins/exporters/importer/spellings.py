"""What people write beyond the exporters' tables: older names, synonyms, and flags that leave performance alone.

Flags are spelled here without their leading dashes, and with dashes for underscores, as are the keys of a config file.
"""

import re

PROGRAMS = {
    "vllm": r"vllm serve|-m (vllm\.entrypoints\.(openai\.)?api_server|dynamo\.vllm)",
    "sglang": r"sglang serve|-m ((sglang|sglang_router)\.launch_server|dynamo\.sglang(\.\w+)?)",
    "trtllm": r"trtllm-serve( serve|(?! disaggregated))|-m dynamo\.trtllm",
}
VLLM_IMAGE = re.compile(r"(.*/)?(vllm-openai[\w-]*|llm-d-(cuda|rocm|aws)[\w-]*)([:@].*)?")
"""Images whose entry point is vLLM's server."""
CONFIG_FILES = ("config", "extra-llm-api-options", "extra-engine-args")
RANKS = ("node-rank", "data-parallel-rank", "data-parallel-start-rank")
"""Flags that say which part of a replica a process is."""

OTHER_NAMES = {
    "vllm": {
        "model-tag": "model",
        "sc": "speculative-config",
        "n": "nnodes",
        "r": "node-rank",
        "dpn": "data-parallel-rank",
        "dpr": "data-parallel-start-rank",
        "dpl": "data-parallel-size-local",
        "speculative-model": "speculative-config.model",
        "num-speculative-tokens": "speculative-config.num-speculative-tokens",
        "$VLLM_ALL2ALL_BACKEND": "all2all-backend",
    },
    "sglang": {
        "dp": "dp-size",
        "data-parallel-size": "dp-size",
        "pp": "pp-size",
        "speculative-algo": "speculative-algorithm",
    },
    "trtllm": {"hf-revision": "revision", "tp": "tp-size", "ep": "ep-size", "pp": "pp-size"},
}
SYNONYMS = {
    "half": "fp16",
    "float": "fp32",
    "bfloat16": "bf16",
    "fp8_e4m3": "fp8",
    "fp8_e5m2": "fp8",
    "fp8_per_block": "fp8",
    "fp8_per_channel": "fp8",
    "fp8_ds_mla": "fp8",
    "drafttarget": "draft",
}
"""Words for a value of ours, beside the value itself and the word that an export writes."""
ROUTERS = re.compile(r"dynamo\.frontend|sglang_router\.launch_(router|server)|vllm-router")
CACHE_AWARE_ROUTERS = re.compile(r"-m sglang_router\.launch_(router|server)|^(\S*/)?vllm-router( |$)")
"""The commands whose default policy is `cache_aware`."""
ROUTING = {
    "kv": "cache_aware",
    "cache_aware": "cache_aware",
    "random": "random",
    "least-loaded": "least_loaded",
    "power_of_two": "least_loaded",
    "power-of-two": "least_loaded",
}

TAKES_NO_VALUE = re.compile(r"(enable|disable|no|is|skip|use)-.*|trust-remote(-code)?|enforce-eager|headless")
ENGINE_VARIABLES = re.compile(r"(VLLM|SGLANG|SGL|TRTLLM|TRT_LLM|TLLM|NCCL)_\w+")
DYNAMO_VARIABLES = {"vllm": "DYN_VLLM_", "sglang": "DYN_SGL_", "trtllm": "DYN_TRTLLM_"}
"""A Dynamo worker takes each flag of its own from a variable too, whose name starts so."""
SECRET = re.compile(r"key|token(?!s|iz)|secret|passw|credential|auth", re.IGNORECASE)
NAMES_A_CHOICE = re.compile(r"(backend|mode|dtype|quantization|method|algorithm|policy|type|connector)$", re.IGNORECASE)
"""Of other flags, a report shows only numbers, since any text might be a secret."""

NO_EFFECT = re.compile(
    r"""
    # Addresses, credentials and the hosts of a replica.
    (.*[-.])?(host|hostname|port|addr|address|ip|url|ifname|endpoint|api-key|hf-token) | ssl-.* | allow(ed)?-.*
    | root-path | nnodes | node-rank | headless | gpus-per-node | data-parallel-(size-local|start-rank|rank|.*-lb)
    # Logs and metrics.
    | (?!debug-cuda-graph)(.*-)?(log|logs|logging|metrics|stats|debug|otlp|events)([-.].*)?
    | enable-(cache-report|prompt-tokens-details)
    # Loading.
    | trust-remote(-code)? | download-dir | (safetensors-)?load-(format|strategy) | model-loader-.* | config-format
    | .*timeout(-s)? | skip-server-warmup | (random-)?seed | cache-(root|dir)
    # The API.
    | served-model-name | tokenizer(-path|-mode|-revision)? | .*chat-template.* | .*parser(-plugin)?
    | enable-auto-tool-choice | (override-)?generation-config(\..*)?
    """,
    re.VERBOSE,
)
