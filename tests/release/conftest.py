"""fixtures/ holds what release 0.1 read and wrote. `recording.py` made the JSON files and the calibration with it."""

import importlib.util
import sys
from pathlib import Path

import pytest


def module(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[path.stem])
    return sys.modules[path.stem]


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def outside(fixtures):
    return module(fixtures / "outside.py")


@pytest.fixture(scope="session")
def recording(fixtures):
    return module(fixtures.parent / "recording.py")
