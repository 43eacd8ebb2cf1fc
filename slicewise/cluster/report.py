"""Where the devices went, as the JSON of `slicewise top`. docs/reference/tools.md gives the format."""

from collections import Counter
from typing import Any

from placement.state.node import NodeState
from protocol import keys
from protocol.codecs.reports import decode_memory
from protocol.devices import MILLI_PER_CORE, Device
from slicewise.cluster.view import Cluster

Json = dict[str, Any]


def describe_cluster(cluster: Cluster) -> Json:
    nodes = (
        each for _, each in sorted(cluster.ledger.nodes.items()) if each.inventory.devices or each.inventory.closed
    )
    return {"nodes": [_node(cluster, node) for node in nodes], "namespaces": _namespaces(cluster)}


def _node(cluster: Cluster, node: NodeState) -> Json:
    holders: dict[str, list[Json]] = {}
    for booking in sorted(node.bookings.values(), key=lambda each: each.pod):
        for device_id, load in booking.loads.items():
            holders.setdefault(device_id, []).append({"pod": booking.pod, "memory_mib": load[1], "cores": load.cores})
    slices: dict[str, list[Json]] = {}
    for each, pod in node.partitions():
        shown = {"profile": each.profile, "start": each.placement.start, "state": each.shown_state, "pod": pod}
        slices.setdefault(each.device_id, []).append(shown)
    used_mib = decode_memory(cluster.nodes[node.name].metadata.annotations.get(keys.DEVICE_USE))
    devices = [
        {
            **_device(node, device),
            "used_memory_mib": used_mib.get(device.id),
            "slices": slices.get(device.id, []),
            "holders": holders.get(device.id, []),
            "pods": [each["pod"] for each in holders.get(device.id, ())],
        }
        for device in node.inventory.devices
    ]
    problems = sorted({str(refusal) for name in cluster.settings.families if (refusal := node.closed_to(name))})
    return {"name": node.name, "problems": problems, "largest": _largest(node), "devices": devices}


def _device(node: NodeState, device: Device) -> Json:
    kind, inventory, used, booked = device.kind, node.inventory, node.used(device.id), node.booked(device.id)
    topology = inventory.topologies.get(kind.family)
    withheld = {"withheld_memory_mib": device.withheld_mib} if device.withheld_mib else {}
    return {
        "id": device.id,
        "index": device.index,
        "model": kind.model,
        "mode": kind.mode,
        "healthy": device.healthy,
        "fault": device.fault,
        "cordoned": device.id in inventory.cordoned,
        "topology": topology.place(device.id) if topology else {"numa": str(device.numa)},
        "memory_mib": kind.capacity.memory_mib,
        **withheld,
        "booked_memory_mib": booked.memory_mib,
        "free_memory_mib": max(kind.capacity.memory_mib - used.memory_mib, 0),
        "foreign_memory_mib": inventory.foreign_mib.get(device.id, 0),
        "cores": kind.capacity.cores,
        "free_cores": max(kind.capacity.compute_milli - used.compute_milli, 0) // MILLI_PER_CORE,
        "free_slots": max(kind.capacity.slots - used.slots, 0),
    }


def _largest(node: NodeState) -> Json:
    """The most memory that one card can still give, with the cores beside it; and how many cards are idle."""
    best, idle = (0, 0, ""), 0
    for device in node.inventory.devices:
        kind, used = device.kind, node.used(device.id)
        slots, memory_mib, compute_milli, _ = kind.capacity
        if device.fault or device.id in node.inventory.cordoned or node.closed_to(kind.family) or not memory_mib:
            continue
        if kind.profiles:
            free = (each for each in kind.profiles if any(not mask & used.mask for mask in each.masks))
            best = max([best, *((each.memory_mib, each.cores, each.name) for each in free)])
        elif used[0] < slots and used[2] < compute_milli:
            best = max(best, (memory_mib - used[1], min((compute_milli - used[2]) // MILLI_PER_CORE, 100), ""))
        idle += not any(used)
    return {"memory_mib": best[0], "cores": best[1] * bool(best[0]), "profile": best[2], "idle_cards": idle}


def _namespaces(cluster: Cluster) -> list[Json]:
    totals: dict[str, Counter[str]] = {}
    for node in cluster.ledger.nodes.values():
        for booking in node.bookings.values():
            if booking.loads:
                if (total := totals.get(booking.account.namespace)) is None:
                    total = totals[booking.account.namespace] = Counter()
                total["pods"] += 1
                for load in booking.loads.values():
                    total["memory_mib"] += load.memory_mib
                    total["cores"] += load.cores
    book = cluster.ledger.quotas
    quotas: dict[str, list[Json]] = {}
    for quota in book.quotas():
        for resource, limit in quota.limits.items():
            standing = {"name": quota.name, "resource": resource, "used": book.used(quota, resource), "limit": limit}
            quotas.setdefault(quota.namespace, []).append(standing)
    return [
        {
            "name": name,
            **{key: totals.get(name, Counter())[key] for key in ("pods", "memory_mib", "cores")},
            "quotas": None if cluster.quota_problem else quotas.get(name, []),
        }
        for name in sorted(totals.keys() | quotas.keys())
    ]
