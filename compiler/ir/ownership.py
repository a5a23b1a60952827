"""What it costs to own a chip. The formulas are defaults in the language, so sweeps and gradients go through them."""

from infer.compiler.ir.numbers import Number
from infer.dsl.fields import quantity, share
from infer.dsl.schema import Block, kind

# An annuity: purchase * i / (1 - (1 + i)^-years) a year. At no interest that is 0 / 0, so i stays just above 0.
_RATE = "max(interest, 2 ^ -30)"
_REPAYMENT = f"purchase / 1 year * {_RATE} / (1 - (1 + {_RATE}) ^ -(lifetime / 1 year))"


@kind("ownership")
class Ownership(Block):
    """Buying a chip and running it (TCO). It derives the chip's `price`."""

    sort = "ownership"
    is_descriptive = True
    purchase: Number = quantity("USD", "One chip, with its share of the host, the network and the rack.")
    interest: Number = share("The cost of capital, for a year.", default=0)
    host_power: Number = quantity("W", "One chip's share of what its host and the network draw.", default=0)
    pue: Number = quantity("", "Power usage effectiveness: the site's power over the servers'.", default=1, minimum=1)
    electricity: Number = quantity("USD/J", "The price of energy at the wall, as in `0.09 USD/kWh`.", default=0)
    hosting: Number = quantity("USD/J", "Colocation, by the servers' power, as in `150 USD/kW/month`.", default=0)
    repayment: Number = quantity(
        "USD/h", "Equal yearly payments that repay `purchase` with interest over the `lifetime`.", default=_REPAYMENT
    )
    wall_power: Number = quantity(
        "W", "What one chip takes of the site's supply, at its rated power.", default="(power + host_power) * pue"
    )
    total: Number = quantity(
        "USD/h",
        "Repayment, electricity and hosting for one chip.",
        default="repayment + (electricity + hosting / pue) * wall_power",
    )
