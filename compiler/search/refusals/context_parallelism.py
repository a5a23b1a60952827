"""The models and techniques that SGLang's decode context parallelism has no kernels for."""

from collections.abc import Iterator

from infer.compiler.intervals.setups import halves_of
from infer.compiler.search.refusals.conditions import Rule, all_of, none_of, prefills, term_at, text_at
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Term, apply


def of_context(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Rule]:
    field = f"{at}shard.context"
    is_on = all_of(term_at(engine, "needs_plain_attention_for_context"), apply(">", term_at(deployment, field), 1.0))
    if is_on is False:
        return
    for applies, what in _obstacles(deployment, at, chip):
        yield all_of(is_on, applies), f"the engine has no decode context parallelism {what}: set `{field}` to 1"


def _obstacles(deployment: Node, at: str, chip: Node) -> Iterator[tuple[Term, str]]:
    model = deployment.at("model")
    assert isinstance(model, Node)
    kinds = [(half.kind.kind, half) for half in halves_of(deployment) if half.kind]
    grouped, names = [half for kind, half in kinds if kind == "gqa"], {kind for kind, _ in kinds}
    tensor, context = (term_at(deployment, f"{at}shard.{way}") for way in ("tensor", "context"))
    for half in grouped:
        # Only Triton's kernels split GQA, and they stop at either (layers/attention/triton_backend.py).
        yield half.at("window") is not None or half.at("sinks") is True, "for sliding windows or attention sinks"
        # Its KV cache then has more heads on a rank than any other model computes there (models/qwen3_5.py).
        if not text_at(model, "family").startswith("qwen3_5"):
            is_too_wide = apply(">", apply("*", context, term_at(half, "kv_heads")), tensor)
            yield is_too_wide, f"beyond `{at}shard.tensor` over this model's KV heads"
    # Sparse MLA gets TensorRT-LLM's kernels (model_overrides/deepseek_v2.py), and only CuTe DSL's verify MLA's drafts.
    is_cuda, drafts = text_at(chip, "software") == "cuda", apply(">", term_at(deployment, "speculative.lookahead"), 0.0)
    is_older = all_of(is_cuda, none_of(term_at(chip, "is_sm100")))
    yield all_of("sparse_mla" in names, is_older), f"for sparse MLA on `{chip.label}`"
    yield all_of("mla" in names, drafts, is_older), f"for MLA with speculative decoding on `{chip.label}`"
    # A decode pool keeps no prefixes in the host (arg_groups/hicache_hook.py).
    if deployment.at("prefix_cache.tier") is not None and prefills(deployment, at):
        yield bool(grouped) or (is_cuda and "sparse_mla" in names), "for this model with `prefix_cache.tier`"
        yield all_of("mla" in names, drafts), "with both speculative decoding and `prefix_cache.tier`"
