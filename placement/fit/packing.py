"""Where hardware partitions go: each where it takes least from what the device could still be cut into."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

from placement.fit.sets import Option
from protocol.devices import Grant, Profile


@lru_cache(maxsize=4096)
def room(profiles: tuple[Profile, ...], taken: int) -> int:
    """The compute and memory that each profile could still fill, added up. Large ones fit in few places, so they are
    what a careless placement loses. It is squared, so that a nearly idle device is spared and can drain.
    """
    total = 0
    for profile in profiles:
        filled = taken
        for mask in () if profile.exclusive else profile.masks:
            if not mask & filled:
                filled |= mask
                total += profile.slice_count + mask.bit_count()
    return total**2


def partition_sets(
    options: Sequence[Option], wanted: Sequence[str], reusable: Sequence[Grant], may_backtrack: Callable[[], bool]
) -> Iterator[tuple[Grant, ...]]:
    """Ways to serve `wanted`, best first. It has a profile's name for each partition, or "" where any option will do.

    `reusable` are those of the pod's init containers. They exist for as long as the pod does, so a later container
    takes one of them as it is, or keeps clear of it.
    """

    def extend(chosen: tuple[Grant, ...], taken: Mapping[str, int]) -> Iterator[tuple[Grant, ...]]:
        if len(chosen) == len(wanted):
            yield chosen
            return
        ranked: dict[object, tuple[int, int, int, Grant]] = {}
        for position, (device, used, offer) in enumerate(options):
            if wanted[len(chosen)] not in ("", offer.profile):
                continue
            grant, before = Grant(device.id, offer.cost, offer.profile), used.mask | taken.get(device.id, 0)
            if grant in reusable and grant not in chosen:
                ranked[grant] = -1, 0, position, grant
            elif not before & offer.cost.mask:
                profiles = device.kind.profiles
                left = room(profiles, before | offer.cost.mask)
                # Of devices that are alike in every way, only the first is worth trying.
                alike = profiles, device.numa, before, offer
                ranked.setdefault(alike, (room(profiles, before) - left, left, position, grant))
        for *_, grant in sorted(ranked.values()):
            yield from extend((*chosen, grant), _with(taken, [grant]))
            if not may_backtrack():
                return

    return extend((), _with({}, reusable))


def _with(taken: Mapping[str, int], grants: Sequence[Grant]) -> dict[str, int]:
    masks = dict(taken)
    for grant in grants:
        masks[grant.device_id] = masks.get(grant.device_id, 0) | grant.cost.mask
    return masks
