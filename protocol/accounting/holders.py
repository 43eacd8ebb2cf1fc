"""Which of a bound pod's containers holds which devices."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from protocol.accounting.demand import asking_containers
from protocol.accounting.loads import peak_loads
from protocol.codecs.assignment import Segment, decode_segments
from protocol.codecs.partitions import Partition, decode_partitions
from protocol.devices import Amount, Grant
from protocol.errors import InputError, quoted
from protocol.family import Names
from protocol.objects import Pod, Role


class Holder(NamedTuple):
    """A container and its devices. The name is empty when the annotation does not tell whose they are."""

    container: str
    role: Role
    grants: Segment
    partitions: tuple[Partition, ...] = ()


def read_holders(pod: Pod, names: Names, asking: Sequence[tuple[str, Role]] | None = None) -> list[Holder]:
    """Pair a pod's assignment with its containers. Raises InputError."""
    annotations = pod.metadata.annotations
    value = annotations.get(names.allocated)
    if value is None:
        return []
    asking = asking or asking_containers(pod, names)
    if not asking:
        return []  # No plugin is called for a pod that asks for nothing, whatever its annotations say.

    segments = decode_segments(value)
    if not segments:
        raise InputError(f"{quoted(value)} names no device")
    if len(segments) != len(asking):
        asking = [(name, role) for name, role in asking if role is Role.APP]  # Placed by HAMi before v2.9.
    if len(segments) != len(asking):
        asking = [("", Role.APP)] * len(segments)
    holders = [Holder(name, role, grants) for (name, role), grants in zip(asking, segments, strict=True)]

    listed = annotations.get(names.partitions)
    if not listed:
        return holders
    unpaired = decode_partitions(listed)
    holders = [_with_partitions(holder, unpaired) for holder in holders]
    if unpaired:
        raise InputError(f"{names.partitions} names {quoted(unpaired[0].device_id)}, which it does not")
    return holders


def holder_loads(holders: Iterable[Holder], *, without_init: bool = False) -> dict[str, Amount]:
    """An init container's partitions count even `without_init`: they exist for as long as the pod does."""
    containers = []
    for holder in holders:
        is_released = without_init and holder.role is Role.INIT and not holder.partitions
        if not is_released:
            containers.append((holder.role, holder.grants))
    return peak_loads(containers)


def _with_partitions(holder: Holder, unpaired: list[Partition]) -> Holder:
    """Takes the holder's own from the front of the list. A device that is partitioned has no other kind of grant."""
    grants = []
    partitions = []
    for grant in holder.grants:
        if unpaired and unpaired[0].device_id == grant.device_id:
            partition = unpaired.pop(0)
            partitions.append(partition)
            grant = Grant(grant.device_id, grant.cost._replace(mask=partition.mask), partition.profile)
        grants.append(grant)
    return holder._replace(grants=tuple(grants), partitions=tuple(partitions))
