"""NVIDIA's node driver: cards as they are registered, and what a container is given."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from protocol.devices import Device, Grant, Kind
from protocol.family import Names
from vendors.driver import DeviceUse, DriverError, Handover, Occupancy, Process, ShareUse, Tenant
from vendors.nvidia.cards import Card, CardSource
from vendors.nvidia.family import CORE_POLICY_VARIABLE
from vendors.nvidia.limits.enforcer import Enforcer, LimitSettings
from vendors.nvidia.listing import Listing
from vendors.nvidia.mps.link import MpsLink, MpsSettings
from vendors.nvidia.sharing import FAMILY, MAX_MPS_CLIENTS, MPS_MODE, SHARED_MODE, Sharing

_MPS_CLIENTS_BEFORE_TURING = 16
_TURING = (7, 5)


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
    mode: str = SHARED_MODE
    card_modes: Mapping[str, str] = field(default_factory=dict)
    """For single cards, by index or by UUID in lower case."""
    limits: LimitSettings | None = None
    """Without them, containers get only the variables."""
    mps: MpsSettings | None = None


class NvidiaDriver:
    def __init__(
        self,
        source: CardSource,
        names: Names,
        settings: DriverSettings,
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        """Raises InputError."""
        self.names = names
        self.sockets = {names.count_resource: f"nvidia-{names.count_resource.rpartition('/')[2]}.sock"}
        if settings.sharing.parts:
            self.sockets[names.fraction_resource] = "nvidia-aws-vgpu.sock"
        seen_at = f"{settings.hook_path}/vgpu"
        self._enforcer = settings.limits and Enforcer(settings.limits, source, seen_at=seen_at, clock_ns=clock_ns)
        self._mps = settings.mps and MpsLink(settings.mps)
        self._kinds: dict[str, Kind] = {}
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
        lost = {key: replace(card, fault=absence, processes=(), use=DeviceUse()) for key, card in self._known.items()}
        self._kinds = {key: self._kind(card) for key, card in (lost | present).items()}
        self._known = lost | present
        in_mps_mode = [key for key, kind in self._kinds.items() if kind.mode == MPS_MODE]
        faults = self._mps.reconcile(self._known, in_mps_mode) if self._mps else {}
        return [
            Device(key, self._kinds[key], card.index, card.numa, card.fault or faults.get(key, ""))
            for key, card in self._known.items()
        ]

    def processes(self) -> Mapping[str, Sequence[Process]]:
        return {card.uuid: card.processes for card in self._known.values()}

    def uses(self) -> Mapping[str, DeviceUse]:
        return {key: replace(card.use, device_type=f"{FAMILY}-{card.name}") for key, card in self._known.items()}

    def hand_over(self, tenant: Tenant) -> Handover:
        handover = self._describe(tenant.grants)
        modes = {self._kinds[grant.device_id].mode for grant in tenant.grants}
        if len(modes) > 1:
            raise DriverError(
                "its cards are in different modes; set the annotation nvidia.com/vgpu-mode to one of them"
            )
        enforcer, limits = self._enforcer, self._settings.limits
        is_limited = not all(map(self._is_whole, tenant.grants)) and not (enforcer and enforcer.lets_out(tenant))
        if self._mps and MPS_MODE in modes:
            self._mps.add_client(handover, tenant.grants, limited=is_limited and not (limits and limits.observe_only))
        if enforcer and is_limited:
            # MPS caps the cores itself. Its memory limit is per process, so the library still adds those up.
            handover.mounts += enforcer.hand_over(tenant, throttled=MPS_MODE not in modes)
        return handover

    def supervise(self, occupancy: Occupancy) -> Sequence[ShareUse]:
        if self._mps:
            occupied = {grant.device_id for tenant in occupancy.tenants for grant in tenant.grants}
            self._mps.set_occupied(None if occupancy.live_pods is None else occupied)
        return self._enforcer.supervise(occupancy, self._known) if self._enforcer else ()

    def close(self) -> None:
        self._source.close()

    def _kind(self, card: Card) -> Kind:
        settings = self._settings
        # Like a hidden one, an index stands for the card that first had it.
        by_index = known.mode if (known := self._kinds.get(card.uuid)) else settings.card_modes.get(str(card.index))
        mode = settings.card_modes.get(card.uuid.lower()) or by_index or settings.mode
        clients = MAX_MPS_CLIENTS if card.compute_capability >= _TURING else _MPS_CLIENTS_BEFORE_TURING
        most_slots = clients if mode == MPS_MODE else None
        return settings.sharing.kind(card.name, card.memory_mib, mode=mode, most_slots=most_slots)

    def _is_whole(self, grant: Grant) -> bool:
        capacity = self._kinds[grant.device_id].capacity
        return grant.cost.memory_mib >= capacity.memory_mib and grant.cost.cores >= min(capacity.cores, 100)

    def _describe(self, grants: Sequence[Grant]) -> Handover:
        """HAMi's variables, for the tools that read them. The library reads only its log level."""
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
