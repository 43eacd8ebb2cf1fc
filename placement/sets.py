"""Which sets of devices can serve one container. Rules about how devices lie to each other belong here."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from protocol.devices import Amount, Device, Grant, Offer
from protocol.reports import Links
from protocol.requests import Request

MAX_RANKED_SETS = 12_870  # Every way to take 8 of 16.


class Option(NamedTuple):
    """An offer that fits a device, on top of what is `used` of it."""

    device: Device
    used: Amount
    offer: Offer


def groups(options: Sequence[Option], request: Request) -> list[Sequence[Option]]:
    """A container's devices all come from one group. Groups and their members keep the policy's order.

    Modes do not mix: a process that is a client of a sharing daemon sees only that daemon's devices.
    """
    grouped: dict[tuple[str, int], list[Option]] = {}
    for option in options:
        grouped.setdefault((option.device.kind.mode, option.device.numa * request.same_numa), []).append(option)
    return list(grouped.values())


def device_sets(options: Sequence[Option], count: int) -> Iterator[tuple[Grant, ...]]:
    """Every way to take `count` options, best first."""
    return combinations([Grant(device.id, offer.cost, offer.profile) for device, _, offer in options], count)


def best_linked_first(options: Sequence[Option], count: int, links: Links) -> list[tuple[Grant, ...]]:
    """The `topology-aware` order: the best-linked set, but for one device the one that others will miss least."""

    def strength(ids: Sequence[str], others: Sequence[str]) -> int:
        return sum(links.get(one, {}).get(other, 0) for one in ids for other in others if one != other)

    def key(grants: tuple[Grant, ...]) -> int:
        ids = [grant.device_id for grant in grants]
        return strength(ids, [option.device.id for option in options]) if count == 1 else -strength(ids, ids)

    return sorted(islice(device_sets(options, count), MAX_RANKED_SETS), key=key)
