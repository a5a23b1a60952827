"""How the decode steps of a request vary under speculative decoding."""

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.pool import Pool
from infer.compiler.serving.workload import Lengths, Workload

_BETWEEN_REQUESTS = 0.2
"""Some requests are easier to draft for than others. This puts `tpot_p99` at about 1.3 times `tpot` for three MTP
drafts, as InferenceX measured on DeepSeek-R1's decode pools."""


def step_variance(tokens: Number, gain: Number, queries: Number) -> Number:
    """The relative variance of the steps for T tokens, where each step keeps 1 to q tokens, and g on average.

        (g - 1) (q - g) / g² * (g / (T sqrt(q - 1)) + b²)

    The first term is the renewal theorem's, for a gain that varies more than where tokens are accepted independently
    and less than where drafts are accepted whole. b is the deviation between requests.
    """
    widest = (gain - 1) * (queries - gain) * (queries > gain) / gain**2
    variance: Number = widest * (gain / (tokens * (queries - 1 + 1e-12) ** 0.5) + _BETWEEN_REQUESTS**2)
    return variance


def reply_steps(pool: Pool, workload: Workload) -> Lengths:
    """How the decode steps of replies vary: with their lengths, and with how many of their drafts are accepted."""
    outputs, from_drafts = workload.outputs, step_variance(workload.output, pool.gain, pool.queries)
    return Lengths(outputs.spread, jnp.sqrt(outputs.sigma**2 + from_drafts + 1e-24))
