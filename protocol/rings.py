"""Rings over direct links, which is how collective operations move data."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

from protocol.topology import ONE_LINK, Shape, bits_of, positions_of

MAX_COUNTED_SIZE = 8
"""Of a larger set, it is only asked whether it has a ring."""
MAX_PATHS = 500_000
MAX_PACKING_STEPS = 2000

_BOTH_WAYS = 2
"""Any ring of three or more devices can also be run backwards."""

_Links = tuple[tuple[int, ...], ...]
"""How many there are between each two devices."""
_Ring = tuple[tuple[int, int], ...]
"""Its hops, each from one device to the next."""


@lru_cache(maxsize=256)
def ring_counts(shape: Shape, size: int) -> Mapping[int, int]:
    """For each set of that size that has a ring, as bits: how many can run at once without sharing a link.

    A link carries one ring in each direction, but between two devices those are the same ring. A search that passes
    its limit finds too few rings, and never too many.
    """
    links = tuple(tuple(strength // ONE_LINK for strength in row) for row in shape.strengths)
    if size < 2:
        return MappingProxyType({})
    if size == 2:
        return MappingProxyType(_linked_pairs(links))
    counts = {}
    for members in _sets_with_a_ring(links, size):
        counts[members] = _most_at_once(_among(links, members)) if size <= MAX_COUNTED_SIZE else _BOTH_WAYS
    return MappingProxyType(counts)


def _linked_pairs(links: _Links) -> dict[int, int]:
    counts = {}
    for one, row in enumerate(links):
        for other in range(one):
            if row[other]:
                counts[bits_of((one, other))] = row[other]
    return counts


def _among(links: _Links, members: int) -> _Links:
    positions = positions_of(members)
    return tuple(tuple(links[one][other] for other in positions) for one in positions)


def _sets_with_a_ring(links: _Links, size: int) -> set[int]:
    """Paths grow from each set's lowest member. Those with the same members and end are one."""
    neighbours = [bits_of(other for other, count in enumerate(row) if count) for row in links]
    found: set[int] = set()
    paths_left = MAX_PATHS
    for first in range(len(links) - size + 1):
        paths = {1 << first: 1 << first}
        for _ in range(size - 1):
            paths = _one_hop_longer(paths, neighbours, first)
            paths_left -= len(paths)
            if paths_left < 0:
                return found
        found |= {members for members, ends in paths.items() if ends & neighbours[first]}
    return found


def _one_hop_longer(paths: Mapping[int, int], neighbours: Sequence[int], first: int) -> dict[int, int]:
    """`paths` has, for each set of members, the devices where a path through all of them can end. Both are bits."""
    below_first = (1 << first) - 1
    longer: dict[int, int] = {}
    for members, ends in paths.items():
        reachable = 0
        for end in positions_of(ends):
            reachable |= neighbours[end]
        for position in positions_of(reachable & ~members & ~below_first):
            new_end = 1 << position
            grown = members | new_end
            longer[grown] = longer.get(grown, 0) | new_end
    return longer


@lru_cache(maxsize=16384)
def _most_at_once(links: _Links) -> int:
    unused = [list(row) for row in links]
    ceiling = min(sum(row) for row in links)  # Each ring takes one of every device's links.
    best = _BOTH_WAYS
    steps_left = MAX_PACKING_STEPS

    def pack(count: int, last_ring: _Ring) -> None:
        """Rings are added in order, so that each choice of them comes up once."""
        nonlocal best, steps_left
        best = max(best, count)
        # Each ring leaves device 0 once, and none can any longer by a link that the order has passed.
        _, first_stop = last_ring[0] if last_ring else (0, 0)
        exits_left = sum(unused[0][first_stop:])
        if count + exits_left <= best:
            return
        for ring in _rings(unused, path=(), visited=1):
            steps_left -= 1
            if best == ceiling or steps_left < 0:
                return
            if ring >= last_ring:
                for one, other in ring:
                    unused[one][other] -= 1
                pack(count + 1, ring)
                for one, other in ring:
                    unused[one][other] += 1

    pack(0, ())
    return best


def _rings(links: Sequence[Sequence[int]], path: _Ring, visited: int) -> Iterator[_Ring]:
    """Those that begin with this path from device 0, in ascending order."""
    _, end = path[-1] if path else (0, 0)
    if len(path) == len(links) - 1:
        if links[end][0]:
            yield (*path, (end, 0))
        return
    for stop, count in enumerate(links[end]):
        if count and not visited & (1 << stop):
            yield from _rings(links, (*path, (end, stop)), visited | (1 << stop))
