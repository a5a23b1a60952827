"""Which waiting request a replica admits next, and on which DP attention rank."""

from infer.plugins.policies.scheduling.rank_queues import RankQueues
from infer.plugins.policies.scheduling.running_batch import RunningBatch
from infer.plugins.policies.scheduling.sequences import PrefillChunks, Sequence


class Placement:
    def __init__(self, waiting: RankQueues, running: RunningBatch, max_num_seqs: int) -> None:
        self._waiting, self._running, self._slots = waiting, running, max_num_seqs / len(running.ranks)

    def admit(self, chunks: PrefillChunks, budget: int) -> Sequence | None:
        """Admit the head of a queue, on the least loaded rank with a slot, KV cache and token budget for it."""
        self._assign()
        ranks = self._running.ranks
        for sequence, queue in self._waiting.heads():
            # Engines take idle ranks in turn. Always taking the first would let conversations find their caches by
            # mistake.
            first = hash((sequence.request.number,)) if sequence.request.segments else 0
            choices = [
                (chunks.tokens[index], ranks[index].admitted, (index + first) % len(ranks), index)
                for index in self._waiting.candidates(queue)
                if chunks.tokens[index] < budget and self._fits(sequence, index)
            ]
            if choices:
                self._waiting.take(queue).rank = min(choices)[-1]
                self._running.admit(sequence)
                return sequence
        return None

    def _assign(self) -> None:
        """Engines count requests and not bytes, so one that fits nowhere joins the queue of a rank with a slot."""
        waiting = self._waiting
        while waiting.unassigned:
            if any(self._fits(waiting.unassigned.first, index) for index in waiting.candidates(None)):
                return
            loads = [rank.admitted + waiting.count(index) for index, rank in enumerate(self._running.ranks)]
            if min(loads) >= self._slots:
                return
            waiting.add(waiting.take(None), loads.index(min(loads)))

    def _fits(self, sequence: Sequence, index: int) -> bool:
        running, rank = self._running, self._running.ranks[index]
        return rank.admitted < self._slots and running.has_room(
            rank, running.claim(sequence) - running.shared(sequence, index)
        )
