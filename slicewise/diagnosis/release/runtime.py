"""The doctor's checks of how cards reach containers: runtime classes, and the GPU Operator. They raise ApiError."""

from collections.abc import AsyncIterator, Iterator

from msgspec import field

from kube.api import Api
from protocol.codecs.agent_status import AGENT_STATUS, FamilyStatus, decode_agent_status
from protocol.objects import ConfigMap, Object, Record
from slicewise.cluster.view import Cluster
from slicewise.diagnosis import objects
from slicewise.diagnosis.config_maps import nvidia_section
from slicewise.diagnosis.finding import Finding, some_nodes
from slicewise.diagnosis.objects import OURS, Workload, full_name, list_of, our_component
from vendors.nvidia.sharing import FAMILY

_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
_CLUSTER_POLICIES = "/apis/nvidia.com/v1/clusterpolicies"
_NRI_ANNOTATION = "nvidia.cdi.k8s.io/"
_CDI_CURE = "run `helm upgrade` with -f charts/slicewise/values-gpu-operator.yaml, which sets deviceListStrategy to CDI"


class _Cdi(Record):
    enabled: bool = False
    nri_plugin_enabled: bool = False


class _PolicySpec(Record):
    cdi: _Cdi = field(default_factory=_Cdi)


class _ClusterPolicy(Object):
    spec: _PolicySpec = field(default_factory=_PolicySpec)


async def check_runtime_classes(api: Api) -> AsyncIterator[Finding]:
    users: dict[str, list[str]] = {}
    for found in await list_of(api, objects.CONFIG_MAPS, ConfigMap, labels=our_component("scheduler-device")):
        if name := nvidia_section(found).get("runtimeclassname"):
            users.setdefault(str(name), []).append("every GPU pod")
    for daemon_set in await list_of(api, objects.DAEMON_SETS, Workload, labels=OURS):
        if name := daemon_set.pod_spec.runtime_class_name:
            users.setdefault(name, []).append(f"the pods of DaemonSet {full_name(daemon_set)}")
    if not users:
        return
    existing = {found.metadata.name for found in await list_of(api, _CLASSES, Object)}
    for name in sorted(users.keys() - existing):
        yield Finding(
            f"RuntimeClass {name} does not exist, so the API server refuses {' and '.join(users[name])}",
            "name an existing class in devicePlugin.runtimeClassName, or none; or set devicePlugin.createRuntimeClass",
        )


async def check_operator(api: Api, cluster: Cluster) -> AsyncIterator[Finding]:
    policies = [policy for policy in await list_of(api, _CLUSTER_POLICIES, _ClusterPolicy) if policy.spec.cdi.enabled]
    if not policies:
        return
    policy = policies[0]  # The operator heeds only one.
    has_cdi = f"ClusterPolicy {policy.metadata.name} has CDI on"
    node_findings = list(_nodes_without_cdi(cluster, has_cdi))
    for finding in node_findings:
        yield finding

    for agents in await list_of(api, objects.DAEMON_SETS, Workload, labels=our_component("device-plugin")):
        strategy = agents.pod_spec.flag("--device-list-strategy") or "envvar"
        if strategy != "auto" and "cdi-" not in strategy and not node_findings:
            problem = f"{has_cdi}, but DaemonSet {full_name(agents)} has the strategy {strategy}"
            yield Finding(f"{problem}, so no GPU container starts", _CDI_CURE)
        has_device = any(key.startswith(_NRI_ANNOTATION) for key in agents.spec.template.metadata.annotations)
        if policy.spec.cdi.nri_plugin_enabled and not has_device:
            yield Finding(
                f"ClusterPolicy {policy.metadata.name} has the NRI plugin on, so no runtime class gives "
                f"DaemonSet {full_name(agents)} the driver",
                'install in the operator\'s namespace, with devicePlugin.runtimeClassName="" and '
                "devicePlugin.nriManagementDevice=true",
            )


def _nodes_without_cdi(cluster: Cluster, has_cdi: str) -> Iterator[Finding]:
    by_choice: dict[str, list[str]] = {}
    for name, node in sorted(cluster.nodes.items()):
        state = cluster.ledger.nodes.get(name)
        if not state or not state.inventory.has_agent:
            continue
        if not any(device.kind.family == FAMILY for device in state.inventory.devices):
            continue
        status = decode_agent_status(node.metadata.annotations.get(AGENT_STATUS)).families.get(FAMILY, FamilyStatus())
        if "cdi-" not in status.strategy:
            reason = f" ({status.reason})" if status.reason else ""
            by_choice.setdefault(f"{status.strategy or 'envvar'}{reason}", []).append(name)
    for choice, names in by_choice.items():
        nodes = some_nodes(names)
        yield Finding(f"{has_cdi}, but on {nodes}, our strategy is {choice}, so no GPU container starts", _CDI_CURE)
