"""Cards' MIG profiles, and whole instances: a GPU instance with one compute instance that fills it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from protocol.codecs.partitions import Partition, Placement
from protocol.devices import Profile
from vendors.common.driver import DeviceUse, DriverError, Tenant
from vendors.nvidia.hardware.cards import Card
from vendors.nvidia.mig.hardware import SUFFIXES, GpuInstance, MigHardware, Shape
from vendors.nvidia.mig.profiles import profile_name

_SWITCH_RETRY_S = 30.0


def named_profiles(shapes: Sequence[Shape], card_mib: int) -> dict[Profile, Shape]:
    """A card has one set of media engines, so it takes one profile that needs them."""
    named: dict[str, tuple[Profile, Shape]] = {}
    for shape in shapes:
        name = profile_name(shape.slice_count, shape.memory_mib, card_mib, SUFFIXES.get(shape.nvml_index, ""))
        cores = math.ceil(100 * shape.multiprocessors / max(other.multiprocessors for other in shapes))
        exclusive = "+me" in name and shape.most == 1
        starts = shape.starts if exclusive else shape.starts[: shape.most]
        placements = tuple((start, shape.size) for start in starts)
        profile = Profile(name, shape.memory_mib, cores, shape.slice_count, placements, exclusive)
        named.setdefault(name, (profile, shape))
    return dict(named.values())


class Slicer:
    """What asks the hardware raises DriverError."""

    def __init__(self, hardware: MigHardware, *, is_wanted: bool) -> None:
        self.is_wanted = is_wanted
        self._hardware = hardware
        self._profiles: dict[str, Mapping[Profile, Shape]] = {}
        self._sliced: frozenset[str] = frozenset()
        self._static: dict[str, Partition] = {}
        self._failed_switches: dict[str, tuple[float, str]] = {}

    def is_on(self, card: Card) -> bool | None:
        return self._hardware.is_on(card.uuid)

    def switch_on(self, card: Card, *, first: Callable[[], None]) -> None:
        """It may reset the card, so a failure is not tried again at once."""
        retry_at, reason = self._failed_switches.get(card.uuid, (0.0, ""))
        if time.monotonic() < retry_at:
            raise DriverError(reason)
        first()
        try:
            self._hardware.switch_on(card.uuid)
        except DriverError as error:
            self._failed_switches[card.uuid] = time.monotonic() + _SWITCH_RETRY_S, str(error)
            raise

    def profiles(self, card: Card) -> tuple[Profile, ...]:
        """Of a card whose MIG mode is on. From now on, its instances are listed."""
        if not self._profiles.get(card.uuid):
            self._profiles[card.uuid] = named_profiles(self._hardware.shapes(card.uuid), card.memory_mib)
        self._sliced |= {card.uuid}
        return tuple(self._profiles[card.uuid])

    def forget(self, card: Card) -> None:
        self._sliced -= {card.uuid}

    def as_devices(self, card: Card) -> list[tuple[Card, Profile]]:
        """The instances that the operator has made, each as a card of its own."""
        self.profiles(card)
        self.forget(card)
        devices = []
        for outer in self._hardware.instances(card.uuid):
            profile, shape = self._profile_of(card.uuid, outer)
            for inner in outer.inner:
                fills_outer = inner.slice_count == shape.slice_count
                name = profile.name if fills_outer else f"{inner.slice_count}c.{profile.name}"
                cores = math.ceil(profile.cores * inner.slice_count / shape.slice_count)
                ids = outer.id, inner.id
                own_fault = card.instance_faults.get(ids) or card.instance_faults.get((outer.id, None), "")
                device = replace(
                    card,
                    uuid=inner.uuid,
                    name=f"{card.name} MIG {name}",
                    memory_mib=profile.memory_mib,
                    reserved_mib=0,
                    fault=card.fault or own_fault,
                    instance=ids,
                    parent=card.uuid,
                    processes=(),
                    use=DeviceUse(),
                )
                devices.append((device, Profile(name, profile.memory_mib, cores, inner.slice_count, ((0, 1),))))
                self._static[inner.uuid] = Partition(
                    inner.uuid, name, Placement(0, 1), uuid=inner.uuid, outer_id=outer.id, inner_id=inner.id
                )
        return devices

    def multiprocessors(self, card: Card, profile: Profile) -> int:
        """Of a compute instance that fills only a part of its GPU instance, that part."""
        for known, shape in self._profiles.get(card.parent or card.uuid, {}).items():
            if profile.name == known.name or profile.name.endswith(f"c.{known.name}"):
                return shape.multiprocessors * profile.slice_count // shape.slice_count
        return 0

    def plan(self, tenant: Tenant) -> Sequence[Partition]:
        return ()

    def fixed(self, device_id: str) -> Partition | None:
        return self._static.get(device_id)

    @property
    def devices(self) -> frozenset[str]:
        return self._sliced

    def existing(self, device_id: str) -> list[Partition]:
        return [self._describe(device_id, outer) for outer in self._hardware.instances(device_id)]

    def create(self, wanted: Partition) -> Partition:
        card = wanted.device_id
        shapes = {profile.name: shape for profile, shape in self._profiles.get(card, {}).items()}
        shape = shapes.get(wanted.profile)
        if shape is None or card not in self._sliced:
            raise DriverError(f"{card} is not in MIG mode, or has no profile {wanted.profile}")
        outer_id = self._hardware.create_gpu_instance(card, shape, wanted.placement.start)
        try:
            self._hardware.create_compute_instance(card, outer_id, shape)
            for instance in self.existing(card):
                if instance.outer_id == outer_id and instance.uuid:
                    return instance
            raise DriverError(f"the driver does not list the new instance of {card}")
        except DriverError:
            with suppress(DriverError):  # What is left is then an orphan, and is destroyed later.
                self._destroy(card, outer_id)
            raise

    def destroy(self, instance: Partition) -> None:
        self._destroy(instance.device_id, instance.outer_id)

    def _destroy(self, card: str, outer_id: int | None) -> None:
        for outer in self._hardware.instances(card):
            if outer.id == outer_id:
                for inner in outer.inner:
                    self._hardware.destroy_compute_instance(card, outer.id, inner.id)
                self._hardware.destroy_gpu_instance(card, outer.id)

    def _profile_of(self, card: str, outer: GpuInstance) -> tuple[Profile, Shape]:
        for profile, shape in self._profiles[card].items():
            if shape.nvml_index == outer.nvml_index:
                return profile, shape
        raise DriverError(f"{card} has an instance of profile {outer.nvml_index}, which we do not know; destroy it")

    def _describe(self, card: str, outer: GpuInstance) -> Partition:
        profile, shape = self._profile_of(card, outer)
        inner = next(iter(outer.inner), None)
        return Partition(
            card,
            profile.name,
            Placement(outer.start, shape.size),
            exclusive=profile.exclusive,
            uuid=inner.uuid if inner else "",
            outer_id=outer.id,
            inner_id=inner.id if inner else None,
        )
