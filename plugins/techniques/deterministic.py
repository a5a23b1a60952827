"""Batch-invariant kernels: a request gets the same tokens, whatever shares its batch."""

import attrs

from infer.plugin import Collective, Deployment, Number, Operation, Pool, Technique, jnp, kind, quantity, text


@kind("deterministic")
class Deterministic(Technique):
    """Batch-invariant kernels, which keep one order of summation and so cannot split their work to suit the batch."""

    sort = "deterministic"
    stage = "graph"
    matmul_slowdown: Number = quantity(
        "", "The extra time of GEMMs and norms, as a share of their time.", default="25 %", positive=True
    )
    attention_slowdown: Number = quantity(
        "", "The extra time of attention, as a share of its time.", default="40 %", positive=True
    )
    source: str | None = text(
        "Where the figures come from.",
        default="Matmuls lose about 20% of their rate (Thinking Machines, 'Defeating Nondeterminism in LLM Inference', "
        "2025-09). Attention is set so that whole runs take 34% longer (LMSYS, 'Towards Deterministic Inference in "
        "SGLang', 2025-09-22)",
    )
    caveat: str | None = text(
        "A warning that is printed with every result.",
        default="The default slowdowns are those of September 2025, for a dense model on one GPU, where runs took 24% "
        "to 62% longer. No run stands behind the cost of its all-reduces.",
    )

    def lower(self, pool: Pool, deployment: Deployment) -> Pool:
        def slowed(work: Operation | Collective) -> Operation | Collective:
            if isinstance(work, Collective):
                # A ring's order of summation follows the message's size. So each of n chips reads all the others'
                # buffers: n - 1 of them, where a ring moves 2 (n - 1) / n.
                factor = jnp.maximum(work.group / 2, 1.0) if work.pattern == "all_reduce" else 1.0
                return attrs.evolve(work, bytes=work.bytes * factor)
            slowdown = self.attention_slowdown if work.category == "attention" else self.matmul_slowdown
            return attrs.evolve(work, repeats=work.repeats * (1 + slowdown))

        return pool.rewritten(slowed)
