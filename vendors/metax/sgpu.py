"""Shared MetaX cards. A card has one policy of service at a time, and pods with a class keep apart from the rest."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import comb
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import structs

from protocol.codecs.register import Register, checked_devices
from protocol.devices import MILLI_PER_CORE, Amount, Device, Kind
from protocol.family import PodCompletion, Scene, Served
from protocol.objects import Container, Node, Pod
from protocol.quantity import parse_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import invalid_value
from protocol.text import INT32_MAX, decode_json, is_true
from vendors.common.description import ALL_CORES, MOST_MIB, Cores, Description, FromRegister, Memory, PodKeys, Selectors
from vendors.common.optional import Values
from vendors.common.third_party import SampleNode, ThirdPartyFamily, compact_json, one_of_the_values, sample_id
from vendors.common.units import MIB

if TYPE_CHECKING:
    from protocol.booking import Booking

_WORD = "Metax-SGPU"
_REGISTER = "metax-tech.com/node-gpu-devices"
_ALLOCATED, _TIME = "metax-tech.com/gpu-devices-allocated", "metax-tech.com/predicate-time"
_POLICY_KEY, _POLICIES = "metax-tech.com/sgpu-qos-policy", ("best-effort", "fixed-share", "burst-share")
_CLASS_KEY, _ONLINE, _OFFLINE = "metax-tech.com/sgpu-app-class", "online", "offline"
_TOPOLOGY_KEY, _MINDS_LINKS = "metax-tech.com/sgpu-topology-aware", "topology-aware"
_ZONE, _POLICY = "linkZone", "qosPolicy"
_ALL_COMPUTE = ALL_CORES * MILLI_PER_CORE

_Count = Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]


class _Card(msgspec.Struct, rename="camel"):
    uuid: str
    total_dev_count: _Count = 0
    total_compute: _Count = 0
    total_v_ram: _Count = 0
    numa: int = 0
    healthy: bool = False
    qos_policy: str = ""
    link_zone: int = 0

    def as_device(self, index: int) -> Device:
        size = Amount(self.total_dev_count, self.total_v_ram, self.total_compute * MILLI_PER_CORE)
        fault = "" if self.healthy else "its plugin reports it as unhealthy"
        said = {_ZONE: max(self.link_zone, 0), _POLICY: self.qos_policy}
        return Device(self.uuid, Kind(_WORD, _WORD, "", size), index, self.numa, fault, custom_info=said)


class MetaxSgpu(ThirdPartyFamily):
    """A request's traits are its class, its policy, and whether its node is chosen by links."""

    rereads_requests = True
    own_annotations = plugin_edits = (_ALLOCATED, _TIME)

    def __init__(self, values: Values) -> None:
        description = Description(
            word=_WORD,
            count=values["resourceVCountName"],
            memory=Memory(values["resourceVMemoryName"], unit_mib=1024),
            cores=Cores(values["resourceVCoreName"], default=ALL_CORES),
            devices=FromRegister(_REGISTER),
            selectors=Selectors(ids="metax-tech.com/use-gpuuuid", not_ids="metax-tech.com/nouse-gpuuuid"),
            pod_keys=PodKeys.of("metax-sgpu"),
        )
        super().__init__(description)
        self._minds_links: bool = values["sgpuTopologyAware"]

    # Admission

    def complete_pod(self, pod: Pod) -> PodCompletion:
        annotations = pod.metadata.annotations
        has_no_need = _POLICY_KEY in annotations or annotations.get(_CLASS_KEY) == _ONLINE
        return PodCompletion({} if has_no_need else {_POLICY_KEY: _POLICIES[0]})

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        request = super().request(container, annotations)
        if request is None:
            return None
        app_class = one_of_the_values(annotations, _CLASS_KEY, (_ONLINE, _OFFLINE))
        if app_class and request.count != 1:
            raise invalid_value(container, self.names.count_resource, f"must be 1 in a pod with {_CLASS_KEY}")
        if app_class == _ONLINE:
            return structs.replace(request, compute_milli=0, ignores_cores=True, traits=frozenset({_ONLINE}))

        traits = {app_class, one_of_the_values(annotations, _POLICY_KEY, _POLICIES)}
        stated = annotations.get(_TOPOLOGY_KEY)
        if request.compute_milli == _ALL_COMPUTE and (self._minds_links if stated is None else is_true(stated)):
            traits.add(_MINDS_LINKS)
        return structs.replace(request, traits=frozenset(traits - {""}))

    def _memory_mib(self, container: Container) -> int:
        """A bare number is GiB, and one with a suffix is bytes."""
        resource = self.names.memory_resource
        value = container.quantity(resource) or 0
        amount = parse_quantity(value)
        memory_mib = amount / MIB if any(map(str.isalpha, str(value))) else amount * 1024
        if amount and not 1 <= memory_mib <= MOST_MIB:
            raise invalid_value(container, resource, "write GiB as a bare number, such as 4, or a size such as 2048Mi")
        return int(memory_mib)

    # Scheduling

    def read_devices(self, node: Node) -> Register | None:
        value = node.metadata.annotations.get(_REGISTER)
        if value is None:
            return None
        cards = [] if value.strip() in ("", "null") else decode_json(value, list[_Card], what="the JSON")
        devices = [card.as_device(index) for index, card in enumerate(cards)]
        return Register(checked_devices(devices), answers_handshake=False)

    def tenant_conflict(self, request: Request, device: Device, tenants: Sequence["Booking"]) -> Refusal | None:
        others = [tenant for tenant in tenants if tenant.pod]
        classes = _classes_of(others)
        has_class = not request.traits.isdisjoint((_ONLINE, _OFFLINE))
        if others and (bool(classes) != has_class or (_OFFLINE in request.traits and classes[_ONLINE])):
            return Refusal(Reason.CARD_CLASS)
        if _ONLINE in request.traits:
            return None

        # The register tells the policy only some time after a bind, so the pods' own words come first.
        in_force = {policy for tenant in tenants for policy in _POLICIES if policy in tenant.traits}
        in_force = in_force or {str(device.custom_info[_POLICY])} - {""}
        wanted = next((policy for policy in _POLICIES if policy in request.traits), _POLICIES[0])
        return Refusal(Reason.CARD_QOS, detail=f"it asks for {wanted}") if in_force - {wanted} else None

    def device_sets(
        self, request: Request, candidates: Sequence[Device], scene: Scene
    ) -> Iterable[Sequence[Device]] | Refusal | None:
        if _ONLINE in request.traits:
            return ([device] for device in sorted(candidates, key=lambda device: _disturbance(scene.tenants(device))))
        if request.compute_milli != _ALL_COMPUTE or _OFFLINE in request.traits:
            return None
        # The smallest zone that is large enough; else the small zones are used up first, and unlinked cards last.
        by_zone: dict[object, list[Device]] = {}
        for device in candidates:
            by_zone.setdefault(device.custom_info[_ZONE], []).append(device)
        unlinked = by_zone.pop(0, [])
        zones = sorted(by_zone.values(), key=len)
        in_one_zone = [zone[: request.count] for zone in zones if len(zone) >= request.count]
        across = [*chain(*zones), *unlinked]
        return [*in_one_zone, *(across[start:][: request.count] for start in range(len(across) - request.count + 1))]

    def node_cost(self, request: Request, devices: Sequence[Device], scene: Scene) -> int:
        if _ONLINE in request.traits:
            return sum(_disturbance(scene.tenants(device)) for device in devices)
        if _MINDS_LINKS not in request.traits:
            return 0
        idle = [device for device in scene.devices if not scene.tenants(device)]
        left = [device for device in idle if device not in devices]
        missing_links = comb(len(devices), 2) - _links_among(devices)
        cut_links = max(_links_among(idle) - _links_among(devices) - _links_among(left), 0)
        return 10 * missing_links + cut_links

    def plugin_annotations(self, node_name: str, containers: Sequence[Served]) -> Mapping[str, str]:
        by_container = []
        for served in containers:
            entries = (
                {"uuid": device.id, "compute": grant.cost.cores, "vRam": grant.cost.memory_mib}
                for device, grant in served.granted
            )
            by_container.append([{key: value for key, value in entry.items() if value} for entry in entries])
        return {_ALLOCATED: compact_json(by_container), _TIME: str(time.time_ns())}

    def sample_node(self, name: str, count: int) -> SampleNode:
        card = {"model": "MXC500", "totalDevCount": 16, "totalCompute": ALL_CORES, "totalVRam": 65536, "healthy": True}
        cards = [{"uuid": sample_id(name, index), **card, _ZONE: 1 + index // 4} for index in range(count)]
        return SampleNode({self.names.count_resource: 16 * count}, {_REGISTER: json.dumps(cards)})


def _classes_of(tenants: Iterable["Booking"]) -> Counter[str]:
    return Counter(trait for tenant in tenants for trait in tenant.traits & {_ONLINE, _OFFLINE})


def _disturbance(tenants: Iterable["Booking"]) -> int:
    """Of one more online pod on a card. The first suspends the offline pods there."""
    classes = _classes_of(tenants)
    return 20 * classes[_ONLINE] + 2 * classes[_OFFLINE] if classes[_ONLINE] else 100 * classes[_OFFLINE]


def _links_among(devices: Iterable[Device]) -> int:
    zones = Counter(device.custom_info[_ZONE] for device in devices)
    return sum(comb(size, 2) for zone, size in zones.items() if zone)
