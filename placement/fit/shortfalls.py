"""What one device lacks for one offer."""

from collections.abc import Sequence

from protocol.devices import MILLI_PER_CORE, Amount, Device, Kind, Offer
from protocol.refusals import Reason, Refusal


def fits_share(capacity: Amount, used: Amount, offer: Offer) -> bool:
    """Whether there is no `shortfall`, without working out which."""
    cost = offer.cost
    has_room = (
        used.memory_mib + cost.memory_mib <= capacity.memory_mib
        and used.compute_milli + cost.compute_milli <= capacity.compute_milli
        and used.slots + cost.slots <= capacity.slots
    )
    if not has_room:
        return False
    if offer.needs_idle and used.slots > 0:
        return False
    has_no_cores_left = capacity.compute_milli > 0 and used.compute_milli == capacity.compute_milli
    return not has_no_cores_left


def shortfall(capacity: Amount, used: Amount, offer: Offer) -> Refusal | None:
    cost = offer.cost
    if cost.mask and not offer.profile:  # Its places are single cores.
        free_cores = max(capacity.cores - used.cores, 0)
        is_short = cost.mask & used.mask or free_cores < cost.cores
        return Refusal(Reason.CARD_CORES, cost.cores, min(free_cores, cost.cores - 1)) if is_short else None
    if cost.mask:  # A partition needs nothing but its place.
        is_place_taken = cost.mask & used.mask
        return Refusal(Reason.CARD_PLACEMENT, detail=f"it needs {offer.profile}") if is_place_taken else None

    free_slots = capacity.slots - used.slots
    if free_slots < cost.slots:
        return Refusal(Reason.CARD_SLOTS, cost.slots, max(free_slots, 0))

    free_mib = capacity.memory_mib - used.memory_mib
    if free_mib < cost.memory_mib:
        return Refusal(Reason.CARD_MEMORY, cost.memory_mib, max(free_mib, 0))

    free_milli = capacity.compute_milli - used.compute_milli
    if free_milli < cost.compute_milli:
        return Refusal(Reason.CARD_CORES, cost.cores, max(free_milli, 0) // MILLI_PER_CORE)

    if offer.needs_idle and used.slots > 0:
        return Refusal(Reason.CARD_NOT_IDLE)
    if capacity.compute_milli > 0 and free_milli == 0:
        return Refusal(Reason.CARD_COMPUTE_TAKEN)  # This is what keeps others off a card that one pod has to itself.
    return None


def as_of_now(miss: Refusal, kind: Kind, used: Amount) -> Refusal:
    """A kind of partitioned card refuses by its largest partition. What is free of this card is less."""
    free_mib = max(kind.capacity.memory_mib - used.memory_mib, 0)
    if miss.reason is Reason.CARD_MEMORY and kind.profiles and free_mib < miss.needed:
        return miss._replace(available=free_mib)
    if miss.reason is Reason.CARD_MEMORY and kind.profiles:
        return miss._replace(available=free_mib, detail=f"its largest slice has {miss.available} MiB")
    return miss


def naming_withheld(miss: Refusal, device: Device) -> Refusal:
    """Whoever asks for the size on the card's data sheet could not tell why it is too much."""
    offered_mib = device.kind.capacity.memory_mib
    if miss.reason is Reason.CARD_MEMORY and offered_mib < miss.needed <= offered_mib + device.withheld_mib:
        cause = f"{device.withheld_mib} MiB of the card are kept for its driver and the margin"
        return miss._replace(detail=f"{cause}, so ask for at most {offered_mib} MiB, or for a percentage")
    return miss


def nearest(misses: Sequence[Refusal]) -> Refusal:
    """The first of those that are nearest to fitting."""
    if len(misses) == 1:
        return misses[0]
    return max(misses, key=lambda miss: miss.nearness)


def with_notes(refusal: Refusal, *notes: str) -> Refusal:
    """Adds to its detail those that are not empty."""
    parts = [part for part in (refusal.detail, *notes) if part]
    return refusal._replace(detail="; ".join(parts))
