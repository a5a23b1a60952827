"""Turns a benchmark client's settings into the columns of a closed-loop or an open-loop load."""

import math

_AT_THE_CAP = 0.8  # With this share of `max_concurrency` in flight, the cap sets the load, and not the rate.
EVEN = 100.0
"""The `burstiness` that stands for arrivals at a constant pace."""
SHAPES = {"poisson": 1.0, "constant": EVEN}


def load(
    completed: float,
    in_flight: float,
    cap: float | None = None,
    rate: float | None = None,
    burstiness: float | None = 1,
) -> dict[str, object]:
    """`in_flight` is the measured mean. With neither a `rate` nor a `cap`, all requests were sent at once.

    `burstiness` is the gamma shape of the gaps between arrivals, or None where the file does not tell it.
    """
    if rate is None or math.isinf(rate) or (cap and in_flight >= _AT_THE_CAP * cap):
        clients = min(cap or completed, completed)
        return {"concurrency": clients, "rounds": round(completed / clients)}
    if burstiness is not None:
        return {"request_rate": rate, "burstiness": min(burstiness, EVEN)}
    warning = "it does not say how even its arrivals were, which decides how they queue; its ttft is not used"
    return {"request_rate": rate, "ttft_ms": None, "warning": warning}


def drafts(accepted_length: float | None, draft_tokens: float | None = None) -> dict[str, object]:
    """The columns of a run whose server speculated. A client does not learn which drafter it used."""
    if not accepted_length:
        return {}
    return {"speculative": "unknown", "accepted_length": accepted_length, "draft_tokens": draft_tokens}


def spread_percent(mean: float, deviation: float | None) -> float | None:
    """The half-width, as a percentage of the mean, of a uniform distribution with this mean and standard deviation."""
    return None if deviation is None else min(round(100 * math.sqrt(3) * deviation / mean, 1), 100.0)
