"""A fleet's day in pictures: its load, its replicas, and its busy and idle chips."""

from collections.abc import Iterator, Mapping, Sequence

from infer._render.pictures.charts import MAX_SERIES, Chart, Quantity, Stack
from infer.compiler.fleets.schedule import Period


def day_charts(name: str, periods: Sequence[Period]) -> Iterator[Chart]:
    if not periods:
        return
    pools = {pool: [period.pools[pool] for period in periods] for pool in periods[0].pools}
    classes = dict.fromkeys(traffic for own in pools.values() for pool in own for traffic in pool.rates)
    load = {c: [sum(pool.rates.get(c, 0.0) for pool in period.pools.values()) for period in periods] for c in classes}
    replicas = {pool: [it.replicas + (it.prefill_replicas or 0) for it in own] for pool, own in pools.items()}
    busy = {pool: [it.chips - it.idle_chips for it in own] for pool, own in pools.items()}
    idle = [sum(pool.idle_chips for pool in period.pools.values()) for period in periods]
    yield Stack(name=(name, "load"), title="Load by class", quantity=Quantity("load", "req/s"), parts=_few(load))
    yield Stack(name=(name, "replicas"), title="Replicas by pool", quantity=Quantity("replicas"), parts=_few(replicas))
    yield Stack(
        name=(name, "chips"),
        title="Busy and idle chips",
        remarks=["Idle chips are billed too: they are the targets' headroom, and spares."],
        quantity=Quantity("chips"),
        parts=_few(busy),
        rest=("idle", idle),
    )


def _few(parts: Mapping[str, Sequence[float]]) -> dict[str, Sequence[float]]:
    """Those that are not zero all day, with the smallest summed where there are more than colours."""
    largest = sorted((name for name in parts if any(parts[name])), key=lambda name: -sum(parts[name]))
    others = largest[MAX_SERIES - 1 :] if len(largest) > MAX_SERIES else []
    kept = {name: values for name, values in parts.items() if name in largest and name not in others}
    summed = [sum(values) for values in zip(*(parts[name] for name in others), strict=True)]
    return {**kept, f"{len(others)} more": summed} if others else kept
