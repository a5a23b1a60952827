"""Finds a server's checkpoint: by the catalogue's `source`, then as a local folder, then on the Hub."""

import os
import re
from pathlib import Path

import attrs

from infer._api.listed_models import HUB, listed_model
from infer._api.spec import checked, registry
from infer._api.writing import declared_model, free_name
from infer.compiler.importing import KnownModel
from infer.dsl.diagnostics import SpecError, error, suggest
from infer.dsl.resolution.nodes import Node
from infer.dsl.text.source import Source

_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")
_IN_THE_HUBS_CACHE = re.compile(r"models--([\w.-]+?)--([\w.-]+)")
_ADVICE = "name the model with `--model`: one in the catalogue, a config.json or its folder, or org/name"


@attrs.define
class Models:
    folder: Path
    """That of the imported file."""
    spec: Path | None
    """Where the spec will be."""
    stated: str | Path | None
    """What the user says the served model is, in place of the file's word."""
    declarations: dict[str, str] = attrs.field(factory=dict)
    """The text of each model that the catalogue lacks, by its name."""
    _found: dict[tuple[str, str | None], KnownModel] = attrs.field(factory=dict)

    def served(self, checkpoint: str, revision: str | None) -> KnownModel:
        if isinstance(self.stated, Path):
            return self._loaded(self.stated, None)
        if self.stated and "/" not in self.stated:
            return _known(self.stated, _node("", self.stated, None))
        return self.find(self.stated or checkpoint, None if self.stated else revision)

    def find(self, checkpoint: str, revision: str | None = None) -> KnownModel:
        if (checkpoint, revision) not in self._found:
            self._found[checkpoint, revision] = self._looked_up(checkpoint, revision)
        return self._found[checkpoint, revision]

    def _looked_up(self, checkpoint: str, revision: str | None) -> KnownModel:
        cached = _IN_THE_HUBS_CACHE.search(checkpoint)
        repo = "/".join(cached.groups()) if cached else checkpoint if _REPOSITORY.fullmatch(checkpoint) else None
        if revision is not None and not re.fullmatch(r"\w[\w./-]*", revision):
            raise error("the server's revision is no commit, tag or branch", help="correct it")
        if repo and (name := listed_model(repo)):
            node, source = _node("", name, None), HUB + repo + (f"/tree/{revision}" if revision else "")
            return attrs.evolve(_known(name, node), source=None if source == node.at("source") else source)
        local = self.folder / os.path.expanduser(checkpoint)  # noqa: PTH111 (this one never raises)
        if checkpoint and os.path.isdir(local):  # noqa: PTH112 (nor does this)
            return self._loaded(local, None)
        if repo:
            return self._loaded(repo, revision)
        if variable := re.search(r"\$\{(\w+)\}", checkpoint):
            problem = f"the model depends on `${variable[1]}`, whose value the file does not settle"
            raise error(problem, help=f"give `--var {variable[1]}=VALUE`, or {_ADVICE}")
        last = re.split(r"[?#]", checkpoint)[0].rstrip("/").rpartition("/")[2]  # An address may hold credentials.
        problem = f"the model's folder `{last[:80]}` is not on this machine" if last else "the server names no model"
        raise error(problem, help=self._advice(last))

    def _loaded(self, place: str | Path, revision: str | None) -> KnownModel:
        own = Path(os.path.abspath(place))  # noqa: PTH100 (the Hub's cache links to files with other names)
        name = free_name(own.parent.name if own.name == "config.json" else own.name.removesuffix(".json"), "model")
        text = declared_model(name, place, self.spec, revision)
        while self.declarations.setdefault(name, text) != text:
            text = declared_model(name := f"{name}_2", place, self.spec, revision)
        try:
            return _known(name, _node(text, name, self.spec))
        except SpecError as failure:
            raise error(failure.diagnostics[0].message, help=self._advice(name)) from None

    def _advice(self, title: str) -> str:
        near = suggest(re.sub(r"\W+", "_", title.lower()), registry().language.catalogue.names("model"))
        return "; ".join(filter(None, [_ADVICE, near]))


def _node(declaration: str, name: str, spec: Path | None) -> Node:
    document = checked(Source("<import>", f"{declaration}\nmodel it : {name} {{ }}", spec))._document
    return document.resolver.node(document.resolver.root(document.find("it", "model")))


def _known(name: str, model: Node) -> KnownModel:
    halves = [half for layers in model.children("layers") if isinstance(half := layers.at("attention"), Node)]
    windowed = {half.at("window") is not None for half in halves if half.kind and half.kind.kind == "gqa"}
    return KnownModel(
        name=name,
        has_experts=any(layers.at("ffn.experts") for layers in model.children("layers")),
        context=model.number("context"),
        is_quantized=any(model.number(f"checkpoint.{part}.bits") < 16 for part in ("weights", "attention", "experts")),
        attention=frozenset(half.kind.kind for half in halves if half.kind),
        has_some_windows=len(windowed) == 2,
    )
