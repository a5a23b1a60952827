"""Serving policies."""

from infer.plugin import Block, hook
from infer.plugins.policies.continuous.policy import Continuous
from infer.plugins.policies.disaggregated.policy import Disaggregated, Prefill
from infer.plugins.policies.static.policy import Static


@hook
def infer_kinds() -> list[type[Block]]:
    return [Continuous, Static, Disaggregated, Prefill]
