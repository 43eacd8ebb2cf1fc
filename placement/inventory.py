"""From a node's API object to what the ledger needs of it."""

from collections.abc import Callable, Mapping

from placement.node import Inventory
from protocol import keys
from protocol.booking import is_counted
from protocol.devices import Device
from protocol.errors import InputError
from protocol.family import Families, Names
from protocol.lock import decode_lock
from protocol.objects import Node
from protocol.partitions import Partition, decode_existing
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.register import Register, decode_register
from protocol.reports import decode_foreign, decode_links
from protocol.text import comma_list

IsAlive = Callable[[Node, Names, Register], bool]


def read_inventory(
    node: Node, families: Families, *, is_alive: IsAlive = lambda *_: True, subtract_foreign: bool = False
) -> Inventory:
    """Never raises: what cannot be read closes this one node, with the reason."""
    annotations = node.metadata.annotations
    allocatable = {
        resource: whole_quantity(value) or 0
        for resource, value in node.status.allocatable.items()
        if is_counted(resource, families)
    }
    devices: list[Device] = []
    closed: dict[str, Refusal] = {}
    links: dict[str, Mapping[str, int]] = {}
    foreign_mib: dict[str, int] = {}
    instances: list[Partition] = []
    for family in families.values():
        names = family.names
        if names.register not in annotations:
            continue
        key = names.register
        try:
            register = decode_register(annotations[key], family=names.family)
            instances += decode_existing(annotations.get(key := names.existing_partitions))
        except InputError as error:
            detail = f"annotation {key} is corrupt: {error}; restart the node's device plugin"
            closed[names.family] = Refusal(Reason.NODE_UNREADABLE, detail=detail)
            continue
        devices += register.devices
        links |= decode_links(annotations.get(names.link_scores))
        foreign_mib |= decode_foreign(annotations.get(names.foreign_memory))
        if not is_alive(node, names, register):
            detail = "the device plugin has stopped, or does not answer the handshake"
            closed[names.family] = Refusal(Reason.NODE_PLUGIN_DOWN, detail=detail)
        elif not allocatable.get(names.count_resource) and any(device.healthy for device in register.devices):
            detail = f"the kubelet reports no allocatable {names.count_resource}"
            closed[names.family] = Refusal(Reason.NODE_PLUGIN_DOWN, detail=detail)
        elif refusal := _lock_refusal(node):
            closed[names.family] = refusal
    cordoned = frozenset(comma_list(annotations.get(keys.DEVICE_CORDON, "")))
    subtracts = subtract_foreign and bool(foreign_mib)
    return Inventory(tuple(devices), allocatable, cordoned, closed, links, foreign_mib, subtracts, tuple(instances))


def _lock_refusal(node: Node) -> Refusal | None:
    try:
        if keys.NODE_LOCK in node.metadata.annotations:
            decode_lock(node.metadata.annotations[keys.NODE_LOCK])
    except InputError as error:
        return Refusal(Reason.NODE_UNREADABLE, detail=f"annotation {keys.NODE_LOCK} is corrupt: {error}; remove it")
    return None
