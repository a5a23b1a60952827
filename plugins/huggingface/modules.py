"""The names that checkpoints give to a model's large matrices, and the patterns that pick among them."""

import fnmatch
import re
from collections.abc import Iterator

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.config import shown
from infer.plugins.huggingface.description import Family, Sublayer
from infer.plugins.huggingface.stack import Layer

MAX_WILDCARD_PATTERNS = 2000

# Families name the same module differently. Patterns are respelled as the names below are.
_SPELLINGS = {
    r"\[\.\]": r"\\.",
    r"^(re:.*?)language_model(?=\.[*+])": r"\1",  # That dot is a wildcard.
    r"language_model(\\?\.)?": "",
    r"(\.\*){2,}": ".*",
    r"\b(backbone|transformer|gpt_neox|model\.decoder)\b": "model",
    r"(?<=model\.)h\b": "layers",
    r"^(re:\^?)?(?=layers\b)": r"\1model.",
    r"^(head|output|output_layer|embed_out)\*?$": "lm_head",
    r"^((model|llm|thinker|text_model)\.)+(?=lm_head\b)": "",
    r"\bquery_key_value\b": "qkv_proj",
    r"\bdense_h_to_4h\b": "up_proj",
    r"\bdense_4h_to_h\b": "down_proj",
    r"\b(block_sparse_moe|feed_forward|ffn)\b": "mlp",
    r"\bself_attention\b|(?<=\d\.)(attn|attention)\b": "self_attn",
    r"shared_experts": "shared_expert",
    r"\bin_proj_qkvz?\b": "in_proj",
    r"\bswitch_mlp\b": "experts",
    r"\b(input_linear|w13)\b": "gate_up_proj",
    r"\bw1\b": "gate_proj",
    r"\bw3\b": "up_proj",
    r"\b(w2|output_linear)\b": "down_proj",
    # Vision towers have these too, so they count only in a decoder layer's full name.
    **{
        rf"^(model\.layers\.\d+\.){own}$": rf"\1{usual}"
        for own, usual in {
            r"self_attn\.c_attn": "self_attn.qkv_proj",
            r"self_attn\.(dense|c_proj|out_proj)": "self_attn.o_proj",
            r"self_attn\.w([qkvo])": r"self_attn.\2_proj",
            r"(mlp\.c_fc|fc1)": "mlp.up_proj",
            r"(mlp\.c_proj|fc2)": "mlp.down_proj",
        }.items()
    },
}
_BARE_EXPRESSION = re.compile(r"(?!re:)(\.\*|.*[\\^$(|+])")
"""transformers takes an excluded name as a regular expression that ends with a module (`should_convert_module`)."""
_FUSED = dict.fromkeys(("gate_proj", "up_proj"), "gate_up_proj") | dict.fromkeys(
    ("q_proj", "k_proj", "v_proj"), "qkv_proj"
)
_UNGATED = {"up_proj": "fc1", "down_proj": "fc2"}
"""Beside a decoder with gates, these names are the vision tower's."""
_NATIVE = {"self_attn.q_b_proj": "wq_b", "self_attn.o_a_proj": "wo_a", "self_attn.o_b_proj": "wo_b"}
"""DeepSeek-V4's large matrices, as its own checkpoints name them under `attn`. Elsewhere that may be a tower."""
# A pattern may be the name of a class, such as `Qwen3MoeExperts`. Its ending tells which modules are of it.
_CLASSES = {
    r"(Experts|Mo[eE](Block)?)$": ("experts",),
    r"MLP$": ("mlp",),
    r"Attention$": ("self_attn",),
    r"(DeltaNet|Mamba\w*)$": ("in_proj", "out_proj"),
    r"DecoderLayer$": ("layers",),
    r"LMHead$": ("lm_head",),
    r"^Linear$": ("layers", "lm_head"),
}
_MINOR = re.compile(r"vis(ion|ual)|siglip|clip|pixtral|audio|projector|mtp|nextn|embed|router|indexer|gate\W*$", re.I)
"""Modules outside the decoder's large matrices."""


@attrs.frozen
class Matrix:
    names: tuple[str, ...]
    """Checkpoints name it alone, or fused with its neighbours or with the other experts."""
    role: str
    size: float
    """Approximate, and in units of `hidden`. It only weights the formats of a role that mixes several."""


def matrices(layers: list[Layer], family: Family) -> Iterator[Matrix]:
    yield Matrix(("lm_head",), "head", 1)
    for index, layer in enumerate(layers):
        for sublayer in layer.sublayers.values():
            for name, role, size in _parts(sublayer, family.shared):
                parent, _, leaf = name.rpartition(".")
                parents = [f"{family.routed[0]}.0", *family.routed] if role == "experts" else [parent]
                if family.module:
                    parents = [".".join([family.module, *each.split(".")[1:]]) for each in parents]
                if parent == "mlp" and role == "weights" and family.shared == "shared_mlp":
                    parents.append(family.shared)  # Granite's only block, where it has no experts.
                other = _UNGATED if sublayer.kind == "plain" else _FUSED
                leaves = dict.fromkeys((leaf, other.get(leaf, leaf)))
                if sublayer.kind == "compressed":
                    parents, leaves = [parent, "attn"], dict.fromkeys((leaf, _NATIVE[name]))
                names = (f"model.layers.{index}.{parent}.{leaf}" for parent in parents for leaf in leaves)
                yield Matrix(tuple(names), role, size)


def _parts(sublayer: Sublayer, shared: str) -> Iterator[tuple[str, str, float]]:
    fields = sublayer.fields
    if "width" in fields:
        gated = sublayer.kind != "plain" and fields.get("gated", True)
        routed = sublayer.kind == "moe"
        for name in ("gate_proj", "up_proj", "down_proj")[0 if gated else 1 :]:
            yield f"mlp.{name}", "experts" if routed else "weights", fields["width"]
            if "shared_width" in fields:
                yield f"{shared}.{name}", "weights", fields["shared_width"]
        return
    width = fields["heads"] * fields["head_dim"]
    # Kimi's recurrence, whose decays have a bottleneck, has the names of ordinary attention.
    if "state_dim" in fields and "decay_rank" not in fields:
        container = "mamba" if sublayer.kind == "mamba2" else "linear_attn"
        sizes = {f"{container}.in_proj": 2 * width, f"{container}.out_proj": width}
    elif sublayer.kind == "compressed":
        sizes = dict.fromkeys(_NATIVE, width)
    elif "kv_rank" in fields:
        sizes = {"self_attn.q_b_proj": width // 3} if fields.get("query_rank") else {"self_attn.q_proj": 3 * width // 2}
        sizes |= {"self_attn.kv_b_proj": width // 7, "self_attn.o_proj": width}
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
    """Names of modules or of their parents, classes, globs, and regular expressions, mostly after `re:`."""

    def __init__(self, patterns: list[str]) -> None:
        self._names: set[str] = set()
        expressions: list[tuple[str, re.Pattern[str]]] = []
        self.major = [pattern for pattern in patterns if not _MINOR.search(pattern)]
        """The patterns that seem to name large matrices of the decoder."""
        for stated in dict.fromkeys(patterns):
            if re.fullmatch(r"[A-Z]\w*", stated) and not _MINOR.search(stated):
                self._names.update(next((names for end, names in _CLASSES.items() if re.search(end, stated)), ()))
            if re.search(r"\.experts\.[1-9]\d*\.", stated):
                continue  # The first expert stands for all.
            pattern = rf"re:{stated}\b" if _BARE_EXPRESSION.match(stated) else stated
            for spelling, usual in _SPELLINGS.items():
                pattern = re.sub(spelling, usual, pattern)
            if pattern.startswith("re:"):
                expressions.append((_rarest(_needed_words(pattern[3:])), _compiled(pattern[3:], stated)))
            elif "*" in pattern or "[" in pattern:
                word = _rarest(re.findall(r"\w+", pattern.partition("[")[0]))
                expressions += [(word, re.compile(fnmatch.translate(glob))) for glob in (pattern, f"{pattern}.*")]
            else:
                self._names.add(pattern.strip("."))
            if len(expressions) > 2 * MAX_WILDCARD_PATTERNS:
                raise LoadError(f"the quantization block has over {MAX_WILDCARD_PATTERNS} wildcards", "merge them")
        self._by_word: dict[str, list[re.Pattern[str]]] = {}
        """A name is tried only on the expressions whose word it has, or thousands of each would take seconds."""
        for word, expression in expressions:
            self._by_word.setdefault(word, []).append(expression)

    def match(self, matrix: Matrix) -> bool:
        return any(map(self._matches, matrix.names))

    def _matches(self, name: str) -> bool:
        words = name.split(".")
        runs = (".".join(words[start:end]) for end in range(len(words), 0, -1) for start in range(end))
        possible = (expression for word, own in self._by_word.items() if word in name for expression in own)
        return not self._names.isdisjoint(runs) or any(expression.match(name) for expression in possible)


def _needed_words(expression: str) -> list[str]:
    """Some that every match contains: those before its first group or class, unless it has flags or alternatives."""
    if re.search(r"\(\?[^:]", expression) or "|" in re.sub(r"\([^()\\[]*\)", "", expression):
        return []
    plain = re.split(r"[([]|\\\w", expression.replace("{", "?("), maxsplit=1)[0]
    return re.findall(r"\w+(?![*?])", plain)


def _rarest(words: list[str]) -> str:
    """A layer's number, if there is one. Every name contains the empty word."""
    return max(words, key=lambda word: (word.isdigit(), len(word)), default="")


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
