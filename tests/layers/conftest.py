"""Layers are asked directly here, so nothing is compiled and every figure can be worked out by hand."""

import pytest

from infer.compiler.ir.numbers import Rounding
from infer.dsl.schema import fields_of
from infer.plugin import Batch, Engine, Shard, Site


def build(kind, **values):
    """A block with its plain defaults: numbers, flags and copies of other fields."""
    for name, field in fields_of(kind).items():
        known = {"true": 1, "false": 0, None: getattr(field, "unset", None), **values}
        values.setdefault(name, known.get(field.default, field.default))
    return kind(**{name: float(value) for name, value in values.items()})


class Placed:
    """A layer at its site."""

    def __init__(self, kind, fields, hidden=4096, ideal=True, spread=1.0, imbalance=0.0, **shard):
        engine = Engine(
            ideal=float(ideal),
            routing_spread=spread,
            expert_imbalance=imbalance,
            expert_traffic=2.0,
            dispatch_bits=16.0,
        )
        self.layer = build(kind, **fields)
        self.site = Site(float(hidden), build(Shard, **shard), engine, Rounding())

    @property
    def parameters(self):
        return sum(float(part.total) for part in self.layer.weights(self.site))

    @property
    def active_parameters(self):
        return self.parameters - sum(float(part.idle) for part in self.layer.weights(self.site))

    def held(self, role):
        """Parameters on the fullest chip."""
        return sum(float(part.total / part.split) for part in self.layer.weights(self.site) if part.role == role)

    def cached(self, length):
        """Elements on the fullest chip."""
        return sum(float(part.elements(length) / part.split) for part in self.layer.state(self.site))

    def step(self, sequences=0, context=0, queries=1, prefill=0, start=0):
        """The work of one pass, by name. Its prompt tokens are one prompt's, from the position `start`."""
        ranks = self.site.shard.attention_data
        batch = Batch(
            sequences=float(sequences),
            queries=float(queries),
            context=float(context),
            prefill=float(prefill),
            prompts=float(prefill > 0),
            prefill_start=float(start),
            prefill_end=float(start + prefill),
            all_sequences=sequences * ranks,
            all_prefill=prefill * ranks,
        )
        return {work.name: work for work in self.layer.operations(self.site, batch)}

    @property
    def broken(self):
        """The messages of the limits that it breaks."""
        return [limit.message for limit in self.layer.limits(self.site) if limit.excess > 0]


@pytest.fixture(scope="session")
def place():
    return Placed
