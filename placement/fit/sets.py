"""Which sets of devices can serve one container."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from protocol.devices import Amount, Device, Grant, Offer
from protocol.requests import Request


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
    grouped: dict[tuple[str, int], list[Option]] = {}
    for option in options:
        grouped.setdefault((option.device.kind.mode, option.device.numa * request.same_numa), []).append(option)
    return list(grouped.values())


def device_sets(options: Sequence[Option], count: int) -> Iterator[tuple[Grant, ...]]:
    """Every way to take `count` options, best first."""
    if count == 1:
        return ((option.grant,) for option in options)
    return combinations([option.grant for option in options], count)
