"""The waiting queues of a replica. In vLLM, SGLang and TensorRT-LLM each DP attention rank has its own."""

from infer.plugins.policies.scheduling.sequences import Sequence, WaitingQueue


class RankQueues:
    """A request that waits for one rank holds up no other. Those that any rank may take wait in `unassigned`."""

    def __init__(self, ranks: int) -> None:
        self._own, self.unassigned = [WaitingQueue() for _ in range(ranks)], WaitingQueue()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def count(self, rank: int | None) -> int:
        return len(self._queue_of(rank))

    def add(self, sequence: Sequence, rank: int | None) -> None:
        self._queue_of(0 if len(self._own) == 1 else rank).add(sequence)
        self._count += 1

    def take(self, rank: int | None) -> Sequence:
        self._count -= 1
        return self._queue_of(rank).take()

    def heads(self) -> list[tuple[Sequence, int | None]]:
        """The first of each queue, with its rank. They go by precedence, since the ranks may share a limit on slots."""
        queues = [(self.unassigned, None), *((queue, rank) for rank, queue in enumerate(self._own))]
        return sorted(((queue.first, rank) for queue, rank in queues if queue), key=lambda head: head[0].precedence)

    def candidates(self, rank: int | None) -> list[int]:
        """The ranks that may take the head of that queue. An unassigned request overtakes none."""
        return [index for index, queue in enumerate(self._own) if not queue] if rank is None else [rank]

    def _queue_of(self, rank: int | None) -> WaitingQueue:
        return self.unassigned if rank is None else self._own[rank]
