"""The shared prefixes and conversations with which a cache of no limit would hit as often as on a trace."""

import collections
import itertools
import math

import numpy as np

from infer.plugin import Trace

_SHARED_BRANCHES, _SHARED_REQUESTS = 8, 0.01
"""A text is a shared prefix where this many continuations follow it, in this share of all requests. A conversation
that is edited or tried again has fewer."""
_MAX_TURNS = 10_000


def reuse_fields(trace: Trace) -> dict[str, float]:
    """A workload's `prefix`, `prefixes`, `turns`, `growth` and `pause`, as far as the trace has any."""
    paths = trace.prefix_paths()
    if not paths:
        return {}
    branches = collections.Counter(node for node, _ in {(a[0], b[0]) for p in paths for a, b in itertools.pairwise(p)})
    users = collections.Counter(node for path in paths for node, _ in path)
    shared = {node for node, count in branches.items() if count >= _SHARED_BRANCHES}
    shared = {node for node in shared if users[node] >= _SHARED_REQUESTS * len(paths)}
    prefixes = [next((node for node in reversed(path) if node[0] in shared), (0, 0)) for path in paths]

    hits, gaps, last_use = np.zeros(len(paths)), np.zeros(len(paths)), dict[int, float]()
    times = np.zeros(len(paths)) if trace.arrivals is None else trace.arrivals
    for index, (path, time) in enumerate(zip(paths, times.tolist(), strict=True)):
        if found := next((node for node in reversed(path) if node[0] in last_use), None):
            hits[index], gaps[index] = found[1], time - last_use[found[0]]
        last_use.update((node, time) for node, _ in path)
    hits = np.minimum(hits, trace.inputs - 1)
    in_prefix = np.minimum(hits, [end for _, end in prefixes])

    fields = {}
    if in_prefix.any():
        # As many equally popular prefixes as have the same entropy.
        shares = np.unique([node for node, _ in prefixes if node], return_counts=True)[1] / sum(
            p > (0, 0) for p in prefixes
        )
        fields = {"prefix": in_prefix.mean(), "prefixes": round(math.exp(-(shares * np.log(shares)).sum()))}
    # Without times nothing says how long a conversation must stay cached.
    if trace.arrivals is not None and (own := hits - in_prefix).any():
        fields |= _conversations(trace, hits, own > 0, float(in_prefix.mean()))
        fields["pause"] = np.average(gaps, weights=own)
    return fields


def _conversations(trace: Trace, hits: np.ndarray, returning: np.ndarray, prefix: float) -> dict[str, float]:
    """The T at which a first turn f and later ones of u give the trace's mean prompt I and mean computed tokens F.

        F = (f + (T - 1) u) / T,   I - prefix = f + (T - 1) (u + O) / 2

    O is the mean reply, and u what the requests that continue a conversation compute, up to F.
    """
    fresh, output = trace.inputs - hits, float(trace.outputs.mean())
    mean = float(fresh.mean())
    later = min(float(fresh[returning].mean()), mean)
    turns = (float(trace.inputs.mean()) - prefix + (output - later) / 2) / (mean + (output - later) / 2)
    return {"turns": min(max(turns, 1.0), _MAX_TURNS), "growth": later + output}
