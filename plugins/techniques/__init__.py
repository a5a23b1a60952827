"""Techniques: blocks that change a deployment's operations, its steps or its requests."""

from infer.plugin import Block, hook
from infer.plugins.routers import CacheAware, LeastLoaded, Random
from infer.plugins.techniques.agent import Agent, Escalation
from infer.plugins.techniques.deterministic import Deterministic
from infer.plugins.techniques.lora import LoRA
from infer.plugins.techniques.network import Network
from infer.plugins.techniques.quantization import Quantization
from infer.plugins.techniques.refine import Refine
from infer.plugins.techniques.speculation import Draft, Eagle, MultiToken, Ngram


@hook
def infer_kinds() -> list[type[Block]]:
    routers = [Random, LeastLoaded, CacheAware]
    speculation = [Draft, Eagle, MultiToken, Ngram]
    return [Deterministic, Refine, Network, Agent, Escalation, Quantization, *speculation, *routers, LoRA]
