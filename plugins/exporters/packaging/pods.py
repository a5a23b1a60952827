"""What the Kubernetes packagings share: names, YAML, and the workload that runs one pool's replicas."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from infer.plugin import Command, ExportError, LaunchPlan, Server
from infer.plugins.exporters.packaging.script import about, comments

Manifest = dict[str, Any]

PORT = 8000
TOKEN_SECRET = "hf-token-secret"
SHARED_MEMORY = "16Gi"
"""For NCCL and the engine's own queues. A container's default of 64 MiB is too little for tensor parallelism."""
GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
APP, ROLE = "app.kubernetes.io/name", "app.kubernetes.io/component"
CHIP_ANNOTATION = "infer/chip"
PRODUCT_LABEL = "nvidia.com/gpu.product"
PRODUCTS = {
    "a10g": "NVIDIA-A10G",
    "a100_sxm_40gb": "NVIDIA-A100-SXM4-40GB",
    "a100_sxm_80gb": "NVIDIA-A100-SXM4-80GB",
    "b200": "NVIDIA-B200",
    "gb200": "NVIDIA-GB200",
    "h100_nvl": "NVIDIA-H100-NVL",
    "h100_pcie": "NVIDIA-H100-PCIe",
    "h100_sxm": "NVIDIA-H100-80GB-HBM3",
    "h200_sxm": "NVIDIA-H200",
    "l4": "NVIDIA-L4",
    "l40s": "NVIDIA-L40S",
}
"""What NVIDIA's GPU feature discovery writes in a node's `PRODUCT_LABEL`."""

_LONGEST_NAME = 30
"""Operators append roles, indices and hashes, and the whole must fit in a label of 63 characters."""
_START_UP_SECONDS, _PROBE_SECONDS = 3600, 10
_RUNNING_METRICS = {
    "vllm": "vllm:num_requests_running",
    "sglang": "sglang:num_running_reqs",
    "trtllm": "trtllm_num_requests_running",
    "llama_cpp": "llamacpp:requests_processing",
}
_METRICS_FLAGS = {"sglang": {"--enable-metrics": True}, "llama_cpp": {"--metrics": True}}
_METRICS_CONFIGS = {"trtllm": {"return_perf_metrics": True, "enable_iter_perf_stats": True}}
"""Only vLLM serves its metrics unless told."""


def dns_name(name: str) -> str:
    """A name that loses more than its underscores gets a hash, so that two never become one."""
    plain = name.replace("_", "-")
    kept = re.sub(r"^[^a-z]+|[^a-z0-9-]", "", plain.lower())[:_LONGEST_NAME].strip("-")
    if kept == plain:
        return kept
    return f"{kept[: _LONGEST_NAME - 7].strip('-') or 'model'}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def pool_name(plan: LaunchPlan, server: Server) -> str:
    return "-".join(filter(None, [dns_name(plan.name), server.role]))


def document(plans: Sequence[LaunchPlan], manifests: Iterable[Manifest], instructions: Iterable[str] = ()) -> str:
    remarks = [line for plan in plans for line in about(plan, _needs(plan))]
    return "\n".join([*comments([*remarks, *instructions]), as_yaml(*manifests)])


def multinode_needs(plans: Sequence[LaunchPlan], controller: str) -> Iterator[str]:
    if any(server.nodes > 1 for plan in plans for server in plan.servers):
        yield f"A replica spans hosts, so install {controller} first."


def as_yaml(*values: object) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.Node:
        # Kubernetes reads more bare words as numbers and booleans than PyYAML does, such as `1e3` and `y`.
        style = "|" if value.endswith("\n") else "'" if re.fullmatch(r"[-+.]?\d[\w.+-]*|[yYnN]", value) else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    return yaml.dump_all(values, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=2**16)


def manifest(api: str, kind: str, name: str, **content: Any) -> Manifest:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **content}


def process(command: Command, *expanded: str) -> Manifest:
    """Kubernetes expands `$(NAME)` and `$$` in arguments, and may do so only in those that are `expanded`."""
    words = [re.sub(r"\$(?=[$(])", "$$", word) for flag in command.arguments() for word in flag]
    return {"command": list(command.program), "args": [*words, *expanded]}


def probes(port: int, path: str = "/health") -> Manifest:
    check = {"httpGet": {"path": path, "port": port}, "periodSeconds": _PROBE_SECONDS, "timeoutSeconds": _PROBE_SECONDS}
    return {
        "startupProbe": check | {"failureThreshold": _START_UP_SECONDS // _PROBE_SECONDS},
        "readinessProbe": check,
        "livenessProbe": check | {"failureThreshold": 6},
    }


def node_selector(server: Server) -> Manifest:
    return {"nodeSelector": {PRODUCT_LABEL: PRODUCTS[server.chip]}} if server.chip in PRODUCTS else {}


def service(name: str, selector: Mapping[str, str]) -> Manifest:
    ports = [{"name": "http", "port": PORT, "targetPort": PORT}]
    return manifest("v1", "Service", name, spec={"selector": dict(selector), "ports": ports})


def deployment(name: str, replicas: int, labels: Mapping[str, str], template: Manifest) -> Manifest:
    spec = {"replicas": replicas, "selector": {"matchLabels": dict(labels)}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=spec)


def with_config(name: str, config: Mapping[str, object], container: Manifest, pod: Manifest) -> Manifest:
    """Gives the container that config as a file, and returns the ConfigMap that holds it."""
    container["args"] += ["--config", "/etc/engine/config.yaml"]
    container.setdefault("volumeMounts", []).append({"name": "config", "mountPath": "/etc/engine"})
    pod.setdefault("volumes", []).append({"name": "config", "configMap": {"name": name}})
    return manifest("v1", "ConfigMap", name, data={"config.yaml": as_yaml(json.loads(json.dumps(config)))})


def autoscalers(plan: LaunchPlan, server: Server, target: Manifest) -> Iterator[Manifest]:
    """An elastic pool grows once its replicas run more sequences than they were planned to at the peak."""
    if server.fewest_replicas < server.replicas:
        running = 1 if server.role == "prefill" else plan.setup.metrics["running"]
        metric = {"name": _RUNNING_METRICS[plan.engine]}
        load = {"metric": metric, "target": {"type": "AverageValue", "averageValue": f"{round(1e3 * running)}m"}}
        spec = {
            "scaleTargetRef": {key: target[key] for key in ("apiVersion", "kind")} | target["metadata"],
            "minReplicas": max(server.fewest_replicas, 1),
            "maxReplicas": server.replicas,
            "metrics": [{"type": "Pods", "pods": load}],
        }
        yield manifest("autoscaling/v2", "HorizontalPodAutoscaler", pool_name(plan, server), spec=spec)


@attrs.frozen
class Workload:
    """A Deployment, or a LeaderWorkerSet where a replica spans hosts."""

    plan: LaunchPlan
    server: Server
    labels: Mapping[str, str]
    """Of the pods that take requests."""
    port: int = PORT
    sidecars: tuple[Manifest, ...] = ()

    def manifests(self) -> Iterator[Manifest]:
        plan, server, name = self.plan, self.server, pool_name(self.plan, self.server)
        if not server.image or (server.vendor not in GPU_RESOURCES and plan.engine != "llama_cpp"):
            raise ExportError(f"no image of it is known for `{server.chip}`", "export `--as script`", "chip")
        if server.nodes > 1 and not plan.node_flags:
            raise ExportError("a replica that spans hosts needs its MPI launcher", "export `--as dynamo`", "shard")
        leader = self._template(is_leader=True)
        if config := self._command().config:
            yield with_config(name, config, leader["spec"]["containers"][0], leader["spec"])
        if server.nodes == 1:
            workload = deployment(name, server.replicas, self.labels, leader)
        else:
            group = {"size": server.nodes, "leaderTemplate": leader, "workerTemplate": self._template(is_leader=False)}
            spec = {"replicas": server.replicas, "leaderWorkerTemplate": group}
            workload = manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec=spec)
        yield workload
        yield from autoscalers(plan, server, workload)

    def _command(self) -> Command:
        """That of an elastic pool serves what its autoscaler reads."""
        command, engine = self.server.command, self.plan.engine
        if self.server.fewest_replicas == self.server.replicas:
            return command
        config = {**command.config, **_METRICS_CONFIGS.get(engine, {})}
        return attrs.evolve(command.with_flags(_METRICS_FLAGS.get(engine, {})), config=config)

    def _template(self, is_leader: bool) -> Manifest:
        plan, server = self.plan, self.server
        own = {"--host": "0.0.0.0", "--port": self.port} | ({} if is_leader else dict(plan.follower_flags))
        place = {"nodes": server.nodes, "rank": "$(LWS_WORKER_INDEX)", "leader": "$(LWS_LEADER_ADDRESS)"}
        across = [word.format(**place) for flag in plan.node_flags.items() for word in flag if server.nodes > 1]
        gpus = {GPU_RESOURCES[server.vendor]: server.node_chips} if server.vendor in GPU_RESOURCES else {}
        container = {
            "name": "server",
            "image": server.image,
            **process(self._command().with_flags(own), *across),
            "env": list(self._environment()),
            "resources": {"limits": gpus},
            "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
        }
        if is_leader:
            container |= {"ports": [{"name": "http", "containerPort": self.port}], **probes(self.port)}
        pod = {
            **node_selector(server),
            "enableServiceLinks": False,  # A Service called `vllm` would otherwise set VLLM_PORT.
            **({"initContainers": list(self.sidecars)} if self.sidecars and is_leader else {}),
            "containers": [container],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": SHARED_MEMORY}}],
        }
        labels = dict(self.labels) if is_leader else {APP: dns_name(plan.name), ROLE: "follower"}
        return {"metadata": {"labels": labels, "annotations": {CHIP_ANNOTATION: server.chip}}, "spec": pod}

    def _environment(self) -> Iterator[Manifest]:
        secret = {"name": TOKEN_SECRET, "key": "HF_TOKEN", "optional": True}
        yield {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": secret}}
        yield from ({"name": name, "value": value} for name, value in self.server.command.environment.items())
        if self.plan.engine == "vllm" and self.server.role:
            yield {"name": "VLLM_NIXL_SIDE_CHANNEL_HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


def _needs(plan: LaunchPlan) -> Iterator[str]:
    for server in plan.servers:
        if server.chip not in PRODUCTS:
            yield f"Add a nodeSelector for your nodes with {server.chip}."
    if len(plan.servers) > 1 or any(server.nodes > 1 for server in plan.servers):
        yield "Add your cluster's RDMA devices to the pods: the plan has the full speed of the links between hosts."
    if any(server.fewest_replicas < server.replicas for server in plan.servers):
        yield f"The autoscaler reads `{_RUNNING_METRICS[plan.engine]}`, which a metrics adapter must serve."
    if plan.model.startswith(("/", ".")) or plan.model.endswith(".gguf"):
        yield "Mount a volume that holds the checkpoint."
