"""What the engines' launch scripts share: the order of the work, the comments, and quoting for the shell."""

import json
import math
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from typing import ClassVar

import attrs

from infer.plugin import Exporter, ExportError, Setup
from infer.plugins.exporters import scope
from infer.plugins.exporters.checkpoints import Checkpoint, checkpoint, has_layers, repo
from infer.plugins.exporters.servers import Server, context_length, servers

_CHIPS_IN_A_MACHINE = 8

Flags = dict[str, object]
"""True stands for a flag without a value. None and False leave it out."""


@attrs.frozen(kw_only=True)
class Job:
    """One server to start, with what all of a deployment's servers share."""

    setup: Setup
    server: Server
    checkpoint: Checkpoint
    context_length: int
    speculation: str | None
    lookahead: int
    host_cache_bytes: float | None

    @property
    def expert(self) -> int:
        """The expert parallel size. Engines refuse one above 1 for a model without MoE layers."""
        return self.server.expert if has_layers(self.setup, "moe") else 1

    @property
    def drafter(self) -> str | None:
        return repo(self.setup, "speculative.model") if self.speculation in ("draft", "eagle") else None

    @property
    def overlaps(self) -> bool:
        """Whether to use two-batch overlap (vLLM's DBO), which engines offer only around the MoE all-to-all."""
        if not self.setup.values[f"{self.server.at}engine.overlap"]:
            return False
        if self.server.attention_data == 1 or self.expert != self.server.stage_chips:
            advice = "that needs `attention_data` above 1, and `expert` = tensor * attention_data"
            raise self.refusal("it cannot overlap this layout's communication", advice, "engine.overlap")
        return True

    def refusal(self, message: str, help: str, path: str) -> ExportError:
        """An error that points at a field of this server's pool."""
        pool = f"in the {self.server.role} pool, " if self.server.role else ""
        return ExportError(pool + message, help, self.server.at + path)


@attrs.frozen
class Command:
    words: tuple[str, ...]
    flags: Flags
    environment: Mapping[str, str] = attrs.field(factory=dict)
    config: tuple[str, Mapping[str, object]] | None = None
    """A flag that takes a YAML file, and that file's content."""

    def lines(self) -> Iterator[str]:
        """The script's own arguments come last, for a host, a port or a change."""
        yield from (f"export {name}={shlex.quote(value)}" for name, value in self.environment.items())
        given = {flag: value for flag, value in self.flags.items() if value is not None and value is not False}
        arguments = [flag if value is True else f"{flag} {_quoted(value)}" for flag, value in given.items()]
        if self.config:
            flag, content = self.config
            yield "config=$(mktemp)"
            yield "printf '%s\\n' \\"
            yield from (f"  {shlex.quote(f'{key}: {_json(value)}')} \\" for key, value in content.items())
            yield '  > "$config"'
            arguments.append(f'{flag} "$config"')
        yield f"exec {shlex.join(self.words)} \\"
        yield from (f"  {argument} \\" for argument in arguments)
        yield '  "$@"'


class Launcher(Exporter):
    """Writes a POSIX shell script that starts one replica."""

    checked_against: ClassVar[str]
    can_quantize: ClassVar[bool]
    """Whether the engine can quantize a 16-bit checkpoint to FP8 while loading it."""
    fixed_behaviour: ClassVar[Mapping[str, bool]]
    """Scheduler behaviour that the engine has no flag for, by the name of the `engine` field."""
    across_machines: ClassVar[str]
    between_pools: ClassVar[str]

    def command(self, job: Job) -> Command:
        raise NotImplementedError

    def export(self, setup: Setup) -> str:
        scope.check(setup)
        for name, usual in self.fixed_behaviour.items():
            for path in (f"engine.{name}", f"serve.prefill.engine.{name}"):
                if path in setup.origins and setup.values[path] != usual:
                    raise ExportError(f"it has no setting for `{path}`", "remove that field", path)
        weights, pools = checkpoint(setup, self.can_quantize), servers(setup)
        speculation, lookahead = scope.speculation(setup)
        length = context_length(setup, pools)
        jobs = [
            Job(
                setup=setup,
                server=server,
                checkpoint=weights,
                context_length=length,
                speculation=speculation,
                lookahead=lookahead,
                host_cache_bytes=scope.host_cache_bytes(setup),
            )
            for server in pools
        ]
        remarks = [*self._remarks(setup, pools), *(f"warning: {text}" for text in self._warnings(jobs[0], pools))]
        comments = ["# " + "".join(filter(str.isprintable, remark)) for remark in remarks]
        return "\n".join(["#!/bin/sh", *comments, "set -e", *self._body(jobs)]) + "\n"

    def _body(self, jobs: list[Job]) -> Iterator[str]:
        if len(jobs) == 1:
            yield from self.command(jobs[0]).lines()
            return
        yield 'case "$1" in'
        for job in jobs:
            yield f"{job.server.role})"
            yield from (textwrap.indent(line, "  ") for line in ("shift", *self.command(job).lines(), ";;"))
        yield from ("*)", '  echo "usage: $0 prefill|decode [ARGUMENT...]" >&2', "  exit 2", "  ;;", "esac")

    def _remarks(self, setup: Setup, pools: list[Server]) -> Iterator[str]:
        metrics = setup.metrics
        yield f"`{setup.name}`, for {self.checked_against}."
        yield (
            f"Predicted: ttft {metrics['ttft'] * 1e3:.0f} ms, tpot {metrics['tpot'] * 1e3:.3g} ms, "
            f"{metrics['throughput']:.0f} tok/s in all."
        )
        for server in pools:
            what = f"With the argument `{server.role}`, this" if server.role else "This"
            yield f"{what} starts one replica on {server.chips} x {setup.values[f'{server.at}chip']}."
            if server.replicas > 1:
                yield f"Start {server.replicas} of them behind a router, each with its own chips and `--port`."
        if any(server.chips > _CHIPS_IN_A_MACHINE for server in pools):
            yield f"A replica spans machines: {self.across_machines}."
        if len(pools) > 1:
            yield f"Requests reach the two pools through {self.between_pools}."
        yield from (f"`{block}` is up to the client." for block in scope.IN_THE_CLIENT if block in setup.kinds)

    def _warnings(self, job: Job, pools: list[Server]) -> Iterator[str]:
        setup = job.setup
        for engine in dict.fromkeys(setup.values[f"{server.at}engine"] for server in pools):
            if self.name not in engine:
                yield f"the predictions are for the engine `{engine}`; set `engine = {self.name}` to plan for this one"
        if job.checkpoint.warning:
            yield job.checkpoint.warning
        if setup.draft_model is not None and job.drafter is None:
            yield "`--draft-model` is not used, since no draft model or EAGLE head is on"


def share(part: float, whole: float) -> float:
    """`part / whole` to four decimals, rounded down so that an engine never takes more memory than was planned."""
    return math.floor(1e4 * part / whole + 1e-6) / 1e4


def present(settings: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value is not None}


def above_one(size: int) -> int | None:
    return size if size > 1 else None


def _quoted(value: object) -> str:
    return shlex.quote(_json(value) if isinstance(value, dict) else str(value))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
