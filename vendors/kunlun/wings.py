"""Eight XPUs lie in two wings of four. Within a wing all are linked, and each is linked to its twin in the other."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations

from protocol.devices import Device

COUNTS = (1, 2, 4, 8)
WING = 4

_ROOM_FOR_ONE = (1, 3, 2, 4)  # One card is best taken where it leaves an even number.


def wing_of(device: Device) -> int:
    return device.index // WING


def linked_sets(count: int, candidates: Sequence[Device]) -> Iterator[Sequence[Device]]:
    """Best first: in the wing with the least room that will do, and else as twins."""
    in_order = sorted(candidates, key=lambda device: device.index)
    wings: dict[int, list[Device]] = {}
    for device in in_order:
        wings.setdefault(wing_of(device), []).append(device)
    by_room = _ROOM_FOR_ONE if count == 1 else range(WING + 1)
    for wing in sorted(wings.values(), key=lambda wing: by_room.index(min(len(wing), WING))):
        yield from combinations(wing, count)

    by_index = {device.index: device for device in in_order}
    for left_wing in (number for number in wings if number % 2 == 0 and count > 1):
        twins = [(each, by_index[each.index + WING]) for each in wings[left_wing] if each.index + WING in by_index]
        for chosen in combinations(twins, count // 2):
            yield sorted(chain(*chosen), key=lambda device: device.index)
