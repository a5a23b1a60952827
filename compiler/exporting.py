"""The interface of a plugin that turns a deployment into what starts a server."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import attrs

from infer.compiler.launching import LaunchPlan


@attrs.frozen(kw_only=True)
class Ledger:
    """The main memory of a pool's fullest chip, in bytes, and what its KV cache holds."""

    capacity: float
    usable: float
    """Weights, workspace and KV cache together."""
    weights: float
    workspace: float
    state: float
    """The recurrent state of one sequence."""
    length: float
    """The tokens of the mean running sequence."""
    sequences: float
    """The sequences of that length that one attention rank holds, as a fraction."""

    @property
    def kv_cache(self) -> float:
        return self.usable - self.weights - self.workspace

    @property
    def tokens(self) -> float:
        return self.sequences * self.length


@attrs.frozen(kw_only=True)
class Setup:
    """A deployment that fits, as plain values."""

    name: str
    values: Mapping[str, Any]
    """By field path, in JSON units. A block reads as its name, and tiers as a tuple of names. Unset ones are absent."""
    kinds: Mapping[str, str]
    """The kind of each block, by its path."""
    origins: Mapping[str, str]
    """The file that set a field, by its path. What defaults and the catalogue give is absent."""
    metrics: Mapping[str, Any]
    metrics_with: Callable[[Mapping[str, float | str]], Mapping[str, Any]]
    """The metrics with some fields replaced, each by a number or by what is at another path. No other field follows."""
    model: str | None = None
    """The checkpoint that the user named."""
    draft_model: str | None = None
    ledgers: tuple[Ledger, ...] = ()
    """That of the pool which decodes, then that of a prefill pool."""
    fewest_replicas: tuple[int, ...] = ()
    """For an elastic pool of a fleet, what its quietest period needs, in the order of `ledgers`."""
    further_runs: Callable[[int, int], Sequence[tuple[Mapping[str, float | None], float]]] = lambda count, clients: ()
    """That many runs of at most that many clients, which would narrow its intervals most.

    Each is its changed fields, and the share of the doubt that is left after it.
    """
    departures: Mapping[str, str] = attrs.field(factory=dict)
    """What the engine will run otherwise than it is priced, by the rules in its spec, under the field to change."""
    stand_ins: Mapping[str, str] = attrs.field(factory=dict)
    """For those `departures` that are of a format: the one that the engine has in its place."""


class ExportError(Exception):
    """What an engine cannot express. It is shown at the place that set the field at `path`."""

    def __init__(self, message: str, help: str | None = None, path: str | None = None) -> None:
        super().__init__(message)
        self.help, self.path = help, path


class Exporter:
    name: ClassVar[str]
    """What `--to` calls it."""

    def export(self, setup: Setup) -> str:
        """The text of a launch script or a config. Raises `ExportError` rather than leave a setting out."""
        raise NotImplementedError

    def launch_plan(self, setup: Setup) -> LaunchPlan:
        """Its servers, for any packaging. An exporter that leaves this out has only its own text."""
        raise ExportError("this exporter writes only its own form", "leave `--as` out")
