"""The batch under open arrivals, where prompts are held only while every rank decodes. docs/queueing.md derives it."""

from infer.plugin import Number, jnp, solve
from infer.plugins.policies.continuous.alignment import Alignment
from infer.plugins.policies.continuous.open_steps import Steps, Stream
from infer.plugins.policies.queueing.queues import root

_SOFTNESS = 0.3
"""A group that is full on average at the end of the last prefill still pauses at times, by this weight. Tuned."""
_ROUNDS = 3
"""More rounds gain nothing against the simulator."""


def with_its_holds(stream: Stream, steps: Steps, batch: Number) -> Number:
    """The factor on the `batch` that the `steps` give, and on its ITL, once the holds are those of that batch.

    A larger batch holds prompts for more ranks, which shortens the ITL and so shrinks the batch. Newton's method would
    swing between a replica with holds and one without.
    """
    mix, pool, priced = steps.mix, stream.pool, steps.decode.batch
    run = mix.chunks + mix.held_steps
    gathered, beside = mix.arrivals * run, mix.rate * steps.decode.time * steps.advancing * run

    def itl(sequences: Number) -> Number:
        """In decode steps. A group's prefill takes the same time on few ranks as on many."""
        wanted = Alignment.of_arrivals(pool, sequences).awaited * (pool.shard.attention_data - 1)
        lacking = 1 + wanted / root(1 + (wanted / (mix.hold.expected + gathered)) ** 2) - gathered
        pause = (lacking + root(lacking**2 + _SOFTNESS * gathered)) / 2
        return (gathered + pause) / (pause + beside)

    before, step = itl(priced), jnp.log(priced / batch)
    ends = jnp.minimum(step, 0.0) - 1e-3, jnp.maximum(step, 0.0) + 1e-3
    found = solve(lambda change: change - jnp.log(itl(batch * jnp.exp(change)) / before), *ends, rounds=_ROUNDS)
    return jnp.where(pool.engine.holds_beside_decodes > 0, jnp.exp(found), 1.0)
