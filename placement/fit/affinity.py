"""Choosing devices by topology: the tightest set, near its companions, that breaks the fewest large groups.

A set of devices is an integer here, with a bit for each position in the topology.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from placement.fit.nearby import Companions
from placement.fit.sets import DeviceSet, Option, device_sets, positions_in
from placement.fit.tightness import ranked_sets
from protocol.policy import Affinity, CardRule, Policy
from protocol.topology import Shape, Topology, bits_of, groups_of

# What a set costs. Each outweighs all those after it.
_PER_STANDING = 2**43
_PER_BROKEN_GROUP = 2**25
_PER_IDLE_NEIGHBOUR = 2**14
_PER_RANK = 1

_MOST_WEIGHED_FOR_COMPANIONS = 256


def tightest_first(
    options: Sequence[Option],
    count: int,
    topology: Topology,
    policy: Policy,
    *,
    idle: int,
    companions: Sequence[Companions] = (),
) -> Iterator[DeviceSet]:
    """`options` are in the card policy's order, and `idle` has a bit for each device that nobody uses.

    Among equally tight sets the order is: companions nearby, the card policy, groups broken, idle neighbours.
    """
    if count > len(options):
        return
    shape = topology.shape
    by_position = dict(zip(positions_in(topology, options), options, strict=True))
    free = bits_of(by_position)
    sets = ranked_sets(shape, count, free)
    least_rings = options[0].offer.least_rings

    if sets.is_flat and not companions and not least_rings and not _spares_links(count, policy):
        yield from device_sets(options, count)  # The topology prefers no set to another.
        return

    rows = sets.within(free)
    if policy.affinity is Affinity.REQUIRED:
        rows = rows[sets.looseness[rows] == 0]
    feature_costs = _feature_costs(by_position, shape, count, policy, idle)
    for tier in sets.tiers(rows):
        if sets.rings[tier[0]] < least_rings:
            return
        ordered = sets.cheapest_first(tier, feature_costs)
        if companions:
            ordered = _near_companions_first(ordered, shape, companions)
        for members in ordered:
            yield tuple(option.grant for position, option in by_position.items() if members & (1 << position))


def _spares_links(count: int, policy: Policy) -> bool:
    """Whether to take the one card that the others will miss least."""
    return count == 1 and CardRule.TOPOLOGY in policy.card


def _near_companions_first(sets: list[int], shape: Shape, companions: Sequence[Companions]) -> list[int]:
    def missing(members: int) -> list[int]:
        return [count for of_one_type in companions for count in of_one_type.missing(shape, members).values()]

    weighed = sets[:_MOST_WEIGHED_FOR_COMPANIONS]
    others = sets[_MOST_WEIGHED_FOR_COMPANIONS:]
    return sorted(weighed, key=missing) + others


def _feature_costs(
    options: Mapping[int, Option], shape: Shape, count: int, policy: Policy, idle: int
) -> NDArray[np.int64]:
    """What it costs to take each device, and then to touch each group."""
    if _spares_links(count, policy):
        standings = _standings_by_links(options, shape)
    else:
        standings = _standings_by_load(options, policy)
    device_costs = [0] * len(shape.places)
    for rank, position in enumerate(options):
        device_costs[position] = standings[rank] * _PER_STANDING + rank * _PER_RANK
    return np.array([*device_costs, *_group_costs(shape, idle)])


def _standings_by_links(options: Mapping[int, Option], shape: Shape) -> list[int]:
    """The more weakly a device is linked to the other options, the better it stands."""
    strengths = [sum(shape.strengths[position][other] for other in options) for position in options]
    weakest_first = sorted(set(strengths))
    return [weakest_first.index(strength) for strength in strengths]


def _standings_by_load(options: Mapping[int, Option], policy: Policy) -> list[int]:
    """The card policy's order, where devices between which it has no real preference stand equal."""
    minds_numa = CardRule.NUMA in policy.card
    standing_of: dict[object, int] = {}
    standings = []
    for option in options.values():
        likeness = (option.used, option.device.numa) if minds_numa else option.used
        standings.append(standing_of.setdefault(likeness, len(standing_of)))
    return standings


@lru_cache(maxsize=4096)
def _group_costs(shape: Shape, idle: int) -> tuple[int, ...]:
    return tuple(_group_cost(group.members, idle) for group in groups_of(shape))


def _group_cost(members: int, idle: int) -> int:
    """Touching an idle group costs the square of its size, so one large group outweighs its parts."""
    size = members.bit_count()
    if size == 1:
        return 0
    idle_members = (members & idle).bit_count()
    cost = idle_members * _PER_IDLE_NEIGHBOUR
    if idle_members == size:
        cost += size**2 * _PER_BROKEN_GROUP
    return cost
