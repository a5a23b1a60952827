"""Finds an engine's server in a process, and reads its flags, variables and config file into one table."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import attrs

from infer.plugin import LaunchFile
from infer.plugins.exporters.engines import sglang, trtllm, vllm
from infer.plugins.exporters.engines.flags import Flag
from infer.plugins.exporters.importer import spellings
from infer.plugins.exporters.importer.processes import Process, unknowns, yaml_documents

_TABLES = {"vllm": vllm.FLAGS, "sglang": sglang.FLAGS, "trtllm": trtllm.FLAGS}
_MULTIPLES = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
"""As vLLM reads `32k` and `32K`."""
_SHORTEST_ABBREVIATION = 6


@attrs.frozen
class Argument:
    spelling: str
    """As the user wrote it."""
    value: Any
    row: Flag | None = None

    def __str__(self) -> str:
        """With its value only where that cannot be a secret."""
        spelling, value = re.sub(r"[^\w${}.-]", "?", self.spelling[:80]), self.value
        if value is True and spelling.startswith(("-", "${")):
            return spelling
        is_a_choice = spellings.NAMES_A_CHOICE.search(spelling) and re.fullmatch(r"[\w.-]{1,32}", str(value))
        is_shown = (isinstance(value, int | float) or is_a_choice) and not spellings.SECRET.search(spelling)
        shown = "..." if not is_shown else str(value).lower() if isinstance(value, bool) else value
        return spelling.removeprefix("$") + {"-": " ", "$": "="}.get(spelling[:1], ": ") + str(shown)


@attrs.frozen(kw_only=True)
class Started:
    engine: str
    process: Process
    arguments: Mapping[str, Argument]
    """By setting where the engine's table has one, else by plain spelling. None that leaves performance alone."""
    notes: tuple[str, ...]
    is_a_follower: bool
    """It is a further host or rank of another server's replica."""
    has_own_rank: bool
    """Each copy of the process works out its rank, as the pods of a StatefulSet do."""


def server(process: Process, file: LaunchFile) -> Started | None:
    found = _program(process.words)
    if found is None or {"--help", "-h"} & set(process.words[found[1] :]):
        return None
    engine, start = found
    handed = dict(word.split("=", 1) for word in process.words[:start] if re.match(r"\w+=", word))  # As `env` does.
    environment = {**process.environment, **handed}
    variables = [
        Argument(f"${name}", _parsed(value))
        for name, value in environment.items()
        if spellings.ENGINE_VARIABLES.fullmatch(name) and not spellings.SECRET.search(name)
    ]
    flags, configs, overrides = [], [], []
    is_dynamos = process.words[start - 1].startswith("dynamo.")
    for each in [*(_dynamo_flags(environment, engine) if is_dynamos else ()), *_flags(process.words[start:], engine)]:
        if _plain(each.spelling) in spellings.CONFIG_FILES:
            configs += _config(each, process, file)
        elif _plain(each.spelling) == "override-engine-args" and isinstance(each.value, dict):
            overrides += [Argument(str(key), value) for key, value in each.value.items()]
        else:
            flags.append(each)
    arguments, notes = _by_setting([*variables, *configs, *flags], engine), []
    if engine == "trtllm":
        for key, own in _by_setting(configs, engine).items():
            if own.value != arguments[key].value:
                notes.append(f"`{own}` in the config file is taken over `{arguments[key]}`; releases differ in that")
                arguments[key] = own
    arguments |= _by_setting(overrides, engine)
    ranks = [arguments[key].value for key in spellings.RANKS if key in arguments]
    return Started(
        engine=engine,
        process=process,
        arguments={key: each for key, each in arguments.items() if each.row or not _has_no_effect(key)},
        notes=tuple(notes),
        is_a_follower="headless" in arguments or any(isinstance(rank, int) and rank > 0 for rank in ranks),
        has_own_rank=any(map(unknowns, ranks)),
    )


def _program(words: Sequence[str]) -> tuple[str, int] | None:
    """The engine, and the index of its first argument. Whatever comes before, such as `mpirun`, only starts it."""
    for index, word in enumerate(words):
        pair = " ".join([PurePosixPath(word).name, *words[index + 1 : index + 2]])
        for engine, pattern in spellings.PROGRAMS.items():
            if found := re.match(rf"(?:{pattern})(?= |$)", pair):
                return engine, index + 1 + found[0].count(" ")
    image = next((index for index, word in enumerate(words) if spellings.VLLM_IMAGE.fullmatch(word)), None)
    if image is None or (image and "run" not in words[:image]) or not words[image + 1 :]:
        return None
    return "vllm", image + 1 + (words[image + 1] == "serve")


def _dynamo_flags(environment: Mapping[str, str], engine: str) -> Iterator[Argument]:
    start = spellings.DYNAMO_VARIABLES[engine]
    for name, value in environment.items():
        if name.startswith(start):
            flag = "--" + name.removeprefix(start).lower().replace("_", "-")
            is_a_switch = spellings.TAKES_NO_VALUE.fullmatch(_plain(flag)) and not unknowns(value)
            yield Argument(flag, value.lower() in ("true", "1", "yes", "on") if is_a_switch else _parsed(value))


def _flags(words: Sequence[str], engine: str) -> Iterator[Argument]:
    """The first bare word is the model. Later ones are a flag's further values, or variables that may hold flags."""
    index, has_model, last = 0, False, ""
    while index < len(words):
        word, index = words[index].strip(), index + 1
        if flag := re.fullmatch(r"(--?[A-Za-z][\w.+-]*)(?:[=\s]\s*(.*))?", word, re.DOTALL):
            last, value, following = flag[1], flag[2], words[index] if index < len(words) else "--end"
            row = _row(_plain(last), engine)
            is_a_switch = (row and row.switch is not None) or spellings.TAKES_NO_VALUE.fullmatch(_plain(last))
            takes_it = (
                following.lower() in ("true", "false") if is_a_switch else not re.match(r"--?[A-Za-z]", following)
            )
            if value is None and takes_it:
                value, index = following, index + 1
            has_model |= row is not None and row.setting == "model"
            yield Argument(last, True if value is None else _parsed(value))
        elif not has_model and (not last or "/" in word or not unknowns(word)):
            has_model = True
            yield Argument("", word)
        elif names := unknowns(word):
            yield Argument(f"${{{names[0]}}}", True)
        elif word and not _has_no_effect(_plain(last)):
            yield Argument(f"{last or 'MODEL'}.further-values", word)


def _config(flag: Argument, process: Process, file: LaunchFile) -> list[Argument]:
    path = str(flag.value)
    text = process.files.get(path, process.files.get(process.on_the_host(path).removeprefix("./")))
    if text is None:
        process.require_known(f"`{flag.spelling}`", PurePosixPath(path).name)
        places = [place for place in (process.on_the_host(path), PurePosixPath(path).name) if not unknowns(place)]
        text = next((found for found in map(file.read, places) if found is not None), None)
    if text is None:
        name = PurePosixPath(path).name[:80]
        raise process.refusal(f"its config file `{name}` is not here", f"put it beside {file.name}")
    process.require_known("its config file", text)
    config = next(iter(yaml_documents(text, f"{process.place}: its config file")), None) or {}
    if not isinstance(config, dict):
        raise process.refusal("its config file is not a mapping of settings", "write one `name: value` on each line")
    return [Argument(str(key), _parsed(value) if isinstance(value, str) else value) for key, value in config.items()]


def _by_setting(arguments: Sequence[Argument], engine: str) -> dict[str, Argument]:
    """A later argument replaces an earlier one."""
    found: dict[str, Argument] = {}
    for each in arguments:
        if isinstance(each.value, dict) and each.value:
            inner = [Argument(f"{each.spelling}.{key}", value) for key, value in each.value.items()]
            found |= _by_setting(inner, engine)
        elif each.value is not None:
            head, dot, rest = _plain(each.spelling).partition(".")
            key = spellings.OTHER_NAMES[engine].get(head, head) + dot + rest
            row = _row(key, engine)
            found[row.setting if row else key] = attrs.evolve(each, row=row)
    return found


def _row(key: str, engine: str) -> Flag | None:
    rows = {_plain(spelling): row for row in _TABLES[engine] for spelling in (row.spelling, *row.aliases)}
    if key in rows or len(key) < _SHORTEST_ABBREVIATION or engine == "trtllm":
        return rows.get(key)
    # Python's argparse takes the start of a flag for the whole.
    longer = {row.setting: row for name, row in rows.items() if name.startswith(key) and "." not in name}
    return next(iter(longer.values())) if len(longer) == 1 else None


def _plain(spelling: str) -> str:
    return spelling if spelling.startswith("$") else spelling.lstrip("-").replace("_", "-")


def _has_no_effect(key: str) -> bool:
    name = key.partition("_")[2].lower().replace("_", "-") if re.match(r"\$\w", key) else key
    return spellings.NO_EFFECT.fullmatch(name) is not None


def _parsed(word: str) -> Any:
    if number := re.fullmatch(r"\s*(-?(?:[0-9]{1,12}\.?[0-9]*|\.[0-9]+))([kKmM]?)\s*", word):
        value = float(number[1]) * _MULTIPLES[number[2]]
        return int(value) if value.is_integer() else value
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    try:
        return json.loads(word) if word.lstrip().startswith("{") else word
    except ValueError:
        return word
