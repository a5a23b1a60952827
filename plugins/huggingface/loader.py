"""The `huggingface` base of a model."""

from pathlib import Path

from infer.plugin import Loader, LoadError, kind, text


@kind("huggingface")
class HuggingFace(Loader):
    """A model that is read from its config.json. Weights are never downloaded."""

    sort = "model"
    config: str | None = text("A config.json or its folder, relative to the spec.", is_path=True, excludes=("repo",))
    repo: str | None = text('A repository on the Hugging Face Hub, as "org/name".', excludes=("config",))
    revision: str | None = text("The commit, tag or branch of `repo`, by default `main`.", excludes=("config",))

    def load(self) -> str:
        # Imported here, so that a spec without such a model does not wait for every family.
        from infer.plugins.huggingface.files import read_local
        from infer.plugins.huggingface.translate import translate

        if self.config is not None:
            return translate(read_local(Path(self.config)))
        if self.repo is not None:
            from infer.plugins.huggingface.hub import fetch

            return translate(fetch(self.repo, self.revision))
        raise LoadError("a `huggingface` model needs a config", 'add `config = "config.json"` or `repo = "org/name"`')
