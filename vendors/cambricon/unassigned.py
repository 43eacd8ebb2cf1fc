"""Containers that our scheduler did not place, served as Cambricon's own plugin would. Raises DriverError."""

from collections.abc import Sequence
from itertools import combinations, islice

from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.rings import ring_counts
from protocol.text import parse_count
from protocol.topology import Topology, bits_of, groups_of, positions_of
from vendors.cambricon import modes
from vendors.common.driver import DriverError

_MOST_COMPARED = 12_870


def grants_by_annotation(mode: str, pod: Pod, devices: Sequence[Device], tokens: int) -> list[Grant]:
    """What another scheduler has written in Cambricon's terms; nothing if it has not."""
    annotations = pod.metadata.annotations
    try:
        if mode == modes.MLU_SHARE:
            if annotations.get(modes.SHARE_FLAG) != "false" or modes.SHARE_TIME not in annotations:
                return []
            slot, cost = parse_count(annotations.get(modes.SPLIT_SLOTS, "")), Amount(1, tokens * modes.GIB)
        else:
            if "false" not in map(annotations.get, modes.SMLU_FLAGS):
                return []
            slot, cores, units = map(parse_count, annotations.get(modes.SMLU_PROFILE, "").split("_"))
            if not cores or not units:
                raise InputError("its cores and memory must be above 0")
            cost = Amount(1, units * modes.VMEMORY_MIB, cores * MILLI_PER_CORE)
    except ValueError as error:
        raise DriverError(f"Cambricon's annotations on it are corrupt: {error}") from None
    if not (ids := [device.id for device in devices if device.index == slot]):
        raise DriverError(f"its annotations name slot {slot}, which this node does not have")
    return [Grant(ids[0], cost)]


def best_ring(
    topology: Topology, available: Sequence[str], included: Sequence[str], size: int
) -> tuple[list[str], int]:
    """The cards with the most rings, and how many that is. Then those in the fewest groups, with the fewest free."""
    if unknown := {*available, *included} - set(topology.ids):
        raise DriverError(f"this node has no device {min(unknown)!r}")
    must, free = (bits_of(map(topology.ids.index, set(ids))) for ids in (included, [*available, *included]))
    if not must.bit_count() <= size <= free.bit_count():
        raise DriverError(
            f"{size} cards cannot be chosen from {free.bit_count()}, with {must.bit_count()} of them fixed"
        )
    rings, groups = ring_counts(topology.shape, size), groups_of(topology.shape)
    sets = [each for each in rings if not each & ~free and each & must == must]
    if not sets:
        rests = islice(combinations(positions_of(free & ~must), size - must.bit_count()), _MOST_COMPARED)
        sets = [must | bits_of(rest) for rest in rests]

    def key(members: int) -> tuple[int, list[int], int]:
        touched = [group for group in groups if group.members & members]
        spans = [sum(group.dimension == name for group in touched) for name in topology.shape.dimensions]
        return -rings.get(members, 0), spans, sum((group.members & free).bit_count() for group in touched)

    best = min(sorted(sets), key=key)
    return [topology.ids[position] for position in positions_of(best)], rings.get(best, 0)
