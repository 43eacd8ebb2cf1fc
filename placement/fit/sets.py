"""The words of the fit: an option is one device that could serve a container, and a set is all that it takes."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from protocol.devices import Amount, Device, Grant, Offer
from protocol.requests import Request
from protocol.topology import Topology

DeviceSet = tuple[Grant, ...]


class Option(NamedTuple):
    """An offer that fits a device, on top of what is `used` of it."""

    device: Device
    used: Amount
    offer: Offer

    @property
    def grant(self) -> Grant:
        return Grant(self.device.id, self.offer.cost, self.offer.profile)


def groups(options: Sequence[Option], request: Request) -> list[Sequence[Option]]:
    """A container's devices all come from one group. Groups and their members keep the policy's order.

    Modes do not mix: a process that is a client of a sharing daemon sees only that daemon's devices.
    """
    grouped: dict[tuple[str, int | None], list[Option]] = {}
    for option in options:
        device = option.device
        numa = device.numa if request.same_numa else None
        grouped.setdefault((device.kind.mode, numa), []).append(option)
    return list(grouped.values())


def device_sets(options: Sequence[Option], count: int) -> Iterator[DeviceSet]:
    """Every way to take `count` options, best first."""
    if count == 1:
        return ((option.grant,) for option in options)
    return combinations([option.grant for option in options], count)


def positions_in(topology: Topology, options: Sequence[Option]) -> list[int]:
    return [topology.ids.index(option.device.id) for option in options]
