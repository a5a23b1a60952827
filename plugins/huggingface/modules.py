"""The names that checkpoints give to a model's large matrices, and the patterns that pick among them."""

import fnmatch
import re
from collections.abc import Iterator

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.config import shown
from infer.plugins.huggingface.description import Sublayer
from infer.plugins.huggingface.stack import Layer

MAX_WILDCARD_PATTERNS = 2000

# Families name the same module differently. Patterns are respelled as the names below are.
_SPELLINGS = {
    r"language_model\\?\.": "",
    r"\b(backbone|transformer|model\.decoder)\b": "model",
    r"(?<=model\.)h\b": "layers",
    r"\b(block_sparse_moe|feed_forward|ffn)\b": "mlp",
    r"\bself_attention\b|(?<=\d\.)attn\b": "self_attn",
    r"shared_experts": "shared_expert",
    r"\bshared_mlp\b": "mlp.shared_expert",
    r"\bin_proj_qkvz?\b": "in_proj",
    r"\b(w1|gate_up_proj|input_linear)$": "gate_proj",
    r"\bw3$": "up_proj",
    r"\b(w2|output_linear)$": "down_proj",
}


@attrs.frozen
class Matrix:
    name: str
    role: str
    size: float
    """Approximate, and in units of `hidden`. It only weights the formats of a role that mixes several."""


def matrices(layers: list[Layer], module: str | None) -> Iterator[Matrix]:
    yield Matrix("lm_head", "head", 1)
    for index, layer in enumerate(layers):
        for sublayer in layer.sublayers.values():
            for name, role, size in _parts(sublayer):
                container, _, leaf = name.partition(".")
                yield Matrix(f"model.layers.{index}.{module or container}.{leaf}", role, size)


def _parts(sublayer: Sublayer) -> Iterator[tuple[str, str, float]]:
    fields = sublayer.fields
    if "width" in fields:
        gated = sublayer.kind != "plain" and fields.get("gated", True)
        routed = sublayer.kind == "moe"
        for name in ("gate_proj", "up_proj", "down_proj")[0 if gated else 1 :]:
            yield ("mlp.experts.0." if routed else "mlp.") + name, "experts" if routed else "weights", fields["width"]
            if "shared_width" in fields:
                yield f"mlp.shared_expert.{name}", "weights", fields["shared_width"]
        return
    width = fields["heads"] * fields["head_dim"]
    if "state_dim" in fields:
        # Kimi, whose decays have a bottleneck, calls every mixer `self_attn`.
        container = "mamba" if sublayer.kind == "mamba2" else "self_attn" if "decay_rank" in fields else "linear_attn"
        sizes = {f"{container}.in_proj": 2 * width, f"{container}.out_proj": width}
    elif "kv_rank" in fields:
        sizes = {"self_attn.q_b_proj": width // 3, "self_attn.kv_b_proj": width // 7, "self_attn.o_proj": width}
    else:
        keys = fields.get("kv_heads", fields["heads"]) * fields["head_dim"]
        sizes = {
            "self_attn.q_proj": width,
            "self_attn.k_proj": keys,
            "self_attn.v_proj": keys,
            "self_attn.o_proj": width,
        }
    yield from ((name, "attention", max(size, 1)) for name, size in sizes.items())


class Patterns:
    """Names of modules or of their parents, globs, and regular expressions after `re:`."""

    def __init__(self, patterns: list[str]) -> None:
        self._names: set[str] = set()
        self._expressions: list[re.Pattern[str]] = []
        for stated in dict.fromkeys(patterns):
            if re.search(r"\.experts\.[1-9]\d*\.", stated):
                continue  # The first expert stands for all.
            pattern = stated
            for spelling, usual in _SPELLINGS.items():
                pattern = re.sub(spelling, usual, pattern)
            if pattern.startswith("re:"):
                self._expressions.append(_compiled(pattern[3:], stated))
            elif "*" in pattern:
                self._expressions += [re.compile(fnmatch.translate(glob)) for glob in (pattern, f"{pattern}.*")]
            else:
                self._names.add(pattern.strip("."))
            if len(self._expressions) > 2 * MAX_WILDCARD_PATTERNS:
                raise LoadError(f"the quantization block has over {MAX_WILDCARD_PATTERNS} wildcards", "merge them")

    def match(self, name: str) -> bool:
        words = name.split(".")
        runs = (".".join(words[start:end]) for end in range(len(words), 0, -1) for start in range(end))
        return not self._names.isdisjoint(runs) or any(expression.match(name) for expression in self._expressions)


def _compiled(expression: str, stated: str) -> re.Pattern[str]:
    """Only expressions that cannot backtrack for long: no repeated group, and few repeats and groups."""
    advice = "list the modules by name instead"
    repeats = re.findall(r"(?<!\\d)(?<!\[0-9\])[*+{]", expression)
    choices = expression.count("(") + expression.count("?")
    if len(expression) > 1000 or len(repeats) > 4 or choices > 8 or re.search(r"\)[*+{]|\.[*+]\??\.[*+]", expression):
        raise LoadError(f"the quantization pattern {shown(stated)} is too intricate", advice)
    try:
        return re.compile(expression)
    except (re.error, OverflowError) as error:
        raise LoadError(f"the quantization pattern {shown(stated)} is not a regular expression", advice) from error
