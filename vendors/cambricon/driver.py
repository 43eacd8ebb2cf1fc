"""Cambricon's node driver: cards as they are registered in each mode, and what a container is given."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from protocol.codecs.partitions import Partition
from protocol.devices import Amount, Device, Grant, Kind
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.topology import DIMENSIONS, NUMA, ONE_LINK, Topology, build_topology, without_gaps
from vendors.cambricon import modes
from vendors.cambricon.family import Cambricon
from vendors.cambricon.hardware import Hardware, Mlu, instance_handle
from vendors.cambricon.host import Host
from vendors.cambricon.modes import ALL_COMPUTE, FAMILY, GIB, VMEMORY_MIB, SmluNames
from vendors.cambricon.modes import VCORE as VCORE  # Released under this module too.
from vendors.cambricon.modes import VMEMORY as VMEMORY  # Released under this module too.
from vendors.cambricon.smlu import Smlus
from vendors.cambricon.sriov import SETTLE_S, set_virtual_functions
from vendors.cambricon.unassigned import best_ring, grants_by_annotation
from vendors.common.driver import DeviceUse, Driver, DriverError, Handover, Tenant
from vendors.common.pci import pci_folder
from vendors.common.units import MIB

_BOARD = "board"
_FUNCTION = "--fake--"
_UNSATISFIED = "mluLinkPolicyUnsatisfied"
_SET_UP_RETRY_S = 60.0


@dataclass(frozen=True)
class MluSettings:
    mode: str = modes.DEFAULT
    link_policy: str = modes.BEST_EFFORT
    virtualization: int = 1
    by_model: bool = False
    """Whether the count resource is named after the model."""
    host: Host = field(default_factory=Host)
    sysfs: Path = Path("/sys")
    hidden: frozenset[str] = frozenset()
    settle_s: float = SETTLE_S
    smlu: SmluNames = field(default_factory=SmluNames)


class MluDriver(Driver):
    has_real_tokens = True

    def __init__(self, hardware: Hardware, settings: MluSettings) -> None:
        self.names = Cambricon(smlu=settings.smlu).names
        self.sockets = {}
        self.partitioner = self._smlus = Smlus(hardware) if settings.mode == modes.DYNAMIC_SMLU else None
        self.chooses_tokens = settings.mode == modes.TOPOLOGY_AWARE
        self._hardware = hardware
        self._settings = settings
        self._cards: dict[str, Mlu] = {}
        self._devices: dict[str, Device] = {}
        self._set_up: dict[str, tuple[str, float]] = {}
        self._notes: dict[str, str | None] = {}

    def poll(self) -> Sequence[Device]:
        """Raises InputError too, the first time, for settings that these cards cannot have."""
        absence = "the driver no longer lists it"
        hidden = self._settings.hidden
        try:
            present = {card.id: card for card in self._hardware.read() if hidden.isdisjoint({card.id, str(card.slot)})}
        except DriverError as error:
            if not self.sockets:
                raise
            present, absence = {}, str(error)
        if not self.sockets:
            self._start(list(present.values()))
        self._cards = {key: replace(card, fault=absence) for key, card in self._cards.items()} | present
        self._devices = {device.id: device for card in self._cards.values() for device in self._devices_of(card)}
        return list(self._devices.values())

    def topology(self) -> Topology:
        cards = {key: self._card_of(key) for key in self._devices}
        places = without_gaps({key: card.place for key, card in cards.items()})
        boards = {key: _board(card) for key, card in cards.items()}
        if all(boards.values()):
            places = {key: {_BOARD: boards[key], **place} for key, place in places.items()}
        links = {key: {peer: ONE_LINK * count for peer, count in card.peers.items()} for key, card in cards.items()}
        return build_topology(places, links, (_BOARD, *DIMENSIONS), by_rings=self.chooses_tokens)

    def tokens(self, resource: str, device: Device) -> Sequence[str]:
        capacity = device.kind.capacity
        if self._settings.mode in (modes.DEFAULT, modes.TOPOLOGY_AWARE, modes.SRIOV):
            return [device.id]
        smlu = self._settings.smlu
        counts = {smlu.cores: capacity.cores, smlu.memory: capacity.memory_mib // VMEMORY_MIB}
        count = counts.get(resource, capacity.slots)
        return [f"{device.id}-_-{number}" for number in range(1, count + 1)]

    def uses(self) -> Mapping[str, DeviceUse]:
        return {key: DeviceUse(card.model, card.used_mib * MIB) for key, card in self._cards.items()}

    def hand_over(self, tenant: Tenant) -> Handover:
        host, mode = self._settings.host, self._settings.mode
        slots = [self._card_of(grant.device_id).slot for grant in tenant.grants]
        if mode == modes.SRIOV:
            numbers = (int(grant.device_id.rpartition(_FUNCTION)[2]) for grant in tenant.grants)
            return host.virtual_functions(list(zip(slots, numbers, strict=True)))
        if mode == modes.DYNAMIC_SMLU:
            return self._hand_over_instance(slots[0], tenant.partitions[0])
        cost = tenant.grants[0].cost
        if cost.compute_milli or not cost.memory_mib:
            return host.cards(slots)
        handover = host.split(slots, cost.memory_mib // GIB)
        if mode == modes.MLU_SHARE:
            handover.pod_annotations = {modes.SHARE_FLAG: "true"}
            handover.node_annotations = {modes.SHARE_LOCK: None}
        return handover

    def unassigned_grants(self, pod: Pod, tokens: Sequence[str]) -> Sequence[Grant]:
        mode = self._settings.mode
        if mode in (modes.MLU_SHARE, modes.DYNAMIC_SMLU):
            return grants_by_annotation(mode, pod, list(self._devices.values()), len(tokens))
        device_ids = dict.fromkeys(token.partition("-_-")[0] for token in tokens)
        devices = [self._devices[device_id] for device_id in device_ids]
        if mode == modes.ENV_SHARE:
            return [Grant(device.id, Amount(slots=1)) for device in devices]
        return [Grant(device.id, device.kind.capacity) for device in devices]

    def choose_tokens(self, available: Sequence[str], included: Sequence[str], size: int) -> Sequence[str]:
        policy = self._settings.link_policy
        model = next(iter(self._cards.values())).model
        chosen, rings = best_ring(self.topology(), available, included, size)
        least = modes.least_rings(model, policy, size)
        if rings < least:
            self._notes[_UNSATISFIED] = f"{size}-{policy}-{int(time.time())}"
            raise DriverError(
                f"--mlulink-policy {policy} needs {least} rings over {size} cards, and the best has {rings}"
            )
        return chosen

    def take_notes(self) -> Mapping[str, str | None]:
        notes, self._notes = self._notes, {}
        return notes

    def close(self) -> None:
        self._hardware.close()

    def _hand_over_instance(self, slot: int, instance: Partition) -> Handover:
        handover = self._settings.host.instance(slot, instance.uuid)
        handle = instance_handle(slot, instance.inner_id or 0)
        record = f"{instance.outer_id}_{handle}_{slot}_{instance.inner_id}"
        handover.pod_annotations = {modes.SMLU_INSTANCE: record, **dict.fromkeys(modes.SMLU_FLAGS, "true")}
        handover.node_annotations = {modes.SMLU_LOCK: None}
        return handover

    def _start(self, cards: Sequence[Mlu]) -> None:
        settings = self._settings
        if not cards:
            raise DriverError("Cambricon's driver lists no usable card; check `cnmon` and --filter-devices")
        if settings.mode == modes.DYNAMIC_SMLU:
            sockets = {settings.smlu.cores: "cambricon-vcore.sock", settings.smlu.memory: "cambricon-vmemory.sock"}
        elif settings.mode == modes.MLU_SHARE:
            settings.host.program(modes.SPLIT_PROGRAM)
            self._notes |= {"cambricon.com/mlu-count": str(len(cards)), modes.SHARE_LOCK: None}
            sockets = {modes.MEMORY_GIB: "cambricon.sock"}
        else:
            resource = modes.resource_of_model(cards[0].model) if settings.by_model else modes.COUNT
            if not self.names.is_served(resource):
                raise InputError(f"the model {cards[0].model!r} gives no resource name; leave out --enable-device-type")
            sockets = {resource: "cambricon.sock"}
        for card in cards:
            self._set_up_fault(card)
        if settings.link_policy != modes.BEST_EFFORT:
            self._notes[_UNSATISFIED] = None
        self.sockets = sockets

    def _devices_of(self, card: Mlu) -> list[Device]:
        mode, shares = self._settings.mode, self._settings.virtualization
        ids, size = [card.id], Amount(1, card.memory_mib, ALL_COMPUTE)
        if mode == modes.SRIOV:
            ids = [f"{card.id}{_FUNCTION}{number}" for number in range(1, shares + 1)]
            size = size._replace(memory_mib=card.memory_mib // shares)
        elif mode == modes.ENV_SHARE:
            size = size._replace(slots=shares)
        elif mode == modes.MLU_SHARE:
            size = Amount(card.memory_mib // GIB, card.memory_mib // GIB * GIB, ALL_COMPUTE)
        elif mode == modes.DYNAMIC_SMLU:
            size = Amount(100, card.memory_mib // VMEMORY_MIB * VMEMORY_MIB, ALL_COMPUTE)
        elif mode == modes.TOPOLOGY_AWARE:
            mode = f"{mode}/{self._settings.link_policy}"
        kind = Kind(FAMILY, f"{FAMILY}-{card.model}", mode, size, resources=tuple(self.sockets))
        fault = card.fault or self._set_up_fault(card)
        return [Device(key, kind, card.slot, int(card.place.get(NUMA, 0)), fault) for key in ids]

    def _set_up_fault(self, card: Mlu) -> str:
        """Puts the card in its mode. A failure may disturb it, so that is not tried again at once."""
        settings = self._settings
        fault, again_at = self._set_up.get(card.id, ("not yet", 0.0))
        if fault and time.monotonic() >= again_at:
            try:
                if settings.mode == modes.SRIOV:
                    folder = pci_folder(settings.sysfs, card.pci_address)
                    set_virtual_functions(folder, settings.virtualization, settle_s=settings.settle_s)
                elif self._smlus:
                    self._hardware.switch_smlu_on(card.slot)
                    self._smlus.slots = {**self._smlus.slots, card.id: card.slot}
                fault = ""
            except (DriverError, InputError) as error:
                if isinstance(error, InputError) and not self.sockets:
                    raise
                fault = str(error)
            self._set_up[card.id] = fault, time.monotonic() + _SET_UP_RETRY_S
        return fault

    def _card_of(self, device_id: str) -> Mlu:
        return self._cards[device_id.partition(_FUNCTION)[0]]


def _board(card: Mlu) -> str:
    serial = 0
    if modes.has_motherboards(card.model):
        serial = card.motherboard
    elif modes.has_twin_boards(card.model):
        serial = card.serial
    return f"{serial:x}" if serial else ""
