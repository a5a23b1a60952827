"""A POSIX shell script that starts one replica."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from infer.plugin import Command, LaunchPlan, Packaging, Server


class Script(Packaging):
    name = "script"

    def package(self, plans: Sequence[LaunchPlan]) -> str:
        servers = {
            "-".join(filter(None, [plan.name * (len(plans) > 1), server.role])): server
            for plan in plans
            for server in plan.servers
        }
        names = iter(servers)
        remarks = [line for plan in plans for line in about(plan, _instructions(plan, names))]
        return "\n".join(["#!/bin/sh", *comments(remarks), "set -e", *_body(servers)]) + "\n"


def about(plan: LaunchPlan, instructions: Iterable[str] = ()) -> list[str]:
    """What every packaging says at its top. The command line repeats the warnings."""
    warnings = (f"warning: {text}" for text in plan.warnings)
    return [f"`{plan.name}`, for {plan.version}.", *plan.remarks, *instructions, *warnings]


def comments(remarks: Iterable[str]) -> list[str]:
    """For the shell and for YAML. No name can end a comment's line."""
    return ["# " + "".join(filter(str.isprintable, remark)) for remark in remarks]


def continued(command: Command, *more: str) -> str:
    """The command with one flag on each line. `more` is shell text."""
    arguments = command.arguments()
    bare = arguments.pop(0) if "" in command.flags else []
    return " \\\n  ".join([shlex.join([*command.program, *bare]), *map(shlex.join, arguments), *more])


def _instructions(plan: LaunchPlan, names: Iterator[str]) -> Iterator[str]:
    for server, name in zip(plan.servers, names, strict=False):
        what = f"With the argument `{name}`, this" if name else "This"
        yield f"{what} starts one replica on {server.nodes * server.node_chips} x {server.chip}."
        if server.replicas > 1:
            yield f"Start {server.replicas} of them behind a router, each with its own chips and `--port`."
        if server.fewest_replicas < server.replicas:
            yield f"Off the peak, {server.fewest_replicas} will do."
        if server.nodes > 1:
            yield f"A replica spans {server.nodes} machines of {server.node_chips} chips: {_across(plan, server)}."
    if plan.router:
        router = plan.router.command
        # Given addresses, the routers refuse `power_of_two` for a single one. With service discovery they do not.
        if router.flags.get("--policy") == "power_of_two" and sum(server.replicas for server in plan.servers) == 1:
            router = router.with_flags({"--policy": "random"})
        command = shlex.join([*router.program, *(word for flag in router.arguments() for word in flag)])
        yield f"The router is `{command}`, with the servers' addresses."
    elif plan.routing:
        yield f"The plan has `router : {plan.routing}`, which this engine lacks; `--as dynamo` adds one."
    if plan.engine == "vllm" and len(plan.servers) > 1:
        yield "On one machine, give each server its own VLLM_NIXL_SIDE_CHANNEL_PORT."
        yield "On several, set VLLM_NIXL_SIDE_CHANNEL_HOST to each one's own address, in place of localhost."


def _across(plan: LaunchPlan, server: Server) -> str:
    if not plan.node_flags:
        return "start it on every rank through its MPI launcher"
    flags = " ".join(f"{flag} {value}" for flag, value in plan.node_flags.items())
    followers = "".join(f", and {flag} on all but the first" for flag in plan.follower_flags)
    return f"run this on each with {flags.format(nodes=server.nodes, rank='RANK', leader='FIRST_HOST')}{followers}"


def _body(servers: dict[str, Server]) -> Iterator[str]:
    if list(servers) == [""]:
        yield from _start(servers[""].command)
        return
    yield 'case "$1" in'
    for name, server in servers.items():
        yield f"{shlex.quote(name)})"
        yield from (textwrap.indent(lines, "  ") for lines in ("shift", *_start(server.command), ";;"))
    usage = shlex.quote(f"{'|'.join(servers)} [ARGUMENT...]")
    yield from ("*)", f'  echo "usage: $0" {usage} >&2', "  exit 2", "  ;;", "esac")


def _start(command: Command) -> Iterator[str]:
    """The script's own arguments come last, for a host, a port or a change."""
    yield from (f"export {name}={shlex.quote(value)}" for name, value in command.environment.items())
    if command.config:
        lines = (
            shlex.quote(f"{key}: {json.dumps(value, ensure_ascii=False)}") for key, value in command.config.items()
        )
        yield "config=$(mktemp)"
        yield " \\\n  ".join(["printf '%s\\n'", *lines, '> "$config"'])
    yield "exec " + continued(command, *['--config "$config"'] * bool(command.config), '"$@"')
