"""From a node's devices to those of its ResourceSlices. No I/O."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from protocol.devices import Device, Profile
from protocol.dra.names import FAILED_TAINT, Attribute, DeviceType
from protocol.dra.shares import CORES, MEMORY
from vendors.common.claims import ClaimDriver, Traits, Version

Json = dict[str, object]
_Attributes = dict[str, str | int | Version]

_MOST_IN_A_SLICE = 128
_MOST_WITH_TAINTS = 64
_LONGEST_VALUE = 64
_FREE_OF_CHARGE = {"default": "0", "validRange": {"min": "0"}}


class Gates(NamedTuple):
    """What the API server keeps of a slice."""

    consumable_capacity: bool = False
    taints: bool = False


class Published(NamedTuple):
    name: str
    device: Device
    traits: Traits


def publish(devices: Sequence[Device], driver: ClaimDriver, gates: Gates) -> list[Published]:
    """Without consumable capacity each claim needs a device of its own, so a card has one for each slot."""
    published = []
    seen: Counter[str] = Counter()
    for device in sorted(devices, key=lambda device: (device.index, device.id)):
        for name, traits in _of_device(device, driver, gates):
            seen[name] += 1  # The instances that an operator has made share their card's index.
            published.append(Published(name if seen[name] == 1 else f"{name}-{seen[name]}", device, traits))
    return published


def slices_of(published: Sequence[Published], gates: Gates) -> list[list[Json]]:
    """A failed card is tainted, or else withdrawn."""
    shown = [each for each in published if each.device.healthy or gates.taints]
    size = _MOST_IN_A_SLICE if all(each.device.healthy for each in shown) else _MOST_WITH_TAINTS
    devices = [_as_json(each, gates) for each in shown]
    return [devices[start : start + size] for start in range(0, len(devices), size)]


def _of_device(device: Device, driver: ClaimDriver, gates: Gates) -> Iterator[tuple[str, Traits]]:
    kind, card = device.kind, f"{DeviceType.CARD}-{device.index}"
    own: _Attributes = {"index": device.index, "model": kind.model, Attribute.MODE: kind.mode}
    for profile in kind.profiles:
        for start, _ in profile.placements:
            attributes: _Attributes = {**own, Attribute.TYPE: DeviceType.PARTITION, Attribute.PARENT: device.id}
            attributes |= {Attribute.PROFILE: profile.name, Attribute.START: start}
            traits = Traits(attributes, _capacity(profile.memory_mib, profile.cores))
            name = f"{card}-{DeviceType.PARTITION}-{_spelled(profile)}-{start}"
            yield name, traits.plus(driver.traits_of(device, profile))
    if kind.profiles or not driver.is_shared(device):
        return
    attributes = {**own, Attribute.TYPE: DeviceType.CARD, Attribute.CARD: device.id}
    traits = Traits(attributes, _capacity(kind.capacity.memory_mib, kind.capacity.cores))
    traits = traits.plus(driver.traits_of(device, None))
    slots = [card] if gates.consumable_capacity else [f"{card}-slot-{slot}" for slot in range(kind.capacity.slots)]
    yield from ((name, traits) for name in slots)


def _spelled(profile: Profile) -> str:
    """A device's name is a DNS label. `+me` and `-me` are different profiles."""
    return re.sub("[^a-z0-9-]", "", profile.name.lower().replace("-", "-no").replace("+", "-"))


def _capacity(memory_mib: int, cores: int) -> Mapping[str, str]:
    return {MEMORY: f"{memory_mib}Mi", CORES: str(cores)}


def _as_json(published: Published, gates: Gates) -> Json:
    policy = {"requestPolicy": _FREE_OF_CHARGE} if gates.consumable_capacity else {}
    device: Json = {
        "name": published.name,
        "attributes": {name: _value(value) for name, value in published.traits.attributes.items() if value != ""},
        "capacity": {name: {"value": value, **policy} for name, value in published.traits.capacity.items()},
    }
    if gates.consumable_capacity:
        device["allowMultipleAllocations"] = True
    if not published.device.healthy:
        device["taints"] = [{"key": FAILED_TAINT, "effect": "NoSchedule"}]
    return device


def _value(value: str | int | Version) -> Json:
    if isinstance(value, Version):
        return {"version": ".".join(map(str, value))}
    return {"int": value} if isinstance(value, int) else {"string": value[:_LONGEST_VALUE]}
