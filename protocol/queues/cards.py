"""The unit of queues: thousandths of a card."""

from protocol.devices import Amount, Kind

CARD = 1000


def is_card(kind: Kind) -> bool:
    """A NIC is none."""
    return bool(kind.capacity.memory_mib or kind.capacity.compute_milli)


def charge_on(kind: Kind, load: Amount) -> int:
    """The largest of the load's parts of the card's memory, compute and slots."""
    if not is_card(kind):
        return 0
    capacity = kind.capacity
    memory = _part(load.memory_mib, capacity.memory_mib)
    if load.mask:
        return max(memory, _compute_of_partitions(kind, load))
    return max(memory, _part(load.compute_milli, capacity.compute_milli), _part(load.slots, capacity.slots))


def in_cards(milli: float) -> str:
    """For people: 1.25, or 8."""
    return f"{milli / CARD:.3f}".rstrip("0").rstrip(".")


def counted_cards(milli: int) -> str:
    return "1 card" if milli == CARD else f"{in_cards(milli)} cards"


def _compute_of_partitions(kind: Kind, load: Amount) -> int:
    """Their cores are rounded up, and seven sevenths must come to no more than one card."""
    in_all = max((profile.slice_count for profile in kind.profiles), default=0)
    slices = load.compute_milli * in_all // (kind.capacity.compute_milli or 1)
    return _part(slices, in_all) if slices else _part(load.compute_milli, kind.capacity.compute_milli)


def _part(used: int, capacity: int) -> int:
    """Rounded down, so that three thirds fit one card. The tenth makes up for 60% having been cut to whole MiB."""
    return min((10 * CARD * used + capacity) // (10 * capacity), CARD) if capacity else 0
