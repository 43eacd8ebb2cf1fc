"""Where hardware partitions go: each where it takes least from what the device could still be cut into."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from placement.fit.sets import DeviceSet, Option
from protocol.devices import Grant, Profile

ANY_PROFILE = ""

_Taken = Mapping[str, int]
"""By device, a bit for each place that the pod's own partitions take."""


class _Candidate(NamedTuple):
    """A place for the next partition. The smallest is tried first."""

    room_lost: int
    room_left: int
    policy_rank: int
    grant: Grant


@lru_cache(maxsize=4096)
def room(profiles: tuple[Profile, ...], taken: int) -> int:
    """The compute and memory that each profile could still fill, added up. Large ones fit in few places, so they are
    what a careless placement loses. It is squared, so that a nearly idle device is spared and can drain.
    """
    total = 0
    for profile in profiles:
        if profile.exclusive:
            continue
        filled = taken
        for mask in profile.masks:
            if not mask & filled:
                filled |= mask
                total += profile.slice_count + mask.bit_count()
    return total**2


def partition_sets(
    options: Sequence[Option], wanted: Sequence[str], reusable: Sequence[Grant], may_backtrack: Callable[[], bool]
) -> Iterator[DeviceSet]:
    """Ways to serve `wanted`, best first. It has a profile's name, or ANY_PROFILE, for each partition.

    `reusable` are those of the pod's init containers. They exist for as long as the pod does, so a later container
    takes one of them as it is, or keeps clear of it.
    """

    def extend(chosen: DeviceSet, taken: _Taken) -> Iterator[DeviceSet]:
        if len(chosen) == len(wanted):
            yield chosen
            return
        not_yet_reused = [grant for grant in reusable if grant not in chosen]
        for candidate in _candidates(options, wanted[len(chosen)], not_yet_reused, taken):
            yield from extend((*chosen, candidate.grant), _with(taken, [candidate.grant]))
            if not may_backtrack():
                return

    return extend((), _with({}, reusable))


def _candidates(options: Sequence[Option], profile: str, reusable: Sequence[Grant], taken: _Taken) -> list[_Candidate]:
    candidates: dict[object, _Candidate] = {}
    for policy_rank, option in enumerate(options):
        device, used, offer = option
        if profile not in (ANY_PROFILE, offer.profile):
            continue
        if reusable and option.grant in reusable:  # It exists already, which beats any new one.
            candidates[option.grant] = _Candidate(-1, 0, policy_rank, option.grant)
            continue

        occupied = used.mask | taken.get(device.id, 0)
        if occupied & offer.cost.mask:
            continue
        profiles = device.kind.profiles
        likeness = (profiles, device.numa, occupied, offer)
        if likeness in candidates:  # Of devices that are alike in every way, only the first is worth trying.
            continue
        room_left = room(profiles, occupied | offer.cost.mask)
        room_lost = room(profiles, occupied) - room_left
        candidates[likeness] = _Candidate(room_lost, room_left, policy_rank, option.grant)
    return sorted(candidates.values())


def _with(taken: _Taken, grants: Sequence[Grant]) -> _Taken:
    masks = dict(taken)
    for grant in grants:
        masks[grant.device_id] = masks.get(grant.device_id, 0) | grant.cost.mask
    return masks
