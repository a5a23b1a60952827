"""An engine's rules for prefix caching."""

from infer.compiler.ir.numbers import Number
from infer.dsl.fields import flag
from infer.dsl.schema import Block, kind


@kind()
class CachingRules(Block):
    """Read from an engine's source, and never fitted. The defaults switch every rule off."""

    state_sized_blocks: Number = flag(
        "With recurrent layers, a KV cache block takes as many bytes as one layer's state, and hits are whole blocks."
    )
    forgets_reply_windows: Number = flag(
        "A sliding window is cached only at the end of a prompt, so the next turn computes the reply again."
    )
    exclusive_tiers: Number = flag(
        "A prefix moves to a slower tier as it is evicted, so their capacities add up. Otherwise it is written through."
    )
    deduplicates_tiers: Number = flag(
        "Where all tensor ranks hold the same KV cache, as with MLA, those of a host share one copy in a slower tier."
    )
    routes_only_to_replicas: Number = flag(
        "Its own router cannot send a request to the DP attention rank that holds its prefix. Dynamo's can."
    )
