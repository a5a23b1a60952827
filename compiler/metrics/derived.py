"""The metrics that follow from others. Each formula is named as its metric, and its arguments as metrics or usage."""

import inspect
from collections.abc import Callable, Mapping

from infer.compiler.economics import costs
from infer.compiler.ir.numbers import Number


def latency(ttft: Number, tpot: Number, reply_tokens: Number) -> Number:
    return ttft + (reply_tokens - 1) * tpot


def speed(tpot: Number) -> Number:
    return 1 / tpot


def throughput(request_rate: Number, output_tokens: Number) -> Number:
    return request_rate * output_tokens


def total_throughput(request_rate: Number, input_tokens: Number, output_tokens: Number) -> Number:
    return request_rate * (input_tokens + output_tokens)


def goodput(throughput: Number, attainment: Number) -> Number:
    return throughput * attainment


def chip_throughput(throughput: Number, chips: Number) -> Number:
    return throughput / chips


def utilization(request_rate: Number, peak_rate: Number) -> Number:
    return request_rate / peak_rate


def energy(power: Number, throughput: Number) -> Number:
    return power / throughput


def drawn_energy(drawn_power: Number, throughput: Number) -> Number:
    return drawn_power / throughput


_FORMULAS: tuple[Callable[..., Number], ...] = (
    *(latency, speed, throughput, total_throughput, goodput, chip_throughput, utilization, energy, drawn_energy),
    *(costs.request_cost, costs.cost, costs.input_cost, costs.output_cost, costs.uncached_cost, costs.cached_cost),
)
"""Each comes after those that it reads."""
_ARGUMENTS = {formula: tuple(inspect.signature(formula).parameters) for formula in _FORMULAS}


def updated(known: Mapping[str, Number], changes: Mapping[str, Number]) -> dict[str, Number]:
    """The changes, and every derived metric that follows from them.

    Where a plugin has set a derived metric, that keeps its distance from its formula through later changes.
    """
    changed = dict(changes)
    for formula, arguments in _ARGUMENTS.items():
        name, now = formula.__name__, {**known, **changed}
        if name not in changed and not changed.keys().isdisjoint(arguments) and now.keys() >= set(arguments):
            changed[name] = formula(*(now[argument] for argument in arguments))
            if name in known and known.keys() >= set(arguments):
                changed[name] = changed[name] + (known[name] - formula(*(known[argument] for argument in arguments)))
    return changed
