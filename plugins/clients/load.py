"""Turns a benchmark client's settings into the columns of a closed-loop or an open-loop load."""

import math

_AT_THE_CAP = 0.8  # With this share of `max_concurrency` in flight, the cap sets the load, and not the rate.


def load(
    completed: float, in_flight: float, cap: float | None = None, rate: float | None = None, is_poisson: bool = True
) -> dict[str, object]:
    """`in_flight` is the measured mean. With neither a `rate` nor a `cap`, all requests were sent at once."""
    if rate is None or math.isinf(rate) or (cap and in_flight >= _AT_THE_CAP * cap):
        clients = min(cap or completed, completed)
        return {"concurrency": clients, "rounds": round(completed / clients)}
    if is_poisson:
        return {"request_rate": rate}
    warning = "its arrivals are not Poisson's, and queue differently; its ttft is not used"
    return {"request_rate": rate, "ttft_ms": None, "warning": warning}


def spread_percent(mean: float, deviation: float | None) -> float | None:
    """The half-width, as a percentage of the mean, of a uniform distribution with this mean and standard deviation."""
    return None if deviation is None else min(round(100 * math.sqrt(3) * deviation / mean, 1), 100.0)
