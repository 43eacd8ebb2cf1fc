"""How tight each set of one size is on one shape. It does not depend on what is in use, so it is worked out once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocol.rings import ring_counts
from protocol.topology import Shape, bits_of, groups_of, positions_of

MAX_RANKED_SETS = 12_870  # Every way to take 8 of 16.

Rows = NDArray[np.intp]
_Numbers = NDArray[np.int64]

_AT_THE_LEVEL = 2.0**32  # Outweighs any link.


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
    """A row for each set, tightest first: by rings where they count, looseness, link strength, and groups touched.

    Rows that are equal in all of these form a *tier*.
    """

    def __init__(self, shape: Shape, count: int, sets: Iterable[Sequence[int]]) -> None:
        size = len(shape.places)
        positions = np.array(list(sets), dtype=np.intp).reshape(-1, count)
        bits = [bits_of(row) for row in positions.tolist()]

        # Measure each set.
        has_device = np.zeros((len(positions), size))
        np.put_along_axis(has_device, positions, 1, axis=1)
        touches_group = _groups_touched(shape, has_device)
        spans = _spans(shape, touches_group)
        looseness = _looseness(shape, count, spans, len(positions))
        strength = _strength(shape, has_device)
        rings_by_set = ring_counts(shape, count) if shape.by_rings else {}
        rings = np.array([rings_by_set.get(members, 0) for members in bits])

        # Sort them. `lexsort` takes its weightiest key last.
        keys = np.array([-rings, looseness, -strength, *spans.values()])
        order = np.lexsort(keys[::-1])

        self.bits = np.array(bits, dtype=np.uint32 if size <= 32 else object)[order]
        self.looseness = looseness[order]
        self.strength = strength[order]
        self.rings = rings[order]
        self.features = np.hstack([has_device, touches_group]).astype(np.int8)[order]
        """Whether it has each device, then whether it touches each group."""
        self.tier_ends = _tier_ends(keys[:, order])
        """For each row, the first row of the next tier."""
        is_one_tier = bool(np.all(self.tier_ends == len(order)))
        self.is_flat = is_one_tier and all(group.members.bit_count() in (1, size) for group in groups_of(shape))
        """Whether the topology makes no difference between sets."""
        self._most_rings = max(rings_by_set.values(), default=0)
        self._all_devices = (1 << size) - 1

    def within(self, free: int) -> Rows:
        """The sets that have only free devices."""
        busy = self._all_devices & ~free
        return np.flatnonzero((self.bits & busy) == 0)

    def tiers(self, rows: Rows) -> Iterator[Rows]:
        """These rows, which are in ascending order, a tier at a time."""
        while len(rows):
            end = rows.searchsorted(self.tier_ends[rows[0]])
            yield rows[:end]
            rows = rows[end:]

    def cheapest_first(self, rows: Rows, feature_costs: _Numbers) -> list[int]:
        """These sets, as bits. Each costs the sum over its `features`."""
        costs = self.features[rows] @ feature_costs
        ordered_rows = rows[costs.argsort(kind="stable")]
        ordered: list[int] = self.bits[ordered_rows].tolist()
        return ordered

    def tightness(self, row: int) -> Tightness:
        rings = int(self.rings[row])
        return Tightness(
            looseness=int(self.looseness[row]),
            strength=int(self.strength[row]),
            rings=rings,
            rings_lost=self._most_rings - rings,
        )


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
    tightest = sets.within(free)[0]
    return sets.tightness(tightest)


@lru_cache(maxsize=128)
def _all_sets(shape: Shape, count: int) -> RankedSets:
    return RankedSets(shape, count, combinations(range(len(shape.places)), count))


@lru_cache(maxsize=128)
def _grown_sets(shape: Shape, count: int, free: int) -> RankedSets:
    """All the sets grow at once, each in its own row."""
    positions = np.array(positions_of(free))
    nearness = _nearness(shape, count, positions)
    newest = np.arange(len(positions))
    members = [newest]
    pull = nearness.copy()  # By set and device: how near the device is to all the set's members.
    for _ in range(count - 1):
        newest = pull.argmax(axis=1)
        members.append(newest)
        pull += nearness[newest]
    sets = np.sort(positions[np.array(members).T])
    return RankedSets(shape, count, np.unique(sets, axis=0).tolist())


def _nearness(shape: Shape, count: int, positions: Rows) -> NDArray[np.float64]:
    """Between each two of these devices. A group at the set's level counts most, then links, then other groups."""
    places = np.array(shape.places).reshape(len(shape.places), -1)[positions]
    nearness = np.array(shape.strengths, dtype=np.float64)[np.ix_(positions, positions)]
    level = level_of(shape, count)
    for column, dimension in enumerate(shape.dimensions):
        is_the_level = level is not None and dimension == level.dimension
        in_one_group = places[:, column, None] == places[None, :, column]
        nearness[in_one_group] += _AT_THE_LEVEL if is_the_level else 0.5 ** (column + 1)
    np.fill_diagonal(nearness, -np.inf)  # No set takes a device twice.
    return nearness


def _groups_touched(shape: Shape, has_device: NDArray[np.float64]) -> NDArray[np.bool_]:
    """By set and group."""
    groups = groups_of(shape)
    is_in_group = np.zeros((len(shape.places), len(groups)))
    for column, group in enumerate(groups):
        is_in_group[positions_of(group.members), column] = 1
    return (has_device @ is_in_group) > 0


def _spans(shape: Shape, touches_group: NDArray[np.bool_]) -> dict[str, _Numbers]:
    """For each dimension, how many of its groups each set touches."""
    spans = {}
    for dimension in shape.dimensions:
        its_groups = [group.dimension == dimension for group in groups_of(shape)]
        spans[dimension] = touches_group[:, its_groups].sum(axis=1)
    return spans


def _looseness(shape: Shape, count: int, spans: dict[str, _Numbers], set_count: int) -> _Numbers:
    looseness = np.zeros(set_count, dtype=np.int64)
    level = level_of(shape, count)
    if level is None:
        return looseness
    from_the_level_on = shape.dimensions[shape.dimensions.index(level.dimension) :]
    for dimension in from_the_level_on:
        fewest = _fewest_groups(shape, dimension, count)
        if fewest <= level.groups:
            looseness += spans[dimension] - fewest
    is_tight = spans[level.dimension] <= level.groups
    looseness[is_tight] = 0
    return looseness


def _strength(shape: Shape, has_device: NDArray[np.float64]) -> _Numbers:
    """For each set, that of all the links between its members."""
    to_each_device = has_device @ np.array(shape.strengths)
    from_both_ends = (to_each_device * has_device).sum(axis=1)
    strength: _Numbers = from_both_ends.astype(np.int64) // 2
    return strength


def _tier_ends(sorted_keys: _Numbers) -> Rows:
    """`sorted_keys` are by key and row."""
    row_count = sorted_keys.shape[1]
    differs_from_next = np.diff(sorted_keys).any(axis=0)
    ends = np.append(np.flatnonzero(differs_from_next) + 1, row_count)
    tier_of_row = np.searchsorted(ends, np.arange(row_count), side="right")
    return ends[tier_of_row]


def _fewest_groups(shape: Shape, dimension: str, count: int) -> int:
    """That can hold so many devices; or all, if they cannot."""
    sizes = [group.members.bit_count() for group in groups_of(shape) if group.dimension == dimension]
    held = 0
    for groups_taken, size in enumerate(sorted(sizes, reverse=True), start=1):
        held += size
        if held >= count:
            return groups_taken
    return len(sizes)
