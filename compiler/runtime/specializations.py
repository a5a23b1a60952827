"""Decides when a tape is worth specializing on the numbers that do not vary, and keeps the results."""

import collections
from typing import TypeAlias

import attrs

from infer.compiler.runtime.tape import Recorder, Tape

Fixed: TypeAlias = frozenset[tuple[int, float]]
"""The slots of some inputs, each with its value."""

_CALL = 1000
"""Running a tape at all takes as long as this many points do."""
_FIRST, _FURTHER = 2000, 30_000
"""The points that repay specializing the whole tape, and one that is already specialized.

The first halves a tape's time, and spares the whole tape its register allocation. A search's first sample exceeds it.
"""
_KEPT = 32


@attrs.define(eq=False)
class Specializations:
    whole: Tape
    recorder: type[Recorder]
    _tapes: dict[Fixed, Tape] = attrs.field(factory=dict, init=False)
    _spent: collections.Counter[int] = attrs.field(factory=collections.Counter, init=False)

    def tape_for(self, fixed: Fixed, count: int) -> Tape:
        """The shortest that is right for these points. It makes their own once as much time as that takes has gone."""
        if (own := self._tapes.get(fixed)) is not None:
            return own
        usable = [tape for known, tape in self._tapes.items() if known <= fixed]
        tape = min(usable, key=lambda tape: len(tape.instructions), default=self.whole)
        self._spent[hash(fixed)] += _CALL + count
        if self._spent[hash(fixed)] > (_FURTHER if usable else _FIRST):
            tape = tape.specialized(dict(fixed), self.recorder)
            self._tapes = dict([*self._tapes.items(), (fixed, tape)][-_KEPT:])
        return tape
