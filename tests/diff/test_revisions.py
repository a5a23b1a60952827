import json
import os
import shutil
import subprocess

import pytest

import infer
from support import DENSE, run

pytestmark = pytest.mark.skipif(shutil.which("git") is None, reason="git is absent")

CONFIG = {
    "model_type": "llama",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "vocab_size": 1000,
    "max_position_embeddings": 4096,
    "torch_dtype": "bfloat16",
}
IMPORTS = 'import "../lib/price é.infer"\n' + DENSE.replace("serve", "chip.price = price\nserve")


class Repository:
    def __init__(self, root):
        self.root, self.spec = root, root / "specs/main.infer"
        root.mkdir()
        self.git("init")

    def git(self, *arguments):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.run(command, cwd=self.root, env=environment, check=True, capture_output=True).stdout

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text, encoding="utf-8")

    def commit(self, files):
        self.write(files)
        self.git("add", ".")
        self.git("commit", "-m", "A step")

    def fields(self, revision="HEAD"):
        changes = infer.diff(self.spec, revision=revision).changes
        return {change.key: (change.before, change.after) for change in changes if change.kind == "field"}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "my repo")


def with_config(path):
    return f'model m : huggingface {{ config = "{path}" }}' + DENSE.replace("llama_3_1_70b", "m")


def test_imports_come_from_the_revision_and_the_tree_is_untouched(repository, monkeypatch):
    repository.commit({"specs/main.infer": IMPORTS, "lib/price é.infer": "let price = 1 USD/h"})
    repository.commit({"lib/price é.infer": "let price = 2 USD/h"})
    repository.write({"lib/price é.infer": "let price = 3 USD/h"})
    status = repository.git("status", "--short")
    assert repository.fields("HEAD~1") == {"chip.price": (1, 3)}
    monkeypatch.chdir(repository.spec.parent)
    monkeypatch.setenv("GIT_DIR", ".git")  # As in a hook.
    result = run("diff", "--revision", "HEAD", "main.infer", "--tolerance", "cost=49%")
    assert result.exit_code == 1 and "+50.0% !" in result.stdout
    assert repository.git("status", "--short") == status


@pytest.mark.parametrize("path", ["../model", "../model/config.json"])
def test_a_config_and_its_sibling_come_from_the_revision(repository, path):
    sibling = json.dumps({"quantization": {"quant_algo": "FP8"}})
    files = {"model/config.json": json.dumps(CONFIG), "model/hf_quant_config.json": sibling}
    repository.commit({"specs/main.infer": with_config(path), **files})
    repository.write({"model/config.json": json.dumps(CONFIG | {"vocab_size": 2000})})
    assert repository.fields() == {"model.vocabulary": (1000, 2000)}


def test_links_are_followed_as_the_revision_has_them(repository):
    repository.write({"old/price é.infer": "let price = 1 USD/h", "new/price é.infer": "let price = 2 USD/h"})
    link = repository.root / "lib"
    link.symlink_to("old")
    repository.commit({"specs/main.infer": IMPORTS})
    link.unlink()
    link.symlink_to("new")
    assert repository.fields() == {"chip.price": (1, 2)}


@pytest.mark.parametrize("folder", ["downloads", "../outside"])
def test_what_git_does_not_hold_is_read_from_the_disk_with_a_note(repository, folder):
    files = {f"{folder}/config.json": json.dumps(CONFIG), ".gitignore": "downloads/"}
    repository.commit({"specs/main.infer": with_config(f"../{folder}"), **files})
    found = infer.diff(repository.spec, revision="HEAD")
    assert found.changes == () and "both sides use it as it is now" in found.notes[0]


def test_a_new_file_is_all_added_and_a_forgotten_import_is_an_error(repository):
    repository.commit({"README": ""})
    repository.commit({"specs/main.infer": IMPORTS})
    repository.write({"lib/price é.infer": "let price = 1 USD/h"})
    assert [change.kind for change in infer.diff(repository.spec, revision="HEAD~1").changes] == ["added"]
    with pytest.raises(infer.SpecError, match=r"HEAD has no such file\n +--> HEAD:specs/main\.infer:1"):
        repository.fields()


@pytest.mark.parametrize("named", ["private.txt", "link.infer"])
def test_a_committed_file_of_another_kind_is_not_quoted(repository, named):
    repository.write({"specs/private.txt": "TOKEN = hunter_two:x"})
    (repository.root / "specs/link.infer").symlink_to("private.txt")
    repository.commit({"specs/main.infer": f'import "{named}"\n{DENSE}'})
    repository.write({"specs/main.infer": DENSE})
    result = run("diff", "--revision", "HEAD", repository.spec)
    assert (result.exit_code, "is not shown" in result.output, "hunter_two" in result.output) == (2, True, False)


def test_saved_results_have_revisions_too(repository):
    repository.write({"specs/main.infer": DENSE})
    results = repository.root / "results.json"
    run("compile", repository.spec, "-o", results)
    repository.commit({})
    run("compile", repository.spec, "-o", results, "--set", "serve.batch=4")
    change = infer.diff(results, revision="HEAD").changes[0]
    assert (change.key, change.before, change.after) == ("serve.batch", 16, 4)


@pytest.mark.parametrize("revision", ["--output=made", "-h", "", "HEAD; touch made", "HEAD~9", "^HEAD", "HEAD..HEAD"])
def test_what_is_not_a_revision(repository, revision):
    repository.commit({"specs/main.infer": DENSE})
    result = run("diff", f"--revision={revision}", repository.spec)
    assert result.exit_code == 2 and "revision" in result.stderr
    assert repository.git("status", "--short") == b""


def test_without_a_repository_or_without_git(tmp_path, monkeypatch):
    spec = tmp_path / "main.infer"
    spec.write_text(DENSE)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert "git cannot read HEAD" in run("diff", "--revision", "HEAD", spec).stderr
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs git" in run("diff", "--revision", "HEAD", spec).stderr
