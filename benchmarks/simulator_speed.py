"""How long `infer simulate` takes for 10,000 requests, and for ten times as many, from a warm compile cache.

python benchmarks/simulator_speed.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SPEC = """
deployment open {
  model = llama_3_1_70b
  chip = h100_sxm
  workload { input = 2000, output = 500, input_sigma = 0.8, output_sigma = 0.6, rate = 4 req/s }
  shard { tensor = 8 }
}
deployment closed : open { workload.concurrency = 256 }
deployment preempting : open { workload.concurrency = 256, shard.tensor = 4, serve.memory_fraction = 60 % }
deployment static : open { serve : static { batch = 32, timeout = 1 s }, workload.rate = 1 req/s }
deployment disaggregated : open { serve : disaggregated { prefill { shard { tensor = 4, replicas = 2 } } } }
deployment conversations : open {
  workload { input = 6000, prefix = 1000, prefixes = 50, turns = 8, pause = 30 s, rate = 16 req/s }
  shard.replicas = 4
  router : cache_aware { }
  chip.memory.host { capacity = 128 GB, bandwidth = 50 GB/s }
  prefix_cache { tier = host }
}
deployment wide : open {
  model = deepseek_v3
  chip = h200_sxm
  shard { tensor = 1, attention_data = 32, expert = 32 }
}
"""
NAMES = ("open", "closed", "preempting", "static", "disaggregated", "conversations", "wide")
MOST_SECONDS, MOST_GROWTH = 10, 12


def timed(spec: Path, name: str, requests: int) -> tuple[float, float]:
    """The whole command's wall-clock time and CPU time."""
    command = [sys.executable, "-m", "infer", "simulate", str(spec), name, "--requests", str(requests)]
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, cpu


def main() -> int:
    holds = True
    print("| wall clock (CPU) | 10,000 requests | 100,000 requests |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "speed.infer")
        spec.write_text(SPEC)
        for name in sys.argv[1:] or NAMES:
            timed(spec, name, 1)
            few, many = timed(spec, name, 10_000), timed(spec, name, 100_000)
            print(f"| {name} |", *(f"{wall:.1f} s ({cpu:.1f} s) |" for wall, cpu in (few, many)), flush=True)
            holds &= few[0] <= MOST_SECONDS and many[0] <= MOST_GROWTH * few[0]
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
