"""What a trace's records say about shared prefixes: the hashes of their blocks, and their conversations."""

import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BAILIAN_BLOCK, _MOONCAKE_BLOCK = 16, 512
"""Tokens in a block, as the two traces' own descriptions give them."""
_SAMPLE = 10_000


class Prefixes:
    """Gathers `hash_ids`, and Qwen-Bailian's `chat_id` and `parent_chat_id`, record by record."""

    def __init__(self) -> None:
        self._ids, self._ends = array.array("q"), array.array("q")
        self._chats: list[tuple[object, object]] = []
        self.has_bad_ids = False

    def add(self, record: Mapping[str, Any]) -> None:
        ids = record.get("hash_ids") or []
        try:
            self._ids.fromlist(ids)
        except (OverflowError, TypeError):
            self._add_converted(ids)
        self._ends.append(len(self._ids))
        # pandas saves a missing parent as null, and the other ids of its column as floats.
        chat, parent = record.get("chat_id"), record.get("parent_chat_id", ())
        if isinstance(chat, int | float | str) and isinstance(parent, int | float | str | None):
            self._chats.append((chat, parent))

    @property
    def has_hashes(self) -> bool:
        return bool(self._ids) and not self.has_bad_ids

    def fields(self, inputs: NDArray[np.int64]) -> dict[str, Any]:
        """The fields of a `Trace` that the records gave."""
        found: dict[str, Any] = self._conversations() if len(self._chats) == len(inputs) else {}
        if self.has_hashes:
            ids, ends = np.frombuffer(self._ids, np.int64), np.frombuffer(self._ends, np.int64)
            found["hashes"] = np.fromiter(np.split(ids, ends[:-1]), object)
            usual = _BAILIAN_BLOCK if self._chats else _MOONCAKE_BLOCK
            found["block_size"] = _block_size(inputs[:_SAMPLE], np.diff(ends, prepend=0)[:_SAMPLE], usual)
        return found

    def _add_converted(self, ids: Any) -> None:
        """Unsigned 64-bit hashes wrap around, and numbers may have been saved as text."""
        try:
            self._ids.fromlist([(int(each) + 2**63) % 2**64 - 2**63 for each in ids])
        except (OverflowError, TypeError, ValueError):
            self.has_bad_ids = True
        self.has_bad_ids |= not isinstance(ids, list)

    def _conversations(self) -> dict[str, Any]:
        """A turn follows its parent in the file. One whose parent is not there starts a conversation."""
        placed: dict[object, tuple[int, int]] = {}
        places = []
        for index, (chat, parent) in enumerate(self._chats):
            conversation, turn = placed.get(parent, (index, -1))
            placed[chat] = (conversation, turn + 1)
            places.append(placed[chat])
        return dict(zip(("conversations", "turns"), np.array(places, np.int64).T, strict=True))


def _block_size(inputs: NDArray[np.int64], counts: NDArray[np.int64], usual: int) -> int:
    """The size at which the hashes cover each prompt, but for a partial block. Generators choose their own."""
    sizes = (usual, *(2**power for power in range(14)))
    return next((size for size in sizes if np.all(abs(counts * size - inputs)[counts > 0] < size)), usual)
