"""A launch plan: the servers that a deployment needs on one engine, whatever form they are then packaged in."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import attrs

if TYPE_CHECKING:
    from infer.compiler.exporting import Setup


@attrs.frozen
class Command:
    """A program with its arguments, none of them quoted yet."""

    program: tuple[str, ...]
    flags: Mapping[str, object] = attrs.field(factory=dict)
    """True is a switch, a list is several words, and a dict is one word of JSON. The key "" holds a bare argument."""
    environment: Mapping[str, str] = attrs.field(factory=dict)
    config: Mapping[str, object] = attrs.field(factory=dict)
    """The content of a YAML file that the program takes with `--config`."""

    def with_flags(self, flags: Mapping[str, object]) -> "Command":
        return attrs.evolve(self, flags={**self.flags, **flags})

    def arguments(self) -> list[list[str]]:
        """Each flag with its values."""
        return [
            [*filter(None, [flag]), *_words(value)]
            for flag, value in self.flags.items()
            if value is not None and value is not False
        ]


def _words(value: object) -> list[str]:
    if isinstance(value, dict):
        return [json.dumps(value, ensure_ascii=False)]
    return [] if value is True else list(map(str, value if isinstance(value, list) else [value]))


@attrs.frozen(kw_only=True)
class Server:
    """The replicas of one pool."""

    role: Literal["prefill", "decode"] | None
    """None where one pool does both."""
    command: Command
    """It starts one replica, and names no host, port or node."""
    chip: str
    vendor: Literal["nvidia", "amd", "other"]
    replicas: int
    fewest_replicas: int
    """Below `replicas` in an elastic pool."""
    nodes: int
    """The hosts that one replica spans."""
    node_chips: int
    """The chips that a replica takes on each of them."""
    batch: int
    """The most sequences that a replica runs."""
    image: str


@attrs.frozen(kw_only=True)
class Gateway:
    """The engine's own router, which stands in front of two pools, or of replicas that a `router` block balances."""

    command: Command
    """It names no server."""
    image: str


@attrs.frozen(kw_only=True)
class LaunchPlan:
    name: str
    engine: str
    """What `--to` calls it."""
    version: str
    """The engine's release that its flags were read from."""
    model: str
    """The name that clients ask for."""
    context_length: int
    servers: tuple[Server, ...]
    routing: str | None = None
    """The kind of the deployment's `router`."""
    router: Gateway | None = None
    node_flags: Mapping[str, str] = attrs.field(factory=dict)
    """What a replica on several hosts adds, with `{nodes}`, `{rank}` and `{leader}` to fill in, if flags can."""
    follower_flags: Mapping[str, object] = attrs.field(factory=dict)
    """What its hosts add besides, all but the first."""
    remarks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    setup: "Setup"


class Packaging:
    name: ClassVar[str]
    """What `--as` calls it."""

    def package(self, plans: Sequence[LaunchPlan]) -> str:
        """The text for a deployment's plan, or for those of a fleet's pools. Raises `ExportError` if it cannot."""
        raise NotImplementedError
