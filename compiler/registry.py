"""Finds the plugins, and gathers their kinds into the language's schema."""

import contextlib
import functools
import importlib.metadata
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import TypeVar

import attrs
import pluggy

from infer.compiler.compatibility import Taken, added_names, outside_first
from infer.compiler.exporting import Exporter
from infer.compiler.fleets import blocks as fleets
from infer.compiler.importing import Importer
from infer.compiler.intervals.setups import Factors, Setup
from infer.compiler.ir.added_fields import is_outside
from infer.compiler.ir.engine import Engine
from infer.compiler.ir.evidence import Evidence, Regime
from infer.compiler.ir.formats import Checkpoint, Format
from infer.compiler.ir.hardware import Compute, Link, Tier
from infer.compiler.ir.layout import Place, Shard
from infer.compiler.ir.model import Layers, Model
from infer.compiler.ir.ownership import Ownership
from infer.compiler.kinds import check_declarations, check_expressions
from infer.compiler.launching import Packaging
from infer.compiler.measurements.reader import Reader
from infer.compiler.old_fits import absorbed_by
from infer.compiler.serving.deployment import Deployment, Technique
from infer.compiler.serving.reuse.prefix_cache import PrefixCache
from infer.compiler.serving.target import Target
from infer.compiler.serving.workload import Workload
from infer.dsl.diagnostics import SpecError, error
from infer.dsl.document import Language
from infer.dsl.fields import BlockField, Field
from infer.dsl.metrics import Metric, Metrics
from infer.dsl.resolution.scopes import Catalogue
from infer.dsl.schema import Block, Loader, Schema, fields_of, own_metrics
from infer.dsl.text.source import CATALOGUE

GROUP = "infer"
SHOWN = "[chips, ttft, tpot, speed, chip_throughput, cost, memory, bound]"
_CORE: tuple[type[Block], ...] = (
    Deployment,
    Model,
    Layers,
    Checkpoint,
    Format,
    Compute,
    Tier,
    Link,
    Ownership,
    Engine,
    Workload,
    Shard,
    Place,
    *(Evidence, Regime, Setup, Factors),
    *fleets.KINDS,
)

hook = pluggy.HookimplMarker(GROUP)
_declared_hook = pluggy.HookspecMarker(GROUP)

_Base = TypeVar("_Base")


class Hooks:
    """A plugin is a module with some of these functions, each marked `@hook`."""

    @_declared_hook
    def infer_kinds(self) -> Iterable[type[Block]]:
        """The kinds that it adds."""
        raise NotImplementedError

    @_declared_hook
    def infer_readers(self) -> Iterable[type[Reader]]:
        """Readers for the result files of benchmark clients."""
        raise NotImplementedError

    @_declared_hook
    def infer_exporters(self) -> Iterable[type[Exporter]]:
        """What `infer export --to` offers."""
        raise NotImplementedError

    @_declared_hook
    def infer_packagings(self) -> Iterable[type[Packaging]]:
        """What `infer export --as` offers."""
        raise NotImplementedError

    @_declared_hook
    def infer_importers(self) -> Iterable[type[Importer]]:
        """What `infer import` reads deployments with."""
        raise NotImplementedError


@attrs.frozen(eq=False)
class Registry:
    language: Language
    providers: Mapping[type[Block], str]
    """The plugin behind each kind."""
    manager: pluggy.PluginManager

    @classmethod
    def load(cls, extra: Iterable[object] = ()) -> "Registry":
        """The installed plugins, and any `extra` modules."""
        manager = pluggy.PluginManager(GROUP)
        manager.add_hookspecs(Hooks)
        name_of = functools.cache(lambda package: package.name)  # That parses all of a package's metadata.
        for entry in sorted(importlib.metadata.entry_points(group=GROUP), key=lambda entry: entry.value):
            name = f"{entry.name} ({name_of(entry.dist) if entry.dist else entry.value})"
            with _loading(name):
                manager.register(entry.load(), name)
                manager.check_pending()
        for plugin in (plugin for plugin in extra if not manager.is_registered(plugin)):
            name = getattr(plugin, "__name__", f"{type(plugin).__name__} object {len(manager.get_plugins())}")
            with _loading(name):
                manager.register(plugin, name)
                manager.check_pending()
        core = dict.fromkeys((*_CORE, Target, PrefixCache), "the core")
        schema, providers = _arranged(core | dict(gathered(manager, "infer_kinds", Block)))
        specs = resources.files("infer") / "specs"
        catalogue = Catalogue(
            *(specs / name for name in ("formats.infer", "fitted.infer", "chips", "engines", "models"))
        )
        language = Language(schema, catalogue, SHOWN)
        for kind in filter(is_outside, providers):  # The built-in kinds have tests, and every run would pay for this.
            with _loading(providers[kind]):
                check_expressions(kind, language)
        return cls(language, providers, manager)


def gathered(manager: pluggy.PluginManager, hook_name: str, base: type[_Base]) -> list[tuple[type[_Base], str]]:
    """The classes that a hook registers, each with its plugin's name."""
    found = []
    for implementation in getattr(manager.hook, hook_name).get_hookimpls():
        with _loading(implementation.plugin_name):
            for offered in implementation.function():
                if not (isinstance(offered, type) and issubclass(offered, base)):
                    raise TypeError(f"{hook_name} gave {offered!r}, which is not a subclass of {base.__name__}")
                found.append((offered, implementation.plugin_name))
    return found if base is Block else list(outside_first(dict(found)).items())


@contextlib.contextmanager
def _loading(plugin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as failure:
        cause = f"{type(failure).__name__}: {failure}"
        raise error(f"the plugin {plugin} failed to load: {cause}", help="fix or uninstall it") from failure


def _arranged(offered: Mapping[type[Block], str]) -> tuple[Schema, dict[type[Block], str]]:
    """The schema, and the kinds that are left once newer built-in names have given way to outside ones."""
    for cls, plugin in offered.items():
        with _loading(plugin):
            check_declarations(cls)
    taken = Taken.among(offered)
    providers = {cls: plugin for cls, plugin in offered.items() if not taken.displaces(cls)}
    loaders = (f"<{cls.kind}>" for cls in providers if issubclass(cls, Loader) and not is_outside(cls))
    schema = attrs.evolve(
        _schema(providers, taken),
        added=added_names(providers, taken),
        displaced=tuple(filter(taken.displaces, offered)),
        built_in_sources=(CATALOGUE, *loaders),
        superseded=absorbed_by,
    )
    return schema, providers


def _schema(providers: Mapping[type[Block], str], taken: Taken) -> Schema:
    kinds: dict[str, dict[str, type[Block]]] = {}
    root_fields: dict[str, Field] = dict(fields_of(Deployment))
    metrics: dict[str, Metric] = {}
    techniques: set[str] = set()
    reserved = {*root_fields.keys() - taken.names, "table", "search", "deployment"}
    claims = {f"the name `{name}`": "the core" for name in reserved}

    def claim(what: str, plugin: str, exclusive: bool = False) -> None:
        if what in claims and (exclusive or claims[what] != plugin):
            raise _clash(claims[what], plugin, what)
        claims[what] = plugin

    for cls, plugin in providers.items():
        claim(f"the {cls.sort} kind `{cls.kind}`", plugin, exclusive=True)
        if cls.is_default:
            claim(f"the default kind of `{cls.sort}`", plugin, exclusive=True)
        for other in kinds.get(cls.sort, {}).values():
            if issubclass(other, Technique) != issubclass(cls, Technique):
                raise _clash(providers[other], plugin, f"the name `{cls.sort}`")
        kinds.setdefault(cls.sort, {})[cls.kind] = cls
        if issubclass(cls, Technique) and cls.sort not in techniques:
            techniques.add(cls.sort)
            claim(f"the name `{cls.sort}`", plugin, exclusive=True)
            doc = next((base.__doc__ for base in reversed(cls.__mro__) if vars(base).get("sort")), None) or ""
            default = cls.kind if cls.always else None
            root_fields[cls.sort] = BlockField(doc=doc.split("\n")[0], sort=cls.sort, default=default, optional=True)
        for metric in cls.metrics:
            if metrics.get(metric.name) is not metric and not taken.hides(metric):
                claim(f"the name `{metric.name}`", plugin, exclusive=True)
                metrics[metric.name] = metric
    measured = (metric for cls in providers for metric in own_metrics(cls).values())
    return Schema(kinds, Deployment, root_fields, Metrics(metrics, measured))


def _clash(first: str, second: str, what: str) -> SpecError:
    return error(f"both {first} and {second} claim {what}", help="uninstall one of these plugins")
