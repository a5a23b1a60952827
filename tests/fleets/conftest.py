import pytest

import infer

FLAT = """
deployment standard {
  model = llama_3_1_70b
  chip : h200_sxm { price = 3 USD/h }
  workload { input = 2000, output = 400, rate = 20 req/s }
  shard { tensor = 4 }
  quantization { weights = fp8, kv_cache = fp8 }
  target { ttft = 1 s, tpot = 40 ms, share = 95 % }
}
fleet flat {
  pool main : standard { }
  traffic chat {
    workload { input = 2000, output = 400, rate = 20 req/s }
    target { ttft = 1 s, tpot = 40 ms, share = 95 % }
    tariff { input = 0.60 USD/Mtok, output = 2.20 USD/Mtok }
  }
}
"""


@pytest.fixture
def flat():
    return FLAT


@pytest.fixture
def fleet():
    """The metrics of `flat` with these members on top."""
    return lambda members="": infer.loads(f"{FLAT}\nfleet it : flat {{ {members} }}").compile(only="it").fleets["it"]
