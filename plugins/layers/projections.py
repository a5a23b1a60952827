"""The GEMMs into and out of attention or a recurrence."""

from infer.plugin import Attention, Batch, Number, Operation, Site, gemm


def projections(mixer: Attention, site: Site, batch: Batch, kernels: Number) -> Operation:
    """Every token passes through each matrix of the mixer that this chip holds."""
    matrices = (part for part in mixer.weights(site) if part.role == "attention")
    return gemm("attention projections", batch.tokens, matrices, kernels)
