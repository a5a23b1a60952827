"""Finding a model's JSON files on disk, and parsing them as people save them."""

import functools
import json
import re
from pathlib import Path
from typing import Any

import attrs

from infer.plugin import LoadError

CONFIG = "config.json"
PARAMS = "params.json"
QUANTIZATION = "hf_quant_config.json"
OLDER_BLOCKS = ("quantize_config.json", "quant_config.json")
"""AutoGPTQ and AutoAWQ once saved their `quantization_config` only in these, where engines still look for it."""
MAX_BYTES = 16 * 2**20  # Configs that list every unquantized tensor reach a few megabytes.

_GET_IT_AGAIN = "use the model's config.json as it was published"
_OWN_KEYS = re.compile(
    r'"(hidden_size|hidden_dim|vocab_size|n_embd|architectures|transformers_version'
    r'|quant_algo|kv_cache_quant_algo|bits|w_bit|group_size)"'
)
"""A JSON file with none of these is not a model's, and may be private: a stranger's spec in CI can name any file."""
# Strings match too, so that what only looks like an extra inside one is left alone.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|[\xa0\u202f\u200b\ufeff]")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*+[]}])")


@attrs.frozen
class Files:
    config: dict[str, Any]
    quantization: dict[str, Any] | None = None
    """NVIDIA's checkpoints may state their formats only in this second file."""
    source: str = CONFIG
    foreign: str | None = None
    """The name of a file among them that does not seem to be a model's. No message may then quote a value."""


def read_local(path: Path) -> Files:
    try:
        file = path / CONFIG if path.is_dir() else path
        if path.is_dir() and not file.exists() and (path / PARAMS).exists():
            file = path / PARAMS
        if path.suffix == ".gguf" or (not file.exists() and any(path.glob("*.gguf"))):
            advice = "name the config.json of the model that was converted, and set `quantization.weights`"
            raise LoadError(f"{str(path)!r} is a model in GGUF, which is not read", advice)
        if not file.is_file():
            raise LoadError(f"there is no file {str(file)!r}", "name a config.json, or the folder that holds one")
        config = read_json(file)
        names = (QUANTIZATION,) if config.get("quantization_config") else (QUANTIZATION, *OLDER_BLOCKS)
        beside = {each.name: read_json(each) for each in map(file.with_name, names) if each.is_file()}
        every = (file.name, config), *beside.items()
        foreign = next((name for name, values in every if values and not _OWN_KEYS.search(json.dumps(values))), None)
        if older := next(filter(None, map(beside.get, OLDER_BLOCKS)), None):
            config["quantization_config"] = older
        return Files(config, beside.get(QUANTIZATION), f"{file.parent.name}/{file.name}", foreign)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise LoadError(f"cannot read {str(path)!r}: {reason}", "check the path and its permissions") from error


def read_json(file: Path) -> dict[str, Any]:
    name = repr(file.name)
    with file.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise LoadError(f"{name} is larger than {MAX_BYTES // 2**20} MiB", "name the config.json, not the weights")
    try:
        parsed = _parse(_decode(data, name))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise LoadError(f"{name} is not valid JSON at {place}: {error.msg}", _GET_IT_AGAIN) from error
    except RecursionError as error:
        raise LoadError(f"{name} is nested too deeply", _GET_IT_AGAIN) from error
    except ValueError as error:
        raise LoadError(f"{name} has a number with thousands of digits", _GET_IT_AGAIN) from error
    if not isinstance(parsed, dict):
        raise LoadError(f"{name} does not hold a JSON object", _GET_IT_AGAIN)
    return parsed


def _decode(data: bytes, name: str) -> str:
    # Only names and notes can hold other bytes than ASCII, so a legacy encoding changes no size.
    text = data.decode(json.detect_encoding(data), errors="replace").rstrip("\x1a")
    start = text.lstrip()[:100]
    if not start:
        raise LoadError(f"{name} is empty", _GET_IT_AGAIN)
    if "\0" in text:
        raise LoadError(f"{name} is not a text file", _GET_IT_AGAIN)
    if start.startswith("<"):
        raise LoadError(f"{name} is a web page, not JSON", "download the raw file, not the page that shows it")
    if start.startswith("```"):
        raise LoadError(f"{name} starts with a Markdown fence", "remove the lines of backticks around the JSON")
    if start.startswith("version https://git-lfs"):
        raise LoadError(f"{name} is only a Git LFS pointer", "run `git lfs pull`")
    return re.sub(r"\r\n?", "\n", text)


def _parse(text: str) -> object:
    hook = functools.partial(_without_conflicts, may_quote=bool(_OWN_KEYS.search(text)))
    try:
        return json.loads(text, object_pairs_hook=hook)
    except json.JSONDecodeError:
        for extra in (_COMMENT, _TRAILING_COMMA):
            text = extra.sub(lambda found: found[1] or re.sub(r".", " ", found[0]), text)  # Blanks keep the columns.
        return json.loads(text, object_pairs_hook=hook)


def _without_conflicts(pairs: list[tuple[str, Any]], may_quote: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            named = repr(key[:80]) if may_quote else "a key"
            raise LoadError(f"the config sets {named} twice, to different values", "keep one of them")
    return found
