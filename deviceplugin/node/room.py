"""The node's own last check, for containers and for claims: it serves nothing that would over-commit a card."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from protocol.devices import NOTHING, Amount, Device

Loads = Mapping[str, Amount]
"""By device."""


class Obstacle(NamedTuple):
    cause: str
    may_pass: bool = False
    """Room that is taken is worth waiting for: we may still count what has gone."""


def why_no_room(loads: Loads, others: Sequence[Loads], devices: Mapping[str, Device]) -> Obstacle | None:
    for device_id, load in loads.items():
        device = devices.get(device_id)
        if device is None:
            return Obstacle(f"it was assigned {device_id}, which this node does not have")
        if device.fault:
            return Obstacle(f"its card {device_id} is unhealthy: {device.fault}")
        other_loads = [other.get(device_id, NOTHING) for other in others]
        if any(load.mask & other_load.mask for other_load in other_loads):
            cause = f"it would over-commit {device_id}, where another pod's slice is in its place"
            return Obstacle(cause, may_pass=True)
        for other_load in other_loads:
            load = load.plus(other_load)
        if not device.can_hold(load):
            cause = f"it would over-commit {device_id}, to {_describe(load)} of {_describe(device.kind.capacity)}"
            return Obstacle(cause, may_pass=True)
    return None


def _describe(amount: Amount) -> str:
    return f"{amount.memory_mib} MiB, {amount.cores} cores and {amount.slots} slots"
