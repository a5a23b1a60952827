"""Which measured runs a deployment is like, and which of its parts no run had."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from infer.compiler.intervals.setups import halves_of, has_field, is_among, listed, own_evidence, own_pools_of
from infer.compiler.ir.added_fields import declarer, is_outside
from infer.compiler.ir.model import Layer
from infer.compiler.old_fits import absorbed_by
from infer.compiler.serving.deployment import Policy, Technique
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import Block
from infer.dsl.terms import Apply, Input, Term, apply

REGIMES = ("disaggregated", "speculative", "static", "moe", "open_loop", "dense")
"""A deployment belongs to the first that describes it. Errors fall roughly in this order."""

# Judged half-widths, in the logarithm of a step time, of what has no runs. They add to measured ones in quadrature.
SIBLING_CHIP, SIBLING_TTFT = 0.07, 0.3
"""A chip of a measured family: about what left-out chips' errors exceed left-out models' by, in steps and in TTFT."""
_NEW_PAIRING = 0.12
"""An engine on a family of chips, or in a regime, where only other engines have runs."""
_NEW_PART = 0.2
"""A kind of layer or a technique: release 0.1 missed the ones that it had no runs of by 20 to 35%."""
_NEW_BATCH = _NEW_TTFT = 0.7
"""A factor of two: for batches where only lone users were measured, and for TTFT where only decoding was."""
_TYPICAL_ACCEPTANCE = 0.12
"""Published acceptance lengths of one draft length differ by about this much among models."""


class Gap(NamedTuple):
    what: str
    width: float
    ttft_width: float = 0.0
    """What it adds to TTFT's own doubt."""


_FULL_RATE = Gap("MoE all-to-alls between nodes at the network's full rate", _NEW_PART)
# An evidence's `kinds` lists these by their words, once a run has had them.
_DRAFTS_IN_A_PIPELINE = Gap("a pipeline with drafts", _NEW_PART)
_PIPELINE_OFF_PCIE = Gap("a pipeline on other chips than PCIe cards", _NEW_PAIRING)
_SLICED_EXPERTS = Gap("this engine's DP attention without expert parallelism", _NEW_PAIRING)


def regime_of(deployment: Node) -> str:
    policy = deployment.at("serve")
    holds = (
        len(list(own_pools_of(deployment))) > 1,
        _speculates(deployment),
        isinstance(policy, Node) and policy.kind is not None and policy.kind.kind == "static",
        has_field(deployment, "ffn.experts"),
        is_open(deployment),
        True,
    )
    return REGIMES[holds.index(True)]


def is_open(deployment: Node) -> bool:
    return deployment.at("workload.rate") is not None


def parts_of(deployment: Node) -> dict[str, type[Block] | None]:
    """Its kinds of layer, policy and technique, and the settings that take other paths through the formulas."""
    kinds = (block.kind for block in (*halves_of(deployment), *deployment.fields.values()) if isinstance(block, Node))
    parts: dict[str, type[Block] | None] = {
        kind.kind if kind.kind == kind.sort else f"{kind.sort} : {kind.kind}": kind
        for kind in kinds
        if kind is not None and issubclass(kind, Layer | Policy | Technique)
    }
    settings = {
        "workload.rate": is_open(deployment),
        "workload.images": deployment.at("workload.images") not in (None, 0),
        "shard.context": deployment.at("shard.context") != 1,
        "serve.prefill.shard.pipeline": deployment.at("serve.prefill.shard.pipeline") not in (None, 1),
        "place": any(deployment.at(f"place.{what}") is not None for what in ("weights", "kv_cache")),
    }
    settings |= {gap.what: applies is True for applies, gap in _rare_layouts(deployment)}
    return parts | dict.fromkeys(name for name, is_set in settings.items() if is_set)


def own_regime(deployment: Node, chip: Node, engine: Node) -> Node | None:
    """What a user's own runs showed of that pool's setup, in this deployment's regime."""
    evidence = own_evidence(deployment, chip, engine)
    found = evidence and evidence.at(f"regime.{regime_of(deployment)}")
    return found if isinstance(found, Node) else None


def gaps_of(deployment: Node) -> list[Gap]:
    """What neither the catalogue's runs cover, nor a user's."""
    gaps, measured, regime = [], _measured_parts(deployment), regime_of(deployment)
    for prefix, chip, engine in own_pools_of(deployment):
        if own_regime(deployment, chip, engine):
            continue
        family, datasheets = (listed(chip.at("evidence"), field) for field in ("chips", "datasheets"))
        if not (is_among(chip, datasheets) if datasheets else chip.label in family):
            changed = " at these speeds" * (chip.label in family)
            gaps.append(Gap(f"the chip `{chip.label}`{changed}", SIBLING_CHIP, SIBLING_TTFT))
        if {*family, chip.label}.isdisjoint(listed(engine.at("evidence"), "chips")):
            gaps.append(Gap(f"`{engine.label}` on `{chip.label}`", _NEW_PAIRING))
        if engine.at(f"evidence.regime.{regime}.runs") == 0:
            gaps.append(Gap(f"`{engine.label}` in the regime `{regime}`", _NEW_PAIRING))
        gaps += _beyond_its_runs(deployment, engine)
        if stale := stale_fit(chip, engine):
            gaps.append(Gap(f"today's formulas with the coefficients of `{stale.label}`", _NEW_PART, SIBLING_TTFT))
        if dispatches_between_nodes(deployment, prefix) and engine.at("network_dispatch_factor") == 1:
            gaps.append(_FULL_RATE)
    layouts = {gap.what: gap for _, gap in _rare_layouts(deployment)}
    for name, kind in parts_of(deployment).items():
        if name not in measured and not (kind and _is_measured(kind)):
            gaps.append(layouts.get(name, Gap(f"`{name}`", _NEW_PART)))
    return list(dict.fromkeys(gaps))


def _measured_parts(deployment: Node) -> set[str]:
    return {
        name
        for _, chip, engine in own_pools_of(deployment)
        for evidence in (engine.at("evidence"), own_evidence(deployment, chip, engine))
        for name in listed(evidence, "kinds")
    }


def _rare_layouts(deployment: Node) -> Iterator[tuple[Term, Gap]]:
    """Layouts that runs may lack though they have each of their parts, and the condition for each."""
    sliced: list[Term] = []
    for prefix, chip, engine in own_pools_of(deployment):
        # A prefill pool's pipeline is a part of its own. Engines without regimes were measured as their hosts lay out.
        if not prefix and engine.children("evidence.regime"):
            has_stages = _exceeds(deployment, "shard.pipeline", 1.0)
            drafts = _exceeds(deployment, "speculative.lookahead", 0.0)
            yield _both(has_stages, drafts), _DRAFTS_IN_A_PIPELINE
            is_pcie = all(link.at("topology") == "pcie" for link in chip.children("link")[:1])
            yield _both(has_stages, not is_pcie), _PIPELINE_OFF_PCIE
        if engine.at("gathers_tokens") is True and has_field(deployment, "ffn.experts"):
            ranks, parts = (_exceeds(deployment, f"{prefix}shard.{way}", 1.0) for way in ("attention_data", "expert"))
            sliced.append(_both(ranks, apply("not", parts)))
    yield _either(sliced), _SLICED_EXPERTS


def _exceeds(deployment: Node, path: str, least: float) -> Term:
    stated = deployment.at(path)
    return isinstance(stated, float | Input | Apply) and apply(">", stated, least)


def _both(one: Term, other: Term) -> Term:
    return one is not False and other is not False and apply("and", one, other)


def _either(conditions: list[Term]) -> Term:
    """A plain truth wherever what is varied cannot change it."""
    varied = [each for each in conditions if not isinstance(each, bool)]
    if any(each is True for each in conditions):
        return True
    return bool(varied) and functools.reduce(functools.partial(apply, "or"), varied)


def _beyond_its_runs(deployment: Node, engine: Node) -> Iterator[Gap]:
    """An engine may have been measured for one user's decoding alone."""
    if engine.at("evidence.ttft_p90") is None and not engine.children("evidence.regime"):
        yield Gap(f"the TTFT of `{engine.label}`", 0.0, _NEW_TTFT)
    if isinstance(largest := engine.at("evidence.largest_batch"), float):
        caps = (deployment.at(path) for path in ("serve.batch", "workload.concurrency"))
        if not any(isinstance(cap, float) and 0 < cap <= largest for cap in caps):
            yield Gap(f"`{engine.label}` at a batch above {largest:.0f}", _NEW_BATCH)


def stale_fit(chip: Node, engine: Node) -> Node | None:
    """The engine if release 0.1 calibrated it, or else the chip if it did that.

    Today a user's runs go into setups, and not into an engine's evidence. A copy without the file's first line is known
    by the terms that it did not inherit.
    """
    evidence = engine.at("evidence")
    runs = evidence.spans.get("runs") if isinstance(evidence, Node) else None
    if runs and runs.source.text.startswith("# Written by `infer calibrate` from"):
        return engine
    blocks = {"engine": engine, "chip": chip}.items()
    return next((block for sort, block in blocks if block.unset.keys() & absorbed_by(sort, block.spans)), None)


def acceptance_doubt(deployment: Node) -> float:
    """Zero unless it speculates at a typical acceptance, for want of a stated one."""
    fields = getattr(deployment.at("speculative"), "fields", {})
    unstated = all(fields.get(name, 0) is None for name in ("acceptance", "accepted_length"))
    return _TYPICAL_ACCEPTANCE * (unstated and _speculates(deployment))


def slow_dispatches(deployment: Node) -> dict[str, float]:
    """By the prefix of a pool, a `network_dispatch_factor` above 1 that no runs of the user's own stand behind.

    The catalogue's rests on one cluster, and DeepEP's published timings are those of a factor of 1.
    """
    return {
        prefix: factor
        for prefix, chip, engine in own_pools_of(deployment)
        if (factor := engine.number("network_dispatch_factor")) > 1 and not own_regime(deployment, chip, engine)
    }


def dispatches_between_nodes(deployment: Node, prefix: str) -> bool:
    """Whether that pool's MoE all-to-all leaves the chip's first link. A layout that is varied may not."""
    return _leaves_the_node(deployment, prefix) is True


def varied_gaps(deployment: Node) -> list[tuple[Term, Gap]]:
    """The gaps that only some points of a varied layout have, and the condition for each. `gaps_of` lacks them."""
    leaves = [
        _leaves_the_node(deployment, prefix)
        for prefix, chip, engine in own_pools_of(deployment)
        if engine.at("network_dispatch_factor") == 1 and not own_regime(deployment, chip, engine)
    ]
    found = [(_either(leaves), _FULL_RATE), *_rare_layouts(deployment)]
    varied = [(applies, gap) for applies, gap in found if not isinstance(applies, bool)]
    return [(applies, gap) for applies, gap in varied if gap.what not in _measured_parts(deployment)]


def _leaves_the_node(deployment: Node, prefix: str) -> Term:
    first = deployment.children(f"{prefix}chip.link")[:1]
    if not (first and has_field(deployment, "ffn.experts")):
        return False
    stated = (*(deployment.at(f"{prefix}shard.{name}") for name in ("tensor", "attention_data")), first[0].at("span"))
    tensor, ranks, span = (each if isinstance(each, float | Input | Apply) else math.nan for each in stated)
    return apply("and", apply(">", ranks, 1.0), apply(">", apply("*", tensor, ranks), span))


def _is_measured(kind: type[Block]) -> bool:
    """A plugin's subclass has formulas of its own, so it does not inherit the runs of a built-in kind."""
    return kind.is_measured and is_outside(kind) == is_outside(declarer(kind, "is_measured"))


def _speculates(deployment: Node) -> bool:
    return deployment.at("speculative") is not None and deployment.at("speculative.lookahead") != 0
