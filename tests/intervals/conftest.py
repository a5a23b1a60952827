import pytest

import infer
from support import DENSE

# Steps take 0.8 to 1.25 times their prediction, and TTFT has a doubt of its own.
EVIDENCE = """
engine tried : gpu_engine {
  evidence {
    runs = 9, chips = "h100_sxm", left_out = "models", tpot = 5 %, tpot_p90 = 20 %, ttft = 30 %
    kinds = "workload.rate, speculative : eagle, serve : disaggregated"
    regime dense { runs = 9, step_low = 0.8, step_high = 1.25, ttft_low = 0.5, ttft_high = 3 }
    regime open_loop { runs = 9, step_low = 0.8, step_high = 1.25, offered_low = 0.95, offered_high = 1 }
    regime speculative { runs = 9, step_low = 0.8, step_high = 1.25 }
    regime disaggregated { runs = 0, step_low = 0.8, step_high = 1.25 }
  }
}
chip card : h100_sxm {
  evidence { runs = 9, chips = "h100_sxm", datasheets = "9.89e+14/3.35e+12", step_widening = 1, ttft_widening = 1 }
}
deployment known : base { chip = card, engine = tried }
deployment arriving : known { serve.batch = 64, workload.rate = 2 req/s }
"""


@pytest.fixture
def spec():
    return lambda text="": infer.loads(DENSE + EVIDENCE + text)


@pytest.fixture
def compiled(spec):
    """The results of the deployment `it`: `known` with these members on top."""
    return lambda members="", base="known": spec(f"deployment it : {base} {{ {members} }}").compile(only="it")
