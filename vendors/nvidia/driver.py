"""NVIDIA's node driver: cards as they are registered, and what a container is given."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from protocol.devices import Device, Grant
from protocol.family import Names
from vendors.driver import DriverError, Handover, Process
from vendors.nvidia.cards import Card, CardSource
from vendors.nvidia.family import CORE_POLICY_VARIABLE
from vendors.nvidia.listing import Listing
from vendors.nvidia.sharing import Sharing


@dataclass(frozen=True)
class DriverSettings:
    sharing: Sharing = field(default_factory=Sharing)
    listing: Listing = field(default_factory=Listing)
    hidden: frozenset[str] = frozenset()
    """UUIDs and indexes of cards that neither the kubelet nor the scheduler is told of."""
    disable_core_limit: bool = False
    log_level: int = 1
    hook_path: str = "/usr/local"
    features: tuple[str, ...] = ()
    """Of GDRCOPY, GDS and MOFED."""


class NvidiaDriver:
    def __init__(self, source: CardSource, names: Names, settings: DriverSettings) -> None:
        self.names = names
        self.socket_name = f"nvidia-{names.count_resource.rpartition('/')[2]}.sock"
        self._source = source
        self._settings = settings
        self._known: dict[str, Card] = {}
        self._hidden = set(settings.hidden)
        self._in_cdi_spec: list[tuple[object, ...]] = []

    def poll(self) -> Sequence[Device]:
        absence = "the driver no longer lists it"
        try:
            present = self._read()
        except DriverError as error:
            if not self._known:
                raise
            present, absence = {}, str(error)
        if not present and not self._known:
            raise DriverError("NVIDIA's driver lists no usable GPU; check `nvidia-smi -L` and `filterdevices`")
        self._known = {key: replace(card, fault=absence, processes=()) for key, card in self._known.items()} | present
        kind = self._settings.sharing.kind
        return [Device(c.uuid, kind(c.name, c.memory_mib), c.index, c.numa, c.fault) for c in self._known.values()]

    def processes(self) -> Mapping[str, Sequence[Process]]:
        return {card.uuid: card.processes for card in self._known.values()}

    def hand_over(self, grants: Sequence[Grant]) -> Handover:
        settings = self._settings
        handover = settings.listing.hand_over([self._known[grant.device_id] for grant in grants])
        handover.env |= {
            **{f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{grant.cost.memory_mib}m" for i, grant in enumerate(grants)},
            "CUDA_DEVICE_SM_LIMIT": str(grants[0].cost.cores),
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{settings.hook_path}/vgpu/{uuid.uuid4()}.cache",
            "LIBCUDA_LOG_LEVEL": str(settings.log_level),
            **{f"NVIDIA_{feature}": "enabled" for feature in settings.features},
        }
        if settings.sharing.memory_scaling > 1:
            handover.env["CUDA_OVERSUBSCRIBE"] = "true"
        if settings.disable_core_limit:
            handover.env[CORE_POLICY_VARIABLE] = "disable"
        return handover

    def close(self) -> None:
        self._source.close()

    def _read(self) -> dict[str, Card]:
        cards = self._source.read()
        # Indexes shift when a card leaves the bus, so an index hides only the card that first had it.
        self._hidden |= {
            card.uuid for card in cards if str(card.index) in self._hidden and card.uuid not in self._known
        }
        shown = [card for card in cards if card.uuid not in self._hidden]
        listing = self._settings.listing
        described: list[tuple[object, ...]] = [(c.uuid, c.index, c.minor, c.driver_version) for c in shown]
        if listing.uses_cdi and described != self._in_cdi_spec:
            try:
                listing.write_cdi_spec(shown)
            except OSError as error:
                raise DriverError(f"cannot write the CDI spec: {error}; mount {listing.cdi_folder} writable") from None
            self._in_cdi_spec = described
        return {card.uuid: card for card in shown}
