"""Each card's mode, and what it is registered as in that mode."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from protocol.devices import Kind
from vendors.common.driver import DriverError
from vendors.nvidia.hardware.cards import Card
from vendors.nvidia.mig.profiles import MIG_MODE
from vendors.nvidia.mig.slicer import Slicer
from vendors.nvidia.sharing import MAX_MPS_CLIENTS, MPS_MODE, SHARED_MODE, Sharing, sliced_kind

log = logging.getLogger(__name__)

_MPS_CLIENTS_BEFORE_TURING = 16
_TURING = (7, 5)


class Modes:
    def __init__(
        self,
        sharing: Sharing,
        slicer: Slicer | None,
        *,
        default: str,
        card_modes: Mapping[str, str],
        mig_strategy: str,
        close_session: Callable[[], None],
    ) -> None:
        self.unsliced: Collection[str] | None = None
        """The cards that have pods without slices; None until that is known."""
        self._sharing = sharing
        self._slicer = slicer
        self._default = default
        self._card_modes = card_modes
        self._strategy = mig_strategy
        self._close_session = close_session
        self._modes: dict[str, str] = {}

    def has_seen(self, card: Card) -> bool:
        return card.uuid in self._modes

    def in_mig_mode(self) -> set[str]:
        """The cards that the operator has given us to cut."""
        return {uuid for uuid, mode in self._modes.items() if mode == MIG_MODE}

    def devices_of(self, card: Card, known: Kind | None) -> list[tuple[Card, Kind]]:
        """The card itself, or its static instances. `known` is its kind at the last poll."""
        slicer = self._slicer
        # Like a hidden one, an index stands for the card that first had it.
        named = self._card_modes.get(card.uuid.lower()) or self._card_modes.get(str(card.index))
        mode = self._modes.setdefault(card.uuid, named or self._default)
        if card.fault and known:
            return [(card, known)]
        try:
            is_on = slicer.is_on(card) if slicer else None
            if slicer and is_on and mode != MIG_MODE and self._strategy != "none":
                return self._static_instances(slicer, card)
            if slicer and is_on is not None and (is_on or mode == MIG_MODE):
                return [self._sliced(slicer, card, mode, is_on=is_on)]
        except DriverError as error:
            if self._strategy != "none" and mode != MIG_MODE and not known:
                return []  # Its instances are then missed, and so withdrawn.
            kind = known or self._shared_kind(card, mode)
            return [(replace(card, fault=card.fault or str(error)), kind)]
        if slicer:
            slicer.forget(card)
        if mode == MIG_MODE:
            log.warning("%s has no MIG, so it is shared in mode %s", card.uuid, SHARED_MODE)
            mode = self._modes[card.uuid] = SHARED_MODE
        return [self._shared(card, mode)]

    def _static_instances(self, slicer: Slicer, card: Card) -> list[tuple[Card, Kind]]:
        """Raises DriverError."""
        mode = f"{MIG_MODE}-{self._strategy}"
        return [
            (instance, sliced_kind(instance.name, instance.memory_mib, (profile,), mode))
            for instance, profile in slicer.as_devices(card)
        ]

    def _shared(self, card: Card, mode: str) -> tuple[Card, Kind]:
        kind = self._shared_kind(card, mode)
        if not kind.capacity.memory_mib and not card.fault:
            cause = f"none of its {card.usable_mib} MiB is left to book"
            card = replace(card, fault=f"{cause}; lower --memory-margin, or raise --device-memory-scaling")
        return card, kind

    def _sliced(self, slicer: Slicer, card: Card, mode: str, *, is_on: bool) -> tuple[Card, Kind]:
        """Raises DriverError."""
        if not is_on:
            slicer.forget(card)
            # Pods with slices are no obstacle: they wait for the mode, which newer cards lose at a reboot.
            if card.processes or self.unsliced is None or card.uuid in self.unsliced:
                fault = "MIG mode is switched on once its pods and processes have ended"
                return replace(card, fault=fault), sliced_kind(card.name, card.usable_mib, ())
            slicer.switch_on(card, first=self._close_session)  # Our own session would keep the card from its reset.
        profiles = slicer.profiles(card)  # Also in another mode, so that what we made on it is cleared away.
        if mode != MIG_MODE:
            fault = "MIG mode is on, so it cannot be shared; give it mode mig, or run `nvidia-smi -mig 0`"
            return replace(card, fault=fault), self._shared_kind(card, mode)
        # The driver's word on its largest profile counts, whatever it says that it keeps.
        memory_mib = max([card.usable_mib, *(profile.memory_mib for profile in profiles)])
        return card, sliced_kind(card.name, memory_mib, profiles)

    def _shared_kind(self, card: Card, mode: str) -> Kind:
        clients = MAX_MPS_CLIENTS if card.compute_capability >= _TURING else _MPS_CLIENTS_BEFORE_TURING
        most_slots = clients if mode == MPS_MODE else None
        return self._sharing.kind(card.name, card.usable_mib, mode=mode, most_slots=most_slots)
