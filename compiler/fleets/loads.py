"""Runs the pools' deployments under many loads at once."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from infer.compiler.fleets.caching import CacheShare, Hits, stretches
from infer.compiler.fleets.mixing import ClassTarget, Lengths, Mixed, wait_moments
from infer.compiler.fleets.problem import Flags, Floats, Indices, Problem
from infer.compiler.ir.numbers import UNLIMITED
from infer.compiler.runtime.evaluated import Evaluated, Points, evaluate_all
from infer.compiler.serving.reuse.hits import derives_hits
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import Block, fields_of
from infer.dsl.terms import Input

TRICKLE = 1e-4
"""Requests a second that leave a pool idle."""
_MIX, _MIX_WITH_IMAGES = -1, -2
"""The forms of mixed workloads. A class's form is the first class that sets the same fields."""
_IDLE = ("meets", "image_tokens", "utilization", "ttft", "hits_follow_load", *Hits._fields)
_OF_ONE_CLASS = dict.fromkeys(("extra_ttft", "own_tail", "mix_tail", "idle_ttft", "remainder", "own_moments"), 0.0)
_OF_ONE_CLASS |= {"widening": 1.0}
_SHARE = ("stretch", "part")
_FEWEST_HITS = 1e-6  # An agent derives the hit rate of a mix that states none.
_LEAST_CACHED = 1e-12  # It turns prefix caching on, and spares no token.
_CHUNK = 8_000  # Points in one call, which bounds the memory.


class Loads(NamedTuple):
    """Each row is a pool under a mix of classes, as one of those classes sees it."""

    pool: Indices
    rates: Floats
    """By row and class, in requests a second."""
    seen_by: Indices
    replicas: Floats
    """By row and phase."""

    @classmethod
    def alone(cls, pool: Indices, seen_by: Indices, rate: Floats | float, replicas: Floats, classes: int) -> "Loads":
        rates = np.zeros((len(pool), classes))
        rates[np.arange(len(pool)), seen_by] = rate
        return cls(pool, rates, seen_by, replicas)

    @property
    def is_mixed(self) -> Flags:
        return np.asarray((self.rates > 0).sum(axis=1) > 1)

    def times(self, factors: Floats) -> "Loads":
        """All rows once for each row of `factors`, with their rates multiplied by those."""
        repeated = self.only(np.arange(factors.size) % len(self.pool))
        return repeated._replace(rates=repeated.rates * factors.reshape(-1, 1))

    def only(self, rows: Indices | Flags) -> "Loads":
        return Loads(self.pool[rows], self.rates[rows], self.seen_by[rows], self.replicas[rows])


class Pools:
    """A fleet's pools, as functions from loads to metrics."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.lengths = problem, Lengths.of(problem)
        self.shape = len(problem.pools), len(problem.classes)
        self.work = np.ones(self.shape)
        """By pool and class: the chips that one request a second needs alone, once `Capacities` has measured them."""
        self.has_target = np.array([traffic.at("target") is not None for traffic in problem.classes])
        self.shares = problem.by_class("target.share", 0.0)
        self.targets = {name: problem.by_class(f"target.{name}", UNLIMITED) for name in ("ttft", "tpot", "latency")}
        self.targets["tail_factor"] = problem.by_class("target.tail_factor", 1.0)
        self.targets |= {name: problem.by_class(f"workload.{name}") for name in ("output", "spread", "output_sigma")}
        workloads = [workload for traffic in problem.classes if isinstance(workload := traffic.at("workload"), Node)]
        keys = [(w.kind, *(isinstance(value, float) or value for value in w.fields.values())) for w in workloads]
        self.forms = np.array([keys.index(key) for key in keys])
        self.workloads = {form: workloads[form] for form in self.forms.tolist()}
        self.fields = {name: problem.by_class(f"workload.{name}") for w in self.workloads.values() for name in w.fields}
        self._grown = np.array([_grown(pool.deployment) for pool in problem.pools])
        self.has_turns = (problem.by_class("workload.turns", 1.0) > 1) | (self._grown[:, None] > 0)
        has_reuse = np.array([[_has_reuse(pool.deployment, own) for own in workloads] for pool in problem.pools])
        self.caches_prefixes = np.asarray((has_reuse & problem.allowed).any(axis=1))
        """By pool. Its servers start once, so they cache prefixes all day if any class that may come has reuse."""
        self._least_cached = _LEAST_CACHED * (self.caches_prefixes[:, None] & ~has_reuse)
        self._queues_prompts = np.array([_queues_prompts(pool.deployment) for pool in problem.pools])
        self._nodes: dict[tuple[int, int], Node] = {}

        pool, seen_by = np.indices(self.shape).reshape(2, -1)
        one = np.ones((len(pool), problem.phases))
        self.at_rest = self.under(Loads.alone(pool, seen_by, TRICKLE, one, self.shape[1]))
        """Each class on one idle replica of each pool."""
        self.idle = {name: values.reshape(self.shape) for name, values in self.at_rest.figures(*_IDLE).items()}

    @functools.cached_property
    def _token_time(self) -> Floats:
        """By pool and class: the time of a busy replica for a prompt token, in any one unit."""
        unanswered = {**self.at_rest.inputs, "workload.output": np.ones(len(self.at_rest.forms))}
        found = attrs.evolve(self.at_rest, inputs=unanswered).figures("utilization", "hit_tokens")
        load, hits = (values.reshape(self.shape) for values in found.values())
        times = load / np.maximum(self.prompts(np.arange(self.shape[0])) - hits, 1.0)
        return np.where(np.isfinite(times) & (times > 0), times, 1e-12)  # The pool cannot serve the others.

    def under(self, loads: Loads) -> "Loaded":
        if not (is_mixed := loads.is_mixed).any():
            return self._loaded(loads)
        at = loads.only(is_mixed)
        hits, follows = self.hits(at), self.idle["hits_follow_load"][at.pool, at.seen_by] > 0
        loaded = self._loaded(loads, is_mixed, hits)
        mix = loaded.only(is_mixed).figures("ttft", "ttft_p99", scale=TRICKLE / at.rates.sum(axis=1))
        # Each class is priced on as many idle replicas as the mix, since calls that run side by side spread over them.
        # Nothing is evicted there, so it keeps the hits that it has in the mix.
        idle = Loads.alone(at.pool, at.seen_by, TRICKLE, at.replicas, self.shape[1])
        own = self._loaded(idle, follows, hits.only(follows)).figures(*mix)
        remainder, own_moments = self._wait_moments(at, hits)
        replies = (loaded.inputs[f"mix.{name}"][is_mixed] for name in ("output", "output_sigma"))
        for name, values in {
            "extra_ttft": own["ttft"] - mix["ttft"],
            "own_tail": own["ttft_p99"] - own["ttft"],
            "mix_tail": mix["ttft_p99"] - mix["ttft"],
            "idle_ttft": own["ttft"],
            "remainder": remainder,
            "own_moments": own_moments,
            "widening": self.lengths.widening(at.seen_by, *replies),
        }.items():
            loaded.inputs[f"target.{name}"][is_mixed] = values
        return loaded

    def _wait_moments(self, loads: Loads, hits: Hits) -> tuple[Floats, Floats]:
        """A prefill that has fewer hits than on an idle pool takes that much longer."""
        prompts, idle_hits = self.prompts(loads.pool), self.idle["hit_tokens"][loads.pool]
        computed, when_idle = (np.maximum(prompts - own, 1.0) for own in (hits.hit_tokens, idle_hits))
        times = self.idle["ttft"][loads.pool] * computed / when_idle
        remainder, own_moments = wait_moments(loads.rates, computed, hits.fresh_square, times)
        return remainder, own_moments * self._queues_prompts[loads.pool]

    def hits_follow(self, loads: Loads) -> Flags:
        """By row: whether it has a class whose hits depend on the load, as those of prefixes and conversations do."""
        return np.asarray((loads.rates * self.idle["hits_follow_load"][loads.pool] > 0).any(axis=1))

    def hits(self, loads: Loads) -> Hits:
        """By row and class."""
        hits = Hits(*(self.idle[name][loads.pool] for name in Hits._fields))
        if (follows := self.hits_follow(loads)).any():
            for values, found in zip(hits, self.apart(loads.only(follows), *Hits._fields).values(), strict=True):
                values[follows] = found
        return hits

    def apart(self, loads: Loads, *names: str) -> dict[str, Floats]:
        """By row and class: metrics of the class alone, with the pool and its prefix cache as full as in the mix."""
        table = np.column_stack([loads.pool, loads.rates, loads.replicas])
        _, first, inverse = np.unique(table, axis=0, return_index=True, return_inverse=True)
        mixes = loads.only(first)
        (mix, traffic), work = np.nonzero(mixes.rates), self.work[mixes.pool] * mixes.rates
        parts, pool = work[mix, traffic] / work.sum(axis=1)[mix], mixes.pool[mix]
        rate = mixes.rates[mix, traffic] / parts
        alone = self._loaded(Loads.alone(pool, traffic, rate, mixes.replicas[mix], self.shape[1]))

        def stretched(by: Floats) -> Loaded:
            return attrs.evolve(alone, inputs={**alone.inputs, "cache.part": parts, "cache.stretch": by})

        if (self.hits_follow(mixes)[mix] & (parts < 1)).any():
            alone = stretched(
                stretches(lambda by: stretched(by).figures("cache_lifetime")["cache_lifetime"], parts, mix)
            )
        found = {name: np.zeros(work.shape) for name in names}
        for name, values in alone.figures(*names).items():
            found[name][mix, traffic] = values
        return {name: values[inverse.ravel()] for name, values in found.items()}

    def after_a_restart(self, loads: Loads) -> "Loaded":
        """With no conversation in a cache. A shared prefix is back after one request, and keeps its hits."""
        is_lost, hits = (self.has_turns & (self.idle["hits_follow_load"] > 0))[loads.pool], self.hits(loads)
        missing = hits._replace(
            hit_tokens=np.where(is_lost, _FEWEST_HITS, hits.hit_tokens),
            loaded_tokens=np.where(is_lost, 0.0, hits.loaded_tokens),
            fresh_square=np.where(is_lost, hits.prompt_square, hits.fresh_square),
            fresh_position=np.where(is_lost, self.prompts(loads.pool) * hits.prompt_square / 2, hits.fresh_position),
        )
        return self._loaded(loads, np.ones(len(loads.pool), bool), missing)

    def prompts(self, pool: Indices) -> Floats:
        """By row and class: the mean prompt, with what the pool adds for images and an agent's earlier steps."""
        return np.asarray(self.lengths.input + self.idle["image_tokens"][pool] + self._grown[pool, None])

    def _loaded(self, loads: Loads, is_mixed: Flags | None = None, hits: Hits | None = None) -> "Loaded":
        """The rows that are mixed run one workload with those `hits`, and the others their class's own."""
        count, forms = len(loads.pool), self.forms[loads.seen_by]
        inputs = {f"workload.{name}": values[loads.seen_by] for name, values in self.fields.items()}
        inputs |= {f"target.{name}": values[loads.seen_by] for name, values in self.targets.items()}
        inputs |= {f"target.{name}": np.full(count, value) for name, value in _OF_ONE_CLASS.items()}
        inputs |= {f"cache.{name}": np.ones(count) for name in _SHARE}
        inputs |= {f"replicas.{phase}": counts for phase, counts in enumerate(loads.replicas.T)}
        inputs["workload.rate"] = loads.rates.sum(axis=1)
        inputs["workload.cached"] = np.maximum(inputs["workload.cached"], self._least_cached[loads.pool, loads.seen_by])
        if is_mixed is not None and hits is not None:
            pool, rates = loads.pool[is_mixed], loads.rates[is_mixed]
            forms[is_mixed] = np.where(rates @ self.lengths.images > 0, _MIX_WITH_IMAGES, _MIX)
            for name, values in self._blended(pool, rates, loads.seen_by[is_mixed], hits).items():
                inputs.setdefault(f"mix.{name}", np.zeros(count))[is_mixed] = values
        return Loaded(self, loads, forms, inputs)

    def _blended(self, pool: Indices, rates: Floats, seen_by: Indices, hits: Hits) -> dict[str, Floats]:
        fields = self.lengths.blended(
            rates, hits, self.idle["image_tokens"][pool], self._grown[pool], self._token_time[pool]
        )
        caches = 1.0 * self.caches_prefixes[pool]
        cached = np.maximum(fields["cached"], _LEAST_CACHED * caches)
        return fields | {"cached": cached, "prefix_caching": caches, "shortness": self.lengths.shortness[seen_by]}

    def changed(self, numbers: Mapping[str, float], burdens: tuple[float, ...] = ()) -> "Pools":
        """With other numbers at those paths of the fleet."""
        pools = Pools(Problem(self.problem.node.replaced(numbers), burdens))
        pools.work = self.work
        return pools

    def node(self, pool: int, form: int) -> Node:
        """The pool's deployment, with inputs for its load, its target and its replica counts."""
        if (pool, form) not in self._nodes:
            if form < 0:
                idle = Hits(*(self.idle[name][[pool]] for name in Hits._fields))
                blended = self._blended(np.array([pool]), np.ones((1, self.shape[1])), np.zeros(1, int), idle)
                names = (name for name in blended if form == _MIX_WITH_IMAGES or name != "images")
                workload = node_of(Mixed, {name: Input(f"mix.{name}") for name in names})
            else:
                workload = self.workloads[form]
                numbers = (name for name, value in workload.fields.items() if isinstance(value, float))
                workload = workload.replaced({name: Input(f"workload.{name}") for name in numbers})
            own = self.problem.pools[pool]
            target = {name: Input(f"target.{name}") for name in fields_of(ClassTarget) if name != "share"}
            share = {name: Input(f"cache.{name}") for name in _SHARE}
            share |= {"balanced": Input("mix.balanced")} if form < 0 else {}
            has_tier = form < 0 and own.deployment.at("prefix_cache.tier") is not None
            self._nodes[pool, form] = own.deployment.replaced(
                {
                    "workload": attrs.evolve(workload.replaced({"rate": Input("workload.rate")}), conditions=()),
                    ClassTarget.kind: node_of(ClassTarget, target),
                    CacheShare.kind: node_of(CacheShare, share),
                    **({"prefix_cache.resident": Input("mix.resident")} if has_tier else {}),
                    **{phase.path: Input(f"replicas.{index}") for index, phase in enumerate(own.phases)},
                }
            )
        return self._nodes[pool, form]


@attrs.frozen(eq=False)
class Loaded:
    """Loads that are ready to be evaluated, at their own rates or at multiples of them."""

    pools: Pools
    loads: Loads
    forms: Indices
    inputs: dict[str, Floats]

    def only(self, rows: Flags) -> "Loaded":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Loaded(self.pools, self.loads.only(rows), self.forms[rows], inputs)

    def figures(self, *names: str, scale: Floats | float = 1.0) -> dict[str, Floats]:
        """Metrics by row, NaN where a pool has none. `meets` is 1 where the load fits and the class meets its target.

        `scale` has a factor for each row, or several rows of them.
        """
        factors = np.ones(len(self.forms)) * scale
        found = {name: np.full(factors.size, np.nan) for name in names}
        rows = np.arange(factors.size) % len(self.forms)
        for start in range(0, factors.size, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            for own, result in self._evaluated(rows[chunk], factors.ravel()[chunk]):
                for name in names:
                    if name == "meets":
                        found[name][start + own] = self._meets(result, self.loads.seen_by[rows[chunk][own]])
                    elif name == "fits":
                        found[name][start + own] = result.fits
                    elif name in result.outputs.metrics:
                        found[name][start + own] = result.raw(name)
        return {name: values.reshape(factors.shape) for name, values in found.items()}

    def evaluated(self, row: int) -> Evaluated:
        return next(self._evaluated(np.array([row]), np.ones(1)))[1]

    def deployment(self, row: int) -> Node:
        """The pool under that row's load, as a plain deployment without a target."""
        node = self.pools.node(self.loads.pool[row], self.forms[row])
        added = ClassTarget.kind, CacheShare.kind
        node = attrs.evolve(node, fields={name: own for name, own in node.fields.items() if name not in added})
        return node.with_inputs({name: values[row] for name, values in self.inputs.items()})

    def _meets(self, result: Evaluated, seen_by: Indices) -> Flags:
        attainment = result.raw("attainment") if "attainment" in result.outputs.metrics else -1.0
        return np.asarray(result.fits & (~self.pools.has_target[seen_by] | (attainment >= self.pools.shares[seen_by])))

    def _evaluated(self, rows: Indices, factors: Floats) -> Iterator[tuple[Indices, Evaluated]]:
        pools, forms = self.loads.pool[rows], self.forms[rows]
        groups = {key: np.flatnonzero((pools == key[0]) & (forms == key[1])) for key in _pairs(pools, forms)}
        sets, burdens = [], self.pools.problem.burdens
        for key, own in groups.items():
            inputs = {name: values[rows[own]] for name, values in self.inputs.items()}
            inputs["workload.rate"] = inputs["workload.rate"] * factors[own] * (burdens[key[0]] if burdens else 1.0)
            sets.append(Points(self.pools.node(*key), inputs, len(own)))
        return zip(groups.values(), evaluate_all(sets), strict=True)


def _grown(deployment: Node) -> float:
    """What an agent's middle step, which is the one that the pool serves, adds to a prompt."""
    return deployment.number("agent.growth", 0.0) * (deployment.number("agent.steps", 1.0) - 1) / 2


def _queues_prompts(deployment: Node) -> bool:
    """Whether a first token waits for other prompts, and not for a batch to fill or for drafts to be written."""
    policy = getattr(deployment.at("serve"), "kind", None)
    return getattr(policy, "kind", "") in ("continuous", "disaggregated") and deployment.at("refine") is None


def _has_reuse(deployment: Node, workload: Node) -> bool:
    """Whether a plain deployment would cache prefixes for that workload."""
    is_stated = workload.number("cached", 0.0) > 0
    return is_stated or derives_hits(deployment.replaced({"workload": workload}))


def _pairs(first: Indices, second: Indices) -> Sequence[tuple[int, int]]:
    return sorted(set(zip(first.tolist(), second.tolist(), strict=True)))


def node_of(kind: type[Block], stated: Mapping[str, Input]) -> Node:
    """A block with these fields, and the defaults of the others. What a spec would leave unset stays so."""
    defaults = {field.name: field.default for field in attrs.fields(kind)}  # type: ignore[arg-type]  # `kind` made it attrs.
    fields = {name: None if own.optional else defaults[name] for name, own in fields_of(kind).items()}
    return Node(kind, kind.kind, None, {name: stated.get(name, fields[name]) for name in fields}, {}, ())
