"""The node's report for people and their tools: sockets, NUMA nodes and devices, with capacity and consumers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from protocol.devices import NOTHING, Amount, Device
from protocol.topology import DIMENSIONS, NUMA, SOCKET, Place

MAX_TREE_BYTES = 2**16  # A node's annotations may have 256 KiB in all.

_Json = dict[str, object]


class Consumer(NamedTuple):
    pod: str
    """As NAMESPACE/NAME/UID."""
    load: Amount
    labels: Mapping[str, str]
    annotations: Mapping[str, str]


def encode_tree(devices: Iterable[tuple[Device, Place]], consumers: Mapping[str, Sequence[Consumer]]) -> str:
    """Past the limit, each device has only the number of its consumers."""
    placed = sorted(devices, key=_listing_order)
    text = _encode(placed, consumers, in_full=True)
    return text if len(text) <= MAX_TREE_BYTES else _encode(placed, consumers, in_full=False)


def _listing_order(placed: tuple[Device, Place]) -> tuple[str, int, str]:
    device, _ = placed
    return device.kind.family, device.index, device.id


def _encode(
    devices: Sequence[tuple[Device, Place]], consumers: Mapping[str, Sequence[Consumer]], *, in_full: bool
) -> str:
    sockets: dict[str, dict[str, list[_Json]]] = {}
    for device, place in devices:
        numa_nodes = sockets.setdefault(place.get(SOCKET, "0"), {})
        neighbours = numa_nodes.setdefault(place.get(NUMA, str(device.numa)), [])
        neighbours.append(_device(device, place, consumers.get(device.id, ()), in_full=in_full))
    tree = [_socket(socket, sockets[socket]) for socket in sorted(sockets)]
    return msgspec.json.encode({"version": 1, "dimensions": DIMENSIONS, "sockets": tree}).decode()


def _socket(socket: str, numa_nodes: Mapping[str, list[_Json]]) -> _Json:
    return {"id": socket, "numa_nodes": [{"id": numa, "devices": numa_nodes[numa]} for numa in sorted(numa_nodes)]}


def _device(device: Device, place: Place, consumers: Sequence[Consumer], *, in_full: bool) -> _Json:
    entry: _Json = {
        "id": device.id,
        "family": device.kind.family,
        "place": {name: value for name, value in place.items() if name not in (NUMA, SOCKET)},
        "capacity": _amount(device.kind.capacity),
        "allocatable": _amount(device.kind.capacity if device.healthy else NOTHING),
    }
    if in_full:
        by_pod = sorted(consumers, key=lambda consumer: consumer.pod)
        entry["consumers"] = [_consumer(consumer) for consumer in by_pod]
    else:
        entry["consumer_count"] = len(consumers)
    return entry


def _consumer(consumer: Consumer) -> _Json:
    entry: _Json = {"pod": consumer.pod, **_amount(consumer.load)}
    if consumer.labels:
        entry["labels"] = consumer.labels
    if consumer.annotations:
        entry["annotations"] = consumer.annotations
    return entry


def _amount(amount: Amount) -> _Json:
    return {"slots": amount.slots, "memory_mib": amount.memory_mib, "cores": amount.cores}
