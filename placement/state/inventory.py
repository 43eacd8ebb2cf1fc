"""From a node's API object to what the ledger needs of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from placement.state.node import Inventory
from protocol import keys
from protocol.accounting.demand import is_counted
from protocol.codecs.cordon import cordoned_ids
from protocol.codecs.lock import decode_lock
from protocol.codecs.partitions import Partition, decode_existing
from protocol.codecs.register import Register
from protocol.codecs.reports import decode_associated, decode_links, decode_memory
from protocol.devices import Device
from protocol.errors import InputError, quoted
from protocol.family import Families, Family, Names
from protocol.objects import Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import NO_HOST
from protocol.resources import host_of
from protocol.text import INT32_MAX
from protocol.topology import NUMA, Topology, build_topology, decode_topology

IsAlive = Callable[[Node, Names, Register], bool]

_CURE = "restart the node's device plugin"


def read_inventory(
    node: Node, families: Families, *, is_alive: IsAlive = lambda *_: True, subtract_foreign: bool = False
) -> Inventory:
    """Never raises: what cannot be read closes this one node, with the reason."""
    reading = _Reading(node, families, is_alive)
    for family in families.values():
        if refusal := reading.add(family):
            reading.closed[family.names.family] = refusal
    annotations = node.metadata.annotations
    return Inventory(
        devices=tuple(reading.devices),
        allocatable=reading.allocatable,
        cordoned=cordoned_ids(annotations.get(keys.DEVICE_CORDON, ""), reading.devices),
        closed=reading.closed,
        topologies=reading.topologies,
        foreign_mib=reading.foreign_mib,
        subtracts_foreign=subtract_foreign and bool(reading.foreign_mib),
        instances=tuple(reading.instances),
        associated=decode_associated(annotations.get(keys.ASSOCIATED_DEVICES)),
        topology_problem=reading.topology_problem,
        has_agent=reading.has_agent,
        has_other_plugin=reading.has_other_plugin,
        host=host_of(node.status.allocatable) if reading.devices else NO_HOST,
    )


class _Reading:
    """One node's inventory, while it is gathered family by family."""

    def __init__(self, node: Node, families: Families, is_alive: IsAlive) -> None:
        self._node = node
        self._annotations = node.metadata.annotations
        self._is_alive = is_alive
        self.allocatable = {
            resource: whole_quantity(value) or 0
            for resource, value in node.status.allocatable.items()
            if is_counted(resource, families)
        }
        self.devices: list[Device] = []
        self.closed: dict[str, Refusal] = {}
        self.topologies: dict[str, Topology] = {}
        self.topology_problem = ""
        self.has_agent = False
        self.has_other_plugin = False
        self.foreign_mib: dict[str, int] = {}
        self.instances: list[Partition] = []

    def add(self, family: Family) -> Refusal | None:
        """Returns why the family takes no new pod here, if it takes none."""
        try:
            register = family.read_devices(self._node)
        except InputError as error:
            return _corrupt(family.names.register, error)
        if register is None:
            return self._add_from_capacity(family)
        return self._add_registered(family, register)

    def _add_from_capacity(self, family: Family) -> Refusal | None:
        names = family.names
        try:
            devices = family.devices_from_capacity(self._node)
        except InputError as error:
            detail = f"the capacity of {names.count_resource} cannot be used: {error}; {_CURE}"
            return Refusal(Reason.NODE_UNREADABLE, detail=detail)
        if not devices:
            return None
        self.has_other_plugin = True
        self.devices += devices
        self._add_topology(family, devices)
        return self._check_allocatable(names, devices)

    def _add_registered(self, family: Family, register: Register) -> Refusal | None:
        names = family.names
        try:
            self.instances += decode_existing(self._annotations.get(names.existing_partitions))
        except InputError as error:
            return _corrupt(names.existing_partitions, error)
        if self.devices and (twice := {each.id for each in self.devices} & {each.id for each in register.devices}):
            return _corrupt(names.register, InputError(f"another family has a device {quoted(min(twice))} too"))
        if register.is_ours:
            self.has_agent = True
        else:
            self.has_other_plugin |= bool(register.devices)
            register = register._replace(devices=tuple(_as_usable(device, family) for device in register.devices))
        self.devices += register.devices
        self._add_topology(family, register.devices)
        self.foreign_mib |= decode_memory(self._annotations.get(names.foreign_memory))

        if names.handshake and not self._is_alive(self._node, names, register):
            detail = "the device plugin has stopped, or does not answer the handshake"
            return Refusal(Reason.NODE_PLUGIN_DOWN, detail=detail)
        return self._check_allocatable(names, register.devices) or lock_refusal(self._node)

    def _add_topology(self, family: Family, devices: Sequence[Device]) -> None:
        names = family.names
        try:
            topology = _read_topology(self._annotations, names, devices) or family.topology_of(devices)
        except InputError as error:
            self.topology_problem = _corrupt(names.topology, error).detail
            return
        if topology:
            self.topologies[names.family] = topology

    def _check_allocatable(self, names: Names, devices: Sequence[Device]) -> Refusal | None:
        """Also adds the resources of the family's other modes: the kubelet ignores what it does not advertise."""
        served: set[str] = set()
        for device in devices:
            if device.healthy:
                served.update(device.kind.resources or [names.count_resource])
        lacking = [resource for resource in served if not self.allocatable.get(resource)]
        if lacking:
            return Refusal(Reason.NODE_PLUGIN_DOWN, detail=f"the kubelet reports no allocatable {min(lacking)}")
        if names.mode_resources:
            for resource in (names.count_resource, *names.mode_resources):
                self.allocatable.setdefault(resource, INT32_MAX)
        return None


def _corrupt(annotation: str, error: InputError) -> Refusal:
    return Refusal(Reason.NODE_UNREADABLE, detail=f"annotation {annotation} is corrupt: {error}; {_CURE}")


def _as_usable(device: Device, family: Family) -> Device:
    """What another plugin calls healthy, but we can place nothing on, must not look free."""
    if device.healthy and (why_not := family.why_unusable(device.kind)):
        return replace(device, fault=why_not)
    return device


def _read_topology(annotations: Mapping[str, str], names: Names, devices: Sequence[Device]) -> Topology | None:
    if not devices:
        return None
    if value := annotations.get(names.topology):
        return decode_topology(value, [device.id for device in devices])
    if links := decode_links(annotations.get(names.link_scores)):
        return build_topology({device.id: {NUMA: str(device.numa)} for device in devices}, links)
    return None


def lock_refusal(node: Node) -> Refusal | None:
    try:
        if keys.NODE_LOCK in node.metadata.annotations:
            decode_lock(node.metadata.annotations[keys.NODE_LOCK])
    except InputError as error:
        return Refusal(Reason.NODE_UNREADABLE, detail=f"annotation {keys.NODE_LOCK} is corrupt: {error}; remove it")
    return None
