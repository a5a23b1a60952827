"""Repositories, through the real client and a local stand-in for the Hub."""

import functools
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from infer.plugin import LoadError
from infer.plugins.huggingface.loader import HuggingFace


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repo, _, name = self.path.strip("/").partition("/resolve/")
        revision, _, name = name.partition("/")
        self.server.asked.add(name)
        content = self.server.repos.get(repo if revision == "main" else f"{repo}@{revision}", {}).get(name)
        body = json.dumps(content).encode() if content else b""
        if repo == "org/gated":
            status, fault = 401, "GatedRepo"
        elif repo == "mirror/closed":
            status, fault = 403, ""
        elif revision != "main" and f"{repo}@{revision}" not in self.server.repos:
            status, fault = 404, "RevisionNotFound"
        elif repo not in self.server.repos:
            status, fault = 404, "RepoNotFound"
        else:
            status, fault = (200, "") if content else (404, "" if repo.startswith("mirror") else "EntryNotFound")
        self.send_response(status)
        headers = {"X-Error-Code": fault, "X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest()}
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path, configs):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    plain = {"config.json": configs["llama"], "model.safetensors": "weights"}
    quantized = plain | {"hf_quant_config.json": {"quantization": {"quant_algo": "FP8"}}}
    server.repos, server.asked = {"org/plain": plain, "org/quantized": quantized, "org/empty": {}}, set()
    server.repos |= {"mirror/plain": plain, "mirror/plain-FP8": plain}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    download, endpoint = huggingface_hub.hf_hub_download, f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", functools.partial(download, endpoint=endpoint, token=False))
    yield server
    server.shutdown()
    server.server_close()


def load(repo):
    return HuggingFace(config=None, repo=repo).load()


def test_a_model_is_pinned_to_a_revision(hub, configs):
    hub.repos["org/plain@v1"] = {"config.json": configs["llama"] | {"hidden_size": 128}}
    assert (
        'org/plain/tree/v1"\nfamily = "llama"\nhidden = 128\n'
        in HuggingFace(config=None, repo="org/plain", revision="v1").load()
    )
    for revision, message in (("v2", "has no revision 'v2'"), ("a/../../token", "is not a revision")):
        with pytest.raises(LoadError, match=message):
            HuggingFace(config=None, repo="org/plain", revision=revision).load()


def test_only_the_configs_are_fetched(hub):
    assert 'source = "https://huggingface.co/org/plain"\nfamily = "llama"\nhidden = 64\n' in load("org/plain")
    assert "weights = fp8" in load("org/quantized")
    assert hub.asked == {"config.json", "hf_quant_config.json"}


def test_an_older_checkpoint_states_its_formats_beside_the_config(hub, configs):
    block = {"w_bit": 4, "q_group_size": 128, "zero_point": True}
    hub.repos["org/old-AWQ"] = {"config.json": configs["llama"], "quant_config.json": block}
    assert "weights = int4" in load("org/old-AWQ")


def test_offline_the_cache_serves(hub, monkeypatch):
    online = [load("org/plain"), load("org/quantized")]
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert [load("org/plain"), load("org/quantized")] == online
    with pytest.raises(LoadError, match=r"cannot reach the Hugging Face Hub .* not in the local cache"):
        load("org/empty")


def test_a_mirror_that_sends_bare_statuses(hub, monkeypatch):
    online = load("mirror/plain")
    assert "hidden = 64" in load("mirror/plain-FP8")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert load("mirror/plain") == online
    with pytest.raises(LoadError, match=r"hf_quant_config\.json"):  # Its name hints at formats that cannot be checked.
        load("mirror/plain-FP8")


@pytest.mark.parametrize(
    ("repo", "message", "advice"),
    [
        ("org/gated", "is gated", "accept its terms"),
        ("org/missing", "has no repository 'org/missing'", "check its name"),
        ("org/empty", "has no config.json", "check its name"),
        ("mirror/closed", "was refused", "hf auth login"),
        ("../../name", "is not the name of a repository", "org/name"),
    ],
)
def test_refusals(hub, repo, message, advice):
    with pytest.raises(LoadError, match=message) as refusal:
        load(repo)
    assert advice in refusal.value.advice
