"""Describes the public surface of the installed `infer`. Run by a release's own Python, it records that release."""

import functools
import importlib
import inspect
import json
import tempfile
import typing
from pathlib import Path

import attrs
import click
from click.testing import CliRunner

import infer
import infer.plugin
from infer._api.spec import registry
from infer._cli import main

FIXTURES = Path(__file__).parent / "fixtures"
PLAN = "--model llama_3_1_70b --chip h100_sxm --input 1000 --output 500 --tpot 1s --max-chips 4"
COMMANDS = {
    "compile": "compile {fixtures}/dense.infer",
    "explain": "explain {fixtures}/dense.infer base",
    "simulate": "simulate {fixtures}/dense.infer base --requests 100 --ttft 1s",
    "diff": "diff {fixtures}/dense.json {fixtures}/changed.json",
    "calibrate": "calibrate {fixtures}/runs.csv -o {scratch}/calibrated.infer",
    "plan": f"plan {PLAN}",
}


def output(command, scratch):
    arguments = [word.format(fixtures=FIXTURES, scratch=scratch) for word in command.split()]
    return CliRunner().invoke(main, [*arguments, "--format", "json"], catch_exceptions=False).stdout


def keys(value, path=""):
    """The paths of a JSON value, with a list's items merged. `fields` and `units` are keyed by a spec's own content."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    if isinstance(value, dict) and path not in (".fields", ".units"):
        return {key for name, item in value.items() for key in (f"{path}.{name}", *keys(item, f"{path}.{name}"))}
    return set()


def flags():
    context, found = click.Context(main), set()
    for name in main.list_commands(context):
        found.add(name)
        for parameter in main.get_command(context, name).params:
            spellings = [*parameter.opts, *parameter.secondary_opts] if isinstance(parameter, click.Option) else []
            choices = ["", *getattr(parameter.type, "choices", ())]
            found |= {f"{name} {flag} {choice}".strip() for flag in spellings for choice in choices}
    return found


def language():
    found = registry().language
    schema = found.schema
    kinds = {f"{sort}:{name}": schema.fields(cls) for sort in schema.kinds for name, cls in schema.kinds[sort].items()}
    fields = {
        f"{kind}.{name} {getattr(field, 'unit', '')}".strip() for kind in kinds for name, field in kinds[kind].items()
    }
    metrics = {f"metric {metric.name} {metric.unit}".strip() for metric in schema.metrics.values()}
    return {*kinds, *fields, *metrics, *(f"catalogue {name}" for name in found.catalogue.names())}


def attributes(cls):
    annotated = (name for base in cls.__mro__ for name in inspect.get_annotations(base))
    return sorted(name for name in {*dir(cls), *annotated} if not name.startswith("_"))


def arguments(function):
    """As they are written: `*` before the keywords, and `=` after an optional one."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (each.kind is each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name != "self"
    ]


def class_behind(cls, name):
    """The class of ours that an attribute holds, or that a method gives."""
    member = inspect.getattr_static(cls, name, None)
    member = getattr(member, "fget", None) or getattr(member, "func", member)
    field = attrs.fields_dict(cls).get(name) if attrs.has(cls) else None
    hints = [field.type if field else getattr(member, "__annotations__", {}).get("return")]
    for hint in hints:
        if isinstance(hint, type) and hint.__module__.startswith("infer."):
            return hint
        hints += typing.get_args(hint)
    return None


def at(path):
    """What a path such as `infer.plugin:Replica.memory` names."""
    module, _, rest = path.partition(":")
    first, *steps = rest.split(".")
    return functools.reduce(class_behind, steps, getattr(importlib.import_module(module), first))


def python():
    """Each public name, and each class that its attributes lead to, by the shortest path."""
    paths = [f"{module.__name__}:{name}" for module in (infer, infer.plugin) for name in module.__all__]
    found, seen = {}, [at(path) for path in paths]
    for path in paths:
        target, is_exported = at(path), "." not in path.partition(":")[2]
        found[path] = {"()": arguments(target) if is_exported and path != "infer:Spec" else []}
        for name in attributes(target) if isinstance(target, type) else ():
            member = getattr(target, name, None)
            found[path][name] = arguments(member) if inspect.isroutine(member) else []
            if (inner := class_behind(target, name)) and inner not in seen:
                seen.append(inner)
                paths.append(f"{path}.{name}")
    return found


def record():
    for name, changes in {"dense": "", "changed": "--set shard.tensor=4 --set chip.price=9USD/h"}.items():
        (FIXTURES / f"{name}.json").write_text(output(f"{COMMANDS['compile']} {changes}", None), encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        found = {name: sorted(keys(json.loads(output(command, scratch)))) for name, command in COMMANDS.items()}
        (FIXTURES / "calibrated.infer").write_bytes(Path(scratch, "calibrated.infer").read_bytes())
    lines = {
        "flags": sorted(flags()),
        "language": sorted(language()),
        **{f"json {name}": found[name] for name in found},
    }
    entries = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in (lines | python()).items())
    (FIXTURES / "surface.json").write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    record()
