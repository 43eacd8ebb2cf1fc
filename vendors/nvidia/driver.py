"""NVIDIA's node driver: cards as they are registered, and what a container is given."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from protocol.devices import Device, Grant, Kind
from protocol.family import Names
from vendors.driver import DeviceUse, DriverError, Handover, Occupancy, Process, ShareUse, Tenant
from vendors.nvidia.cards import Card, CardSource
from vendors.nvidia.family import CORE_POLICY_VARIABLE
from vendors.nvidia.limits.enforcer import Enforcer, LimitSettings
from vendors.nvidia.listing import CdiSpec, Listing
from vendors.nvidia.mig.hardware import MigHardware
from vendors.nvidia.mig.profiles import MIG_MODE
from vendors.nvidia.mig.slicer import Slicer
from vendors.nvidia.mps.link import MpsLink, MpsSettings
from vendors.nvidia.sharing import FAMILY, MAX_MPS_CLIENTS, MPS_MODE, SHARED_MODE, Sharing, sliced_kind

log = logging.getLogger(__name__)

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
    mig: MigHardware | None = None
    mig_strategy: str = "none"
    """With `single` or `mixed`, the instances that the operator has made are the devices."""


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
        slices = MIG_MODE in (settings.mode, *settings.card_modes.values())
        self.partitioner = Slicer(settings.mig, is_wanted=slices) if settings.mig else None
        self._cdi = CdiSpec(settings.listing) if settings.listing.uses_cdi else None
        self._kinds: dict[str, Kind] = {}
        self._modes: dict[str, str] = {}
        self._occupied: set[str] | None = None
        self._unsliced: set[str] = set()
        self._source = source
        self._settings = settings
        self._known: dict[str, Card] = {}
        self._hidden = set(settings.hidden)

    def poll(self) -> Sequence[Device]:
        absence = "the driver no longer lists it"
        try:
            present = {card.uuid: (card, kind) for each in self._read() for card, kind in self._devices_of(each)}
        except DriverError as error:
            if not self._known:
                raise
            present, absence = {}, str(error)
        if not present and not self._known:
            raise DriverError(
                "NVIDIA's driver lists no usable GPU; check `nvidia-smi -L`, `filterdevices` and --mig-strategy"
            )
        lost = {key: replace(card, fault=absence, processes=(), use=DeviceUse()) for key, card in self._known.items()}
        self._kinds = self._kinds | {key: kind for key, (_, kind) in present.items()}
        self._known = lost | {key: card for key, (card, _) in present.items()}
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
        if not tenant.partitions and any(self._kinds[grant.device_id].profiles for grant in tenant.grants):
            raise DriverError("its card is in MIG mode, but it was assigned no slice; create the pod again")
        cards = self._cards_of(tenant)
        try:
            handover = self._settings.listing.hand_over(cards)
            if self._cdi:
                self._cdi.add(cards)
        except OSError as error:
            raise DriverError(f"cannot describe its devices: {error}; check --cdi-dir and the driver's files") from None
        handover.env |= {f"NVIDIA_{feature}": "enabled" for feature in self._settings.features}
        if tenant.partitions:
            return handover  # The hardware holds a slice to its size.
        handover.env |= self._variables(tenant.grants)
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
        if occupancy.live_pods is not None:
            self._occupied = {grant.device_id for tenant in occupancy.tenants for grant in tenant.grants}
            self._unsliced = {g.device_id for each in occupancy.tenants if not each.partitions for g in each.grants}
            if self._cdi:
                with suppress(OSError):  # Whoever needs it is told at the next hand-over.
                    self._cdi.keep([card for tenant in occupancy.tenants for card in self._cards_of(tenant)])
        if self._mps:
            self._mps.set_occupied(None if occupancy.live_pods is None else self._occupied)
        return self._enforcer.supervise(occupancy, self._known) if self._enforcer else ()

    def close(self) -> None:
        self._source.close()

    def _devices_of(self, card: Card) -> list[tuple[Card, Kind]]:
        settings, slicer = self._settings, self.partitioner
        # Like a hidden one, an index stands for the card that first had it.
        named = settings.card_modes.get(card.uuid.lower()) or settings.card_modes.get(str(card.index))
        mode = self._modes.setdefault(card.uuid, named or settings.mode)
        if card.fault and card.uuid in self._kinds:
            return [(card, self._kinds[card.uuid])]
        try:
            is_on = slicer.is_on(card) if slicer else None
            if slicer and is_on and mode != MIG_MODE and settings.mig_strategy != "none":
                static = f"{MIG_MODE}-{settings.mig_strategy}"
                return [(e, sliced_kind(e.name, e.memory_mib, (p,), static)) for e, p in slicer.as_devices(card)]
            if slicer and is_on is not None and (is_on or mode == MIG_MODE):
                return [self._sliced(slicer, card, mode, is_on=is_on)]
        except DriverError as error:
            if settings.mig_strategy != "none" and mode != MIG_MODE and card.uuid not in self._kinds:
                return []  # Its instances are then missed, and so withdrawn.
            kind = self._kinds.get(card.uuid) or self._shared_kind(card, mode)
            return [(replace(card, fault=card.fault or str(error)), kind)]
        if slicer:
            slicer.forget(card)
        if mode == MIG_MODE:
            log.warning("%s has no MIG, so it is shared in mode %s", card.uuid, SHARED_MODE)
            mode = self._modes[card.uuid] = SHARED_MODE
        return [(card, self._shared_kind(card, mode))]

    def _sliced(self, slicer: Slicer, card: Card, mode: str, *, is_on: bool) -> tuple[Card, Kind]:
        """Raises DriverError."""
        if not is_on:
            slicer.forget(card)
            # Pods with slices are no obstacle: they wait for the mode, which newer cards lose at a reboot.
            if card.processes or self._occupied is None or card.uuid in self._unsliced:
                fault = "MIG mode is switched on once its pods and processes have ended"
                return replace(card, fault=fault), sliced_kind(card.name, card.memory_mib, ())
            slicer.switch_on(card)
        profiles = slicer.profiles(card)  # Also in another mode, so that what we made on it is cleared away.
        if mode != MIG_MODE:
            fault = "MIG mode is on, so it cannot be shared; give it mode mig, or run `nvidia-smi -mig 0`"
            return replace(card, fault=fault), self._shared_kind(card, mode)
        return card, sliced_kind(card.name, card.memory_mib, profiles)

    def _shared_kind(self, card: Card, mode: str) -> Kind:
        clients = MAX_MPS_CLIENTS if card.compute_capability >= _TURING else _MPS_CLIENTS_BEFORE_TURING
        most_slots = clients if mode == MPS_MODE else None
        return self._settings.sharing.kind(card.name, card.memory_mib, mode=mode, most_slots=most_slots)

    def _cards_of(self, tenant: Tenant) -> list[Card]:
        known = self._known
        if not tenant.partitions:
            return [known[grant.device_id] for grant in tenant.grants if grant.device_id in known]
        return [
            replace(known[each.device_id], uuid=each.uuid, instance=(each.outer_id or 0, each.inner_id or 0))
            for each in tenant.partitions
            if each.uuid and each.device_id in known
        ]

    def _is_whole(self, grant: Grant) -> bool:
        capacity = self._kinds[grant.device_id].capacity
        return grant.cost.memory_mib >= capacity.memory_mib and grant.cost.cores >= min(capacity.cores, 100)

    def _variables(self, grants: Sequence[Grant]) -> dict[str, str]:
        """HAMi's, for the tools that read them. The library reads only its log level."""
        settings = self._settings
        variables = {
            **{f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{grant.cost.memory_mib}m" for i, grant in enumerate(grants)},
            "CUDA_DEVICE_SM_LIMIT": str(grants[0].cost.cores),
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{settings.hook_path}/vgpu/{uuid.uuid4()}.cache",
            "LIBCUDA_LOG_LEVEL": str(settings.log_level),
        }
        if settings.sharing.memory_scaling > 1:
            variables["CUDA_OVERSUBSCRIBE"] = "true"
        if settings.disable_core_limit:
            variables[CORE_POLICY_VARIABLE] = "disable"
        return variables

    def _read(self) -> list[Card]:
        cards = self._source.read()
        # Indexes shift when a card leaves the bus, so an index hides only the card that first had it.
        self._hidden |= {c.uuid for c in cards if str(c.index) in self._hidden and c.uuid not in self._modes}
        return [card for card in cards if card.uuid not in self._hidden]
