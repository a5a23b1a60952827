import json

import pytest

from infer._api.runs.reading import read_runs
from infer._api.spec import registry


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """The runs in a file that holds this text, these bytes or this JSON."""
    path = tmp_path_factory.mktemp("runs") / "runs.txt"

    def runs(content):
        content = json.dumps(content) if isinstance(content, dict | list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_runs([path], registry())

    return runs
