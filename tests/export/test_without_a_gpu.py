import infer

SPEC = """
chip cpu : gpu { compute { bf16 = 1 TFLOP/s }, memory dram { capacity = 16 GiB, bandwidth = 50 GB/s } }
deployment it {
  model = llama_3_2_1b
  chip = cpu
  engine = llama_cpp
  workload { input = 100, output = 10, concurrency = 2 }
}
"""


def test_llama_cpp_is_not_told_to_use_one_gpu():
    """With `--split-mode none`, a real server stops with "invalid value for main_gpu"."""
    script = infer.loads(SPEC).export("it", to="llama_cpp", model="a.gguf")
    assert "llama-server" in script and "--split-mode" not in script
