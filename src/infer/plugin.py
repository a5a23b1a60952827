"""Everything that a plugin needs. This module is public: what it exports keeps working in later releases."""

from infer.compiler.exporting import Exporter, ExportError, Ledger, Setup
from infer.compiler.importing import Imported, Importer, KnownModel, LaunchFile
from infer.compiler.ir.engine import Engine
from infer.compiler.ir.formats import Format
from infer.compiler.ir.hardware import Chip, Link
from infer.compiler.ir.layout import Place, Shard
from infer.compiler.ir.lazy import jax, jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.model import Attention, Batch, FeedForward, Model, Site
from infer.compiler.ir.numbers import UNLIMITED, Choice, Number, Rounding, as_tree, solve
from infer.compiler.ir.operations import Collective, Kernel, Operation, State, Time, Weights, gemm, matmul
from infer.compiler.ir.vision import Image, Vision
from infer.compiler.launching import Command, Gateway, LaunchPlan, Packaging, Server
from infer.compiler.lowering.decoder import Decoder
from infer.compiler.lowering.pool import Companion, Pool, Step
from infer.compiler.lowering.precision import Precision
from infer.compiler.lowering.pricing import Cost
from infer.compiler.lowering.replica import Replica
from infer.compiler.measurements.reader import Reader
from infer.compiler.measurements.traces import Trace
from infer.compiler.registry import hook
from infer.compiler.serving.acceptance import reply_steps
from infer.compiler.serving.admission import Admission, admit
from infer.compiler.serving.deployment import Deployment, Policy, Technique
from infer.compiler.serving.outcome import Outcome
from infer.compiler.serving.reuse.router import Router
from infer.compiler.serving.service import Schedule, Service
from infer.compiler.serving.workload import Z_99, Workload
from infer.compiler.simulation.caches import BlockCache
from infer.compiler.simulation.cluster import Cluster, Machine, Request
from infer.dsl.fields import block, choice, count, flag, members, quantity, share, text
from infer.dsl.metrics import Metric
from infer.dsl.schema import Block, Loader, LoadError, kind

__all__ = [
    "UNLIMITED",
    "Z_99",
    "Admission",
    "Attention",
    "Batch",
    "Block",
    "BlockCache",
    "Chip",
    "Choice",
    "Cluster",
    "Collective",
    "Command",
    "Companion",
    "Cost",
    "Decoder",
    "Deployment",
    "Engine",
    "ExportError",
    "Exporter",
    "FeedForward",
    "Format",
    "Gateway",
    "Image",
    "Imported",
    "Importer",
    "Kernel",
    "KnownModel",
    "LaunchFile",
    "LaunchPlan",
    "Ledger",
    "Limit",
    "Link",
    "LoadError",
    "Loader",
    "Machine",
    "Metric",
    "Model",
    "Number",
    "Operation",
    "Outcome",
    "Packaging",
    "Place",
    "Policy",
    "Pool",
    "Precision",
    "Reader",
    "Replica",
    "Request",
    "Rounding",
    "Router",
    "Schedule",
    "Server",
    "Service",
    "Setup",
    "Shard",
    "Site",
    "State",
    "Step",
    "Technique",
    "Time",
    "Trace",
    "Vision",
    "Weights",
    "Workload",
    "admit",
    "as_tree",
    "block",
    "choice",
    "count",
    "flag",
    "gemm",
    "hook",
    "jax",
    "jnp",
    "kind",
    "matmul",
    "members",
    "quantity",
    "reply_steps",
    "share",
    "solve",
    "text",
]
