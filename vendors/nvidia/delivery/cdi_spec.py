"""Keeping the node's CDI spec in step with the devices that its pods hold."""

import time
from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import NamedTuple

from vendors.common.driver import OCCUPANCY_LAG_S
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.hardware.cards import Card

_REFRESH_S = 10.0


class _Given(NamedTuple):
    """A card that has just been handed over, to a pod that `keep` may not hear of yet."""

    card: Card
    at_s: float


class CdiSpec:
    """It lists the devices that pods hold, and goes with the last of them. Its methods raise OSError."""

    def __init__(self, listing: Listing, *, clock: Callable[[], float] = time.monotonic) -> None:
        self.listing = listing
        self._clock = clock
        self._lock = Lock()
        self._held: dict[str, Card] = {}
        self._recent: dict[str, _Given] = {}
        self._written: object = None
        self._refresh_at_s = 0.0

    def add(self, cards: Sequence[Card]) -> None:
        with self._lock:
            recent = self._recent | {card.uuid: _Given(card, self._clock()) for card in cards}
            self._write(recent)
            self._recent = recent

    def keep(self, cards: Sequence[Card]) -> None:
        with self._lock:
            self._held = {card.uuid: card for card in cards}
            oldest_s = self._clock() - OCCUPANCY_LAG_S
            self._recent = {uuid: given for uuid, given in self._recent.items() if given.at_s > oldest_s}
            self._write(self._recent)

    def _write(self, recent: Mapping[str, _Given]) -> None:
        """Also every so often: the driver's sockets come and go, and a toolkit may be upgraded under us."""
        by_uuid = {uuid: given.card for uuid, given in recent.items()} | self._held
        cards = list(by_uuid.values())
        listing = self.listing
        described = listing, [(card.uuid, card.index, card.minor, card.driver_version, card.instance) for card in cards]
        is_due = bool(cards) and self._clock() >= self._refresh_at_s
        if described != self._written or is_due:
            listing.write_cdi_spec(cards)
            self._written = described
            self._refresh_at_s = self._clock() + _REFRESH_S
