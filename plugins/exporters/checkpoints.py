"""Which checkpoints to serve, and in which formats."""

import re

import attrs

from infer.plugin import ExportError, Setup

TORCH_TYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}

# By (arithmetic, bits), since a spec can change a format and keep its name.
_FORMATS = {
    ("fp32", 32): "fp32",
    ("bf16", 16): "bf16",
    ("fp16", 16): "fp16",
    ("fp8", 8): "fp8",
    ("int8", 8): "int8",
    ("bf16", 4): "int4",
    ("nvfp4", 4): "nvfp4",
    ("mxfp4", 4): "mxfp4",
}
_ROLES = ("weights", "attention", "experts", "head")


@attrs.frozen(kw_only=True)
class Checkpoint:
    repo: str
    dtype: str | None = None
    """The torch type that it is cast to."""
    to_fp8: bool = False
    """The engine quantizes it while loading."""
    warning: str | None = None


def checkpoint(setup: Setup, can_quantize: bool) -> Checkpoint:
    roles = [role for role in _ROLES if role != "experts" or has_layers(setup, "moe")]
    wanted = {role: format_at(setup, f"quantization.{role}") for role in roles}
    published = {role: format_at(setup, f"model.checkpoint.{role}") for role in roles}
    changed = {role: format for role, format in wanted.items() if format != published[role]}
    matrices = {format for role, format in wanted.items() if role != "head"}
    if "quantization.activations" in setup.values:
        activations = format_at(setup, "quantization.activations")
        if {_arithmetic(setup, role) for role in roles if role != "head"} != {activations}:
            changed["activations"] = activations

    if not changed:  # Unless told, engines narrow 32 bits to 16.
        return Checkpoint(repo=repo(setup, "model"), dtype="float32" if matrices == {"fp32"} else None)
    if set(published.values()) <= TORCH_TYPES.keys() and not {"head", "activations"} & changed.keys():
        if len(matrices) == 1 and matrices <= TORCH_TYPES.keys():
            return Checkpoint(repo=repo(setup, "model"), dtype=TORCH_TYPES[wanted["weights"]])
        if matrices == {"fp8"} and can_quantize:
            warning = (
                "the engine quantizes a 16-bit checkpoint as it loads; "
                "if yours is in fp8 already, export with `--set model.checkpoint.weights=fp8`"
            )
            return Checkpoint(repo=repo(setup, "model"), to_fp8=True, warning=warning if setup.model else None)
    formats = ", ".join(f"{role} in {format}" for role, format in changed.items())
    if setup.model is None:
        raise ExportError(
            f"the engine cannot turn the published checkpoint into one with {formats}",
            "name a checkpoint that is stored so with `--model`",
            "quantization",
        )
    return Checkpoint(repo=repo(setup, "model"), warning=f"the checkpoint must be stored with {formats}")


def repo(setup: Setup, path: str) -> str:
    """The checkpoint of the model at `path`: the one that the user named, else the one at its `source`."""
    named, option = (setup.model, "--model") if path == "model" else (setup.draft_model, "--draft-model")
    if named is not None:
        if not named.isprintable() or not named.strip() or named.startswith("-"):
            raise ExportError(f"{named[:60]!r} is not a repository or a folder", f"give `{option} org/name`")
        return named
    advice = f"name its repository or folder with `{option}`"
    source = re.fullmatch(r"https://huggingface\.co/(\w[\w.-]*/[\w.-]+)", setup.values.get(f"{path}.source", ""))
    if source is None:
        raise ExportError("the spec does not say where the weights are", advice, path)
    for field, origin in setup.origins.items():
        is_own = re.fullmatch(rf"{path}\.(?!context$)(\w+|layers\..+)", field)
        if is_own and origin != setup.origins.get(f"{path}.source"):
            raise ExportError(f"`{field}` makes it another model than {source[1]}", advice, field)
    return source[1]


def kv_cache_dtype(setup: Setup, spellings: dict[str, str]) -> str | None:
    """The engine's name for the KV cache dtype. None where it follows the model's dtype."""
    format = format_at(setup, "quantization.kv_cache")
    offered = [*(["fp32"] if format_at(setup, "quantization.weights") == "fp32" else ["bf16", "fp16"]), *spellings]
    if format not in offered:
        advice = f"for this model it has {', '.join(offered)}"
        raise ExportError(f"it has no KV cache in {format}", advice, "quantization.kv_cache")
    return spellings.get(format)


def ssm_state_dtype(setup: Setup) -> str | None:
    """The dtype of the SSM state. It is always passed, since many model configs default to float32."""
    if not has_layers(setup, "mamba2", "gated_delta"):
        return None
    format = format_at(setup, "quantization.state")
    if format not in TORCH_TYPES:
        advice = f"it has {', '.join(TORCH_TYPES)}"
        raise ExportError(f"it keeps no recurrent state in {format}", advice, "quantization.state")
    return TORCH_TYPES[format]


def has_layers(setup: Setup, *kinds: str) -> bool:
    return any(kind in kinds and path.startswith("model.layers.") for path, kind in setup.kinds.items())


def format_at(setup: Setup, path: str) -> str:
    arithmetic, bits = setup.values[f"{path}.arithmetic"], setup.values[f"{path}.bits"]
    return _FORMATS.get((arithmetic, bits), f"{bits:g} bits")


def _arithmetic(setup: Setup, role: str) -> str:
    """The dtype in which engines run these GEMMs, unless the checkpoint says otherwise."""
    own: str = setup.values[f"quantization.{role}.arithmetic"]
    return own if setup.values[f"chip.compute.{own}"] else "bf16"
