"""The doctor's checks for other programs that do our job: a competing plugin, and a switch from HAMi left half done."""

from collections.abc import AsyncIterator, Iterator

from kube.api import Api
from kube.rivals import Rivals
from protocol.quantity import whole_quantity
from slicewise.cluster.view import Cluster
from slicewise.diagnosis._hami_leftovers import is_abandoned
from slicewise.diagnosis.installation import listed
from slicewise.diagnosis.nodes import Finding, check_counts
from slicewise.terminal import counted
from webhook.configuration import CONFIGURATIONS

_PLUGIN_IMAGES = ("nvidia/k8s-device-plugin", "nvidia-device-plugin", "virtual-gpu-device-plugin", "projecthami/hami")


def check_competitors(cluster: Cluster) -> Iterator[Finding]:
    yield from check_counts(cluster)
    yield from _unregistered(cluster)
    ours = {
        name for name, node in cluster.ledger.nodes.items() if node.inventory.has_agent and not node.inventory.closed
    }
    for pod in cluster.pods.values():
        is_plugin = "device-plugin" in pod.metadata.name and pod.spec.node_name in ours
        if is_plugin and any(part in each.image for each, _ in pod.containers() for part in _PLUGIN_IMAGES):
            cure = "keep its DaemonSet off that node; under the GPU Operator, set devicePlugin.enabled=false"
            yield Finding(f"pod {pod.full_name} is another device plugin on node {pod.spec.node_name}", cure)


def _unregistered(cluster: Cluster) -> Iterator[Finding]:
    """Admission takes every pod that asks for one of our resources, also where another plugin serves it."""
    nodes_by_resource: dict[str, list[str]] = {}
    for name, node in sorted(cluster.nodes.items()):
        state = cluster.ledger.nodes.get(name)
        known = (
            {device.kind.family for device in state.inventory.devices} | set(state.inventory.closed) if state else ()
        )
        others = [family.names for key, family in cluster.settings.families.items() if key not in known]
        for resource, amount in node.status.allocatable.items():
            if any(names.is_served(resource) for names in others) and whole_quantity(amount):
                nodes_by_resource.setdefault(resource, []).append(name)
    for resource, node_names in nodes_by_resource.items():
        yield Finding(
            f"another plugin serves {resource} on {counted(len(node_names), 'node')}, such as {node_names[0]}, "
            "where we place no pod that asks for it",
            "run our plugin there in its place, or label the pods for those nodes hami.io/webhook=ignore",
        )


async def check_switch(api: Api, cluster: Cluster, *, scheduler_name: str) -> AsyncIterator[Finding]:
    """The first step of the migration that is still to do."""
    rivals = Rivals(api, scheduler_name)
    await rivals.watcher.list_once()
    all_names = [family.names for family in cluster.settings.families.values()]
    theirs = [
        name
        for name, node in sorted(cluster.nodes.items())
        if any(
            names.register in node.metadata.annotations and not is_abandoned(cluster, node, names)
            for names in all_names
        )
        if (state := cluster.ledger.nodes.get(name)) and state.inventory.devices and not state.inventory.has_agent
    ]
    webhooks = [
        each["metadata"]["name"]
        for each in await listed(api, CONFIGURATIONS)
        if any(entry["name"] == "vgpu.hami.io" for entry in each.get("webhooks", ()))
        if each["metadata"].get("labels", {}).get("app.kubernetes.io/name") != "slicewise"
    ]
    if rivals.problem:
        yield Finding(f"{rivals.problem}, so we place no pods", "next, scale HAMi's scheduler to 0")
    elif theirs:
        problem = f"HAMi's plugin still serves {counted(len(theirs), 'node')}, such as {theirs[0]}"
        yield Finding(problem, "next, move a node pool to ours: docs/tasks/migration.md, step 3")
    elif webhooks:
        yield Finding(
            f"HAMi's webhook configuration {webhooks[0]} is left",
            "next, run `helm uninstall` on HAMi's release; "
            "docs/reference/hami.md lists the files that it leaves on the hosts",
        )
