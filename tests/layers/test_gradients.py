"""Every kind stays differentiable where its optional parts are absent and its batch is empty."""

import attrs
import jax
import numpy as np
import pytest

from infer.plugin import Batch
from infer.plugins.layers import infer_kinds

SIZES = {"heads": 8, "head_dim": 64, "width": 256, "experts": 8, "active": 8, "kv_rank": 64, "state_dim": 16}
SIZES |= {"top_k": 64, "index_heads": 1, "index_dim": 16, "query_rank": 32, "output_groups": 2, "output_rank": 16}


@pytest.mark.parametrize("kind", [kind for kind in infer_kinds() if kind.sort != "vision"], ids=lambda kind: kind.kind)
def test_finite_gradients(place, kind):
    names = attrs.fields_dict(kind)
    placed = place(kind, {name: size for name, size in (SIZES | {"window": 32}).items() if name in names}, ideal=False)

    def total(fields, shard, batch):
        site = attrs.evolve(placed.site, shard=attrs.evolve(placed.site.shard, **shard))
        work = kind(**fields).operations(site, Batch(**batch))
        return sum(value for piece in work for value in attrs.astuple(piece) if not isinstance(value, str | tuple))

    slopes = jax.value_and_grad(total, argnums=(0, 1, 2))
    for size in (0.0, 100_000.0):
        batch = dict.fromkeys(attrs.fields_dict(Batch), size) | {"queries": 1.0}
        found = slopes(attrs.asdict(placed.layer), attrs.asdict(placed.site.shard), batch)
        assert np.isfinite(jax.tree.leaves(found)).all(), size
