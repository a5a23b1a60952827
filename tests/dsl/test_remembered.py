"""The catalogue's formulas have the same values whether or not they were checked before."""

import itertools

import infer
from infer.compiler.runtime.structure import split
from infer.dsl.resolution.points import Point
from support import DENSE


def test_every_engines_formulas_follow_what_they_read(monkeypatch):
    cases = itertools.product(("vllm", "sglang", "trtllm"), ("l40s", "b200"), (1, 8))
    members = [f"engine = {engine}, chip = {chip}, shard.attention_data = {ranks}" for engine, chip, ranks in cases]
    text = DENSE + "".join(f"deployment d{index} : base {{ {own} }}\n" for index, own in enumerate(members))

    def numbers():
        document = infer.loads(text)._document
        return [split(document.node(Point(found)))[1] for found in document.own("deployment")]

    remembered = numbers()
    monkeypatch.setattr("infer.dsl.resolution.resolver.remembered", lambda *_: None)
    assert remembered == numbers()
