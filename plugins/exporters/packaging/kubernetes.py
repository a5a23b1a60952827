"""Plain Kubernetes: each pool's workload, the engine's own router where there is one, and a Service in front."""

from collections.abc import Iterator, Sequence

from infer.plugin import ExportError, Gateway, LaunchPlan, Packaging
from infer.plugins.exporters.packaging import pods
from infer.plugins.exporters.packaging.pods import APP, PORT, ROLE, Manifest, manifest

_RBAC = "rbac.authorization.k8s.io"
_TRTLLM_POOLS = {"prefill": "context_servers", "decode": "generation_servers"}


class Kubernetes(Packaging):
    name = "kubernetes"

    def package(self, plans: Sequence[LaunchPlan]) -> str:
        needs = pods.multinode_needs(plans, "the LeaderWorkerSet controller")
        return pods.document(plans, [each for plan in plans for each in _manifests(plan)], needs)


def _manifests(plan: LaunchPlan) -> Iterator[Manifest]:
    name, discovers = pods.dns_name(plan.name), plan.engine in ("vllm", "sglang")
    if plan.routing not in (None, "random") and not discovers:
        raise ExportError(f"it has no router for `router : {plan.routing}`", "export `--as dynamo`", "router")
    for server in plan.servers:
        labels = {APP: name, ROLE: server.role or "server"}
        yield from pods.Workload(plan, server, labels).manifests()
        if server.role and not discovers:
            yield pods.service(pods.pool_name(plan, server), labels)
    if plan.router:
        yield from _discovering_router(plan, plan.router) if discovers else _configured_router(plan, plan.router)
    yield pods.service(name, {APP: name, ROLE: "router" if plan.router else "server"})


def _discovering_router(plan: LaunchPlan, router: Gateway) -> Iterator[Manifest]:
    """The routers of vLLM and SGLang watch their namespace for pods with the pools' labels."""
    name = pods.dns_name(plan.name)
    own = f"{name}-router"
    flags: dict[str, object] = {"--host": "0.0.0.0", "--port": PORT, "--service-discovery": True}
    for server in plan.servers:
        selector = f"--{server.role}-selector" if server.role else "--selector"
        flags[selector] = [f"{APP}={name}", f"{ROLE}={server.role or 'server'}"]
    command = router.command.with_flags(flags | {"--service-discovery-port": PORT})
    container = _container(router, pods.process(command, "--service-discovery-namespace", "$(NAMESPACE)"))
    container["env"] = [{"name": "NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]
    yield manifest("v1", "ServiceAccount", own)
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]
    yield manifest(f"{_RBAC}/v1", "Role", own, rules=rules)
    role = {"apiGroup": _RBAC, "kind": "Role", "name": own}
    yield manifest(f"{_RBAC}/v1", "RoleBinding", own, roleRef=role, subjects=[{"kind": "ServiceAccount", "name": own}])
    yield _deployment(name, {"serviceAccountName": own, "containers": [container]})


def _configured_router(plan: LaunchPlan, router: Gateway) -> Iterator[Manifest]:
    """TensorRT-LLM's takes a list of addresses, so it gets each pool's Service."""
    name, container = pods.dns_name(plan.name), _container(router, pods.process(router.command))
    config: dict[str, object] = {"hostname": "0.0.0.0", "port": PORT, "backend": "pytorch"}
    for server in plan.servers:
        urls = [f"{pods.pool_name(plan, server)}:{PORT}"]
        config[_TRTLLM_POOLS[str(server.role)]] = {"num_instances": 1, "urls": urls}
    pod = {"containers": [container]}
    yield pods.with_config(f"{name}-router", config, container, pod)
    yield _deployment(name, pod)


def _container(router: Gateway, process: Manifest) -> Manifest:
    ports = [{"name": "http", "containerPort": PORT}]
    return {"name": "router", "image": router.image, **process, "ports": ports, **pods.probes(PORT)}


def _deployment(name: str, pod: Manifest) -> Manifest:
    labels = {APP: name, ROLE: "router"}
    return pods.deployment(f"{name}-router", 1, labels, {"metadata": {"labels": labels}, "spec": pod})
