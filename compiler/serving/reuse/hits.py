"""Settles a deployment's hit rate, before its policy sees the workload."""

from collections.abc import Iterator

from infer.compiler.ir.engine import Engine
from infer.compiler.ir.layout import Shard
from infer.compiler.ir.lazy import jax, jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
from infer.compiler.serving.admission import admit
from infer.compiler.serving.deployment import Deployment
from infer.compiler.serving.reuse.checkpoints import forgets_replies
from infer.compiler.serving.reuse.conversations import Conversations, Fresh, Visits, unshared
from infer.compiler.serving.reuse.eviction import Contents, Lru, Sizes
from infer.compiler.serving.reuse.flow import FlowModel
from infer.compiler.serving.reuse.prefix_cache import PrefixCache
from infer.compiler.serving.reuse.router import Router, reaches_ranks
from infer.compiler.serving.reuse.settled import Reuse, Settled, TierReads
from infer.compiler.serving.reuse.sharing import SharedPrefixes
from infer.compiler.serving.service import Service
from infer.compiler.serving.workload import Lengths, Workload
from infer.dsl.resolution.nodes import Node

_ROUNDS = 6
_CLOSED_DAMPING = 0.6
"""Under a closed load more hits turn the cache over faster, so whole rounds would overshoot."""


def derives_hits(deployment: Node) -> bool:
    """Whether its hit rate follows from its traffic."""
    if any(deployment.at(f"workload.{name}") is not None for name in ("prefix", "turns")):
        return True
    router = deployment.at("router")
    is_routed = isinstance(router, Node) and router.kind is not None and issubclass(router.kind, Router)
    has_caches = is_routed or deployment.at("prefix_cache") is not None
    return has_caches and deployment.at("agent") is not None and deployment.at("workload.cached") == 0


def settled(deployment: Deployment) -> Deployment:
    """Without prefixes, conversations or a router, nothing is traced."""
    workload, router = deployment.workload, Router.of(deployment)
    if workload.has_reuse:
        return deployment.replaced(workload=_HitRate(deployment).workload())
    if router is None:
        return deployment
    return deployment.replaced(workload=Settled.of(workload).replaced(routed=router.balanced(0.0)))


def sharing(deployment: Deployment) -> Deployment:
    """With one copy of each prefix among running requests, and no hits yet."""
    workload = deployment.workload
    if not workload.has_reuse or workload.prefix is None:
        return deployment
    # A router that follows prefixes sorts them among the replicas that prefill.
    follows = 0.0 if deployment.serve.prefill_replica(deployment) else _affinity(deployment)
    prefixes = _prefixes(deployment, deployment.shard, deployment.engine, follows)
    return deployment.replaced(workload=Settled.of(workload).replaced(prefixes_on_a_rank=prefixes))


def reuse_limits(workload: Workload) -> Iterator[Limit]:
    if isinstance(workload, Settled) and workload.reuse:
        yield from (limit.only_if(workload.reuse.is_derived) for limit in Conversations.of(workload).limits(workload))


def cache_lifetime(deployment: Deployment, service: Service) -> Number:
    """For a stated hit rate, it is the time in which finished requests fill the room that serves the hits."""
    workload, cache = deployment.workload, PrefixCache.of(deployment)
    holder = service.prefiller or service.replica
    pool, memory = holder.pool, holder.memory
    in_use = 0.0 if service.prefiller else service.memory - memory.weight_bytes - memory.workspace
    room: Number = jnp.maximum(memory.cache_room - in_use, 0.0)
    if cache.tiers(pool):
        room = cache.capacities(pool, room * (cache.resident > 0))[-1]
    size = pool.cache_bytes(workload.input if service.prefiller else workload.length) + 1.0
    stated = room * pool.shard.replicas * pool.shard.attention_data / (service.request_rate * size)
    if isinstance(workload, Settled) and workload.reuse:
        return jnp.where(workload.reuse.is_derived, workload.reuse.lifetime, stated)
    return stated


class _HitRate:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._workload = deployment, deployment.workload
        self._cache, self._sharing = PrefixCache.of(deployment), sharing(deployment)
        workload, policy = self._workload, deployment.serve
        admission, prefiller = admit(policy, self._sharing), policy.prefill_replica(self._sharing)
        self._holder = prefiller or admission.replica
        pool, self._shape = self._holder.pool, Conversations.of(workload)

        # A prefill pool never has the replies' KV cache.
        running, finished = (workload.input,) * 2 if prefiller else (admission.held_length, workload.length)
        granule = self._cache.granule(pool, finished)
        # Nor does a reply hit whose KV cache lies behind tokens that the next turn lacks.
        extra, chance = unshared(workload), self._return_chance(pool.shard, pool.engine, is_separate=bool(prefiller))
        misses_reply = 1.0 if prefiller else jnp.minimum(extra + forgets_replies(pool), 1.0)
        lost = (granule - 1) / 2 + self._shape.reply * misses_reply
        self._visits = Visits(self._shape, chance, lost, extra)
        self._prefixes = _prefixes(deployment, pool.shard, pool.engine, _affinity(deployment))
        self._sizes = Sizes.of(self._holder, self._visits, running, finished)
        whole = deployment.rounding.down(self._shape.prefix / granule) * granule
        self._usable = whole / jnp.maximum(self._shape.prefix, 1e-9) * self._warm_share(pool.shard)
        self._best, worst = self._fresh(Contents(0.0, 1.0, 0.0)), self._fresh(Contents(0.0, 0.0, 1.0))
        self._flows = FlowModel(admission, prefiller, workload, self._best, worst)

    def workload(self) -> Settled:
        """A stated `cached` wins. Only an `agent` can bring both."""
        workload, levels = self._workload, self._equilibrium()
        fresh, is_stated, router = self._fresh(levels[-1]), workload.cached > 0, Router.of(self._deployment)

        def chosen(stated: Number, derived: Number) -> Number:
            return jnp.where(is_stated, stated, derived)

        def lengths(square: Number) -> Lengths:
            return Lengths(
                chosen(workload.spread, 0.0), chosen(workload.input_sigma, jnp.sqrt(jnp.log(square) + 1e-12))
            )

        stated = self._cache.stated_reads(workload)
        reuse = Reuse(
            work=lengths(fresh.square),
            prompts=lengths(self._shape.prompt_square(workload)),
            span=(chosen(workload.prefill_span[0], fresh.span[0]), chosen(workload.prefill_span[1], fresh.span[1])),
            longest=chosen(workload.longest, self._shape.longest(workload)),
            reads=tuple(
                TierReads(chosen(stated.tokens, own.tokens), chosen(stated.chance, own.chance))
                for own in self._reads(levels)
            ),
            lifetime=levels[-1].lifetime,
            is_derived=workload.cached <= 0,
        )
        return Settled.of(workload).replaced(
            cached=chosen(workload.cached, jnp.clip(1 - fresh.mean / workload.input, 0.0, 1.0)),
            prefixes_on_a_rank=self._sharing.workload.shared,
            routed=router and router.balanced(self._has_prefix(levels[-1])),
            reuse=reuse,
        )

    def _equilibrium(self) -> list[Contents]:
        """From a cache without limit down, so that of two steady states it finds the one with more hits."""
        step = 1.0 if self._workload.rate is not None else _CLOSED_DAMPING

        def one_round(state: tuple[Number, Number], _: None) -> tuple[tuple[Number, Number], None]:
            levels = self._levels(*state)
            fresh = self._fresh(levels[-1])
            prefill = self._flows.prefill_time(fresh.mean) + self._cache.load_time(
                self._holder.pool, self._reads(levels)
            )
            return (state[0] * (prefill / state[0]) ** step, fresh.square), None

        first = self._flows.prefill_time(self._best.mean), self._best.square
        return self._levels(*jax.lax.scan(one_round, first, length=_ROUNDS - 1)[0])

    def _levels(self, prefill: Number, square: Number) -> list[Contents]:
        """The main memory, then each tier."""
        lru = Lru(self._visits, self._prefixes, self._sizes, self._flows.flow(prefill, square))
        capacities = self._cache.capacities(self._holder.pool, self._holder.memory.cache_room)
        return [lru.contents(capacity) for capacity in capacities]

    def _fresh(self, level: Contents) -> Fresh:
        return self._visits.fresh(
            level.kept, 1 - self._usable * (1 - level.prefix_absent), self._workload.inputs.square
        )

    def _reads(self, levels: list[Contents]) -> list[TierReads]:
        """A tier passes on whatever hits, and is not in a nearer one."""
        last, returning, has_prefix = levels[-1], self._visits.returning, jnp.minimum(self._shape.prefix, 1.0)
        return [
            TierReads(
                jnp.maximum(self._fresh(nearer).mean - self._fresh(last).mean, 0.0),
                returning * (last.kept - nearer.kept)
                + (1 - returning * last.kept) * has_prefix * (nearer.prefix_absent - last.prefix_absent),
            )
            for nearer in levels[:-1]
        ]

    def _has_prefix(self, level: Contents) -> Number:
        """The share of requests that one cache serves best. Fewer prefixes than caches are each in several."""
        own, is_alone = self._visits.returning * level.kept, 1 - 1 / self._prefixes.count
        return own + (1 - own) * jnp.minimum(self._shape.prefix, 1.0) * (1 - level.prefix_absent) * is_alone

    def _return_chance(self, shard: Shard, engine: Engine, is_separate: bool) -> Number:
        """A client of a closed load that does not pause takes the place that it has just left."""
        workload, router, follows = self._workload, Router.of(self._deployment), _affinity(self._deployment)
        stays = 0.0 if is_separate or workload.rate is not None else (workload.pause == 0) * 1.0
        stays *= 1.0 if router is None else router.balanced(1.0)
        by_luck = (stays + (1 - stays) / shard.replicas) / shard.attention_data
        routed = _ranks_told_apart(self._deployment, shard, engine) / shard.attention_data
        return follows * routed + (1 - follows) * by_luck

    def _warm_share(self, shard: Shard) -> Number:
        """A finite run starts with empty caches: the first of n requests for each of K prefixes misses."""
        workload, prefixes = self._workload, self._prefixes
        sent = workload.concurrency * workload.rounds / (shard.replicas * shard.attention_data)
        openings = jnp.maximum(sent * (1 - self._visits.returning), 1.0)
        return jnp.where(sent > 0, 1 - prefixes.count * (1 - prefixes.absent(openings)) / openings, 1.0)


def _affinity(deployment: Deployment) -> Number:
    router = Router.of(deployment)
    return 0.0 if router is None else router.affinity()


def _ranks_told_apart(deployment: Deployment, shard: Shard, engine: Engine) -> Number:
    """The places in a replica among which the router chooses."""
    return 1 + reaches_ranks(Router.of(deployment), engine) * (shard.attention_data - 1)


def _prefixes(deployment: Deployment, shard: Shard, engine: Engine, affinity: Number) -> SharedPrefixes:
    workload, places = deployment.workload, shard.replicas * _ranks_told_apart(deployment, shard, engine)
    share = 1 - affinity + affinity / places
    return SharedPrefixes(
        0.0 if workload.prefix is None else workload.prefix, jnp.maximum(workload.prefixes * share, 1.0)
    )
