"""From a config to the members of a `model` block, as a person would write them."""

import contextlib
import re
import textwrap
from collections.abc import Iterator

from infer.plugin import LoadError
from infer.plugins.checkpoint_names import NAMES_A_FORMAT
from infer.plugins.huggingface.checkpoint import EXPERT_KEYS, checkpoint, scale_block
from infer.plugins.huggingface.config import MAX_SIZE, Config, printable
from infer.plugins.huggingface.decoder import find_decoder
from infer.plugins.huggingface.description import Value, read
from infer.plugins.huggingface.drafters import find_drafter
from infer.plugins.huggingface.files import Files
from infer.plugins.huggingface.stack import Group, Layer, gather
from infer.plugins.huggingface.unknown import refuse_unknown_keys
from infer.plugins.huggingface.vision import tower

_WIDTH = 112  # Leaves room for the indentation of the enclosing blocks.
_OTHER_PARTS = {
    **dict.fromkeys(("vision_config", "vision_n_layers", "vision_encoder"), "vision tower"),
    **dict.fromkeys(("audio_config", "speech_config", "encoder_config", "multimodal"), "encoder"),
}
"""By their sections in a config. The last key of each is that of Mistral AI's params.json."""


def translate(files: Files) -> str:
    try:
        return _members(files)
    except LoadError:
        if files.foreign is None:
            raise
    raise LoadError(
        f"{files.foreign!r} is not a model's config: it states no size, such as `hidden_size` or `bits`",
        "use the files of a model as they were published; its config.json has a `model_type`",
    )


def _members(files: Files) -> str:
    name, family, config = find_decoder(files.config)
    hidden = config.size("hidden_size")
    drafter = find_drafter(Config(files.config), config)
    other_parameters = drafter.parameters if drafter else read(family.other_parameters, config)
    layer_parameters = (read(family.layer_parameters, config) or 0) + (drafter.layer_parameters if drafter else 0)
    lines = _fields(
        hidden=hidden,
        vocabulary=drafter.vocabulary if drafter else config.size("vocab_size"),
        context=_context(config),
        tied_embeddings=config.flag("tie_word_embeddings") or bool(drafter) or None,  # A drafter has only a head.
        other_parameters=None if other_parameters == hidden else other_parameters,
        mtp_layers=_mtp_layers(config) if family.holds_mtp_layers else None,
    )
    layers = list(map(Layer, family.attention.layers(config), family.ffn.layers(config)))
    groups, pattern = gather(layers)
    for group in groups:
        lines += _group(group, read(family.norms, config), layer_parameters)
    if pattern:
        lines += _listing("pattern = [", pattern, "]", padding="")
    uncounted = [key for key in _OTHER_PARTS if files.config.get(key)]
    with contextlib.suppress(LoadError):  # The text decoder is still of use.
        if vision := tower(Config(files.config), hidden):
            lines += _listing(f"vision : {vision[0]} {{", _fields(**vision[1]), "}")
            uncounted.remove("vision_config")
    caveats = [
        f"Its `{key}` is incomplete or of no known kind, so the {_OTHER_PARTS[key]}'s weights are not counted."
        for key in uncounted
    ]
    # These have the decoders of Kimi K2 and Kimi Linear, and engines have other code for them.
    model_type = outer if (outer := files.config.get("model_type")) in ("kimi_k25", "kimi_k3") else name
    formats = checkpoint(config, files.quantization, layers, family, model_type)
    if not formats and (named := NAMES_A_FORMAT.search(files.source)):  # GGUF repositories keep the original's config.
        caveats.append(f"Its name says {named[0]}, and its config has weights in 16 bits. Set `quantization.weights`.")
    if "fp8" in "".join(formats) and (side := scale_block(config, files.quantization)) != 128:
        lines.append(f"scale_block = {side}")
    if "float32" in (config.get("mamba_ssm_dtype"), config.get("mamba_ssm_cache_dtype")):
        formats.append("state = fp32")
    if formats:
        lines += ["checkpoint {", *_indented(formats), "}"]
    if drafter:
        caveats.append(drafter.caveat)
    if name == "deepseek_v4" and formats == ["weights = fp8"] and _leaves_experts_open(config):
        caveats.append(
            "Its config has no `expert_dtype`, so its experts count as fp8, as they are in SGLang's conversions. vLLM "
            "takes them for fp4. If they are, set `quantization.experts = mxfp4`."
        )
    if caveats:
        lines.append(f'caveat = "{" ".join(caveats)}"')
    if not drafter and config.get("is_causal") is False:
        raise config.wrong("is_causal", "true: only causal decoders can be planned")
    refuse_unknown_keys(name, family, config)
    source = re.sub(r'["\\]', "'", printable(files.source, most=200))
    return "\n".join([f'source = "{source}"', f'family = "{model_type}"', *lines]) + "\n"


def _leaves_experts_open(config: Config) -> bool:
    block = config.section("quantization_config")
    return block.text("quant_method") == "fp8" and not (
        config.text("expert_dtype") or any(map(block.text, EXPERT_KEYS))
    )


def _mtp_layers(config: Config) -> Value:
    stated = (config.get(key) for key in ("num_nextn_predict_layers", "mtp_num_hidden_layers"))
    return next((int(count) for count in stated if type(count) in (int, float) and 1 <= count <= MAX_SIZE), None)


def _context(config: Config) -> Value:
    """YaRN stretches the trained length, whether or not the config's limit says so."""
    stated = config.maybe("max_position_embeddings")
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    if "yarn" not in (rope.get("rope_type"), rope.get("type")) or rope.get("factor") is None:
        return stated
    trained = rope.maybe("original_max_position_embeddings")
    if type(rope.get("factor")) not in (int, float) or not 0 < rope.get("factor") <= MAX_SIZE:
        raise rope.wrong("factor", "a number above zero")
    return max(stated or 0, min(int((trained or 0) * rope.get("factor")), MAX_SIZE)) or None


def _group(group: Group, norms: Value, other_parameters: int) -> list[str]:
    sublayers = group.layer.sublayers
    members = _fields(
        count=group.count,
        norms=1 if len(sublayers) == 1 else norms,
        other_parameters=other_parameters + sum(sublayer.other_parameters for sublayer in sublayers.values()) or None,
    )
    for side, sublayer in sublayers.items():
        members += _listing(f"{side} : {sublayer.kind} {{", _fields(**sublayer.fields), "}")
    return [f"layers {group.name} {{", *_indented(members), "}"]


def _fields(**values: Value) -> list[str]:
    return [f"{name} = {_literal(value)}" for name, value in values.items() if value is not None]


def _literal(value: int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:_}" if value >= 10_000 else str(value)


def _listing(opening: str, items: list[str], closing: str, padding: str = " ") -> list[str]:
    """On one line if that is short enough."""
    line = f"{opening}{padding}{', '.join(items)}{padding}{closing}"
    if len(line) <= _WIDTH:
        return [line]
    rows = items if padding else textwrap.wrap(", ".join(items), _WIDTH)
    return [opening, *_indented(rows), closing]


def _indented(lines: list[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
