"""From a node's API object to what the ledger needs of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from placement.state.node import Inventory
from protocol import keys
from protocol.booking import is_counted
from protocol.codecs.lock import decode_lock
from protocol.codecs.partitions import Partition, decode_existing
from protocol.codecs.register import Register, decode_register
from protocol.codecs.reports import decode_associated, decode_links, decode_memory
from protocol.devices import Device
from protocol.errors import InputError
from protocol.family import Families, Family, Names
from protocol.objects import Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import NO_HOST
from protocol.resources import host_of
from protocol.text import INT32_MAX, comma_list
from protocol.topology import NUMA, Topology, build_topology, decode_topology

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
    topologies: dict[str, Topology] = {}
    topology_problem, has_agent = "", False
    foreign_mib: dict[str, int] = {}
    instances: list[Partition] = []
    for family in families.values():
        names = family.names
        if names.register not in annotations:
            if implied := family.devices_from_capacity(node):
                devices += implied
                closed |= _check_allocatable(names, implied, allocatable)
            continue
        key = names.register
        try:
            register = decode_register(annotations[key], family=names.family)
            instances += decode_existing(annotations.get(key := names.existing_partitions))
        except InputError as error:
            detail = f"annotation {key} is corrupt: {error}; restart the node's device plugin"
            closed[names.family] = Refusal(Reason.NODE_UNREADABLE, detail=detail)
            continue
        if not register.is_ours:
            register = register._replace(devices=tuple(_as_usable(device, family) for device in register.devices))
        devices += register.devices
        has_agent |= register.is_ours
        try:
            if topology := _read_topology(annotations, names, register.devices):
                topologies[names.family] = topology
        except InputError as error:
            topology_problem = f"annotation {names.topology} is corrupt: {error}; restart the node's device plugin"
        foreign_mib |= decode_memory(annotations.get(names.foreign_memory))
        if not is_alive(node, names, register):
            detail = "the device plugin has stopped, or does not answer the handshake"
            closed[names.family] = Refusal(Reason.NODE_PLUGIN_DOWN, detail=detail)
        elif down := _check_allocatable(names, register.devices, allocatable):
            closed |= down
        elif refusal := lock_refusal(node):
            closed[names.family] = refusal
    cordoned = frozenset(comma_list(annotations.get(keys.DEVICE_CORDON, "")))
    return Inventory(
        devices=tuple(devices),
        allocatable=allocatable,
        cordoned=cordoned,
        closed=closed,
        topologies=topologies,
        foreign_mib=foreign_mib,
        subtracts_foreign=subtract_foreign and bool(foreign_mib),
        instances=tuple(instances),
        associated=decode_associated(annotations.get(keys.ASSOCIATED_DEVICES)),
        topology_problem=topology_problem,
        has_agent=has_agent,
        host=host_of(node.status.allocatable) if devices else NO_HOST,
    )


def _as_usable(device: Device, family: Family) -> Device:
    """What another plugin calls healthy, but we can place nothing on, must not look free."""
    if device.healthy and (why_not := family.why_unusable(device.kind)):
        return replace(device, fault=why_not)
    return device


def _check_allocatable(names: Names, devices: Sequence[Device], allocatable: dict[str, int]) -> dict[str, Refusal]:
    """Also adds the resources of the family's other modes, since the kubelet ignores what it does not advertise."""
    served = {name for device in devices if device.healthy for name in device.kind.resources or [names.count_resource]}
    if lacking := sorted(resource for resource in served if not allocatable.get(resource)):
        detail = f"the kubelet reports no allocatable {lacking[0]}"
        return {names.family: Refusal(Reason.NODE_PLUGIN_DOWN, detail=detail)}
    for resource in (names.count_resource, *names.mode_resources) if names.mode_resources else ():
        allocatable.setdefault(resource, INT32_MAX)
    return {}


def _read_topology(annotations: Mapping[str, str], names: Names, devices: Sequence[Device]) -> Topology | None:
    if devices and (value := annotations.get(names.topology)):
        return decode_topology(value, [device.id for device in devices])
    if devices and (links := decode_links(annotations.get(names.link_scores))):
        return build_topology({device.id: {NUMA: str(device.numa)} for device in devices}, links)
    return None


def lock_refusal(node: Node) -> Refusal | None:
    try:
        if keys.NODE_LOCK in node.metadata.annotations:
            decode_lock(node.metadata.annotations[keys.NODE_LOCK])
    except InputError as error:
        return Refusal(Reason.NODE_UNREADABLE, detail=f"annotation {keys.NODE_LOCK} is corrupt: {error}; remove it")
    return None
