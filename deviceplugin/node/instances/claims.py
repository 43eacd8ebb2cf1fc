"""The life cycle of hardware instances, whoever's hardware they are of. Its methods block."""

import logging
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import RLock
from typing import Literal

import msgspec

from protocol.codecs.partitions import Partition, State
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.text import decode_json
from vendors.common.atomic import replace_file
from vendors.common.boot import read_boot_id
from vendors.common.driver import Driver, DriverError, OccupiedError, Partitioner, Tenant

log = logging.getLogger(__name__)


class Claim(msgspec.Struct):
    """That we made, or were about to make, an instance for a pod."""

    partition: Partition
    uid: str
    namespace: str
    name: str
    boot_id: str
    tokens: list[str] = msgspec.field(default_factory=list)
    """The kubelet's ids, which are all that it tells before it starts a container."""
    made_again: bool = False
    """Then the instance is ours even if it has come back under another UUID."""


class _File(msgspec.Struct):
    version: Literal[1]
    claims: list[Claim]


class Instances:
    """A claim is on disk before its instance is made, and until that is gone. So after a crash at any point, an
    instance is ours exactly if it has a claim from this boot. Only `clear_foreign` destroys any other.
    """

    def __init__(self, partitioner: Partitioner, path: Path, *, boot_id: str) -> None:
        self._partitioner = partitioner
        self._path = path
        self._boot_id = boot_id
        self._lock = RLock()
        self._claims = {claim.partition.place: claim for claim in self._load()}
        self._orphans: dict[tuple[str, str, int], str] = {}
        self._spared: set[tuple[str, str, int]] = set()
        self._last_listed: dict[str, Sequence[Partition]] = {}

    def claims(self) -> list[Claim]:
        return list(self._claims.values())

    def plan(self, tenant: Tenant) -> Sequence[Partition]:
        return tenant.partitions or self._partitioner.plan(tenant)

    def fixed(self, device_id: str) -> Partition | None:
        return self._partitioner.fixed(device_id)

    def provide(self, pod: Pod, wanted: Sequence[Partition], tokens: Collection[str]) -> list[Partition]:
        """All or nothing, and harmless to repeat. Raises DriverError."""
        with self._lock:
            self._take_tokens(pod, tokens)
            earlier = set(self._claims)
            try:
                return [partition.made_as(self._provide(pod, partition, tokens)) for partition in wanted]
            except DriverError:
                for place in self._claims.keys() - earlier:
                    self._destroy(self._claims[place])
                raise

    def restore(self, tokens: Collection[str]) -> None:
        """Before a container starts with the UUIDs that it was once given: a reboot takes them. Raises DriverError."""
        with self._lock:
            for claim in self.claims():
                if claim.partition.uuid and _has_any_token(claim, tokens):
                    self._restore(claim)

    def adopt(self, named: Iterable[tuple[Pod, Partition]]) -> None:
        """What live pods name is ours, also if another plugin made it or our file was lost."""
        with self._lock, suppress(DriverError):
            for pod, partition in named:
                is_new = partition.place not in self._claims and partition.device_id in self._partitioner.devices
                if not is_new or not partition.uuid:
                    continue
                found = self._at(partition)
                if found and found.uuid == partition.uuid:
                    self._claims[partition.place] = self._claim(pod, found)
                    self._save()

    def release(self, uids: Collection[str]) -> None:
        """These pods are gone. What cannot be destroyed now stays listed, and is tried at the next call."""
        with self._lock:
            for claim in self.claims():
                if claim.uid in uids:
                    self._destroy(claim)

    def clear_foreign(self, device_ids: Collection[str], held: Sequence[Partition]) -> None:
        """Destroys what the last survey found of others' making, unless it is in use or in a place that a pod holds."""
        with self._lock:
            for device_id in self._partitioner.devices.intersection(device_ids):
                if not any(self._is_stray(instance, held) for instance in self._last_listed.get(device_id, ())):
                    continue
                with suppress(DriverError):
                    for instance in self._partitioner.existing(device_id):  # Anew, since ids are used again.
                        if self._is_stray(instance, held):
                            self._destroy_stray(instance)

    def survey(self) -> list[Partition]:
        """Every instance that exists. A device that cannot be read is taken to be as it was."""
        with self._lock:
            listed: list[Partition] = []
            for device_id in self._partitioner.devices:
                with suppress(DriverError):
                    self._last_listed[device_id] = self._partitioner.existing(device_id)
                listed += self._last_listed.get(device_id, ())
            listed.sort(key=lambda instance: instance.place)
            return [instance.in_state(self._state(instance)) for instance in listed]

    def _restore(self, claim: Claim) -> None:
        promised = claim.partition
        found = self._whole_instance(claim)
        if found is None:
            claim.made_again = True
            found = self._make(claim)
        if found.uuid != promised.uuid:
            raise DriverError(
                f"slice {promised.profile} of pod {claim.namespace}/{claim.name} is now {found.uuid} "
                f"instead of {promised.uuid}; create the pod again"
            )

    def _is_stray(self, instance: Partition, held: Sequence[Partition]) -> bool:
        is_held = any(other.device_id == instance.device_id and other.mask & instance.mask for other in held)
        return not is_held and self._state(instance) is State.FOREIGN

    def _destroy_stray(self, instance: Partition) -> None:
        try:
            self._partitioner.destroy(instance)  # The driver refuses while a process uses it.
        except DriverError as error:
            if instance.place not in self._spared:
                log.warning("a foreign instance %s stays until it can be destroyed: %s", instance.profile, error)
            self._spared.add(instance.place)
        else:
            log.info("destroyed a foreign instance %s of %s", instance.profile, instance.device_id)
            self._spared.discard(instance.place)

    def _state(self, instance: Partition) -> State:
        claim = self._claims.get(instance.place)
        if claim is None or not self._owns(claim, instance):
            return State.FOREIGN
        return State.ORPHANED if instance.place in self._orphans else State.IN_USE

    def _owns(self, claim: Claim, instance: Partition) -> bool:
        promised_uuid = claim.partition.uuid
        is_another = bool(promised_uuid and instance.uuid and promised_uuid != instance.uuid)
        return claim.boot_id == self._boot_id and (claim.made_again or not is_another)

    def _at(self, wanted: Partition) -> Partition | None:
        for instance in self._partitioner.existing(wanted.device_id):
            if instance.place == wanted.place:
                return instance
        return None

    def _whole_instance(self, claim: Claim) -> Partition | None:
        """What is in the claim's place, once one of ours that a crash left half made has been destroyed."""
        found = self._at(claim.partition)
        if found and not found.uuid and self._owns(claim, found):
            self._partitioner.destroy(found)
            return None
        return found

    def _claim(self, pod: Pod, partition: Partition) -> Claim:
        return Claim(partition, pod.metadata.uid, pod.metadata.namespace, pod.metadata.name, self._boot_id)

    def _take_tokens(self, pod: Pod, tokens: Collection[str]) -> None:
        """The kubelet has given them to this pod now."""
        stale = [claim for claim in self.claims() if claim.uid != pod.metadata.uid and _has_any_token(claim, tokens)]
        for claim in stale:
            claim.tokens = []
        if stale:
            self._save()

    def _provide(self, pod: Pod, wanted: Partition, tokens: Collection[str]) -> Partition:
        if fixed := self._partitioner.fixed(wanted.device_id):
            return fixed
        claim = self._claims.get(wanted.place)
        if claim and claim.uid != pod.metadata.uid:
            raise OccupiedError(f"slice {wanted.profile} of pod {claim.namespace}/{claim.name} is still in its place")
        found = self._whole_instance(claim) if claim else None
        claim = claim or self._claim(pod, wanted)
        claim.tokens = sorted({*claim.tokens, *tokens})
        if found and found.uuid and self._owns(claim, found):
            claim.partition = found
        else:
            claim.partition = self._make(claim)
        self._save()
        return claim.partition

    def _make(self, claim: Claim) -> Partition:
        wanted = claim.partition
        for other in self._partitioner.existing(wanted.device_id):
            if other.mask & wanted.mask:
                whose = "that we did not make" if self._state(other) is State.FOREIGN else "of another pod"
                raise OccupiedError(f"an instance {other.profile} {whose} is in the place of slice {wanted.profile}")
        claim.boot_id = self._boot_id
        self._claims[wanted.place] = claim
        self._save()
        return self._partitioner.create(wanted)

    def _destroy(self, claim: Claim) -> None:
        partition = claim.partition
        try:
            if claim.boot_id == self._boot_id:
                if partition.device_id not in self._partitioner.devices:
                    return
                found = self._at(partition)
                if found and self._owns(claim, found):
                    self._partitioner.destroy(found)
                    log.info("destroyed slice %s of pod %s/%s", found.profile, claim.namespace, claim.name)
            del self._claims[partition.place]
            self._orphans.pop(partition.place, None)
            self._save()
        except DriverError as error:
            if self._orphans.get(partition.place) != str(error):
                log.warning(
                    "slice %s of pod %s/%s is orphaned: %s", partition.profile, claim.namespace, claim.name, error
                )
            self._orphans[partition.place] = str(error)

    def _load(self) -> list[Claim]:
        try:
            return decode_json(self._path.read_bytes(), _File, what="it").claims
        except FileNotFoundError:
            return []
        except (InputError, OSError) as error:
            log.warning("cannot use %s (%s); only the slices that pods name are still ours", self._path, error)
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".unreadable"))
            return []

    def _save(self) -> None:
        try:
            replace_file(self._path, msgspec.json.encode(_File(1, self.claims())), durable=True)
        except OSError as error:
            raise DriverError(f"cannot write {self._path}: {error.strerror}; check the disk of --state-dir") from None


def _has_any_token(claim: Claim, tokens: Collection[str]) -> bool:
    return not set(tokens).isdisjoint(claim.tokens)


def instances_of(driver: Driver, state_dir: Path) -> Instances | None:
    if driver.partitioner is None:
        return None
    path = state_dir / f"instances-{driver.names.family.lower()}.json"
    return Instances(driver.partitioner, path, boot_id=read_boot_id())
