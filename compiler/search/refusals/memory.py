"""Memory fractions that leave an engine too little room."""

import math
from collections.abc import Iterator

from infer.compiler.search.refusals.attention_ranks import gathers_tokens
from infer.compiler.search.refusals.conditions import Departure, Rule, all_of, prefills, term_at
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Term, apply


def of_chunk(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Departure]:
    """With its fraction stated, as an export does, SGLang checks no workspace until a step runs out of memory."""
    if not (reserve := term_at(engine, "least_chunk_reserve")) or not prefills(deployment, at):
        return
    field, fraction = f"{at or 'serve.'}chunk", _fraction(deployment, at)
    chunk, usual = term_at(deployment, field), term_at(engine, "shared_chunk") or term_at(engine, "chunk")
    # With an all-to-all, a chip sees only its own rank's chunk.
    gathered = apply("*", chunk, term_at(deployment, f"{at}shard.attention_data"))
    for is_seen, tokens in ((gathers_tokens(deployment, at, chip, engine), gathered), (True, chunk)):
        most = apply("-", 1.0, apply("/", apply("*", reserve, tokens), _capacity(chip)))
        to = f" to {math.floor(100 * most)}%" if isinstance(most, float) and most > 0.5 else ""
        yield Departure(
            all_of(is_seen, apply(">", tokens, usual), apply(">", term_at(deployment, fraction), most)),
            "the fraction leaves little room for a chunk this large, and the engine may run out of memory in a step: "
            f"lower `{field}`, or `{fraction}`{to}",
            field,
        )


def of_headroom(deployment: Node, at: str, chip: Node, engine: Node) -> Departure:
    """The CUDA context, NCCL and CUDA graphs take memory that no fraction gives to the KV cache."""
    field, least = _fraction(deployment, at), term_at(engine, "least_free")
    fraction = term_at(deployment, field)
    is_raised = apply(">", fraction, term_at(engine, field.rpartition(".")[2]))
    return Departure(
        all_of(is_raised, apply(">", least, apply("*", apply("-", 1.0, fraction), _capacity(chip)))),
        "the fraction leaves less than `engine.least_free`, so the engine may stop at start-up or hold less KV cache "
        f"than planned: lower `{field}`",
        field,
    )


def of_free_fraction(deployment: Node, at: str, engine: Node) -> Rule:
    """TensorRT-LLM checks that it is below 1 (executor/kvCacheConfig.cpp)."""
    fraction = _fraction(deployment, at)
    return (
        all_of(term_at(engine, "free_fraction"), apply(">=", term_at(deployment, fraction), 1.0)),
        f"the engine does not give all of the free memory to its KV cache: keep `{fraction}` below 100%",
    )


def _fraction(deployment: Node, at: str) -> str:
    """The path of the pool's fraction that is in force."""
    serve = at or "serve."
    return serve + ("memory_fraction" if deployment.at(f"{serve}engine_fraction") is None else "engine_fraction")


def _capacity(chip: Node) -> Term:
    return term_at(chip.children("memory")[0], "capacity")
