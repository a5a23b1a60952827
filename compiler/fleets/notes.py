"""What a reader must know of a fleet's figures, beyond what holds for its pools' deployments."""

from collections.abc import Iterator

from infer.compiler.fleets.blocks import same_sort
from infer.compiler.runtime.evaluated import chips_of
from infer.dsl.resolution.nodes import Node


def fleet_notes(fleet: Node) -> Iterator[str]:
    chips = [chip for pool in fleet.children("pool") for chip in chips_of(pool)]
    if len({chip.at("price") is None for chip in chips}) > 1:
        yield "A pool whose chip has no price is used only as a last resort."
    for name, pool in fleet.named("pool").items():
        committed = [basis for chip in chips_of(pool) if (basis := chip.at("price_basis")) in ("owned", "reserved")]
        if committed and pool.at("scaling") == "elastic":
            yield (
                f"The pool `{name}` is billed only for the periods that it runs, though {committed[0]} chips are paid "
                "for all day. Unless other work takes them meanwhile, set `scaling = fixed`."
            )
    for name, stock in fleet.named("stock").items():
        if not any(same_sort(chip, stock) for chip in chips):
            yield f"The stock `{name}` limits nothing: no pool has its chip."
    if fleet.at("power_limit") is not None and any(chip.at("ownership") is None for chip in chips):
        yield "Power counts only the chips' own, without hosts and cooling, where a chip has no `ownership`."
    classes = fleet.named("traffic")
    unsold = [name for name, traffic in classes.items() if traffic.at("tariff") is None]
    if 0 < len(unsold) < len(classes):
        yield f"The fleet's revenue and margin are null: `{unsold[0]}` has no `tariff`."
