"""Loaded weights and KV cache against vLLM's start-up logs: `python benchmarks/engine_memory.py TABLE CONFIGS...`.

The table has a row for each log. CONFIGS are folders of the config.json files that it names. For a model with
sliding windows or recurrent layers, the logged tokens follow vLLM's cache groups, so its bytes are compared instead.
"""

import csv
import sys
from pathlib import Path

import infer
from infer.plugin import Exporter, hook

GIB = 2**30
# github.com/vllm-project/vllm/issues/ 10517, 13061 and 23278, which logs 64.4 to 66.0 GiB.
WEIGHTS = {
    "model = llama_3_1_8b": 14.99,
    "model = qwen2_5_14b, shard.tensor = 2": 13.95,
    "model = gpt_oss_120b": 65.2,
}
# KV cache tokens in logs of releases up to 0.15, with the fraction and what else they state. From vLLM's issues 21348,
# 10517 and 13061, its pull requests 4454 and 2031, inference-sim's validation and LMCache's FAQ. Before V1, a release
# profiled a whole prompt of `max_model_len`. For the last server, pull request 2031 also logs 333,840, by a profiler
# that counted all that was in use on the device. No estimate is near both, and docs/accuracy.md gives both errors.
KNOWN = "serve { chunk = 2048, batch = 128 }"
OLDER = {
    f"model = llama_2_7b, chip = h100_sxm, {KNOWN}": (0.9, 119_408),
    f"model = code_llama, chip = h100_sxm, shard.tensor = 2, {KNOWN}": (0.9, 425_648),
    "model = qwen3_8b, chip = h100_sxm": (0.9, 366_400),
    "model = qwen3_32b, chip = h100_sxm, shard.tensor = 2": (0.9, 275_760),
    "model = llama_3_1_70b, chip = h100_sxm, shard.tensor = 4": (0.9, 420_208),
    "model = qwen3_235b_a22b, chip = h100_sxm, shard.tensor = 4, quantization.weights = fp8": (0.9, 178_880),
    "model = llama_3_1_8b, chip = rtx_3090, serve.chunk = 20_000": (0.9, 31_232),
    "model = llama_3_1_8b, chip = rtx_3090, serve.chunk = 29_000": (0.9, 23_648),
    "model = qwen2_5_14b, chip = rtx_4090, shard.tensor = 2": (0.98, 81_536),
    "model = llama_3_1_8b, chip = rtx_a6000, serve.chunk = 8192": (0.9, 211_968),
    "model = mistral_7b, chip = rtx_a6000, serve.chunk = 32_768, engine.reserves_windows = true": (0.9, 203_760),
    "model = llama_2_7b, chip = rtx_a6000, serve.chunk = 4096, quantization.weights = int4": (0.9, 78_032),
    "model = llama_2_7b, chip = a100_sxm_80gb, serve.chunk = 4096": (0.9, 117_616),
    "model = llama_2_70b, chip = a100_sxm_80gb, shard.tensor = 4, serve.chunk = 4096": (0.9, 505_840),
}
BESIDES = """model code_llama : llama_2_70b { layers.decoder { count = 48, ffn.width = 22_016 } }
chip rtx_a6000 : rtx_3090 { memory.gddr.capacity = 48 GiB }
"""
LEAST_CACHE, CACHE_ERROR, WEIGHT_ERROR = 0.1, 0.05, 0.03


class Ledgers(Exporter):
    name = "ledger"

    def export(self, setup):
        return setup.ledgers[0]


class Plugin:
    @hook
    def infer_exporters(self):
        return [Ledgers]


def ledger(members, model=""):
    text = f"{model}deployment it {{ engine = vllm, workload {{ input = 1000, output = 24 }}, {members} }}"
    return infer.loads(text, plugins=[Plugin()]).export("it", to="ledger")


def of_row(row, config):
    settings = {
        "engine_fraction": row["memory_fraction"],
        "chunk": row["max_batched_tokens"],
        "batch": row["max_num_seqs"],
    }
    members = [f"model = logged, chip = {row['chip']}, shard.tensor = {row['tensor']}, workload.rate = 0.01 req/s"]
    members += [f"serve.{name} = {value}" for name, value in settings.items() if value]
    members += [f"quantization.kv_cache = {row['kv_cache']}"] * (row["kv_cache"] != "auto")
    # The one nvfp4 checkpoint, of a MoE model, has only its routed experts in that format.
    members.append(f"quantization.{'experts' if row['weights'] == 'nvfp4' else 'weights'} = {row['weights']}")
    if "draft loaded" in row["notes"]:
        members.append(f"speculative : {'eagle' if 'eagle' in row['notes'] else 'mtp'} {{ lookahead = 3 }}")
    return ledger(", ".join(members), f'model logged : huggingface {{ config = "{config}" }}\n')


def main(table, *folders):
    misses = 0
    print("Weights on a chip, in GiB: logged, predicted, error")
    for members, logged in WEIGHTS.items():
        predicted = ledger(f"{members}, chip = h200_sxm").weights / GIB
        misses += abs(predicted / logged - 1) > WEIGHT_ERROR
        print(f"  {members:74}{logged:10.2f}{predicted:10.2f}  {predicted / logged - 1:+.1%}")
    print("KV cache, in tokens or GiB: logged, predicted, error")
    for row in csv.DictReader(Path(table).read_text(encoding="utf-8").splitlines()):
        name = " ".join(
            [row["model"].split("/")[-1][:30], row["chip"], row["weights"], row["kv_cache"], row["notes"][:6]]
        )
        config = next((path for folder in folders if (path := Path(folder, row["config"])).is_file()), None)
        is_hybrid = "hybrid" in row["notes"]
        if config is None or (is_hybrid and not row["kv_gib"]):
            print(f"  {name:74}no {'config' if config is None else 'size in bytes'}")
            continue
        found = of_row(row, config.resolve().as_posix())
        logged, predicted = (
            (float(row["kv_gib"]), found.kv_cache / GIB) if is_hybrid else (float(row["kv_tokens"]), found.tokens)
        )
        misses += abs(predicted / logged - 1) > CACHE_ERROR and found.kv_cache >= LEAST_CACHE * found.capacity
        print(f"  {name:74}{logged:10.6g}{predicted:10.6g}  {predicted / logged - 1:+.1%}")
    print("KV cache of older releases, which kept no headroom")
    for members, (fraction, logged) in OLDER.items():
        settings = f"serve.engine_fraction = {fraction}, engine.headroom = 0 B, workload.rate = 0.01 req/s"
        predicted = ledger(f"{members}, {settings}", BESIDES).tokens
        misses += abs(predicted / logged - 1) > CACHE_ERROR
        print(f"  {members[:73]:74}{logged:10.6g}{predicted:10.6g}  {predicted / logged - 1:+.1%}")
    print(f"{misses} beyond {WEIGHT_ERROR:.0%} for weights or {CACHE_ERROR:.0%} for a KV cache")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
