"""Choosing devices by topology: the tightest set, near its companions, that breaks the fewest large groups."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from placement.fit.sets import Option, device_sets
from placement.fit.tightness import Tightness, best_tightness, level_of, ranked_sets
from protocol.devices import Grant
from protocol.policy import Affinity, CardRule, Policy
from protocol.refusals import Reason, Refusal
from protocol.topology import LINK, Place, Shape, Topology, bits_of, distance, groups_of

# Each of a set's costs outweighs all those below it.
_RANK, _IDLE_NEIGHBOUR, _BROKEN, _STANDING = 1, 2**14, 2**25, 2**43
_MOST_WEIGHED_FOR_COMPANIONS = 256


class Companions(NamedTuple):
    """Devices of another type that a container also takes."""

    needed: int
    free: Mapping[tuple[str, str], int]
    """How many there are in each dimension and value."""

    @classmethod
    def at(cls, needed: int, places: Iterable[Place]) -> "Companions":
        return cls(needed, Counter(item for place in places for item in place.items() if item[0] != LINK))

    def missing(self, shape: Shape, members: int) -> dict[str, int]:
        """For each dimension, widest first: how many cannot be had in the groups that these devices are in."""
        missing = dict.fromkeys(reversed(shape.dimensions), self.needed)
        for dimension, value, group in groups_of(shape):
            if group & members:
                missing[dimension] = max(missing[dimension] - self.free.get((dimension, value), 0), 0)
        return missing


def tightest_first(
    options: Sequence[Option],
    count: int,
    topology: Topology,
    policy: Policy,
    *,
    idle: int,
    companions: Sequence[Companions] = (),
) -> Iterator[tuple[Grant, ...]]:
    """`options` are in the card policy's order, and `idle` has a bit for each device that nobody uses.

    Among equally tight sets the order is: companions nearby, the card policy, groups broken, idle neighbours.
    """
    shape = topology.shape
    if count > len(options):
        return
    by_position = {topology.ids.index(option.device.id): option for option in options}
    free = bits_of(by_position)
    sets = ranked_sets(shape, count, free)
    least_rings = options[0].offer.least_rings
    if sets.is_flat and not companions and not least_rings and not (count == 1 and CardRule.TOPOLOGY in policy.card):
        yield from device_sets(options, count)
        return

    costs = [0] * len(shape.places)
    standings = _standings(by_position, shape, count, policy)
    for rank, (position, standing) in enumerate(zip(by_position, standings, strict=True)):
        costs[position] = standing * _STANDING + rank * _RANK
    weights = np.array([*costs, *_group_costs(shape, idle)])

    def missing(members: int) -> list[int]:
        return [each for kind in companions for each in kind.missing(shape, members).values()]

    rows = sets.within(free)
    if policy.affinity is Affinity.REQUIRED:
        rows = rows[sets.looseness[rows] == 0]
    while len(rows) and sets.rings[rows[0]] >= least_rings:
        end = rows.searchsorted(sets.tier_ends[rows[0]])
        tier, rows = rows[:end], rows[end:]
        ordered = sets.bits[tier[(sets.features[tier] @ weights).argsort(kind="stable")]].tolist()
        if companions:
            ordered[:_MOST_WEIGHED_FOR_COMPANIONS] = sorted(ordered[:_MOST_WEIGHED_FOR_COMPANIONS], key=missing)
        for members in ordered:
            yield tuple(option.grant for position, option in by_position.items() if members >> position & 1)


def nearest_first(options: Sequence[Option], topology: Topology, leaders: Sequence[Place]) -> list[Option]:
    """Each next one is what brings the leaders nearest to one, so that every leader is served before any twice."""
    distances = [[distance(topology.place(option.device.id), place) for place in leaders] for option in options]
    left, ordered = list(range(len(options))), []
    nearest = [max(map(max, distances), default=0)] * len(leaders)
    while left:
        *_, best = min((sum(map(min, nearest, distances[each])), sum(distances[each]), each) for each in left)
        left.remove(best)
        ordered.append(options[best])
        nearest = list(map(min, nearest, distances[best]))
    return ordered


def node_distance(tightness: Tightness, policy: Policy, *, is_far_from_companions: bool = False) -> int:
    """Lower is better. Only `topology-aware` compares strengths, which would draw every pod to the best hardware."""
    strength = tightness.strength if CardRule.TOPOLOGY in policy.card else 0
    return (1024 * tightness.rings_lost + 2 * tightness.looseness + is_far_from_companions << 32) - strength


def refuse_affinity(options: Sequence[Option], count: int, topology: Topology | None, why_none: str) -> Refusal:
    free = bits_of(topology.ids.index(option.device.id) for option in options) if topology else 0
    if (rings := best_tightness(topology.shape, count, free).rings if topology else 0) < options[0].offer.least_rings:
        return Refusal(Reason.RINGS, options[0].offer.least_rings, rings)
    if topology is None or (level := level_of(topology.shape, count)) is None:
        return Refusal(Reason.NO_TOPOLOGY, detail=why_none)
    groups = (each for each in groups_of(topology.shape) if each.dimension == level.dimension)
    largest = max(groups, key=lambda each: (each.members & free).bit_count())
    span = "one" if level.groups == 1 else level.groups
    detail = f"they must lie in {span} of the {level.dimension} groups, and that group is {largest.value}"
    return Refusal(Reason.AFFINITY, count, (largest.members & free).bit_count(), detail)


def _standings(options: Mapping[int, Option], shape: Shape, count: int, policy: Policy) -> list[int]:
    """Devices between which the card policy has no real preference stand equal."""
    if count == 1 and CardRule.TOPOLOGY in policy.card:  # The one that the others will miss least.
        strengths = [sum(shape.strengths[position][other] for other in options) for position in options]
        return [sorted(set(strengths)).index(each) for each in strengths]
    by_numa = CardRule.NUMA in policy.card
    seen: dict[object, int] = {}
    return [seen.setdefault((each.used, by_numa and each.device.numa), len(seen)) for each in options.values()]


@lru_cache(maxsize=4096)
def _group_costs(shape: Shape, idle: int) -> tuple[int, ...]:
    """Touching an idle group costs the square of its size, so one large group outweighs its parts."""
    sizes = ((each.members.bit_count(), (each.members & idle).bit_count()) for each in groups_of(shape))
    return tuple((size > 1) * ((left == size) * size**2 * _BROKEN + left * _IDLE_NEIGHBOUR) for size, left in sizes)
