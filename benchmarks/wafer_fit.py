"""Fit the wafer kind and the fixed times of dataflow chips to published speeds, and print their errors.

The coefficients that it prints belong in plugins/chips/wafer.py, specs/engines/compiled.infer and
specs/chips/dataflow.infer. These are the services of 2024: hosted_fit.py fits today's.
"""

import attrs
import numpy as np
from scipy.optimize import least_squares

import infer

UNITS = {"chip.kernel_time": "us", "chip.reduction_time": "us"}

# The paper's two models that the catalogue has no shape for.
MODELS = """
model llama_2_13b {
  hidden = 5120, vocabulary = 32_000
  layers all { count = 40, attention : gqa { heads = 40 }, ffn : gated { width = 13_824 } }
}
model codellama_34b {
  hidden = 8192, vocabulary = 32_000
  layers all { count = 48, attention : gqa { heads = 64, kv_heads = 8 }, ffn : gated { width = 22_016 } }
}
"""


@attrs.frozen
class Run:
    """One request's published speed in tokens a second."""

    model: str
    setup: str
    measured: float
    phase: str = "decode"
    prompt: int = 1000
    output: int = 1000

    @property
    def source(self):
        return f"""{MODELS}
        deployment run {{
          model = {self.model}
          workload {{ input = {self.prompt}, output = {self.output} }}
          serve {{ batch = 1 }}
          {self.setup}
        }}
        """

    def predict(self, settings):
        spelled = {name: f"{value} {UNITS.get(name, '')}" for name, value in settings.items()}
        metrics = infer.loads(self.source, set=spelled).compile().deployments["run"]
        if not metrics["fits"]:
            raise SystemExit(f"{self.model} with {self.setup}: {metrics['why']}")
        return self.prompt / metrics["ttft"] if self.phase == "prefill" else metrics["speed"]

    def error(self, settings):
        return self.predict(settings) / self.measured - 1


# WaferLLM (arXiv:2502.04563) at its best grid for each phase. The paper scaled the two larger models from some of their
# layers; here they take the fewest wafers that hold them.
WAFERLLM = [
    Run(model, f"chip = wse_2, engine = waferllm, shard.pipeline = {wafers}", speed, phase, prompt=4096, output=2)
    for model, wafers, decode, prefill in [
        ("llama_3_1_8b", 1, 2699.9, 27687),
        ("llama_2_13b", 1, 2039.2, 17498),
        ("codellama_34b", 3, 1450.8, 8526),
        ("qwen2_5_72b", 5, 839.7, 4422),
    ]
    for phase, speed in [("decode", decode), ("prefill", prefill)]
]

# Artificial Analysis, September 2024 (sambanova.ai/blog/sn40l-chip-best-inference-solution). Lengths are assumed, and
# so are the layouts on Groq and SambaNova.
CEREBRAS = "chip = wse_3, engine = cerebras"
GROQ = "chip = groq_lpu, engine = groq, quantization.weights = int8"
SAMBANOVA = "chip = sn40l, engine = dataflow, shard.tensor = 16"
SERVICES = {
    ("The engine cerebras", "engine.kernel_factor"): [
        Run("llama_3_1_8b", CEREBRAS, 1837),
        Run("llama_3_1_70b", f"{CEREBRAS}, shard.pipeline = 4", 445),
    ],
    ("Groq's LPU", "chip.kernel_time"): [
        Run("llama_3_1_8b", f"{GROQ}, shard {{ tensor = 8, pipeline = 16 }}", 751),
        Run("llama_3_1_70b", f"{GROQ}, shard {{ tensor = 32, pipeline = 20 }}", 250),
    ],
    ("The SN40L", "chip.kernel_time"): [Run("llama_3_1_8b", SAMBANOVA, 1042)],
}


def fit(runs, start):
    """The settings with the least squared error in the logarithm of speed."""

    def settings_at(logs):
        return dict(zip(start, np.exp(logs).tolist(), strict=True))

    def errors(logs):
        return np.log1p([run.error(settings_at(logs)) for run in runs])

    return settings_at(least_squares(errors, np.log(list(start.values())), xtol=1e-3).x)


def report(title, runs, fitted):
    print(f"\n{title}", *(f"{name} = {value:.3g} {UNITS.get(name, '')}" for name, value in fitted.items()), sep="\n  ")
    for run in runs:
        speeds = f"{run.measured:6.0f} tok/s published, {run.predict({}):6.0f} as shipped ({run.error({}):+.0%})"
        refitted = f", {run.error(fitted):+.0%} as fitted" if fitted else ""
        print(f"  {run.model:16} {run.phase:8} {speeds}{refitted}  [{run.setup}]")


def main():
    start = {
        "chip.kernel_time": 0.5,
        "chip.reduction_time": 0.2,
        "chip.compute_efficiency": 0.1,
        "chip.width_exponent": 0.5,
    }
    report("The wafer kind, on WaferLLM", WAFERLLM, fit(WAFERLLM, start))
    for model in dict.fromkeys(run.model for run in WAFERLLM):
        without = fit([run for run in WAFERLLM if run.model != model], start)
        decode, prefill = (run.error(without) for run in WAFERLLM if run.model == model)
        print(f"  {model}, left out of the fit: decode {decode:+.0%}, prefill {prefill:+.0%}")
    for (title, coefficient), runs in SERVICES.items():
        report(title, runs, fit(runs, {coefficient: 0.5}))


if __name__ == "__main__":
    main()
