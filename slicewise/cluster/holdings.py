"""The report's parts on pods and namespaces. They need no node, so one namespace's rights are enough for them."""

from collections import defaultdict
from typing import Any

from protocol.booking import Booking
from protocol.codecs.pod_use import used_memory
from protocol.objects import Pod
from slicewise.cluster.view import Cluster

Json = dict[str, Any]


def describe_pods(cluster: Cluster) -> list[Json]:
    """All that hold devices, or wait for some."""
    pods = (pod for pod in cluster.pods.values() if cluster.settings.ask_of(pod).counts)
    return [_pod(cluster, pod) for pod in sorted(pods, key=lambda pod: pod.full_name)]


def _pod(cluster: Cluster, pod: Pod) -> Json:
    booking = cluster.ledger.booking(pod.metadata.uid)
    state, used_mib = cluster.ledger.nodes.get(pod.spec.node_name), used_memory(pod)
    devices = []
    for device_id, load in booking.loads.items() if booking else ():
        device = state.inventory.device(device_id) if state else None
        devices.append(
            {
                "id": device_id,
                "index": device.index if device else None,
                "memory_mib": load.memory_mib,
                "cores": load.cores,
                "used_memory_mib": used_mib.get(device_id),
            }
        )
    asks = {
        resource: str(quantity)
        for container, _ in pod.containers()
        for resource, quantity in container.resources.limits.items()
        if "/" in resource
    }
    for entry in pod.spec.resource_claims or ():
        asks[f"claim {entry.name}"] = entry.resource_claim_name or entry.resource_claim_template_name or ""
    return {
        "pod": pod.full_name,
        "node": pod.spec.node_name,
        "created": pod.metadata.creation_timestamp,
        "devices": devices,
        **({} if devices else {"asks": asks}),
    }


def describe_namespaces(cluster: Cluster) -> list[Json]:
    with cluster.holds_aside():
        bookings = [booking for node in cluster.ledger.nodes.values() for booking in node.bookings.values()]
    by_namespace: defaultdict[str, list[Booking]] = defaultdict(list)
    for booking in bookings:
        if booking.loads:
            by_namespace[booking.account.namespace].append(booking)
    quotas = _quotas_by_namespace(cluster)
    return [
        {
            "name": name,
            **_totals(by_namespace[name]),
            "families": _totals_by_family(cluster, by_namespace[name]),
            "quotas": None if cluster.quota_problem else quotas[name],
        }
        for name in sorted(by_namespace.keys() | quotas.keys())
    ]


def _totals(bookings: list[Booking]) -> Json:
    loads = [load for booking in bookings for load in booking.loads.values()]
    return {
        "pods": len(bookings),
        "memory_mib": sum(load.memory_mib for load in loads),
        "cores": sum(load.cores for load in loads),
    }


def _totals_by_family(cluster: Cluster, bookings: list[Booking]) -> Json:
    """In the figures that quotas count."""
    totals = {}
    for family, description in cluster.settings.families.items():
        names = description.names
        own = [booking for booking in bookings if any(names.is_served(resource) for resource, _ in booking.counts)]
        if own:
            totals[family] = {
                "pods": len(own),
                "memory_mib": sum(booking.usage.get(names.memory_resource, 0) for booking in own),
                "cores": sum(booking.usage.get(names.cores_resource, 0) for booking in own),
            }
    return totals


def _quotas_by_namespace(cluster: Cluster) -> defaultdict[str, list[Json]]:
    book = cluster.ledger.quotas
    quotas: defaultdict[str, list[Json]] = defaultdict(list)
    for quota in book.quotas():
        for resource, limit in quota.limits.items():
            standing = {"name": quota.name, "resource": resource, "used": book.used(quota, resource), "limit": limit}
            quotas[quota.namespace].append(standing)
    return quotas
