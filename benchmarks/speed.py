"""Times `infer` beside aiconfigurator and AISimulate, on Llama 3.1 70B in fp8 on H200, 4000 tokens in, 500 out.

    python benchmarks/speed.py [--peer ENVIRONMENT] [--successor ENVIRONMENT] [-- ARGUMENTS OF infer calibrate]

Without --peer and --successor it installs each in an environment of its own. Most figures are medians of --runs.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

PEER, SUCCESSOR = "aiconfigurator==0.12.0", "aisimulate==0.13.0.dev202610270000000085"
INFER = [sys.executable, "-m", "infer"]
MODEL = "nvidia/Llama-3.1-70B-Instruct-FP8"
PEER_CASE = ["--model-path", MODEL, "--system", "h200_sxm", "--backend", "trtllm", "--isl", "4000", "--osl", "500"]
PLAN = "--model llama_3_1_70b --chip h200_sxm --engine trtllm --input 4000 --output 500 --weights fp8 --kv-cache fp8"
LIMITS = "--ttft 1s --tpot 25ms --max-chips 32"
SPEC = """
deployment one {{
  model = llama_3_1_70b, chip = h200_sxm, engine = trtllm
  workload {{ input = 4000, output = 500 }}
  shard.tensor = 4, serve.batch = {batch}
  quantization {{ weights = fp8, kv_cache = fp8 }}
}}
"""
SWEEP = """
table sweep of one {{
  sweep shard.tensor in [1, 2, 4, 8]
  sweep serve.batch in 1..250
  sweep workload.input in 1..{inputs}
  show [ttft, tpot, throughput, cost]
}}
"""
DEEPSEEK = """
deployment pools {
  model = deepseek_v3_2, chip = h200_sxm, engine = sglang
  workload { input = 4000, output = 500, rate = 2 req/s }
  shard { attention_data = 16, expert = 16 }
  serve : disaggregated { prefill.shard { attention_data = 16, expert = 16 } }
  speculative : mtp { lookahead = 2, acceptance = 80 % }
}
"""
OUR_GRADIENT = """
import sys, jax, infer
from infer.compiler.questions.explanations.knobs import knobs_of
spec = infer.load(sys.argv[1])
fields = {knob.name: knob.value for knob in knobs_of(spec._document, spec._subject("one")[1])}
f = spec.function("one")
slopes = jax.jit(jax.grad(lambda fields: f(fields)["cost"]))(fields)
assert slopes["chip.price"] > 0
print(len(slopes))
"""
SUCCESSOR_CASE = f"""
traffic:
  source: {{type: synthetic, input_tokens: 4000, output_tokens: 500}}
  load: {{type: concurrency, concurrency: 32}}
  stop: {{requests: 100}}
engine:
  mode: aggregated
  model: {MODEL}
  hardware: h200_sxm
  backend: trtllm
  workers:
    aggregated:
      parallelism: {{tensor: 4}}
"""
OUR_LOOP = """
import sys, time, infer
table = infer.load(sys.argv[1]).compile().tables["sweep"]
next(iter(table))
start = time.perf_counter()
print(sum(map(len, table._chunks())) / (time.perf_counter() - start))
"""
PEER_LOOP = f"""
import time
from aiconfigurator.sdk import config, models, perf_database
from aiconfigurator.sdk.backends.factory import get_backend
from aiconfigurator.sdk.inference_session import InferenceSession
version = perf_database.get_latest_database_version("h200_sxm", "trtllm")
model = models.get_model("{MODEL}", config.ModelConfig(tp_size=4), "trtllm")
session = InferenceSession(model, perf_database.get_database("h200_sxm", "trtllm", version), get_backend("trtllm"))
def point(batch, tokens):
    session.run_agg(config.RuntimeConfig(isl=4000, osl=500, batch_size=batch), ctx_tokens=tokens)
point(300, 4000)
points = [(batch, tokens) for batch in range(1, 251) for tokens in range(1000, 9000, 1000)]
start = time.perf_counter()
for one in points:
    point(*one)
print(len(points) / (time.perf_counter() - start))
"""


def run(command, cache):
    """Seconds, peak bytes, and what it printed."""
    environment = os.environ | {"INFER_CACHE": str(cache), "HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as complaints:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=printed, stderr=complaints, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            complaints.seek(0)
            sys.exit(f"{command[:4]} failed:\n{complaints.read().decode()[-2000:]}")
        printed.seek(0)
        return seconds, usage.ru_maxrss * 1024, printed.read().decode()


def median(measure, runs):
    return statistics.median(measure() for _ in range(runs))


def compare(name, ours, theirs, target):
    print(f"{name}: {ours:.2f} s against {theirs:.1f} s: {theirs / ours:.1f}x, target {target}x", flush=True)


def measure(peer, successor, folder, runs, calibration):
    cache, spec, batches = folder / "cache", folder / "one.infer", itertools.count(32)
    peer_cli = [peer / "bin" / "aiconfigurator", "cli"]

    def cold():
        return tempfile.mkdtemp(dir=folder)

    def estimate(cache):
        spec.write_text(SPEC.format(batch=next(batches)))
        return run([*INFER, "compile", spec], cache)[0]

    estimate(cache)
    warm = median(lambda: estimate(cache), 2 * runs + 1)
    peer_estimate = [*peer_cli, "estimate", *PEER_CASE, "--tp", "4", "--bs", "32"]
    one = median(lambda: run(peer_estimate, cache)[0], runs)
    compare("one estimate, warm", warm, one, 8)
    compare("one estimate, cold", median(lambda: estimate(cold()), runs), one, 2.5)
    (folder / "case.yaml").write_text(SUCCESSOR_CASE)
    predict = [successor / "bin" / "aisimulate", "predict", "-c", folder / "case.yaml", "--output-dir"]
    theirs = median(lambda: run([*predict, Path(cold(), "out")], cache)[0], runs)
    print(f"  aisimulate predict: {theirs:.1f} s, {theirs / warm:.1f}x a warm estimate")

    def first(name, command, target):
        seconds, peak, printed = run(command, cold())
        print(f"{name}: {seconds:.1f} s, {peak / 1e9:.2f} GB: {seconds / one:.1f} peer estimates, target {target}")
        return printed

    (folder / "pools.infer").write_text(DEEPSEEK)
    first("a first explain of DeepSeek-V3.2", [*INFER, "explain", folder / "pools.infer", "pools"], 3)
    print(f"  over {first('a first jax.grad', [sys.executable, '-c', OUR_GRADIENT, spec], 1.5).strip()} fields")
    if calibration:
        first("calibrate", [*INFER, "calibrate", "-o", folder / "fit.infer", *calibration], 40)

    plan, own = [*INFER, "plan", *PLAN.split(), *LIMITS.split()], cold()
    print(f"best layout, cold: {run(plan, own)[0]:.1f} s")
    peer_plan = [*peer_cli, "default", *PEER_CASE, "--total-gpus", "32", "--ttft", "1000", "--tpot", "25"]
    compare(
        "best layout, warm", median(lambda: run(plan, own)[0], runs), median(lambda: run(peer_plan, cache)[0], runs), 10
    )

    def sweep(rows):
        spec.write_text(SPEC.format(batch=32) + SWEEP.format(inputs=rows // 1000))
        return spec

    ours = median(lambda: float(run([sys.executable, "-c", OUR_LOOP, sweep(10**6)], cache)[2]), runs)
    theirs = median(lambda: float(run([peer / "bin" / "python", "-c", PEER_LOOP], cache)[2].split()[-1]), runs)
    print(f"points a second: {ours:,.0f} against {theirs:,.0f}: {ours / theirs:.0f}x, target 300x")

    for rows in (10**6, 10**7):
        seconds, peak, _ = run([*INFER, "compile", sweep(rows), "-o", folder / "rows.csv"], cache)
        print(f"{rows:,} rows to CSV: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    for count in (1000, 10_000):
        others = (f"deployment d{index} : one {{ workload.input = {index + 1} }}\n" for index in range(count))
        spec.write_text(SPEC.format(batch=32) + "".join(others))
        seconds = run([*INFER, "compile", spec, "-o", folder / "all.json"], cache)[0]
        print(f"{count:,} deployments to JSON: {seconds:.1f} s")


def installed(requirement, folder):
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin" / "pip", "install", "-q", requirement], check=True)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="an environment that has aiconfigurator")
    parser.add_argument("--successor", type=Path, help="an environment that has aisimulate")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("calibration", nargs="*", help="files of runs and options, to time `infer calibrate` too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        peer = arguments.peer or installed(PEER, Path(folder, "peer"))
        successor = arguments.successor or installed(SUCCESSOR, Path(folder, "successor"))
        measure(peer, successor, Path(folder), arguments.runs, arguments.calibration)


if __name__ == "__main__":
    main()
