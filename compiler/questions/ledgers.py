"""The memory of a deployment's pools, as exporters need it."""

from infer.compiler.exporting import Ledger
from infer.compiler.runtime.evaluated import Points, evaluate_all


def ledgers(point: Points) -> tuple[Ledger, ...]:
    (found,) = evaluate_all([point])
    names = found.outputs.ledger
    pools = found.rows[found.outputs.ledgers, 0].reshape(-1, len(names))
    return tuple(Ledger(**dict(zip(names, figures, strict=True))) for figures in pools.tolist())
