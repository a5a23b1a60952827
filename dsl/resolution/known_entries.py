"""The catalogue's entries as earlier specs merged and checked them. That is most of the work on a small spec."""

import attrs

from infer.dsl.diagnostics import SpecError
from infer.dsl.resolution.merged import MergedBlock
from infer.dsl.resolution.resolver import Closed, Resolver
from infer.dsl.resolution.scopes import Declaration


@attrs.frozen(eq=False)
class KnownEntries:
    merged: dict[Declaration, MergedBlock | SpecError] = attrs.field(factory=dict)
    closed: Closed = attrs.field(factory=dict)
    _blocks: set[MergedBlock] = attrs.field(factory=set)
    """The entries and the blocks inside them, but for those of loaders, whose files may change."""

    def learn(self, resolver: Resolver) -> None:
        """Only from a spec without errors: a fault of an entry is reported as it is merged."""
        fresh = {name: entry for name, entry in resolver.merger.listed.items() if name not in self.merged}
        self.merged.update(fresh)
        blocks = [entry for entry in fresh.values() if isinstance(entry, MergedBlock)]
        for block in blocks:  # The list grows as it is read.
            if block not in self._blocks and block.loader is None:
                self._blocks.add(block)
                blocks += (inner for inner in block.members.values() if isinstance(inner, MergedBlock))
        self.closed.update((block, node) for block, node in resolver.closed.items() if block in self._blocks)
