"""Every public name, argument, flag and JSON key of 0.1 is still there. More may be added."""

import json
from pathlib import Path

import pytest

from infer.compiler.compatibility import RELEASED

SURFACE = json.loads((Path(__file__).parent / "fixtures" / "surface.json").read_text(encoding="utf-8"))


def broken_calls(old, new):
    """The arguments through which a call that worked would now fail."""
    now = {argument.strip("*="): (position, argument) for position, argument in enumerate(new)}
    for position, argument in enumerate(old):
        moved_to, successor = now.pop(argument.strip("*="), (None, None))
        if successor is None:
            yield f"{argument} is gone"
        elif not argument.startswith("*") and (moved_to != position or successor.startswith("*")):
            yield f"{argument} has moved"
        elif argument.endswith("=") and not successor.endswith("="):
            yield f"{argument} has lost its default"
    yield from (f"{name} is new, and needs a default" for name, (_, new) in now.items() if not new.endswith("="))


def test_what_breaks_a_call():
    assert list(broken_calls(["a", "b=", "*c"], ["a=", "b=", "d=", "c="])) == []
    assert len(list(broken_calls(["a", "b", "*c=", "*d"], ["b", "a", "*c", "*e"]))) == 5


@pytest.mark.parametrize("path", [path for path in SURFACE if path.startswith("infer")])
def test_attributes_and_arguments(recording, path):
    target, members = recording.at(path), dict(SURFACE[path])
    if called := members.pop("()"):
        assert list(broken_calls(called, recording.arguments(target))) == []
    assert not members or set(members) - set(recording.attributes(target)) == set()
    methods = {name: recording.arguments(getattr(target, name)) for name, old in members.items() if old}
    assert [f"{name}: {fault}" for name, new in methods.items() for fault in broken_calls(members[name], new)] == []


def test_commands_and_flags(recording):
    assert set(SURFACE["flags"]) - recording.flags() == set()


def test_kinds_fields_metrics_and_the_catalogue(recording):
    assert set(SURFACE["language"]) - recording.language() == set()


@pytest.mark.parametrize("command", [name.removeprefix("json ") for name in SURFACE if name.startswith("json ")])
def test_json_keys(recording, command, tmp_path):
    found = json.loads(recording.output(recording.COMMANDS[command], tmp_path))
    assert found["schema"] == 1
    assert set(SURFACE[f"json {command}"]) - recording.keys(found) == set()


def test_the_registry_knows_exactly_the_names_of_the_release():
    recorded = set()
    for words in map(str.split, SURFACE["language"]):
        if words[0] == "metric":
            recorded.add(("deployment", words[1]))
        elif words[0] != "catalogue":
            sort, name = words[0].split(":")
            recorded.add((sort, name.partition(".")[2] or f":{name}"))
    assert recorded == {(sort, name) for sort, names in RELEASED.items() for name in names}
