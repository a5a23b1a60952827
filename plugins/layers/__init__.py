"""Kinds of attention, recurrence, feed-forward block and vision tower."""

from infer.plugin import Block, hook
from infer.plugins.layers.compressed import Compressed
from infer.plugins.layers.dense import Gated, Plain
from infer.plugins.layers.experts import MixtureOfExperts
from infer.plugins.layers.grouped import GroupedQuery, SparseGroupedQuery
from infer.plugins.layers.latent import Latent, SparseLatent
from infer.plugins.layers.recurrent import GatedDelta, Mamba2
from infer.plugins.layers.vision import NativeResolution, Tiled


@hook
def infer_kinds() -> list[type[Block]]:
    attention = [GroupedQuery, SparseGroupedQuery, Latent, SparseLatent, Compressed]
    return [*attention, Mamba2, GatedDelta, Gated, Plain, MixtureOfExperts, NativeResolution, Tiled]
