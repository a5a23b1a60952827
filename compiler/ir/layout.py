"""How a model is spread over chips and over their memory."""

from collections.abc import Iterator

from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
from infer.dsl.fields import count, members
from infer.dsl.schema import Block, kind


@kind("shard")
class Shard(Block):
    """The layout. It takes tensor * attention_data * pipeline * replicas chips."""

    sort = "shard"
    tensor: Number = count("Tensor parallelism (TP): chips that split each matrix.", default=1)
    attention_data: Number = count(
        "DP attention: ranks with their own sequences and KV cache, which share the MoE experts.", default=1
    )
    pipeline: Number = count("Pipeline parallelism (PP): stages of layers, which may be uneven.", default=1)
    replicas: Number = count("Data parallelism (DP): independent copies.", default=1)
    expert: Number = count(
        "Expert parallelism (EP): ranks that each hold some experts. It divides tensor * attention_data.", default=1
    )
    context: Number = count(
        "Decode context parallelism: ranks that split the KV cache along the sequence. It divides `tensor`.", default=1
    )

    @property
    def stage_chips(self) -> Number:
        return self.tensor * self.attention_data

    @property
    def replica_chips(self) -> Number:
        return self.stage_chips * self.pipeline

    def limits(self) -> Iterator[Limit]:
        yield Limit.divides(
            self.expert,
            self.stage_chips,
            "shard.expert = {part} does not divide tensor * attention_data = {whole}; choose a divisor",
        )
        yield Limit.divides(
            self.context, self.tensor, "shard.context = {part} does not divide shard.tensor = {whole}; choose a divisor"
        )


@kind("place")
class Place(Block):
    """Which memory tiers hold what. A list is filled in order; the default is the chip's first tier."""

    sort = "place"
    weights: tuple[int, ...] | None = members(
        "chip.memory", "The weights. They spill only after the batch's KV cache has its room."
    )
    kv_cache: tuple[int, ...] | None = members("chip.memory", "The KV cache, and the state of recurrent layers.")
