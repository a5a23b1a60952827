"""Errors for a block or a field that is not there, with what may have been meant."""

import attrs

from infer.dsl.diagnostics import SpecError, a, error, suggest
from infer.dsl.fields import BlockField
from infer.dsl.resolution.merged import MergedBlock
from infer.dsl.resolution.scopes import QUESTIONS, Catalogue, Declaration, Scope
from infer.dsl.schema import Schema, fields_of, own_metrics
from infer.dsl.text import syntax

_MAX_LISTED = 12


@attrs.frozen
class NameHints:
    schema: Schema
    catalogue: Catalogue

    def unknown(self, sort: str, word: syntax.Word, scope: Scope, declaring: Declaration | None = None) -> SpecError:
        other = scope.names.get(word.text) or self.catalogue.find(None, word.text)
        sort = self.schema.root.sort if self.schema.extends_root(self.schema.default_kind(sort)) else sort
        if other is not None and other is declaring:
            return error(f"`{word.text}` is built on itself", word.span, help="name another base, or none")
        if other is not None and other.sort not in (*self.schema.kinds, "let", *QUESTIONS):
            return SpecError()  # Its unknown keyword is reported where it stands.
        if other is not None:
            message = f"expected {a(sort)}, but `{word.text}` is {a(other.sort)}"
            return error(message, word.span, help=self.advice(sort, "", scope))
        has_only_kinds = len(self.schema.kinds.get(sort, ())) > 1 and not self.catalogue.names(sort)
        what = f"kind of `{sort}`:" if has_only_kinds else sort
        return error(f"unknown {what} `{word.text}`", word.span, help=self.advice(sort, word.text, scope))

    def advice(self, sort: str, written: str, scope: Scope) -> str | None:
        own = [name for name, declaration in scope.names.items() if declaration.sort == sort]
        kinds = [name for name in self.schema.kinds.get(sort, {}) if name != sort]
        listed = self.catalogue.names(sort)
        if len(listed) > _MAX_LISTED:
            return suggest(written, [*own, *kinds, *listed]) or f"`infer list {sort}s` shows the catalogue"
        return suggest(written, [*own, *kinds, *listed], "choose one of")

    def no_field(self, merged: MergedBlock, word: syntax.Word) -> SpecError:
        fields = merged.fields(self.schema)
        if merged.kind is None:
            advice = suggest(word.text, fields, "there is") or f"declare it as `{merged.label} {word.text} {{ ... }}`"
            return error(f"there is no {merged.label} called `{word.text}`", word.span, help=advice)
        nested = [
            f"{name}.{word.text}"
            for name, field in fields.items()
            if isinstance(field, BlockField) and self.schema.sort_has(field.sort, word.text)
        ]
        siblings = [name for name, kind in self.schema.kinds[merged.sort].items() if word.text in fields_of(kind)]
        near = suggest(word.text, own_metrics(merged.kind).keys() - {word.text})
        advice = (
            f"did you mean `{nested[0]}`?" if nested else near or suggest(word.text, fields, "its fields are") or ""
        )
        if siblings:
            advice = f"it is a field of `{merged.sort} : {siblings[0]}`"
        elif word.text in (self.schema.metrics if merged.kind is self.schema.root else own_metrics(merged.kind)):
            advice = f"`{word.text}` is a metric, which follows from the fields; a search can `require` a limit on it"
            advice += f", or did you mean `{nested[0]}`?" if nested else ""
        return error(f"`{merged.kind.kind}` has no field `{word.text}`", word.span, help=advice)
