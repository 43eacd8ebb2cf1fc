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
    placed = sorted(devices, key=lambda each: (each[0].kind.family, each[0].index, each[0].id))
    text = _encode(placed, consumers, in_full=True)
    return text if len(text) <= MAX_TREE_BYTES else _encode(placed, consumers, in_full=False)


def _encode(
    devices: Sequence[tuple[Device, Place]], consumers: Mapping[str, Sequence[Consumer]], *, in_full: bool
) -> str:
    sockets: dict[str, dict[str, list[_Json]]] = {}
    for device, place in devices:
        own = sorted(consumers.get(device.id, ()), key=lambda each: each.pod)
        sockets.setdefault(place.get(SOCKET, "0"), {}).setdefault(place.get(NUMA, str(device.numa)), []).append(
            {
                "id": device.id,
                "family": device.kind.family,
                "place": {name: value for name, value in place.items() if name not in (NUMA, SOCKET)},
                "capacity": _amount(device.kind.capacity),
                "allocatable": _amount(device.kind.capacity if device.healthy else NOTHING),
                **({"consumers": list(map(_consumer, own))} if in_full else {"consumer_count": len(own)}),
            }
        )
    tree = [
        {"id": socket, "numa_nodes": [{"id": numa, "devices": each} for numa, each in sorted(nodes.items())]}
        for socket, nodes in sorted(sockets.items())
    ]
    return msgspec.json.encode({"version": 1, "dimensions": DIMENSIONS, "sockets": tree}).decode()


def _consumer(consumer: Consumer) -> _Json:
    kept = {"labels": consumer.labels, "annotations": consumer.annotations}
    return {"pod": consumer.pod, **_amount(consumer.load), **{name: each for name, each in kept.items() if each}}


def _amount(amount: Amount) -> _Json:
    return {"slots": amount.slots, "memory_mib": amount.memory_mib, "cores": amount.cores}
