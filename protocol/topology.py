"""How a node's devices lie to each other, for every family, and the annotation that says so."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

import msgspec

from protocol.codecs.register import MAX_DEVICES
from protocol.errors import InputError, quoted
from protocol.text import decode_json

LINK, PCIE, NUMA, SOCKET = DIMENSIONS = ("link", "pcie", "numa", "socket")
"""Tightest first. But for `link`, a value names the same place in every family."""
_SHARED_DIMENSIONS = (PCIE, NUMA, SOCKET)

MAX_STRENGTH = 2**16
ONE_LINK = 100
"""What each direct link adds to a pair's strength. The path over PCIe adds less than that."""

Place = Mapping[str, str]
"""A device's value in each dimension."""

Links = Mapping[str, Mapping[str, int]]
"""How strongly each device is linked to each other one."""


class Group(NamedTuple):
    """The devices that have one value in one dimension, as a bit for each position."""

    dimension: str
    value: str
    members: int


class Shape(msgspec.Struct, frozen=True, cache_hash=True):
    """A topology without its ids. Nodes of one build share it, and all that is worked out from it."""

    dimensions: tuple[str, ...]
    places: tuple[tuple[str, ...], ...]
    strengths: tuple[tuple[int, ...], ...]
    by_rings: bool = False
    """Whether a set is judged first by how many rings it has."""

    def place(self, position: int) -> Place:
        return dict(zip(self.dimensions, self.places[position], strict=True))


class Topology(NamedTuple):
    ids: tuple[str, ...]
    shape: Shape
    kubelet_aligns: bool = False
    """The kubelet is told the NUMA nodes, and its Topology Manager takes the lowest that will do."""

    def place(self, device_id: str) -> Place:
        return self.shape.place(self.ids.index(device_id)) if device_id in self.ids else {}

    @property
    def links(self) -> Links:
        return {
            one: {other: strength for other, strength in zip(self.ids, row, strict=True) if other != one}
            for one, row in zip(self.ids, self.shape.strengths, strict=True)
        }


class _Annotation(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    dimensions: Annotated[list[str], msgspec.Meta(max_length=8)]
    devices: Annotated[dict[str, dict[str, str]], msgspec.Meta(max_length=MAX_DEVICES)]
    strengths: list[list[int]] = msgspec.field(default_factory=list)
    kubelet_aligns: bool = False
    by_rings: bool = False


def build_topology(
    places: Mapping[str, Place], links: Links, dimensions: Sequence[str] = DIMENSIONS, *, by_rings: bool = False
) -> Topology:
    """Link groups that are not given follow from the links. Raises InputError for a dimension with gaps.

    Where a pair's two ends disagree, the weaker is believed.
    """
    ids = tuple(places)
    strengths = tuple(tuple(_strength(links, one, other) for other in ids) for one in ids)
    columns: dict[str, list[str]] = {}
    for dimension in dimensions:
        lacking = [device_id for device_id in ids if not places[device_id].get(dimension)]
        if not lacking:
            columns[dimension] = [places[device_id][dimension] for device_id in ids]
        elif len(lacking) < len(ids):
            raise InputError(f"dimension {quoted(dimension)} has a gap: device {quoted(lacking[0])} has no value")
        elif dimension == LINK and any(strength >= ONE_LINK for row in strengths for strength in row):
            columns[dimension] = _link_groups(strengths)
    rows = tuple(tuple(column[position] for column in columns.values()) for position in range(len(ids)))
    return Topology(ids, _shared(Shape(tuple(columns), rows, strengths, by_rings)))


def without_gaps(places: Mapping[str, Place]) -> dict[str, Place]:
    """For hardware that tells a dimension of some devices only."""
    whole = [dimension for dimension in DIMENSIONS if all(place.get(dimension) for place in places.values())]
    return {device_id: {dimension: place[dimension] for dimension in whole} for device_id, place in places.items()}


@lru_cache(maxsize=256)
def groups_of(shape: Shape) -> tuple[Group, ...]:
    members: dict[tuple[str, str], int] = {}
    for column, dimension in enumerate(shape.dimensions):
        for position, place in enumerate(shape.places):
            group = (dimension, place[column])
            members[group] = members.get(group, 0) | (1 << position)
    return tuple(Group(dimension, value, bits) for (dimension, value), bits in members.items())


def bits_of(positions: Iterable[int]) -> int:
    return sum(1 << position for position in positions)


def positions_of(bits: int) -> list[int]:
    return [position for position in range(bits.bit_length()) if bits & (1 << position)]


def distance(one: Place, other: Place) -> int:
    """Between devices of any families: 0 under one PCIe switch, and 3 with nothing in common."""
    for steps, dimension in enumerate(_SHARED_DIMENSIONS):
        if dimension in one and one[dimension] == other.get(dimension):
            return steps
    return len(_SHARED_DIMENSIONS)


def encode_topology(topology: Topology) -> str:
    shape = topology.shape
    devices = {device_id: dict(shape.place(position)) for position, device_id in enumerate(topology.ids)}
    has_links = any(any(row) for row in shape.strengths)
    strengths = [list(row) for row in shape.strengths] if has_links else []
    annotation = _Annotation(1, list(shape.dimensions), devices, strengths, topology.kubelet_aligns, shape.by_rings)
    return msgspec.json.encode(annotation).decode()


def decode_topology(value: str, ids: Sequence[str]) -> Topology:
    """Of those devices, in that order. Raises InputError."""
    read = decode_json(value, _Annotation, what="it")
    size = len(read.devices)
    is_square = len(read.strengths) == size and all(len(row) == size for row in read.strengths)
    if read.strengths and not is_square:
        raise InputError("`strengths` needs a row and a column for each device")
    if unknown := [device_id for device_id in ids if device_id not in read.devices]:
        raise InputError(f"it lacks device {quoted(unknown[0])}")
    rows = zip(read.devices, read.strengths, strict=False)
    links = {device_id: dict(zip(read.devices, row, strict=True)) for device_id, row in rows}
    places = {device_id: read.devices[device_id] for device_id in ids}
    topology = build_topology(places, links, read.dimensions, by_rings=read.by_rings)
    return topology._replace(kubelet_aligns=read.kubelet_aligns)


@lru_cache(maxsize=256)
def _shared(shape: Shape) -> Shape:
    """The first one seen that is equal to it."""
    return shape


def _strength(links: Links, one: str, other: str) -> int:
    if one == other:
        return 0
    there = links.get(one, {}).get(other, 0)
    back = links.get(other, {}).get(one, 0)
    return max(min(there, back, MAX_STRENGTH), 0)


def _link_groups(strengths: Sequence[Sequence[int]]) -> list[str]:
    """For each device, the number of its group: all that can be reached from it over direct links."""
    group_of: dict[int, int] = {}
    groups = 0
    for first in range(len(strengths)):
        if first in group_of:
            continue
        to_visit = [first]
        while to_visit:
            position = to_visit.pop()
            if position not in group_of:
                group_of[position] = groups
                to_visit += [other for other, strength in enumerate(strengths[position]) if strength >= ONE_LINK]
        groups += 1
    return [str(group_of[position]) for position in range(len(strengths))]
