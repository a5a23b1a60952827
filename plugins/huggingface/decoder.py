"""Finding the text decoder in a config, and its family."""

import difflib
import re

from infer.plugin import LoadError
from infer.plugins.huggingface import mistral_params
from infer.plugins.huggingface.config import BY_HAND, Config, shown
from infer.plugins.huggingface.description import Family
from infer.plugins.huggingface.families import FAMILIES

_ALIASES: dict[str, tuple[str, ...]] = {
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "num_experts_per_tok": ("num_experts_per_token",),
}
_SECTIONS = ("text_config", "transformer_layer_config")
_TIED = "tie_word_embeddings"
# A multimodal config may state these for its decoder.
_INHERITED = (_TIED, "quantization_config", "compression_config", "quantization", "expert_dtype")
_NOT_GENERATING = re.compile(
    r"Classification$|For(QuestionAnswering|Ranking|Retrieval)|RewardModel|Embed|Bidirectional"
)


def find_decoder(values: dict[str, object]) -> tuple[str, Family, Config]:
    aliases = _ALIASES
    if mistral_params.is_params(values):
        values, aliases = mistral_params.as_config(values), _ALIASES | mistral_params.ALIASES
    outer = Config(values)
    inner = next((section for section in map(outer.section, _SECTIONS) if section.values), outer)
    stated = inner.text("model_type") or outer.text("model_type")
    if not stated:
        raise LoadError("the config has no `model_type`", "use the config.json that transformers reads")
    name = stated.removesuffix("_text")
    if name not in FAMILIES:
        close = difflib.get_close_matches(name[:80], FAMILIES, n=3)
        hint = (
            f"the nearest known families are {', '.join(close)}"
            if close
            else f"known are {', '.join(sorted(FAMILIES))}"
        )
        raise LoadError(f"the family {shown(stated)} (`model_type`) is not known", f"{BY_HAND}; {hint}")
    for architecture in outer.items("architectures", str) or ():
        if "Diffusion" in architecture:  # Its `text_config` is that of an ordinary decoder.
            problem = f"a {shown(architecture)} denoises whole blocks of tokens"
            raise LoadError(problem, "only models that generate token by token can be planned")
        if _NOT_GENERATING.search(architecture):
            raise LoadError(f"a {shown(architecture)} does not generate text", "name the config of a language model")
    family = FAMILIES[name]
    if None not in (outer.get(_TIED), inner.get(_TIED)) and outer.flag(_TIED) != inner.flag(_TIED):
        raise LoadError(f"`{_TIED}` and `{inner.name(_TIED)}` disagree", "remove the wrong one from a copy")
    inherited = {key: values[key] for key in _INHERITED if values.get(key) is not None}
    own = {key: value for key, value in inner.values.items() if value is not None or key not in inherited}
    return name, family, Config(inherited | own, family.defaults, {**aliases, **family.aliases}, inner.path)
