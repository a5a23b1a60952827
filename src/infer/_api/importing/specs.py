"""Hands a file to the importers, and writes what they find as a checked spec."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from infer._api.importing.models import Models
from infer._api.planning.request import catalogued
from infer._api.spec import checked, registry
from infer._api.writing import block, free_name
from infer.compiler.importing import Imported, Importer, LaunchFile
from infer.compiler.registry import gathered
from infer.dsl.diagnostics import SpecError, error, printable
from infer.dsl.schema import LoadError
from infer.dsl.text.formatter import formatted
from infer.dsl.text.source import Source, UnreadableError

MAX_BYTES = 2**20
_ORDER = ("model", "chip", "engine", "workload", "shard", "serve", "quantization")
_WIDTH = 112


@attrs.frozen(kw_only=True)
class Import:
    source: Source
    workload: Mapping[str, str]
    """Its fields, as a spec spells them."""
    chip: str | None = None
    model: str | Path | None = None
    name: str | None = None
    variables: Mapping[str, str] = attrs.field(factory=dict)
    destination: Path | None = None

    def spec(self) -> tuple[str, list[str]]:
        """The text, and the flags that it leaves unexpressed."""
        models = Models(self.source.folder, self.destination, self.model)
        found, names = self._deployments(models), list(models.declarations)
        blocks = list(models.declarations.values())
        for each in found:
            names.append(base := self.name or free_name(each.name or "imported", "deployment"))
            names[-1] += f"_{len(names)}" * (base in names[:-1])
            blocks.append(self._written(names[-1], each))
        text = formatted(Source("<import>", "\n".join(blocks)))
        try:
            checked(Source("<import>", text, self.destination))
        except SpecError as failure:
            first = failure.diagnostics[0]
            raise error(f"{self.source.name} gives no valid deployment: {first.message}", help=first.help) from None
        return text, [flag for each in found for flag in each.unexpressed]

    def _deployments(self, models: Models) -> list[Imported]:
        file = LaunchFile(
            name=self.source.name,
            text=self.source.text,
            variables=self.variables,
            read=self._read,
            model=models.served,
            drafter=models.find,
        )
        for importer, _ in gathered(registry().manager, "infer_importers", Importer):
            try:
                if found := importer().deployments(file):
                    return list(found)
            except LoadError as refusal:
                raise error(str(refusal), help=refusal.advice) from None
        advice = "give the script or the rendered manifest that has the server's own command"
        raise error(f"{self.source.name} starts no server of an engine that can be imported", help=advice)

    def _read(self, path: str) -> str | None:
        try:
            return Source.read(self.source.folder / path, MAX_BYTES).text
        except UnreadableError:
            return None

    def _written(self, name: str, imported: Imported) -> str:
        fields: dict[str, Any] = {**imported.fields, **{f"workload.{key}": each for key, each in self.workload.items()}}
        notes, chip = list(imported.notes), fields.setdefault("chip", self.chip)
        if chip is None:
            raise error(f"{self.source.name} does not name one chip", help="give `--chip`; see `infer list chips`")
        for named in (chip, fields.get("serve.prefill.chip", chip)):
            catalogued("chip", str(named))
        if self.chip not in (None, chip):
            notes.append(f"the file names {chip}, so `--chip {self.chip}` is not used")
        if fields.get("serve.prefill.chip") == chip:
            del fields["serve.prefill.chip"]
        # Without a load, a stated batch would have to fit whole, where an engine's limit need not.
        if "serve.batch" in fields and not self.workload.keys() & {"rate", "concurrency"}:
            fields["workload.concurrency"] = fields["serve.batch"] * fields.get("shard.replicas", 1)
            notes.append("the load is assumed: a client for each slot. Set `concurrency` or `rate` to yours")
        remarks = [f"Imported from {Path(self.source.name).name}."]
        remarks += [line for note in notes for line in textwrap.wrap(f"Note: {note}.", _WIDTH, subsequent_indent="  ")]
        if imported.unexpressed:
            remarks += ["Not expressed, so the estimates leave these out:", *map("  {}".format, imported.unexpressed)]
        order = {key: index for index, key in enumerate(_ORDER)}
        ordered = dict(sorted(fields.items(), key=lambda item: order.get(item[0].partition(".")[0], len(order))))
        comments = "".join(f"# {printable(' '.join(remark.splitlines()))}\n" for remark in remarks)
        return comments + block(f"deployment {name}", _members(ordered))


def _members(fields: Mapping[str, Any]) -> Iterator[str]:
    schema = registry().language.schema
    for name in dict.fromkeys(path.partition(".")[0] for path in fields):
        inner = {path.partition(".")[2]: value for path, value in fields.items() if path.startswith(f"{name}.")}
        value = fields.get(name)
        if not inner and value not in schema.kinds.get(name, ()):
            yield f"{name} = {json.dumps(value) if name == 'source' or not isinstance(value, str) else value}"
            continue
        header, members = name if value in (None, name) else f"{name} : {value}", list(_members(inner))
        is_flat = not any("{" in each for each in members)
        yield f"{header} {{ {', '.join(members)} }}" if is_flat else block(header, members).rstrip()
