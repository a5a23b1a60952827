"""The ways in which configs say which layer is which."""

from collections.abc import Callable, Mapping
from typing import Any

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import ByLayer, Part, Schedule, Source, by_layer, read

SLIDING = {"sliding_attention": "sliding", "full_attention": "full"}
RECURRENT = {"linear_attention": "recurrent", "full_attention": "full"}
EXPERTS = {"dense": "dense", "sparse": "moe"}


def listed(key: str, labels: Mapping[Any, str], otherwise: Schedule, *replaces: str) -> Schedule:
    """A list with an entry for each layer. Where it is stated, the keys that it `replaces` change nothing."""

    def schedule(config: Config) -> list[str]:
        stated = config.per_layer(key, labels, config.depth)
        for other in replaces:
            config.get(other)
        return stated or otherwise(config)

    return schedule


def where(test: Callable[[Config, int], object], then: str, otherwise: str) -> Schedule:
    return lambda config: [then if test(config, index) else otherwise for index in range(config.depth)]


def always(label: str) -> Schedule:
    return lambda config: [label] * config.depth


def every(interval: Source, then: str, otherwise: str) -> Schedule:
    """The last layer of each interval is the exception."""
    return where(lambda config, index: (index + 1) % (read(interval, config) or 1) == 0, then, otherwise)


def starting_with(key: str, then: str, otherwise: str) -> Schedule:
    return where(lambda config, index: index < config.size(key, minimum=0), then, otherwise)


def sliding_or_full(attention: Part, usual: Schedule, window: Source = "sliding_window", *replaces: str) -> ByLayer:
    """Sliding-window or full attention, as `layer_types` says, or else by the `usual` schedule."""
    schedule = listed("layer_types", SLIDING, usual, *replaces)
    return by_layer(schedule, sliding=attention.but(window=window), full=attention)


DENSE_FIRST = starting_with("first_k_dense_replace", "dense", "moe")
LISTED_EXPERTS = listed("mlp_layer_types", EXPERTS, DENSE_FIRST, "first_k_dense_replace")
