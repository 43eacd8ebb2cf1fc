"""Whole XPUs, and virtual ones."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from msgspec import structs

from protocol.devices import Device
from protocol.family import Completion, Figures, Scene, Served
from protocol.objects import Container, Node
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import device_count, invalid_value
from protocol.topology import Topology
from vendors.common.description import ALL_CORES, Description, FromCapacity, FromRegister, Memory, PodKeys, Selectors
from vendors.common.third_party import Sample, ThirdPartyFamily, indexes_of_the_last, linked_in_groups
from vendors.kunlun.wings import COUNTS, linked_sets, wing_of

if TYPE_CHECKING:
    from protocol.booking import Booking

_CARD_MIB = 98304
_SIZES_MIB = (_CARD_MIB // 4, _CARD_MIB // 2, _CARD_MIB)
_INDEXES = "BAIDU_COM_DEVICE_IDX"
_SELECTORS = Selectors(ids="hami.io/use-xpu-uuid", not_ids="hami.io/no-use-xpu-uuid")
_OLDER_SELECTORS = Selectors(ids="baidu.com/use-gpuuuid", not_ids="baidu.com/nouse-gpuuuid")


class _InWings(ThirdPartyFamily):
    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        request = super().request(container, annotations)
        if request is None:
            return None
        if request.count not in COUNTS:
            rule = f"the cards are linked in sets of {', '.join(map(str, COUNTS))}"
            raise invalid_value(container, self.names.count_resource, rule)
        newer, older = request.selector, _OLDER_SELECTORS.read(annotations)
        only_in_newer = newer.ids - older.ids if older.ids else frozenset()
        both = newer._replace(ids=newer.ids or older.ids, not_ids=newer.not_ids | older.not_ids | only_in_newer)
        return structs.replace(request, selector=both)

    def figures(self, request: Request) -> Figures:
        return Figures(COUNTS, _SIZES_MIB, ())

    def topology_of(self, devices: Sequence[Device]) -> Topology | None:
        return linked_in_groups(devices, [wing_of(device) for device in devices])

    def device_sets(
        self, request: Request, candidates: Sequence[Device], scene: Scene
    ) -> Iterable[Sequence[Device]] | Refusal | None:
        sets = linked_sets(request.count, candidates)
        if best := next(sets, None):
            return chain([best], sets)
        return Refusal(Reason.ARRANGEMENT, request.count, len(candidates), "they must be in one wing, or twins")


class Xpu(_InWings):
    own_annotations = (_INDEXES,)

    def __init__(self, count_resource: str) -> None:
        description = Description(
            word="kunlun",
            count=count_resource,
            devices=FromCapacity("{node}-kunlun-{index}", memory_mib=_CARD_MIB, cores=ALL_CORES),
            whole_devices=True,
            selectors=_SELECTORS,
            pod_keys=PodKeys("hami.io/kunlun-allocated"),
            lock=None,
        )
        super().__init__(description)

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        devices = super().devices_from_capacity(node)
        return [replace(device, numa=0 if device.index < len(devices) // 2 else 1) for device in devices]

    def plugin_annotations(self, node_name: str, containers: Sequence[Served]) -> Mapping[str, str]:
        return {_INDEXES: indexes_of_the_last(containers)}


class VirtualXpu(_InWings):
    def __init__(self, count_resource: str, memory_resource: str) -> None:
        description = Description(
            word="XPU",
            count=count_resource,
            memory=Memory(memory_resource),
            devices=FromRegister("hami.io/node-register-xpu", handshake="hami.io/node-handshake-xpu", cores=ALL_CORES),
            selectors=_SELECTORS,
        )
        super().__init__(description, Sample(memory_mib=_CARD_MIB))

    def complete(self, container: Container) -> Completion:
        completion, resource = super().complete(container), self.names.memory_resource
        if device_count(container, self.names.count_resource) and container.quantity(resource) is not None:
            memory_mib = self._memory_mib(container)
            if memory_mib != device_count(container, resource):
                completion.resources[resource] = memory_mib
        return completion

    def _memory_mib(self, container: Container) -> int:
        resource = self.names.memory_resource
        if container.quantity(resource) is None:
            return _CARD_MIB
        asked_mib = super()._memory_mib(container)
        if asked_mib > _CARD_MIB:
            raise invalid_value(container, resource, f"the sizes are {', '.join(map(str, _SIZES_MIB))}")
        return next(size for size in _SIZES_MIB if size >= asked_mib)

    def _cores(self, container: Container) -> int:
        return ALL_CORES * self._memory_mib(container) // _CARD_MIB

    def tenant_conflict(self, request: Request, device: Device, tenants: Sequence["Booking"]) -> Refusal | None:
        loads = [tenant.loads[device.id] for tenant in tenants]
        if all(load.memory_mib == load.slots * request.memory_mib for load in loads):
            return None
        return Refusal(Reason.CARD_TENANTS, detail="a card is cut into slices of one size")
