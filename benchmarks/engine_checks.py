"""Passes servers through SGLang's or vLLM's own checks of their arguments, without a GPU. against_start_up.py runs it.

It needs PyTorch for the CPU and transformers. The GPU is made up, and other packages that are not installed become
stand-ins. So it sees what an engine decides from its arguments and the model's config, and nothing that fails later,
as the engine builds the model and its KV cache.
"""

import json
import logging
import os
import sys
import types

import engine_parsers
import torch
import torch._dynamo.backends.debugging  # These look for Triton, and must do so before it has a stand-in.
import torch._inductor.codecache
from transformers import AutoConfig, PreTrainedModel  # noqa: F401

CHIPS = {"h200_sxm": ((9, 0), 143_771, ""), "b200": ((10, 0), 183_359, ""), "mi355x": ((9, 5), 294_896, "gfx950")}
"""The compute capability, the MiB, and ROCm's name for the architecture."""


def make_up(capability, mebibytes, architecture):
    torch.compile = lambda function=None, **_: function or (lambda later: later)
    torch.version.cuda, torch.version.hip = (None, "7.2.0") if architecture else ("13.0", None)
    device = types.SimpleNamespace(major=capability[0], minor=capability[1], name="GPU", total_memory=mebibytes << 20)
    device.multi_processor_count, device.is_integrated, device.gcnArchName = 132, False, architecture
    answers = {"get_device_capability": capability, "get_device_properties": device, "get_device_name": "GPU"}
    for name, answer in (answers | {"device_count": 8, "current_device": 0}).items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


def sglang(capability, mebibytes, architecture):
    torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
    os.environ["SGLANG_USE_AITER"] = str(int(bool(architecture)))  # As its image for ROCm sets it.
    sys.modules["sglang.kernels.ops.attention.fla.chunk_delta_h"] = types.SimpleNamespace(CHUNK_SIZE=64)
    from sglang.srt.utils import device

    device.get_nvgpu_memory_capacity = device.get_amdgpu_memory_capacity = lambda: mebibytes
    device._get_device_sm_via_nvml = lambda *_: 10 * capability[0] + capability[1]
    device.is_confidential_compute = lambda: False
    from sglang.srt.server_args import prepare_server_args

    def check(words):
        arguments = prepare_server_args(words)
        arguments.resolve_once()
        arguments.check_server_args()
        resolved = arguments.resolved_dict()
        if resolved["enable_prefill_delayer"] and resolved["disable_overlap_schedule"]:  # Its scheduler checks this.
            raise ValueError("the prefill delayer needs the overlap scheduler")

    return check


def vllm(*_):
    for name in ("scaled_mm_supports_block_fp8", "scaled_mm_supports_fp8", "scaled_mm_supports_fp4"):
        setattr(torch.ops._C, f"cutlass_{name}", lambda *_: True)
    from vllm import platforms, triton_utils
    from vllm.utils import import_utils

    import_utils.has_nixl_ep = lambda: False
    triton_utils.triton.Config = lambda sizes=None, **_: types.SimpleNamespace(kwargs=sizes, num_stages=1, num_warps=1)
    platforms.resolve_current_platform_cls_qualname = lambda: "vllm.platforms.cuda.NonNvmlCudaPlatform"
    platforms._current_platform = None
    type(platforms.current_platform).device_count = classmethod(lambda _: 64)
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.model_executor.models import registry
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    registry._run_in_subprocess = lambda inspect: inspect()
    for name in ("", ".transforms", ".transforms.v2", ".transforms.v2.functional", ".transforms.functional", ".io"):
        sys.modules[f"torchvision{name}"] = engine_parsers.stand_in("torchvision")
    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())

    def check(words):
        given = parser.parse_args(["--model", *words, "--skip-tokenizer-init"])
        AsyncEngineArgs.from_cli_args(given).create_engine_config()

    return check


def complaint(check, environment, words):
    before = dict(os.environ)
    os.environ.update(environment)
    try:
        check(words)
    except Exception as failure:
        return " ".join(str(failure).split())[:300]
    finally:
        os.environ.clear()
        os.environ.update(before)
    return None


if __name__ == "__main__":
    engine, chip = sys.argv[1:]
    sys.meta_path.append(engine_parsers.Absent())
    logging.disable()
    make_up(*CHIPS[chip])
    check = {"sglang": sglang, "vllm": vllm}[engine](*CHIPS[chip])
    print(json.dumps([complaint(check, *server) for server in json.load(sys.stdin)]))
