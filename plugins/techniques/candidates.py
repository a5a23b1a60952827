"""The chance that several tries at one step, side by side, end in a right one."""

import math

import numpy as np

from infer.plugin import Number, jnp

MAX_CANDIDATES = 64

_PAIRS = np.arange(1.0, MAX_CANDIDATES // 2)
_WAYS = np.array([float(math.comb(2 * pair - 1, pair)) for pair in range(1, MAX_CANDIDATES // 2)])


def any_right(success: Number, count: Number) -> Number:
    return 1 - jnp.maximum(1 - success, 1e-30) ** count


def majority_right(success: Number, count: Number) -> Number:
    """A coin breaks ties, so only each further pair of voters counts.

    The j-th pair turns the vote only where the 2j - 1 voters before it were split by one.
    """
    is_seated = jnp.clip(count - 2 * _PAIRS, 0.0, 1.0)
    splits = _WAYS * jnp.maximum(success * (1 - success), 1e-30) ** _PAIRS
    return success + (2 * success - 1) * jnp.sum(is_seated * splits)
