"""Containers that our scheduler did not place, served as Cambricon's own plugin would. Raises DriverError."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.rings import ring_counts
from protocol.text import parse_count
from protocol.topology import Topology, bits_of, groups_of, positions_of
from vendors.cambricon import modes
from vendors.common.driver import DriverError

_MOST_COMPARED = 12_870


class _Share(NamedTuple):
    slot: int
    cost: Amount


def grants_by_annotation(mode: str, pod: Pod, devices: Sequence[Device], tokens: int) -> list[Grant]:
    """What another scheduler has written in Cambricon's terms; nothing if it has not."""
    annotations = pod.metadata.annotations
    try:
        share = _memory_share(annotations, tokens) if mode == modes.MLU_SHARE else _smlu_share(annotations)
    except ValueError as error:
        raise DriverError(f"Cambricon's annotations on it are corrupt: {error}") from None
    if share is None:
        return []
    for device in devices:
        if device.index == share.slot:
            return [Grant(device.id, share.cost)]
    raise DriverError(f"its annotations name slot {share.slot}, which this node does not have")


def _memory_share(annotations: Mapping[str, str], tokens: int) -> _Share | None:
    if annotations.get(modes.SHARE_FLAG) != "false" or modes.SHARE_TIME not in annotations:
        return None
    slot = parse_count(annotations.get(modes.SPLIT_SLOTS, ""))
    return _Share(slot, Amount(slots=1, memory_mib=tokens * modes.GIB))


def _smlu_share(annotations: Mapping[str, str]) -> _Share | None:
    if not any(annotations.get(flag) == "false" for flag in modes.SMLU_FLAGS):
        return None
    slot, cores, units = map(parse_count, annotations.get(modes.SMLU_PROFILE, "").split("_"))
    if not cores or not units:
        raise InputError("its cores and memory must be above 0")
    return _Share(slot, Amount(1, units * modes.VMEMORY_MIB, cores * MILLI_PER_CORE))


def best_ring(
    topology: Topology, available: Sequence[str], included: Sequence[str], size: int
) -> tuple[list[str], int]:
    """The cards with the most rings, and how many that is. Then those in the fewest groups, with the fewest free."""
    if unknown := {*available, *included} - set(topology.ids):
        raise DriverError(f"this node has no device {min(unknown)!r}")
    fixed = _bits(topology, included)
    free = _bits(topology, available) | fixed
    if not fixed.bit_count() <= size <= free.bit_count():
        raise DriverError(
            f"{size} cards cannot be chosen from {free.bit_count()}, with {fixed.bit_count()} of them fixed"
        )
    rings = ring_counts(topology.shape, size)
    groups = groups_of(topology.shape)
    candidates = [members for members in rings if _is_subset(fixed, members) and _is_subset(members, free)]
    if not candidates:
        rests = combinations(positions_of(free & ~fixed), size - fixed.bit_count())
        candidates = [fixed | bits_of(rest) for rest in islice(rests, _MOST_COMPARED)]

    def key(members: int) -> tuple[int, list[int], int]:
        touched = [group for group in groups if group.members & members]
        spans = [sum(group.dimension == name for group in touched) for name in topology.shape.dimensions]
        free_nearby = sum((group.members & free).bit_count() for group in touched)
        return -rings.get(members, 0), spans, free_nearby

    best = min(sorted(candidates), key=key)
    return [topology.ids[position] for position in positions_of(best)], rings.get(best, 0)


def _bits(topology: Topology, ids: Sequence[str]) -> int:
    return bits_of(topology.ids.index(device_id) for device_id in set(ids))


def _is_subset(inner: int, outer: int) -> bool:
    return inner & outer == inner
