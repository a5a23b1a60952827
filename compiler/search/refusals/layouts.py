"""Layouts that an engine does not start with, or places otherwise than they are priced."""

from collections.abc import Iterator

from infer.compiler.intervals.setups import halves_of, has_field
from infer.compiler.search.refusals.attention_ranks import has_all_to_all
from infer.compiler.search.refusals.conditions import (
    Departure,
    Rule,
    all_of,
    has_drafter,
    is_of_family,
    leaves_a_rest,
    none_of,
    term_at,
    text_at,
)
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Term, apply


def of_layout(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Rule]:
    shard = f"{at}shard"
    if deployment.at(shard) is None:
        return
    ways = ("tensor", "attention_data", "pipeline", "expert", "context")
    tensor, data, pipeline, expert, context = (term_at(deployment, f"{shard}.{way}") for way in ways)
    stage_chips, has_experts = apply("*", tensor, data), has_field(deployment, "ffn.experts")

    def is_on(size: Term) -> Term:
        return apply(">", size, 1.0)

    yield (
        all_of(term_at(engine, "needs_whole_sequences"), is_on(context)),
        f"the engine does not split a sequence's KV cache among its tensor ranks: set `{shard}.context` to 1",
    )
    yield (
        all_of(has_experts, is_of_family(deployment, engine, "lacks_attention_data_for"), is_on(data)),
        "the engine has no DP attention for this model with the all-to-all that the figures are for: use "
        f"`{shard}.replicas` in place of `{shard}.attention_data`",
    )
    yield (
        all_of(
            is_of_family(deployment, engine, "lacks_tensor_for") or term_at(engine, "needs_whole_layers"), is_on(tensor)
        ),
        f"the engine has no tensor parallelism for this model: use `{shard}.pipeline` in place of `{shard}.tensor`",
    )
    is_spread = all_of(has_experts, is_on(data), apply("==", expert, stage_chips))
    overlaps = apply(">", term_at(engine, "overlap"), 0.0)
    yield (
        all_of(term_at(engine, "lacks_overlap"), overlaps),
        f"the engine does not overlap two half batches: set `{at}engine.overlap` to 0",
    )
    yield (
        all_of(term_at(engine, "needs_all_to_all_to_overlap"), overlaps, none_of(is_spread)),
        f"the engine overlaps only the MoE all-to-all, with `{shard}.attention_data` above 1 and `{shard}.expert` at "
        f"all of a stage's chips: choose such a layout, or set `{at}engine.overlap` to 0",
    )
    is_recurrent = has_field(deployment, "attention.convolution")
    has_adapters = apply(">", term_at(deployment, "lora.adapters"), 0.0)
    for is_other in (is_on(pipeline), has_adapters, deployment.at("model.vision") is not None, is_recurrent):
        yield (
            all_of(term_at(engine, "needs_plain_model_to_overlap"), overlaps, is_other),
            "the engine does not overlap two half batches with a pipeline, adapters, a vision tower or recurrent "
            f"layers: set `{at}engine.overlap` to 0",
        )
    sparse = (half for half in halves_of(deployment) if half.kind and half.kind.kind == "sparse_mla")
    shares_picks = any(half.number("index_heads", 1) == 0 for half in sparse)
    yield (
        all_of(term_at(engine, "needs_own_indexers_to_overlap"), overlaps, shares_picks),
        f"the engine does not overlap layers that share an indexer's picks: set `{at}engine.overlap` to 0",
    )
    is_tpu = text_at(chip, "software") == "xla" and term_at(engine, "needs_plain_layout_on_tpus")
    yield (
        all_of(is_tpu, has_field(deployment, "attention.kv_rank"), is_on(tensor)),
        f"on a TPU the engine runs MLA only with DP attention: use `{shard}.attention_data` in place of "
        f"`{shard}.tensor`",
    )
    yield (
        all_of(is_tpu, has_adapters, is_on(data)),
        f"on a TPU the engine has no LoRA with DP attention: use `{shard}.replicas` in place of "
        f"`{shard}.attention_data`",
    )
    yield (
        all_of(term_at(engine, "needs_one_stage_for_drafters"), has_drafter(deployment), is_on(pipeline)),
        f"in a pipeline the engine has no drafter but MTP layers: set `{shard}.pipeline` to 1",
    )
    is_local = term_at(engine, "needs_one_host")
    yield (
        all_of(is_local, bool(at)),
        "the engine has no separate pools for prefill and decode: use `serve : continuous`",
    )
    spills = apply(">", apply("*", stage_chips, pipeline), term_at(chip, "node_size"))
    for is_other in (is_on(data), all_of(has_experts, is_on(expert)), all_of(is_on(tensor), is_on(pipeline)), spills):
        yield (
            all_of(is_local, is_other),
            f"the engine splits a model in one way, on one host: keep only `{shard}.tensor` or `{shard}.pipeline`, "
            "within `chip.node_size`",
        )


def of_placement(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Departure]:
    """The figures have a stage's chips side by side, so that only the hops between stages leave the first link."""
    if not (term_at(engine, "keeps_stages_together") and has_field(deployment, "ffn.experts")):
        return
    tensor, data, stages = (term_at(deployment, f"{at}shard.{way}") for way in ("tensor", "attention_data", "pipeline"))
    for span in filter(None, (term_at(link, "span") for link in chip.children("link")[:1])):
        spills = apply(">", apply("*", apply("*", tensor, data), stages), span)
        yield Departure(
            all_of(apply(">", data, 1.0), apply(">", stages, 1.0), spills),
            "the engine fills a node with each attention rank's whole pipeline, so more of the MoE all-to-all crosses "
            f"the network than in the figures: set `{at}shard.attention_data` or `{at}shard.pipeline` to 1",
            f"{at}shard.pipeline",
        )


def of_handoff(deployment: Node) -> Iterator[Rule]:
    """Layouts of separate pools that the engine moves no KV cache between."""
    engine = deployment.at("engine")
    if deployment.at("serve.prefill.shard") is None or not isinstance(engine, Node):
        return
    stages, prefill_stages, ranks, prefill_ranks = (
        term_at(deployment, f"{at}shard.{way}") for way in ("pipeline", "tensor") for at in ("", "serve.prefill.")
    )
    is_recurrent, is_pipeline = has_field(deployment, "attention.convolution"), apply(">", stages, 1.0)
    yield (
        all_of(term_at(engine, "needs_one_stage_to_receive"), is_pipeline),
        "the engine moves no KV cache into a pipeline: set `shard.pipeline` to 1",
    )
    yield (
        all_of(term_at(engine, "needs_one_stage_to_receive"), is_recurrent, apply(">", prefill_stages, 1.0)),
        "the engine moves no recurrent state out of a pipeline: set `serve.prefill.shard.pipeline` to 1",
    )
    yield (
        all_of(term_at(engine, "needs_matching_stages"), is_pipeline, apply("!=", stages, prefill_stages)),
        "the engine moves KV cache only into one stage, or between pipelines of one length: set `shard.pipeline` to "
        "1, or to that of `serve.prefill.shard`",
    )
    windows = {half.at("window") is None for half in halves_of(deployment) if half.at("kv_heads")}
    is_resliced = all_of(len(windows) > 1, apply(">", prefill_stages, 1.0), apply("!=", ranks, prefill_ranks))
    yield (
        all_of(term_at(engine, "needs_matching_stages"), is_resliced),
        "the engine moves sliding windows out of a pipeline only to the same number of tensor ranks: set "
        "`serve.prefill.shard.pipeline` to 1, or both pools' `tensor` alike",
    )
    is_nested = term_at(engine, "needs_nested_ranks")
    yield (
        all_of(is_nested, leaves_a_rest(ranks, prefill_ranks), leaves_a_rest(prefill_ranks, ranks)),
        "the engine moves KV cache only where one pool's tensor ranks are a multiple of the other's: change "
        "`shard.tensor` or `serve.prefill.shard.tensor`",
    )
    for shard, size in (("shard", ranks), ("serve.prefill.shard", prefill_ranks)):
        context = term_at(deployment, f"{shard}.context")
        yield (
            all_of(is_nested, apply(">", context, 1.0), apply("<", context, size)),
            f"the engine moves a KV cache that is split among all tensor ranks or none: set `{shard}.context` to 1, or "
            f"to `{shard}.tensor`",
        )
    for heads in filter(None, (term_at(half, "kv_heads") for half in halves_of(deployment) if not is_recurrent)):
        yield (
            all_of(is_nested, apply(">", prefill_ranks, heads), apply(">", prefill_ranks, ranks)),
            "the engine moves no KV cache from more tensor ranks than KV heads to fewer ranks: lower "
            "`serve.prefill.shard.tensor`, or raise `shard.tensor` to it",
        )


def of_slices(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Rule]:
    """Parts of a layer that the ranks cannot share out evenly."""
    if deployment.at(shard := f"{at}shard") is None:
        return
    tensor, expert = (term_at(deployment, f"{shard}.{way}") for way in ("tensor", "expert"))
    group = term_at(deployment, "quantization.weights.group")
    # Behind its all-to-all, SGLang fills the last places with redundant experts, as the figures do.
    needs_even = all_of(term_at(engine, "needs_even_experts"), none_of(has_all_to_all(deployment, at, chip, engine)))
    for layers in deployment.children("model.layers"):
        if experts := term_at(layers, "ffn.experts"):
            yield (
                all_of(needs_even, leaves_a_rest(experts, expert)),
                f"the engine gives every rank the same number of experts: make `{shard}.expert` a divisor of theirs",
            )
        elif (width := term_at(layers, "ffn.width")) and group != 1:
            # A checkpoint of a width that is no whole number of groups is padded, or has other groups.
            is_cut = apply("whole", apply("/", width, group)), leaves_a_rest(apply("/", width, tensor), group)
            yield (
                all_of(term_at(engine, "needs_whole_blocks"), *is_cut),
                "a chip's slice of a feed-forward matrix cuts through the weights' groups of scales, and the engine "
                f"stops while loading: lower `{shard}.tensor`",
            )
        if layers.at("attention.convolution") is not None and (groups := term_at(layers, "attention.groups")):
            yield (
                all_of(term_at(engine, "needs_whole_groups"), apply(">", groups, 1.0), leaves_a_rest(groups, tensor)),
                f"the engine does not repeat the groups of a recurrent layer: make `{shard}.tensor` a divisor of them",
            )
