"""A warning where the figures depend on holding prefills for other DP attention ranks, which is only an option."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from infer.compiler.runtime.evaluated import Evaluated, evaluate_all

_SLOWER, _SOONER = 1.25, 0.5
"""The factors on `tpot` and on `ttft` without a hold from which it is worth a note."""


def hold_notes(results: Sequence[Evaluated]) -> Iterator[str]:
    """Of the point where the hold matters most."""
    if not (held := [result for result in results if _may_hold(result)]):
        return
    unheld = evaluate_all(
        [attrs.evolve(each.points, node=each.points.node.replaced({"engine.rank_alignment": 0.0})) for each in held]
    )
    pairs = list(zip(held, unheld, strict=True))
    tpot, ttft = (
        np.concatenate([other.raw(name)[own.fits] / own.raw(name)[own.fits] for own, other in pairs])
        for name in ("tpot", "ttft")
    )
    keeps_up = np.concatenate([other.fits[own.fits] for own, other in pairs])
    effect = np.where(keeps_up, np.maximum(tpot / _SLOWER, _SOONER / ttft), np.inf)
    if effect[at := effect.argmax()] > 1:
        outcome = f"`tpot` is {tpot[at]:.2f} and `ttft` {ttft[at]:.2f} times as long"
        yield (
            "holds each prefill until other attention ranks have one. SGLang and TensorRT-LLM do so only with an "
            f"option, which an export turns on. Without a hold {outcome if keeps_up[at] else 'it is overloaded'}: for "
            "such a server, set `engine.rank_alignment = 0`."
        )


def _may_hold(result: Evaluated) -> bool:
    node = result.points.node
    is_off = node.number("engine.rank_alignment") == 0 or node.number("shard.attention_data") == 1
    has_figures = "tpot" in result.outputs.metrics and bool(result.fits.any())
    return has_figures and not is_off and node.at("serve.prefill") is None
