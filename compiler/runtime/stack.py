"""Room on CPython's stack of frames.

CPython maps that stack in chunks of 16 KiB, and unmaps each as soon as it is empty. Deep code that keeps crossing the
end of a chunk, as JAX does while it traces, pays two system calls and a page fault for every such call.
"""

from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def with_room(work: Callable[[], _Result]) -> _Result:
    """Its own frame claims just over 512 KiB, so it gets a chunk of 1 MiB, whose other half holds those of `work`."""
    return work()


with_room.__code__ = with_room.__code__.replace(co_stacksize=2**16)
