"""A model's sizes, without evaluating a deployment."""

import jax

import infer
from infer.compiler.runtime.programs import deployment_of
from infer.compiler.runtime.structure import split
from infer.dsl.resolution.points import Point


def sizes(model, preamble=""):
    """Parameters, active parameters, and the bytes of a sequence of 1,024 and of 32,768 tokens. Nothing is compiled."""
    deployment = "chip = h200_sxm, engine = ideal, workload { input = 1, output = 1 }, quantization { state = bf16 }"
    document = infer.loads(f"{preamble}\ndeployment d {{ model = {model}, {deployment} }}")._document
    with jax.enable_x64(True):
        decoder = deployment_of(*split(document.node(Point(document.find("d", "deployment"))))).pool().decoder
        active = decoder.parameters - decoder.idle_parameters
        return [int(size) for size in (decoder.parameters, active, *map(decoder.sequence_bytes, (1024.0, 32768.0)))]
