"""The memory of a deployment's pools, as exporters need it."""

import functools

import attrs

from infer.compiler.exporting import Ledger
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.replica import Replica
from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import deployment_of
from infer.compiler.runtime.structure import Structure

_NAMES = tuple(attrs.fields_dict(Ledger))


def ledgers(point: Points) -> tuple[Ledger, ...]:
    pools = _program(point.structure)(point.numbers())[:, 0].reshape(-1, len(_NAMES))
    return tuple(Ledger(**dict(zip(_NAMES, figures, strict=True))) for figures in pools.tolist())


@functools.cache
def _program(structure: Structure) -> Program:
    def pool_memory(numbers: list[Number]) -> tuple[list[Number], None]:
        deployment = deployment_of(structure, numbers)
        service, workload = deployment.outcome().service, deployment.workload
        pools = [_figures(service.replica, service.step.context)]
        pools += [_figures(service.prefiller, workload.input)] if service.prefiller else []
        return [figures[name] for figures in pools for name in _NAMES], None

    return Program.of(structure, pool_memory, [structure.size])


def _figures(replica: Replica, length: Number) -> dict[str, Number]:
    pool, memory = replica.pool, replica.memory
    return {
        "capacity": pool.chip.memory[0].capacity,
        "usable": memory.usable,
        "weights": memory.weight_bytes,
        "workspace": memory.workspace,
        "state": pool.cache_bytes(0.0),
        "length": length,
        "sequences": replica.room_for(length) / pool.shard.attention_data,
    }
