"""Which checkpoints to serve, and in which formats."""

import re

import attrs

from infer.plugin import ExportError, Setup
from infer.plugins.exporters.engines.scope import most_images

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
_SOURCE = re.compile(r"https://huggingface\.co/(\w[\w.-]*/[\w.-]+)(?:/tree/(\w[\w./-]*))?")
_BASE = re.compile(r"\bbase\b|^(?!.*(instruct|chat|-it\b))(meta-)?(llama-[2-4]|gemma-|mi[sx]tral-\d)", re.IGNORECASE)
"""Names of checkpoints from before instruction tuning. Qwen's without a suffix have a chat template."""
_ROLES = ("weights", "attention", "experts", "head")


@attrs.frozen(kw_only=True)
class Checkpoint:
    repo: str
    revision: str | None = None
    dtype: str | None = None
    """The format that it is cast to."""
    to_fp8: bool = False
    """The engine quantizes it while loading."""
    is_plain: bool = False
    """It is the published checkpoint, and has no quantization config."""
    warnings: tuple[str, ...] = ()


def checkpoint(setup: Setup, can_quantize: bool) -> Checkpoint:
    found = _in_formats(setup, can_quantize)
    source = None if setup.model else _SOURCE.fullmatch(setup.values["model.source"])
    warnings = list(found.warnings)
    if is_of_family(setup, found.repo, "kimi") or "moonshot" in found.repo.lower():
        warnings.append("its tokenizer is code in its repository: read that, then add --trust-remote-code yourself")
    chats = setup.values.get("workload.turns") or most_images(setup)
    if chats and _BASE.search(found.repo.rstrip("/").rpartition("/")[2]):
        warnings.append(
            f"conversations and images use the chat endpoint, and by its name {found.repo} is a base checkpoint, which "
            "has no chat template; export both the server and its benchmark with the instruction-tuned one as `--model`"
        )
    is_plain = setup.model is None and all(setup.values[f"model.checkpoint.{role}.bits"] >= 16 for role in _ROLES)
    return attrs.evolve(found, revision=source[2] if source else None, is_plain=is_plain, warnings=tuple(warnings))


def _in_formats(setup: Setup, can_quantize: bool) -> Checkpoint:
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
        return Checkpoint(repo=repo(setup, "model"), dtype="fp32" if matrices == {"fp32"} else None)
    if set(published.values()) <= TORCH_TYPES.keys() and not {"head", "activations"} & changed.keys():
        if len(matrices) == 1 and matrices <= TORCH_TYPES.keys():
            return Checkpoint(repo=repo(setup, "model"), dtype=wanted["weights"])
        if matrices == {"fp8"} and can_quantize:
            warning = (
                "the engine quantizes a 16-bit checkpoint as it loads; "
                "if yours is in fp8 already, export with `--set model.checkpoint.weights=fp8`"
            )
            return Checkpoint(repo=repo(setup, "model"), to_fp8=True, warnings=(warning,) if setup.model else ())
    formats = ", ".join(f"{role} in {format}" for role, format in changed.items())
    if setup.model is None:
        raise ExportError(
            f"the engine cannot turn the published checkpoint into one with {formats}",
            "name a checkpoint that is stored so with `--model`",
            "quantization",
        )
    return Checkpoint(repo=repo(setup, "model"), warnings=(f"the checkpoint must be stored with {formats}",))


def repo(setup: Setup, path: str) -> str:
    """The checkpoint of the model at `path`: the one that the user named, else the one at its `source`."""
    named, option = (setup.model, "--model") if path == "model" else (setup.draft_model, "--draft-model")
    if named is not None:
        if not named.isprintable() or not named.strip() or named.startswith("-"):
            raise ExportError(f"{named[:60]!r} is not a repository or a folder", f"give `{option} org/name`")
        return named
    advice = f"name its repository or folder with `{option}`"
    source = _SOURCE.fullmatch(setup.values.get(f"{path}.source", ""))
    if source is None:
        raise ExportError("the spec does not say where the weights are", advice, path)
    for field, origin in setup.origins.items():
        is_own = re.fullmatch(rf"{path}\.(?!(context|vision|caveat|family)$)(\w+|layers\..+)", field)
        if is_own and origin != setup.origins.get(f"{path}.source"):
            raise ExportError(f"`{field}` makes it another model than {source[1]}", advice, field)
    return source[1]


def is_of_family(setup: Setup, repo: str, pattern: str) -> bool:
    """Whether the model's `family` holds that. Without one, its name and its checkpoint's stand for it."""
    family = setup.values.get("model.family")
    names = family if family and isinstance(family, str) else f"{setup.values['model']} {repo}"
    return bool(re.search(pattern, names, re.IGNORECASE))


def has_layers(setup: Setup, *kinds: str) -> bool:
    return any(kind in kinds and path.startswith("model.layers.") for path, kind in setup.kinds.items())


def format_at(setup: Setup, path: str) -> str:
    arithmetic, bits = setup.values[f"{path}.arithmetic"], setup.values[f"{path}.bits"]
    return _FORMATS.get((arithmetic, bits), f"{bits:g} bits")


def expert_format(setup: Setup) -> str:
    """Experts in mxfp4 go to kernels of their own, even where a spec has them multiplied in 16 bits."""
    return "mxfp4" if setup.values["quantization.experts"] == "mxfp4" else format_at(setup, "quantization.experts")


def _arithmetic(setup: Setup, role: str) -> str:
    """The dtype in which engines run these GEMMs, unless the checkpoint says otherwise."""
    own: str = setup.values[f"quantization.{role}.arithmetic"]
    return own if setup.values[f"chip.compute.{own}"] else "bf16"
