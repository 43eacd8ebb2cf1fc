"""Rings over direct links, which is how collective operations move data."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType

from protocol.topology import ONE_LINK, Shape, bits_of, positions_of

MAX_COUNTED_SIZE = 8
"""Of a larger set, it is only asked whether it has a ring."""
MAX_PATHS = 500_000
MAX_PACKING_STEPS = 2000

_Links = tuple[tuple[int, ...], ...]
_Ring = tuple[tuple[int, int], ...]


@lru_cache(maxsize=256)
def ring_counts(shape: Shape, size: int) -> Mapping[int, int]:
    """For each set of that size that has a ring, as bits: how many can run at once without sharing a link.

    A link carries one ring in each direction, but between two devices those are the same ring. A search that passes
    its limit finds too few rings, and never too many.
    """
    links = tuple(tuple(strength // ONE_LINK for strength in row) for row in shape.strengths)
    if size < 3:
        pairs = ((one, other) for one, row in enumerate(links) for other in range(one) if size == 2 and row[other])
        return MappingProxyType({bits_of(pair): links[pair[0]][pair[1]] for pair in pairs})
    counts = {}
    for members in _sets_with_a_ring(links, size):
        inside = positions_of(members)
        own = tuple(tuple(links[one][other] for other in inside) for one in inside)
        counts[members] = _most_at_once(own) if size <= MAX_COUNTED_SIZE else 2
    return MappingProxyType(counts)


def _sets_with_a_ring(links: _Links, size: int) -> set[int]:
    """Paths grow from each set's lowest member. Those with the same members and end are one."""
    neighbours = [bits_of(other for other, count in enumerate(row) if count) for row in links]
    found: set[int] = set()
    paths_left = MAX_PATHS
    for first in range(len(links) - size + 1):
        ends = {1 << first: 1 << first}
        for _ in range(size - 1):
            longer: dict[int, int] = {}
            for members, last in ends.items():
                onward = 0
                for end in positions_of(last):
                    onward |= neighbours[end]
                for step in positions_of(onward & ~members & -1 << first):
                    longer[members | 1 << step] = longer.get(members | 1 << step, 0) | 1 << step
            ends = longer
            if (paths_left := paths_left - len(ends)) < 0:
                return found
        found |= {members for members, last in ends.items() if last & neighbours[first]}
    return found


@lru_cache(maxsize=16384)
def _most_at_once(links: _Links) -> int:
    left = [list(row) for row in links]
    ceiling, best, steps_left = min(map(sum, links)), 2, MAX_PACKING_STEPS

    def pack(count: int, least: _Ring) -> None:
        """Rings are added in order, so that each choice of them comes up once."""
        nonlocal best, steps_left
        best = max(best, count)
        # Each ring leaves device 0 once, and none can any longer by a link that the order has passed.
        if count + sum(left[0][least[0][1] if least else 0 :]) <= best:
            return
        for ring in _rings(left, (), 1):
            if best == ceiling or (steps_left := steps_left - 1) < 0:
                return
            if ring >= least:
                for one, other in ring:
                    left[one][other] -= 1
                pack(count + 1, ring)
                for one, other in ring:
                    left[one][other] += 1

    pack(0, ())
    return best


def _rings(links: Sequence[Sequence[int]], path: _Ring, visited: int) -> Iterator[_Ring]:
    """From device 0, in ascending order."""
    end = path[-1][1] if path else 0
    if len(path) == len(links) - 1:
        if links[end][0]:
            yield (*path, (end, 0))
        return
    for step, count in enumerate(links[end]):
        if count and not visited >> step & 1:
            yield from _rings(links, (*path, (end, step)), visited | 1 << step)
