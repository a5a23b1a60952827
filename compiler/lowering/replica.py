"""One replica with its memory laid out, and the time that a step takes on it."""

from collections.abc import Iterator

import attrs

from infer.compiler.ir.ideal import unless_ideal
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.model import Batch
from infer.compiler.ir.numbers import Number
from infer.compiler.ir.operations import Time
from infer.compiler.lowering import loading
from infer.compiler.lowering.memory import Memory
from infer.compiler.lowering.pool import Pool, Step
from infer.compiler.lowering.pricing import Cost, Pricer
from infer.compiler.lowering.stacking import stacked, unstacked, vectorized
from infer.compiler.lowering.table import Table


@attrs.frozen
class Replica:
    pool: Pool
    memory: Memory
    chunk: Number
    """The token budget of an attention rank's step (`max_num_batched_tokens`)."""
    spare_state: Number = 0.0
    """Bytes that the engine keeps for each running sequence besides its KV cache and its live recurrent state."""

    @classmethod
    def holding(
        cls,
        pool: Pool,
        sequences: Number,
        length: Number,
        chunk: Number,
        fraction: Number,
        claimed: Number | None = None,
        *,
        cap: Number = 0.0,
        engine_fraction: Number = 0.0,
        caches_prefixes: Number = 0.0,
    ) -> "Replica":
        """A replica that is set up for this many sequences of that length.

        Weights spill to make room for the `claimed` ones, by default all. The workspace is for `cap` sequences, if
        those are more. An `engine_fraction` above zero takes the place of `fraction`.
        """
        on_a_rank = jnp.maximum(sequences / pool.shard.attention_data, 1.0)
        sampled = jnp.maximum(on_a_rank, cap / pool.shard.attention_data) / pool.shard.pipeline
        workspace = sum((each.workspace for each in pool.reservations), loading.workspace_bytes(pool, chunk, sampled))
        first = (sequences if claimed is None else claimed) / pool.shard.attention_data
        spare = loading.spare_state_bytes(pool, length, caches_prefixes)
        size = pool.cache_bytes(length) + spare
        workspace += loading.dispatch_bytes(pool, sampled, size)
        claim = pool.decoder.site.rounding.up(first) * size
        memory = Memory.filled(pool, fraction, workspace, claim, on_a_rank * size, engine_fraction)
        return cls(pool, memory.setting_aside(loading.window_chunk_bytes(pool, length, chunk)), chunk, spare)

    def sequence_bytes(self, length: Number) -> Number:
        """The room that one running sequence takes on the fullest chip."""
        return self.pool.cache_bytes(length) + self.spare_state

    def room_for(self, length: Number) -> Number:
        """How many sequences of that length the KV cache holds, as a fraction."""
        return self.pool.shard.attention_data * self.memory.cache_room / jnp.maximum(self.sequence_bytes(length), 1.0)

    def used_bytes(self, sequences: Number, length: Number) -> Number:
        return self.memory.weight_bytes + self.memory.workspace + self.cache_bytes(sequences, length)

    def cache_bytes(self, sequences: Number, length: Number) -> Number:
        """The KV cache of these sequences, on the attention rank that has the most of them."""
        on_a_rank = self.pool.decoder.site.rounding.up(sequences / self.pool.shard.attention_data)
        return on_a_rank * self.sequence_bytes(length)

    def micro_batches(self, sequences: Number) -> Number:
        """All sequences over those of the largest micro-batch, which sets the pace: m / (1 + imbalance (m - 1)).

        Stages work on m micro-batches at once, as far as there are sequences for them. A scheduler takes every
        sequence that is not in flight, so those that share a micro-batch stay together, and nothing evens them out.
        Where prefills go first, each micro-batch has a running batch of its own, and the policies take those as even.
        """
        engine, shard = self.pool.engine, self.pool.shard
        count = jnp.clip(sequences / shard.attention_data, 1.0, shard.pipeline)
        return count / (1 + engine.mixes_prefill * engine.micro_batch_imbalance * (count - 1))

    def limits(self) -> Iterator[Limit]:
        yield from self.pool.limits()
        yield from loading.start_up_limits(self.pool)
        yield from self.memory.limits()

    def limits_for(self, length: Number) -> Iterator[Limit]:
        """Its `limits`, and room for one request of that length."""
        yield from self.limits()
        message = (
            "one request of {length:tok} needs {need:B} of KV cache on a chip, and the weights leave {have:B}; "
            "shard over more chips, quantize or shorten it"
        )
        yield Limit.at_most(self.pool.cache_bytes(length), self.memory.cache_room, message, length=length)

    def time(self, step: Step) -> Time:
        """The prompt tokens of `step` are those of one micro-batch, and its sequences those of all."""
        return self.cost(step).time

    def cost(self, step: Step) -> Cost:
        whole = Pricer(self.pool, self.memory).total(self._table(step))
        exposed = self._exposed_network(whole)
        off_chip = (cost for _, cost in self._off_chip(step, whole, exposed))
        return self._slowed(sum(off_chip, _with_network(whole, exposed)))

    def costs(self, *steps: Step) -> list[Cost]:
        """As `cost` for each, but traced once."""
        stack = stacked([Step(**{name: 1.0 * value for name, value in attrs.asdict(step).items()}) for step in steps])
        return unstacked(vectorized(self.cost, stack), len(steps))

    def parts(self, step: Step) -> list[tuple[str, Cost]]:
        """A step's cost by operation. Names repeat."""
        parts = [(name, Pricer(self.pool, self.memory).cost(row)) for name, row in self._table(step).named_rows]
        whole = sum((cost for _, cost in parts), Cost())
        exposed = self._exposed_network(whole)
        parts = [(name, _with_network(cost, exposed)) for name, cost in parts] + self._off_chip(step, whole, exposed)
        return [(name, self._slowed(cost)) for name, cost in parts]

    def _slowed(self, cost: Cost) -> Cost:
        return attrs.evolve(cost, time=cost.time * self.pool.engine.slowdown)

    def _table(self, step: Step) -> Table:
        decoder, compute, batch = self.pool.decoder, self.pool.chip.compute, self._batch(step)
        # Once micro-batches fill the pipeline, every stage goes at the pace of the longest.
        pace = jnp.maximum(self.micro_batches(step.sequences) * decoder.stage_layers / decoder.model.depth, 1.0)
        table = Table().including(decoder.layer_work(batch), decoder, compute, pace=pace)
        table = table.including(decoder.end_work(batch), decoder, compute)
        for companion in self.pool.companions:
            own, model = companion.batch(batch), companion.decoder
            pieces = (*model.layer_work(own), *model.end_work(own))
            table = table.including(pieces, model, compute, companion.passes, name=companion.name)
        return table

    def _exposed_network(self, whole: Cost) -> Number:
        """The share of communication that the step waits for: 1 - overlap * min(1, kernel time / network time).

        With two-batch overlap, one half of the batch communicates while the other computes.
        """
        busy = whole.time.memory + whole.time.compute
        return 1 - self.pool.engine.overlap * busy / jnp.maximum(whole.time.network, busy)

    def _off_chip(self, step: Step, whole: Cost, exposed: Number) -> list[tuple[str, Cost]]:
        """What the host adds. It works beside the chip, so that the two take (chip^4 + host^4)^(1/4) together.

        That is the slower one's time, with the corner rounded for the jitter of both. Steps with a prefill run
        outside CUDA graphs, so the host launches each of their kernels.
        """
        engine, shard = self.pool.engine, self.pool.shard
        on_chip = _with_network(whole, exposed).time.total
        launches = jnp.minimum(step.prefill, 1.0) * whole.kernels * engine.launch_time
        on_a_rank = step.sequences / shard.attention_data
        host = launches + engine.stream_time * on_a_rank
        waiting = on_chip * (jnp.sqrt(jnp.sqrt(1 + (host / on_chip) ** 4)) - 1)
        scheduling = engine.step_time + engine.sequence_time * on_a_rank / self.micro_batches(step.sequences)
        scheduling += (
            engine.rank_sync_time * jnp.minimum(shard.attention_data - 1, 1.0) * jnp.minimum(step.prefill, 1.0)
        )
        parts = [("waiting for the host", Time(overhead=waiting)), ("engine", Time(overhead=scheduling))]
        if not isinstance(self.pool.queries, float) or self.pool.queries > 1:
            parts.append(("verifying drafts", Time(overhead=self._verifying(step, on_chip))))
        for name, delay in self.pool.delays:
            time = delay(step)
            fixed = Time(network=time.network, overhead=time.overhead) * unless_ideal(engine, 1.0)
            parts.append((name, Time(time.memory, time.compute) + fixed))
        return [(name, Cost(time)) for name, time in parts]

    def _verifying(self, step: Step, on_chip: Number) -> Number:
        """k (draft_time + verify_share * the decodes' part of the step), for k draft tokens."""
        engine, batch = self.pool.engine, self._batch(step)
        decoded = batch.sequences * batch.queries / jnp.maximum(batch.tokens, 1e-9)
        return (self.pool.queries - 1) * (engine.draft_time + engine.verify_share * decoded * on_chip)

    def _batch(self, step: Step) -> Batch:
        ranks = self.pool.shard.attention_data
        sequences = step.sequences / self.micro_batches(step.sequences)
        prefilling = jnp.clip(step.prompts, 1.0, ranks)
        return Batch(
            sequences=jnp.maximum(sequences / ranks, jnp.minimum(sequences, 1.0)),
            queries=self.pool.queries,
            context=step.context,
            prefill=step.prefill / prefilling,
            prompts=step.prompts / prefilling,
            prefill_start=step.start,
            prefill_end=step.end,
            all_sequences=sequences,
            all_prefill=step.prefill,
        )


def _with_network(cost: Cost, share: Number) -> Cost:
    return attrs.evolve(cost, time=attrs.evolve(cost.time, network=cost.time.network * share))
