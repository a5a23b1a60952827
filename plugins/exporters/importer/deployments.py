"""Gathers a file's servers into deployments: copies become replicas, and a prefill server joins its decode server."""

import itertools
import re
from collections.abc import Iterator, Sequence

import attrs

from infer.plugin import Imported, Importer, LaunchFile, LoadError
from infer.plugins.exporters.importer import manifests, spellings
from infer.plugins.exporters.importer.processes import Process
from infer.plugins.exporters.importer.servers import Started, server
from infer.plugins.exporters.importer.shell import Shell
from infer.plugins.exporters.importer.translation import Fields, Translation

_MOST_SERVERS = 256
_FROM_A_PAGE = re.compile(r"^[ \t]*```\w*[ \t]*$|[\ufeff\u200b]", re.MULTILINE)
"""Markdown's fences, and the invisible characters that come along with a paste."""
_OF_A_POOL = re.compile(r"(chip|engine|shard)(\..*)?|serve\.(chunk|engine_fraction)")
"""The fields that a prefill pool has of its own."""
_OF_A_HOLD = ("engine.rank_alignment", "engine.hold_steps")
"""They mean nothing to a pool that only decodes."""


@attrs.frozen(kw_only=True)
class _Pool:
    process: Process
    role: str | None
    fields: Fields
    unexpressed: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def replicas(self) -> int:
        return int(self.fields.get("shard.replicas", 1))

    def is_like(self, other: "_Pool") -> bool:
        one = {"shard.replicas": 1}
        return (self.role, self.fields | one, self.unexpressed) == (other.role, other.fields | one, other.unexpressed)


class Launches(Importer):
    name = "launches"

    def deployments(self, file: LaunchFile) -> Sequence[Imported]:
        try:
            processes = _processes(file)
            servers = [found for process in processes if process.replicas and (found := server(process, file))]
        except RecursionError:
            raise LoadError(f"{file.name} is nested too deeply", "import only the servers' part") from None
        if len(servers) > _MOST_SERVERS:
            raise LoadError(f"{file.name} starts over {_MOST_SERVERS} servers", "import one deployment at a time")
        leaders = [each for each in servers if not each.is_a_follower] or servers[:1]
        routing = _routing(processes, file.text)
        pools = _merged([_pool(each, file, routing) for each in leaders])
        return [attrs.evolve(each, fields={**each.fields, **routing}) for each in _deployments(pools)]


def _processes(file: LaunchFile) -> list[Process]:
    text = _FROM_A_PAGE.sub("", file.text).replace("\u00a0", " ")
    if manifests.is_a_manifest(text):
        return list(manifests.processes(attrs.evolve(file, text=text)))
    return Shell(Process(place=file.name), file.variables, is_the_file=True).follow(text)


def _pool(started: Started, file: LaunchFile, routing: Fields) -> _Pool:
    translation = Translation(started, file)
    role = translation.role()
    stated = translation.left.get("rank_batch") or translation.left.get("stage_batch") or translation.left.get("batch")
    fields = translation.fields(role)
    left = [*translation.left.values(), *([stated] if stated and role == "prefill" else [])]
    if started.process.is_conditional and role is None:
        translation.notes.append("it starts in a branch or a loop, and is counted once; check `shard.replicas`")
    if started.process.is_on_a_slice:
        translation.notes.append("it runs on a MIG instance, and is given a whole GPU; scale the chip's figures down")
    has_ranks = routing.get("router") == "cache_aware" and role != "decode" and "shard.attention_data" in fields
    if has_ranks and any(word.startswith("dynamo.sglang") for word in started.process.words):
        fields["engine.routes_only_to_replicas"] = False  # Dynamo's workers register each rank with its router.
    if "connector" in started.arguments and role is None:
        translation.notes.append("it transfers KV cache, but nothing names its role, so it does prefill and decode")
    notes = tuple(translation.notes)
    return _Pool(process=started.process, role=role, fields=fields, unexpressed=tuple(map(str, left)), notes=notes)


def _merged(pools: list[_Pool]) -> list[_Pool]:
    kept: list[_Pool] = []
    for pool in pools:
        index = next((index for index, other in enumerate(kept) if other.is_like(pool)), None)
        if index is None:
            kept.append(pool)
        elif not pool.process.is_conditional:
            replicas = {"shard.replicas": kept[index].replicas + pool.replicas}
            kept[index] = attrs.evolve(kept[index], fields=kept[index].fields | replicas)
    return kept


def _deployments(pools: list[_Pool]) -> Iterator[Imported]:
    others = [pool for pool in pools if pool.role != "prefill"]
    for prefill in (pool for pool in pools if pool.role == "prefill"):
        partners = [pool for pool in others if pool.fields["model"] == prefill.fields["model"]]
        partners = [pool for pool in partners if pool.role == "decode"] or partners
        if len(partners) > 1:
            partners = [pool for pool in partners if _name(pool) == _name(prefill)]
        if len(partners) != 1:
            problem = "a prefill server needs one kind of decode server for its model, in the same file"
            raise prefill.process.refusal(problem, "join both pools' files, with `---` between manifests")
        others.remove(partners[0])
        yield _disaggregated(prefill, partners[0])
    for pool in others:
        alone = ["it is marked `decode`, and no prefill server is in the file, so it does both"] * bool(pool.role)
        yield Imported(name=_name(pool), fields=pool.fields, unexpressed=pool.unexpressed, notes=(*pool.notes, *alone))


def _disaggregated(prefill: _Pool, decode: _Pool) -> Imported:
    fields = {path: value for path, value in decode.fields.items() if path not in (*_OF_A_HOLD, "router")}
    fields, notes = fields | {"serve": "disaggregated"}, [*decode.notes, *prefill.notes]
    for path, value in prefill.fields.items():
        if _OF_A_POOL.fullmatch(path):
            fields[f"serve.prefill.{path.removeprefix('serve.')}"] = value
        elif path == "router":
            fields[path] = value
        elif path != "serve.batch" and value != fields.get(path):
            notes.append(f"the prefill pool's `{path}` is {value}, and both pools are given the decode pool's")
    unexpressed = [
        *(flag if flag in prefill.unexpressed else f"{flag} (decode)" for flag in decode.unexpressed),
        *(f"{flag} (prefill)" for flag in prefill.unexpressed if flag not in decode.unexpressed),
    ]
    return Imported(name=_name(decode), fields=fields, unexpressed=unexpressed, notes=list(dict.fromkeys(notes)))


def _name(pool: _Pool) -> str | None:
    return pool.process.name and re.sub(r"[-_]?(prefill|decode)$", "", pool.process.name)


def _routing(processes: list[Process], text: str) -> Fields:
    """llm-d's router has its policy in a config, and the others in a flag."""
    policies = ["cache_aware"] if re.search(r"^[^#\n]*type: [\w-]*prefix-cache-scorer", text, re.MULTILINE) else []
    for process in processes:
        if any(map(spellings.ROUTERS.search, process.words)):
            pairs = list(itertools.pairwise(part for word in process.words for part in word.split("=")))
            stated = [word for flag, word in pairs if flag == "--prefill-policy"]
            stated += [word for flag, word in pairs if flag in ("--router-mode", "--policy", "--router-policy")]
            is_cache_aware = spellings.CACHE_AWARE_ROUTERS.search(" ".join(process.words))
            policies += stated or ["cache_aware" if is_cache_aware else process.environment.get("DYN_ROUTER_MODE", "")]
    return next(({"router": spellings.ROUTING[word]} for word in policies if word in spellings.ROUTING), {})
