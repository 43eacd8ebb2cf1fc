"""sMLU instances, for the life cycle that all hardware instances share. Each is named after its pod's UID."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import structs

from protocol.codecs.partitions import Partition
from vendors.cambricon.hardware import Hardware, SmluInstance
from vendors.common.driver import DriverError, OccupiedError, Tenant


class Smlus:
    is_wanted = True

    def __init__(self, hardware: Hardware) -> None:
        self.slots: Mapping[str, int] = {}
        """Of the cards that are in sMLU mode."""
        self._hardware = hardware

    @property
    def devices(self) -> frozenset[str]:
        return frozenset(self.slots)

    def plan(self, tenant: Tenant) -> Sequence[Partition]:
        uid = tenant.pod.metadata.uid
        return [_sized(grant.device_id, uid, grant.cost.cores, grant.cost.memory_mib) for grant in tenant.grants]

    def fixed(self, device_id: str) -> Partition | None:
        return None

    def existing(self, device_id: str) -> Sequence[Partition]:
        instances = self._hardware.instances(self._slot(device_id))
        return [_described(device_id, instance) for instance in instances]

    def create(self, wanted: Partition) -> Partition:
        slot = self._slot(wanted.device_id)
        profile_id = self._profile_for(slot, wanted)
        try:
            return self._create_instance(slot, profile_id, wanted)
        except DriverError:
            self._drop_if_unused(slot, profile_id)
            raise

    def destroy(self, instance: Partition) -> None:
        slot = self._slot(instance.device_id)
        self._hardware.destroy_instance(slot, instance.inner_id or 0)
        self._drop_if_unused(slot, instance.outer_id or 0)

    def _profile_for(self, slot: int, wanted: Partition) -> int:
        """The id of one of that size, which is made if need be."""
        for profile in self._hardware.profiles(slot):
            if profile.cores == wanted.cores and profile.memory_mib == wanted.memory_mib:
                return profile.id
        return self._hardware.create_profile(slot, wanted.cores, wanted.memory_mib)

    def _create_instance(self, slot: int, profile_id: int, wanted: Partition) -> Partition:
        if not any(profile.id == profile_id and profile.room for profile in self._hardware.profiles(slot)):
            raise OccupiedError(f"other instances leave no room for {wanted.profile} on {wanted.device_id}")
        self._hardware.create_instance(slot, profile_id, wanted.name)
        for instance in self.existing(wanted.device_id):
            if instance.place == wanted.place:
                return instance
        raise DriverError(f"the driver does not list the new instance of {wanted.device_id} by its name")

    def _drop_if_unused(self, slot: int, profile_id: int) -> None:
        with suppress(DriverError):  # A profile takes no room, and the next pod of its size uses it.
            if all(instance.profile_id != profile_id for instance in self._hardware.instances(slot)):
                self._hardware.destroy_profile(slot, profile_id)

    def _slot(self, device_id: str) -> int:
        if device_id not in self.slots:
            raise DriverError(f"{device_id} is not in sMLU mode")
        return self.slots[device_id]


def _sized(device_id: str, name: str, cores: int, memory_mib: int) -> Partition:
    return Partition(device_id, f"{cores}c.{memory_mib}m", name=name, cores=cores, memory_mib=memory_mib)


def _described(device_id: str, instance: SmluInstance) -> Partition:
    """A container knows its instance by the device node, so that is what must be the same after a reboot."""
    sized = _sized(device_id, instance.name or f"#{instance.id}", instance.cores, instance.memory_mib)
    return structs.replace(sized, uuid=instance.device_node, outer_id=instance.profile_id, inner_id=instance.id)
