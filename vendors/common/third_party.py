"""A family that its vendor's own device plugin serves. Only admission and scheduling are ours."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from protocol.codecs.register import Register
from protocol.devices import MILLI_PER_CORE, Device, Grant
from protocol.errors import InputError, quoted
from protocol.family import Served
from protocol.objects import Container, Node
from protocol.resources import invalid_value, whole_number
from protocol.topology import LINK, Topology, build_topology
from vendors.common.description import ALL_CORES, DescribedFamily, Description, FromCapacity, FromRegister


@dataclass(frozen=True)
class Sample:
    """A typical device as its plugin registers it, for the lab's stand-in."""

    model: str = ""
    slots: int = 4
    memory_mib: int = 32768
    cores: int = ALL_CORES
    as_text: bool = False


@dataclass(frozen=True)
class SampleNode:
    """What a vendor's plugin and the kubelet make of a node."""

    capacity: Mapping[str, int]
    annotations: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


class ThirdPartyFamily(DescribedFamily):
    is_third_party = True
    sees_every_pod = False

    plugin_edits: tuple[str, ...] = ()
    """Those of its `own_annotations` that its plugin changes."""
    own_annotations: tuple[str, ...] = ()
    """The keys of its `plugin_annotations`."""

    def __init__(self, description: Description, sample: Sample | None = None) -> None:
        super().__init__(description)
        self.sample = sample or Sample()
        self.names = self.names._replace(other_system_annotations=frozenset(self.own_annotations))

    def read_devices(self, node: Node) -> Register | None:
        source = self.description.devices
        register = super().read_devices(node) if isinstance(source, FromRegister) else None
        if register is None or not isinstance(source, FromRegister):
            return None
        devices = (
            [with_cores(device, source.cores) for device in register.devices] if source.cores else register.devices
        )
        return Register(tuple(devices), answers_handshake=False)

    def topology_of(self, devices: Sequence[Device]) -> Topology | None:
        source = self.description.devices
        if not isinstance(source, FromRegister) or not source.link_group:
            return None
        return linked_in_groups(devices, [device.custom_info.get(source.link_group) for device in devices])

    def sample_node(self, name: str, count: int) -> SampleNode:
        description, sample = self.description, self.sample
        if isinstance(description.devices, FromCapacity):
            return SampleNode({description.count: count * description.devices.slots})
        entries = [self.sample_entry(name, index, count) for index in range(count)]
        register = "".join(map(_as_text, entries)) if sample.as_text else json.dumps(entries)
        return SampleNode({description.count: count * sample.slots}, {description.devices.annotation: register})

    def sample_entry(self, node_name: str, index: int, count: int) -> dict[str, object]:
        sample, word = self.sample, self.description.word
        return {
            "id": sample_id(node_name, index),
            "index": index,
            "count": sample.slots,
            "devmem": sample.memory_mib,
            "devcore": sample.cores,
            "type": sample.model or word,
            "health": True,
        }


def sample_id(node_name: str, index: int) -> str:
    return f"{node_name}-dev{index}"


def with_cores(device: Device, cores: int) -> Device:
    capacity = device.kind.capacity._replace(compute_milli=cores * MILLI_PER_CORE)
    return replace(device, kind=device.kind._replace(capacity=capacity))


def linked_in_groups(devices: Sequence[Device], groups: Sequence[object]) -> Topology | None:
    """None unless each device has a group."""
    if not devices or None in groups:
        return None
    return build_topology({device.id: {LINK: repr(group)} for device, group in zip(devices, groups, strict=True)}, {})


def refuse_zero(container: Container, resource: str) -> None:
    """Raises InputError."""
    if whole_number(container, resource) == 0:
        raise invalid_value(container, resource, "must be 1 or more; leave it out to ask for none")


def one_of_the_values(annotations: Mapping[str, str], key: str, allowed: Sequence[str]) -> str:
    """Empty if the pod does not have it. Raises InputError."""
    value = annotations.get(key)
    if value is not None and value not in allowed:
        raise InputError(f"invalid {key} {quoted(value)}: use one of {', '.join(allowed)}")
    return value or ""


def indexes_of_the_last(containers: Sequence[Served]) -> str:
    """For plugins that are told of one container only."""
    last: Sequence[tuple[Device, Grant]] = next(served.granted for served in reversed(containers) if served.granted)
    return ",".join(str(device.index) for device, _ in last)


def compact_json(value: object) -> str:
    """As Go writes it."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _as_text(entry: Mapping[str, object]) -> str:
    return "{id},{count},{devmem},{devcore},{type},0,true,{index},hami:".format_map(entry)
