"""Which sets of devices can serve one container. Rules about how devices lie to each other belong here."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from protocol.devices import Amount, Device, Grant, Offer
from protocol.requests import Request


class Option(NamedTuple):
    """An offer that fits a device, on top of what is `used` of it."""

    device: Device
    used: Amount
    offer: Offer


def groups(options: Sequence[Option], request: Request) -> list[Sequence[Option]]:
    """A container's devices all come from one group. Groups and their members keep the policy's order."""
    if not request.same_numa:
        return [options]
    by_numa: dict[int, list[Option]] = {}
    for option in options:
        by_numa.setdefault(option.device.numa, []).append(option)
    return list(by_numa.values())


def device_sets(options: Sequence[Option], count: int) -> Iterator[tuple[Grant, ...]]:
    """Every way to take `count` options, best first. Only disjoint hardware partitions can share a device."""
    if count == 0:
        yield ()
        return
    for position in range(len(options) - count + 1):
        device, used, offer = options[position]
        used = used.plus(offer.cost)
        rest = [
            other if other.device is not device else other._replace(used=used)
            for other in options[position + 1 :]
            if other.device is not device or (offer.cost.mask and _stacks(device, used, other.offer.cost))
        ]
        for tail in device_sets(rest, count - 1):
            yield Grant(device.id, offer.cost, offer.profile), *tail


def _stacks(device: Device, used: Amount, cost: Amount) -> bool:
    return bool(cost.mask) and not cost.mask & used.mask and used.plus(cost).within(device.kind.capacity)
