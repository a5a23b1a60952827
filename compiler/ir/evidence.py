"""What stands behind a chip's or an engine's coefficients. `infer calibrate` writes it."""

from infer.compiler.ir.numbers import Number
from infer.dsl.schema import Block, count, kind, quantity, text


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
