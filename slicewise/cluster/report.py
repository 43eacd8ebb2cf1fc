"""Where the devices went, as the JSON of `slicewise top`. docs/reference/tools.md gives the format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from placement.state.node import NodeState
from protocol import keys
from protocol.booking import Booking
from protocol.codecs.cordon import CORDON_NOTES, decode_notes
from protocol.codecs.reports import decode_memory
from protocol.devices import MILLI_PER_CORE, Amount, Device, Kind
from protocol.selectors import why_shut
from slicewise.cluster.gangs import describe_gangs
from slicewise.cluster.holdings import Json as Json
from slicewise.cluster.holdings import describe_namespaces, describe_pods
from slicewise.cluster.view import Cluster


class _Room(NamedTuple):
    """A request that one card has room for. The one with more memory is the greater."""

    memory_mib: int = 0
    cores: int = 0
    profile: str = ""


def describe_cluster(cluster: Cluster) -> Json:
    """Room that is held for a waiting pod is not free, but neither is it booked."""
    nodes = [node for _, node in sorted(cluster.ledger.nodes.items()) if _is_shown(cluster, node)]
    with cluster.holds_aside():
        tenants = {node.name: _tenants_by_device(node) for node in nodes}
    return {
        "nodes": [_node(cluster, node, tenants[node.name]) for node in nodes],
        "pods": describe_pods(cluster),
        "namespaces": describe_namespaces(cluster),
        **({"gangs": gangs} if (gangs := describe_gangs(cluster)) else {}),
        **({"only_namespace": cluster.only_namespace} if cluster.only_namespace else {}),
    }


def narrowed(report: Json, *, namespace: str | None, node: str | None) -> Json:
    """What is free on a card stays as it is, though other namespaces' pods are left out."""
    if not namespace and not node:
        return report
    prefix = f"{namespace}/" if namespace else ""
    pods = [pod for pod in report["pods"] if pod["pod"].startswith(prefix) and node in (None, pod["node"])]
    node_names = {node} if node else {pod["node"] for pod in pods}
    namespaces = {namespace} if namespace else {pod["pod"].partition("/")[0] for pod in pods}
    nodes = [
        {**each, "devices": [_with_pods_of(prefix, device) for device in each["devices"]]}
        for each in report["nodes"]
        if each["name"] in node_names
    ]
    totals = [each for each in report["namespaces"] if each["name"] in namespaces]
    narrow = {**report, "nodes": nodes, "pods": pods, "namespaces": totals}
    if "gangs" in report:
        own = (gang for gang in report["gangs"] if gang["name"].startswith(prefix))
        narrow["gangs"] = [gang for gang in own if node in (None, *gang["nodes"])]
    return narrow


def _with_pods_of(prefix: str, device: Json) -> Json:
    lists = {key: device[key] for key in ("holders", "held_for", "slices") if key in device}
    own: Json = {key: [each for each in shares if each["pod"].startswith(prefix)] for key, shares in lists.items()}
    return {**device, **own, "pods": [holder["pod"] for holder in own["holders"]]}


def _is_shown(cluster: Cluster, node: NodeState) -> bool:
    return bool(node.inventory.devices or node.inventory.closed or _foreign_slices(cluster, node))


def _foreign_slices(cluster: Cluster, node: NodeState) -> list[Json]:
    prefixes = tuple(each for family in cluster.settings.families.values() for each in family.names.profile_prefixes)
    return [
        {"resource": resource, "count": count, "free": max(count - node.counted[resource], 0)}
        for resource, count in sorted(node.inventory.allocatable.items())
        if count and resource.startswith(prefixes)
    ]


def _node(cluster: Cluster, node: NodeState, tenants: dict[str, Json]) -> Json:
    held_for = _shares_by_device(hold.booking for hold in cluster.ledger.all_holds().values() if hold.node == node.name)
    annotations = cluster.nodes[node.name].metadata.annotations
    used_mib = decode_memory(annotations.get(keys.DEVICE_USE))
    cordons = {
        card_id: {"cordon": {"since": note.since, "reason": note.reason}}
        for card_id, note in decode_notes(annotations.get(CORDON_NOTES)).items()
        if card_id in node.inventory.cordoned
    }
    devices = [
        {
            **_device(node, device),
            **cordons.get(device.id, {}),
            "used_memory_mib": used_mib.get(device.id),
            **tenants[device.id],
            **({"held_for": held_for[device.id]} if held_for[device.id] else {}),
        }
        for device in node.inventory.devices
    ]
    refusals = (node.closed_to(family) for family in cluster.settings.families)
    problems = sorted({str(refusal) for refusal in refusals if refusal})
    shut = why_shut(cluster.nodes[node.name])
    has_open_card = any(not node.closed_to(device.kind.family) for device in node.inventory.devices)
    foreign_slices = _foreign_slices(cluster, node)
    return {
        "name": node.name,
        "schedulable": not shut and (has_open_card or not problems),
        "problems": [shut, *problems] if shut else problems,
        "largest": _largest(NodeState(node.name) if shut else node),
        "devices": devices,
        **({"foreign": True} if any(device.kind.is_foreign for device in node.inventory.devices) else {}),
        **({"foreign_slices": foreign_slices} if foreign_slices else {}),
    }


def _tenants_by_device(node: NodeState) -> dict[str, Json]:
    holders = _shares_by_device(node.bookings.values())
    slices = _slices_by_device(node)
    return {
        device.id: {
            "booked_memory_mib": node.booked(device.id).memory_mib,
            "slices": slices[device.id],
            "holders": holders[device.id],
            "pods": [holder["pod"] for holder in holders[device.id]],
        }
        for device in node.inventory.devices
    }


def _shares_by_device(bookings: Iterable[Booking]) -> defaultdict[str, list[Json]]:
    shares: defaultdict[str, list[Json]] = defaultdict(list)
    for booking in sorted(bookings, key=lambda booking: booking.pod):
        for device_id, load in booking.loads.items():
            shares[device_id].append({"pod": booking.pod, "memory_mib": load.memory_mib, "cores": load.cores})
    return shares


def _slices_by_device(node: NodeState) -> defaultdict[str, list[Json]]:
    slices: defaultdict[str, list[Json]] = defaultdict(list)
    for instance, pod in node.partitions():
        slices[instance.device_id].append(
            {"profile": instance.profile, "start": instance.placement.start, "state": instance.shown_state, "pod": pod}
        )
    return slices


def _device(node: NodeState, device: Device) -> Json:
    kind = device.kind
    inventory = node.inventory
    used = node.used(device.id)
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
        "free_memory_mib": max(kind.capacity.memory_mib - used.memory_mib, 0),
        "foreign_memory_mib": inventory.foreign_mib.get(device.id, 0),
        "cores": kind.capacity.cores,
        "free_cores": max(kind.capacity.compute_milli - used.compute_milli, 0) // MILLI_PER_CORE,
        "free_slots": max(kind.capacity.slots - used.slots, 0),
    }


def _largest(node: NodeState) -> Json:
    """The most memory that one card can still give, with the cores beside it; and how many cards are idle."""
    best = _Room()
    idle_cards = 0
    for device in node.inventory.devices:
        is_withdrawn = device.fault or device.id in node.inventory.cordoned or node.closed_to(device.kind.family)
        if is_withdrawn or not (device.kind.capacity.memory_mib or device.kind.is_foreign):
            continue
        used = node.used(device.id)
        best = max([best, *_rooms(device.kind, used)])
        if not any(used):
            idle_cards += 1
    cores = best.cores if best.memory_mib else 0
    return {"memory_mib": best.memory_mib, "cores": cores, "profile": best.profile, "idle_cards": idle_cards}


def _rooms(kind: Kind, used: Amount) -> Iterator[_Room]:
    capacity = kind.capacity
    if kind.profiles:
        for profile in kind.profiles:
            if any(not mask & used.mask for mask in profile.masks):
                yield _Room(profile.memory_mib, profile.cores, profile.name)
    elif used.slots < capacity.slots and used.compute_milli < capacity.compute_milli:
        free_cores = (capacity.compute_milli - used.compute_milli) // MILLI_PER_CORE
        yield _Room(capacity.memory_mib - used.memory_mib, min(free_cores, 100))
