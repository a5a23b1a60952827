"""The whole loop on a real engine: export to llama.cpp, run the exported benchmark, calibrate, and predict other loads.

    python benchmarks/cpu_loop.py [--threads 2] [--keep FOLDER]

It needs `llama-server` (conda-forge's llama.cpp) and `aiperf` on the PATH, the `gguf` package, and an idle machine.
The model has SmolLM2-135M's shape and tokenizer, which come from the Hub, and random weights in Q8_0. The chip's
datasheet is what NumPy reaches here. The server listens on the loopback address only.
"""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import tempfile
import time
import timeit
import urllib.request
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

import infer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
UNSEEN = ((96, 8, 1), (24, 24, 3), (64, 12, 4))
"""The input, output and clients of loads that the fit does not see."""
METRICS = {
    "ttft": ("time_to_first_token", 1e-3),
    "tpot": ("inter_token_latency", 1e-3),
    "throughput": ("output_token_throughput", 1),
}
"""Each metric's key in AIPerf's results, and its unit there."""
SPEC = """
model small : huggingface {{ config = {config} }}

chip cpu : gpu {{
  compute {{ bf16 = {flops:.0f} GFLOP/s, int8 = {flops:.0f} GFLOP/s }}
  memory dram {{ capacity = 4 GiB, bandwidth = {bandwidth:.1f} GB/s }}
  engine = llama_cpp
}}

deployment planned {{
  model : small {{ context = 512 }}
  chip = cpu
  workload {{ input = 32, output = 12, concurrency = 2, rounds = 3 }}
  serve {{ batch = 4 }}
  quantization {{ weights = q8_0, head = q8_0 }}
}}
"""


def write_model(published, path):
    config = json.loads((published / "config.json").read_text())
    hidden, width, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    kv_width = hidden // heads * config["num_key_value_heads"]
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(width)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokens = sorted(json.loads((published / "vocab.json").read_text()).items(), key=lambda item: item[1])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token for token, _ in tokens])
    gguf.SpecialVocab(published, load_merges=True).add_to_gguf(writer, quiet=True)

    def add_matrix(name, rows, columns, scales=1):
        weights = 0.02 * scales * random.standard_normal((rows, columns), np.float32)
        kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(f"{name}.weight", gguf.quantize(weights, kind), raw_dtype=kind)

    # The server holds back a token that is half a character, which would move the first token's time. So only whole
    # words get logits large enough to be drawn.
    is_a_word = np.array([[token[1:].isascii() and token[1:].isalpha()] for token, _ in tokens])
    add_matrix("token_embd", len(tokens), hidden, np.where(is_a_word, 10, 0.1).astype(np.float32))
    shapes = {"attn_q": (hidden, hidden), "attn_k": (kv_width, hidden), "attn_v": (kv_width, hidden)}
    shapes |= {"attn_output": (hidden, hidden), "ffn_gate": (width, hidden), "ffn_up": (width, hidden)}
    shapes |= {"ffn_down": (hidden, width)}
    norms = ["output_norm"]
    for layer in range(config["num_hidden_layers"]):
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
        for name, shape in shapes.items():
            add_matrix(f"blk.{layer}.{name}", *shape)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def datasheet():
    """GFLOP/s of a GEMM, and GB/s of a matrix-vector product that no cache holds."""
    square, tall = np.ones((1024, 1024), np.float32), np.ones((2**16, 1024), np.float32)
    gemm = min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    read = min(timeit.repeat(lambda: tall @ square[0], number=1, repeat=5))
    return {"flops": 2 * 1024**3 / gemm / 1e9, "bandwidth": tall.nbytes / read / 1e9}


@contextlib.contextmanager
def serving(script, threads):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, direct = f"http://127.0.0.1:{port}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with Path("server.log").open("w") as log:
        arguments = ["--host", "127.0.0.1", "--port", str(port), "--threads", str(threads)]
        server = subprocess.Popen(["sh", "-c", script, "start", *arguments], stdout=log, stderr=log)
    try:
        for _ in range(600):
            with contextlib.suppress(OSError), direct.open(f"{url}/health", timeout=5):
                break
            if server.poll() is not None:
                raise SystemExit(Path("server.log").read_text()[-2000:])
            time.sleep(0.2)
        yield url
    finally:
        server.terminate()
        server.wait()


def measure(script, folder, url, published):
    Path(folder).mkdir()
    arguments = [url, "--tokenizer", str(published), "--ui-type", "none", "--no-gpu-telemetry", "--no-server-metrics"]
    arguments += ["--workers-max", "1", "--record-processors", "1"]  # The client shares the server's cores.
    arguments += ["--connection-reuse-strategy", "never"]  # The server may close a connection as it is reused.
    done = subprocess.run(["sh", "-c", script, "measure", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit((done.stdout + done.stderr)[-3000:])
    return sorted(Path(folder).glob("results/*/profile_export_aiperf.json"))


def loop(threads):
    published = Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "merges.txt"]))
    write_model(published, "small.gguf")
    Path("cpu.infer").write_text(SPEC.format(config=json.dumps(str(published)), **(chip := datasheet())))
    print("datasheet: {flops:.0f} GFLOP/s, {bandwidth:.1f} GB/s".format(**chip))

    def exported(form, **settings):
        return infer.load("cpu.infer", set=settings).export("planned", to="llama_cpp", form=form, model="small.gguf")

    loads = [dict(zip(("workload.input", "workload.output", "workload.concurrency"), x, strict=True)) for x in UNSEEN]
    with serving(exported("script"), threads) as url:
        seen = measure(exported("benchmark"), "seen", url, published)
        # Of each other load's benchmark only the first run, which is the load itself.
        scripts = ["\n\n".join(exported("benchmark", **load).split("\n\n")[:2]) for load in loads]
        unseen = [measure(script, f"unseen-{n}", url, published)[0] for n, script in enumerate(scripts)]
    report(seen, loads, unseen)


def report(seen, loads, unseen):
    calibration = infer.calibrate(seen, spec="cpu.infer", base="planned")
    Path("calibrated.infer").write_text(calibration.text)
    print(f"calibrated on {calibration.runs} runs", *calibration.warnings, sep="\n  ")
    plain = Path("cpu.infer").read_text()
    specs = {"before": plain, "after": 'import "calibrated.infer"' + plain.replace(": gpu", ": cpu_calibrated")}
    errors = {(metric, name): [] for metric in METRICS for name in ("before", "after")}
    print("| input, output, clients | metric | measured | before | after |\n| --- | --- | ---: | ---: | ---: |")
    for sizes, load, file in zip(UNSEEN, loads, unseen, strict=True):
        predicted = {name: infer.loads(text, set=load).compile().deployments["planned"] for name, text in specs.items()}
        results = json.loads(file.read_text())
        for metric, (key, unit) in METRICS.items():
            measured = results[key]["avg"] * unit
            for name in ("before", "after"):
                errors[metric, name].append(predicted[name][metric] / measured - 1)
            before, after = errors[metric, "before"][-1], errors[metric, "after"][-1]
            print(f"| {', '.join(map(str, sizes))} | {metric} | {measured:.3g} | {before:+.0%} | {after:+.0%} |")
    for metric in METRICS:
        before, after = (statistics.median(map(abs, errors[metric, name])) for name in ("before", "after"))
        print(f"median error of {metric}: {before:.0%} before, {after:.0%} after")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=2, help="the server's threads")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is kept")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(options.keep or scratch):
        loop(options.threads)
