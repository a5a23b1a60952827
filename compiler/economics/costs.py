"""What chips cost, and so what tokens and requests do. Each formula is named as its metric, as are its arguments."""

from collections.abc import Iterable

from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.pool import Pool

SECONDS_IN_AN_HOUR = 3600
TOKENS_IN_A_PRICE = 1e6


def hourly_cost(pools: Iterable[Pool]) -> Number:
    return sum(pool.chips * pool.chip.hourly_cost for pool in pools)


def request_cost(hourly_cost: Number, request_rate: Number) -> Number:
    return hourly_cost / SECONDS_IN_AN_HOUR / request_rate


def cost(request_cost: Number, request_rate: Number, throughput: Number) -> Number:
    return TOKENS_IN_A_PRICE * request_cost * request_rate / throughput


def input_cost(request_cost: Number, prefill_share: Number, input_tokens: Number) -> Number:
    return TOKENS_IN_A_PRICE * request_cost * prefill_share / input_tokens


def uncached_cost(input_cost: Number, hit_rate: Number, hit_cost_ratio: Number) -> Number:
    return input_cost / (1 - hit_rate + hit_rate * hit_cost_ratio)


def cached_cost(uncached_cost: Number, hit_cost_ratio: Number) -> Number:
    return uncached_cost * hit_cost_ratio


def output_cost(cost: Number, prefill_share: Number) -> Number:
    return cost * (1 - prefill_share)
