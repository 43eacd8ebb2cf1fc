"""The doctor's check for other device plugins that serve our resources."""

from collections.abc import Iterator

from protocol.quantity import whole_quantity
from slicewise.cluster.plugin_pods import is_another_plugin
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding, some_nodes
from slicewise.diagnosis.nodes.health import check_counts


def check_competitors(cluster: Cluster) -> Iterator[Finding]:
    yield from check_counts(cluster)
    yield from _unregistered(cluster)
    ours = {
        name for name, node in cluster.ledger.nodes.items() if node.inventory.has_agent and not node.inventory.closed
    }
    for pod in cluster.pods.values():
        if pod.spec.node_name in ours and is_another_plugin(pod):
            cure = "keep its DaemonSet off that node; under the GPU Operator, set devicePlugin.enabled=false"
            yield Finding(f"pod {pod.full_name} is another device plugin on node {pod.spec.node_name}", cure)


def _registered_families(cluster: Cluster, node_name: str) -> set[str]:
    state = cluster.ledger.nodes.get(node_name)
    if state is None:
        return set()
    return {device.kind.family for device in state.inventory.devices} | set(state.inventory.closed)


def _unregistered(cluster: Cluster) -> Iterator[Finding]:
    """Admission takes every pod that asks for one of our resources, also where another plugin serves it."""
    nodes_by_resource: dict[str, list[str]] = {}
    for name, node in sorted(cluster.nodes.items()):
        if name in cluster.foreign.unregistered:
            continue  # The check of foreign nodes speaks of it.
        known = _registered_families(cluster, name)
        others = [family.names for key, family in cluster.settings.families.items() if key not in known]
        for resource, amount in node.status.allocatable.items():
            if any(names.is_served(resource) for names in others) and whole_quantity(amount):
                nodes_by_resource.setdefault(resource, []).append(name)
    third_parties = [family.names for family in cluster.settings.families.values() if family.is_third_party]
    for resource, node_names in nodes_by_resource.items():
        cure = "run our plugin there in its place"
        if any(names.is_served(resource) for names in third_parties):
            cure = "run the vendor's plugin for HAMi there, turn the vendor off"
        yield Finding(
            f"another plugin serves {resource} on {some_nodes(node_names)}, where we place no pod that asks for it",
            f"{cure}, or label the pods for those nodes hami.io/webhook=ignore",
        )
