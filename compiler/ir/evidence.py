"""What stands behind a chip's or an engine's coefficients. `infer calibrate` writes it."""

from typing import Any

from infer.compiler.ir.numbers import Number
from infer.dsl.fields import count, group, quantity, text
from infer.dsl.schema import Block, kind


def _low(what: str) -> Any:
    doc = f"The 10th percentile of measured over predicted {what}."
    return quantity("", doc, optional=True, positive=True, maximum=1.0)


def _high(what: str) -> Any:
    return quantity("", f"The 90th percentile of measured over predicted {what}.", optional=True, minimum=1.0)


@kind("regime")
class Regime(Block):
    """How far left-out runs of one sort of deployment lay from their predictions, on either side."""

    sort = "regime"
    is_descriptive = True
    runs: Number = count("Measured runs in this regime. With none, the figures are other engines'.", minimum=0)
    step_low: Number | None = _low("step times")
    step_high: Number | None = _high("step times")
    throughput_low: Number | None = _low("throughput, beyond what step times explain")
    throughput_high: Number | None = _high("throughput, beyond what step times explain")
    offered_low: Number | None = _low("throughput under an open load")
    offered_high: Number | None = _high("throughput under an open load")
    ttft_low: Number | None = _low("TTFT, beyond what step times explain")
    ttft_high: Number | None = _high("TTFT, beyond what step times explain")
    ttft_p99_low: Number | None = _low("p99 TTFT, beyond what step times explain")
    ttft_p99_high: Number | None = _high("p99 TTFT, beyond what step times explain")
    tpot_p99_low: Number | None = _low("p99 TPOT, beyond what step times explain")
    tpot_p99_high: Number | None = _high("p99 TPOT, beyond what step times explain")
    drawn_energy_low: Number | None = _low("energy, beyond what step times explain")
    drawn_energy_high: Number | None = _high("energy, beyond what step times explain")


@kind("evidence")
class Evidence(Block):
    """The runs that coefficients were fitted to, and the errors on those that were left out of the fit in turn."""

    sort = "evidence"
    is_descriptive = True
    runs: Number = count("Measured runs.")
    chips: str | None = text("The chips that they ran on, separated by commas.")
    left_out: str | None = text("What was left out in turn.")
    tpot: Number | None = quantity("", "The median error in TPOT.", optional=True)
    throughput: Number | None = quantity("", "The median error in throughput.", optional=True)
    ttft: Number | None = quantity("", "The median error in TTFT.", optional=True)
    tpot_p90: Number | None = quantity("", "The error in TPOT that one run in ten exceeded.", optional=True)
    throughput_p90: Number | None = quantity("", "The error in throughput that one run in ten exceeded.", optional=True)
    ttft_p90: Number | None = quantity("", "The error in TTFT that one run in ten exceeded.", optional=True)
    largest_batch: Number | None = count("The largest batch of any run, where that is small.", optional=True)
    datasheets: str | None = text("Those chips' peaks and bandwidths, by which a renamed or repriced copy is known.")
    kinds: str | None = text("The kinds of layer, policy and technique that the fit's runs had, separated by commas.")
    step_widening: Number | None = quantity(
        "", "A chip's errors in step times, over those of its engines on all chips.", optional=True, positive=True
    )
    ttft_widening: Number | None = quantity(
        "", "A chip's errors in TTFT, over those of its engines on all chips.", optional=True, positive=True
    )
    regime: tuple[Regime, ...] = group("regime", "What an engine's intervals rest on, by regime.", optional=True)
    setup: tuple[Block, ...] = group("setup", "A user's own runs on a chip, by engine and model.", optional=True)
