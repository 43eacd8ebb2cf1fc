"""How tight each set of one size is on one shape. It does not depend on what is in use, so it is worked out once."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocol.rings import ring_counts
from protocol.topology import Shape, bits_of, groups_of, positions_of

MAX_RANKED_SETS = 12_870  # Every way to take 8 of 16.


class Level(NamedTuple):
    """What makes a set tight: it touches no more than so many groups of this dimension."""

    dimension: str
    groups: int


class Tightness(NamedTuple):
    looseness: int = 0
    """0 for a tight set. Else the groups that it touches in excess, at its level and in wider dimensions."""
    strength: int = 0
    rings: int = 0
    rings_lost: int = 0
    """Beside the best set of an idle node."""


@lru_cache(maxsize=1024)
def level_of(shape: Shape, count: int) -> Level | None:
    """The first dimension with a group that is large enough, busy or not; or else the last."""
    level = None
    for dimension in shape.dimensions:
        level = Level(dimension, _fewest_groups(shape, dimension, count))
        if level.groups == 1:
            break
    return level


class RankedSets:
    """A row for each set: by rings where they count, looseness, link strength, and the groups touched.

    Rows that are equal in all of these form a tier.
    """

    def __init__(self, shape: Shape, count: int, sets: Iterable[Sequence[int]]) -> None:
        size, groups = len(shape.places), groups_of(shape)
        positions = np.array(list(sets), dtype=np.intp).reshape(-1, count)
        members = np.zeros((len(positions), size))
        np.put_along_axis(members, positions, 1, axis=1)
        in_group = np.array([[each.members >> position & 1 for each in groups] for position in range(size)])
        touched = members @ in_group > 0
        spans = [touched[:, [each.dimension == name for each in groups]].sum(axis=1) for name in shape.dimensions]
        strength = ((members @ np.array(shape.strengths)) * members).sum(axis=1).astype(np.int64) // 2
        looseness = np.zeros(len(positions), dtype=np.int64)
        if level := level_of(shape, count):
            fewest = [_fewest_groups(shape, dimension, count) for dimension in shape.dimensions]
            beyond = range(shape.dimensions.index(level.dimension), len(spans))
            excess = [spans[column] - fewest[column] for column in beyond if fewest[column] <= level.groups]
            looseness = np.where(excess[0] > 0, sum(excess), 0)

        bits = list(map(bits_of, positions.tolist()))
        counts = ring_counts(shape, count) if shape.by_rings else {}
        rings = np.array([counts.get(each, 0) for each in bits])
        keys = np.array([-rings, looseness, -strength, *spans])
        order = np.lexsort(keys[::-1])
        ends = np.append(np.flatnonzero(np.diff(keys[:, order]).any(axis=0)) + 1, len(order))
        self.tier_ends = ends[np.searchsorted(ends, np.arange(len(order)), side="right")]
        self.looseness, self.strength, self.rings = looseness[order], strength[order], rings[order]
        self._most_rings = max(counts.values(), default=0)
        self.features = np.hstack([members, touched]).astype(np.int8)[order]
        """Whether it has each device, then whether it touches each group."""
        self.is_flat = len(ends) == 1 and all(each.members.bit_count() in (1, size) for each in groups)
        self._everything = (1 << size) - 1
        self.bits = np.array(bits, dtype=np.uint32 if size <= 32 else object)[order]

    def within(self, free: int) -> NDArray[np.intp]:
        return np.flatnonzero(self.bits & (self._everything & ~free) == 0)

    def tightness(self, row: int) -> Tightness:
        rings = int(self.rings[row])
        return Tightness(int(self.looseness[row]), int(self.strength[row]), rings, self._most_rings - rings)


def ranked_sets(shape: Shape, count: int, free: int) -> RankedSets:
    """All sets, if they are few enough. Else the one that grows from each free device by taking the nearest."""
    if math.comb(len(shape.places), count) <= MAX_RANKED_SETS:
        return _all_sets(shape, count)
    return _grown_sets(shape, count, free)


@lru_cache(maxsize=65536)
def best_tightness(shape: Shape, count: int, free: int) -> Tightness:
    """Of the tightest set among `free`; for a set of that size, its own."""
    if free.bit_count() < count:
        return Tightness()
    sets = ranked_sets(shape, count, free)
    return sets.tightness(sets.within(free)[0])


@lru_cache(maxsize=128)
def _all_sets(shape: Shape, count: int) -> RankedSets:
    return RankedSets(shape, count, combinations(range(len(shape.places)), count))


@lru_cache(maxsize=128)
def _grown_sets(shape: Shape, count: int, free: int) -> RankedSets:
    positions = np.array(positions_of(free))
    places = np.array(shape.places).reshape(len(shape.places), -1)[positions]
    nearness = np.array(shape.strengths, dtype=np.float64)[np.ix_(positions, positions)]
    level = level_of(shape, count)
    for column, dimension in enumerate(shape.dimensions):
        weight = 2.0**32 if level and dimension == level.dimension else 2.0 ** -(column + 1)
        nearness += weight * (places[:, column, None] == places[None, :, column])
    np.fill_diagonal(nearness, -np.inf)
    seeds = np.arange(len(positions))
    grown, pull = [seeds], nearness.copy()
    for _ in range(count - 1):
        grown.append(pull.argmax(axis=1))
        pull += nearness[grown[-1]]
    return RankedSets(shape, count, np.unique(np.sort(positions[np.array(grown).T]), axis=0).tolist())


def _fewest_groups(shape: Shape, dimension: str, count: int) -> int:
    sizes = sorted((each.members.bit_count() for each in groups_of(shape) if each.dimension == dimension), reverse=True)
    return next((taken for taken in range(1, len(sizes)) if sum(sizes[:taken]) >= count), len(sizes))
