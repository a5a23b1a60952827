"""llm-d: model servers with its labels and its sidecar, and the values of its router's Helm chart."""

from collections.abc import Iterator, Sequence

import attrs

from infer.plugin import ExportError, LaunchPlan, Packaging
from infer.plugins.exporters.engines import sglang_scheduling
from infer.plugins.exporters.engines.attention_ranks import MISSES_THE_RANK, follows_prefixes
from infer.plugins.exporters.packaging import pods
from infer.plugins.exporters.packaging.pods import APP, PORT, Manifest

VERSION = "v1.0.0"
_CHART = "oci://ghcr.io/llm-d/charts/llm-d-router-standalone"
_CONNECTORS = {"vllm": "nixlv2", "sglang": "sglang"}
_BEHIND_SIDECAR = 8200
_PLUGINS = {
    None: ("active-request-scorer", "max-score-picker"),
    "random": ("random-picker",),
    "least_loaded": ("active-request-scorer", "max-score-picker"),
    "cache_aware": ("prefix-cache-scorer", "active-request-scorer", "max-score-picker"),
}


class LlmD(Packaging):
    name = "llm-d"

    def package(self, plans: Sequence[LaunchPlan]) -> str:
        plans = [_under_llm_d(plan) for plan in plans]
        manifests = [each for plan in plans for each in _manifests(plan)]
        instructions = [
            *pods.multinode_needs(plans, "the LeaderWorkerSet controller"),
            "The router's chart creates an InferencePool, so install the Gateway API Inference Extension's CRDs first.",
            f"For llm-d's router {VERSION}. Apply this, then install the router, which adds the Service:",
        ]
        instructions += [
            f"  kubectl get configmap {name}-router -o jsonpath='{{.data.values}}' | "
            f"helm install {name} {_CHART} --version {VERSION} -f -"
            for name in (pods.dns_name(plan.name) for plan in plans)
        ]
        return pods.document(plans, manifests, instructions)


def _under_llm_d(plan: LaunchPlan) -> LaunchPlan:
    """Its router sees one port of each replica, and its pools transfer with NIXL."""
    if plan.setup.values.get("serve.prefill.shard.pipeline", 1) > 1:
        plan = sglang_scheduling.reserving_early(plan, "with NIXL it has no `prefill_complete` for a pipeline")
    if follows_prefixes(plan.setup) and MISSES_THE_RANK not in plan.warnings:
        return attrs.evolve(plan, warnings=(*plan.warnings, MISSES_THE_RANK))
    return plan


def _manifests(plan: LaunchPlan) -> Iterator[Manifest]:
    if plan.engine not in _CONNECTORS:
        raise ExportError(f"llm-d runs {' and '.join(_CONNECTORS)}", "export `--as kubernetes` or `--as dynamo`")
    name = pods.dns_name(plan.name)
    serving = {APP: name, "llm-d.ai/inference-serving": "true"}
    for server in plan.servers:
        labels = serving | {"llm-d.ai/engine-type": plan.engine, "llm-d.ai/role": server.role or "decode"}
        # The router reads an engine's metrics, which SGLang serves only when told.
        flags = {"--enable-metrics": True, "--disaggregation-transfer-backend": server.role and "nixl"}
        command = server.command.with_flags(flags if plan.engine == "sglang" else {})
        workload = pods.Workload(plan, attrs.evolve(server, command=command), labels)
        if server.role == "decode":
            workload = attrs.evolve(workload, port=_BEHIND_SIDECAR, sidecars=(_sidecar(plan),))
        yield from workload.manifests()
    picker = {"pluginsConfigFile": "plan.yaml", "pluginsCustomConfig": {"plan.yaml": pods.as_yaml(_picker(plan))}}
    router = {
        "extraServicePorts": [{"name": "http", "port": PORT, "protocol": "TCP", "targetPort": 8081}],
        "epp": {"replicas": 1, **picker},
        "modelServers": {"matchLabels": serving},
        "proxy": {"presets": {"envoy": _envoy(f"{name}-envoy")}},
    }
    yield pods.manifest("v1", "ConfigMap", f"{name}-router", data={"values": pods.as_yaml({"router": router})})


def _envoy(config_map: str) -> Manifest:
    """The chart calls this ConfigMap `envoy` in every release, so Helm would refuse a namespace's second router.

    Older charts repeat that name in the volume instead of reading it from `configMap`.
    """
    return {"configMap": {"name": config_map}, "volumes": [{"name": "config", "configMap": {"name": config_map}}]}


def _sidecar(plan: LaunchPlan) -> Manifest:
    """It takes a decode pod's requests, and has the prefill pod that the router chose read each prompt first."""
    return {
        "name": "routing-proxy",
        "image": f"ghcr.io/llm-d/llm-d-router-disagg-sidecar:{VERSION}",
        "args": [f"--port={PORT}", f"--kv-connector={_CONNECTORS[plan.engine]}", "--secure-serving=false"],
        "ports": [{"name": "sidecar", "containerPort": PORT}],
        "restartPolicy": "Always",
    }


def _picker(plan: LaunchPlan) -> Manifest:
    profiles = {"default": _PLUGINS[plan.routing]}
    handlers: list[Manifest] = [{"type": "single-profile-handler"}]
    if len(plan.servers) > 1:
        profiles = {"prefill": ("prefill-filter", *profiles["default"]), "decode": ("decode-filter", *_PLUGINS[None])}
        decider = "always-disagg-pd-decider"
        handlers = [
            {"type": decider},
            {"type": "disagg-profile-handler", "parameters": {"deciders": {"prefill": decider}}},
        ]
    used = dict.fromkeys(plugin for plugins in profiles.values() for plugin in plugins)
    return {
        "apiVersion": "llm-d.ai/v1",
        "kind": "EndpointPickerConfig",
        "plugins": [*handlers, *({"type": plugin} for plugin in used)],
        "schedulingProfiles": [
            {"name": name, "plugins": [{"pluginRef": plugin} for plugin in plugins]}
            for name, plugins in profiles.items()
        ],
    }
