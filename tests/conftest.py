import gc
import os
import sys

import pytest
from _pytest import runner
from hypothesis import HealthCheck, settings

from infer.compiler.runtime.stack import with_room
from support import ROOT

# Tests share compiled programs with one another and with the commands that they start, but not with the user.
os.environ.setdefault("INFER_CACHE", str(ROOT / ".cache"))
os.environ["INFER_QUIET"] = "1"  # Or what a command prints would depend on how busy the machine is.
# Container images often forbid bytecode. Each process that a test starts would then compile every module again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(200_000, 20, 20)  # As the command does. Tracing makes many objects, and little garbage.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """As the command runs. It spares most of the suite's page faults."""
    return with_room(lambda: runner.pytest_runtest_protocol(item, nextitem))


@pytest.fixture(scope="module", autouse=True)
def _survivors_frozen():
    """What outlives a file is mostly tapes. Each later collection, and Python's exit, would go through them again."""
    yield
    gc.collect()
    gc.freeze()
