"""These names are promised for ever. Add to them with care, and never take one away."""

import re

import infer
import infer.plugin
import infer.policies
from support import ROOT

API = "Calibration Diff Explanation Plan Results Spec SpecError __version__ calibrate diff load loads plan"
PLUGIN = """
    hook kind Block BlockCache Router Metric quantity count share flag choice text block members
    Number Choice UNLIMITED Z_99 reply_steps Limit as_tree solve jax jnp
    Chip Link Engine Kernel Collective Time
    Attention FeedForward Site Shard Batch Weights State Operation matmul gemm Vision Image Rounding
    Technique Deployment Workload Model Format Pool Decoder Precision Companion Step Outcome
    Policy Admission admit Place Replica Cost Service Schedule Cluster Machine Request
    Loader LoadError Trace Reader Exporter Setup ExportError Ledger
    Packaging LaunchPlan Server Gateway Command
    Importer Imported LaunchFile KnownModel
"""


def test_the_names_of_infer():
    assert sorted(infer.__all__) == sorted(API.split())
    assert all(hasattr(infer, name) for name in infer.__all__)


def test_the_names_of_infer_plugin():
    assert sorted(infer.plugin.__all__) == sorted(PLUGIN.split())
    assert {name for name in vars(infer.plugin) if not name.startswith("_")} == set(infer.plugin.__all__)


def test_the_names_of_infer_policies():
    assert sorted(infer.policies.__all__) == ["Continuous", "Delay", "Disaggregated", "Static"]


def test_no_name_means_two_things():
    assert not set(infer.__all__) & set(infer.plugin.__all__)


def test_the_guide_lists_them_all():
    section = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8").split("## What is public")[1]
    assert set(infer.plugin.__all__) <= set(re.findall(r"`(\w+)`", section))
