"""NVIDIA's node driver: cards as they are registered, and what a container is given."""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from protocol.codecs.agent_status import FamilyStatus
from protocol.devices import Device, Grant, Kind
from protocol.family import Names
from protocol.topology import Topology, build_topology, without_gaps
from vendors.common.driver import DeviceUse, Driver, DriverError, Handover, Occupancy, Process, ShareUse, Tenant
from vendors.common.runtime import Runtime
from vendors.nvidia.delivery.choice import Delivery, choose_delivery, may_use_cdi
from vendors.nvidia.delivery.listing import CdiSpec, Listing
from vendors.nvidia.family import CORE_POLICY_VARIABLE
from vendors.nvidia.hardware.cards import Card, CardSource
from vendors.nvidia.inheritance import clear_blocks
from vendors.nvidia.limits.enforcer import Enforcer, LimitSettings
from vendors.nvidia.mig.hardware import MigHardware
from vendors.nvidia.mig.profiles import MIG_MODE
from vendors.nvidia.mig.slicer import Slicer
from vendors.nvidia.modes import Modes
from vendors.nvidia.mps.link import MpsLink, MpsSettings
from vendors.nvidia.sharing import FAMILY, MPS_MODE, SHARED_MODE, Sharing

log = logging.getLogger(__name__)

_UNBLOCK_INTERVAL_S = 10.0  # Its monitor may outlive its plugin by a moment.
_DELIVERY_CHECK_NS = 5 * 10**9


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
    hami_containers: Path | None = None
    mig_strategy: str = "none"
    """With `single` or `mixed`, the instances that the operator has made are the devices."""
    destroy_foreign_mig: bool = False


class NvidiaDriver(Driver):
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
        self.needs_runtime = may_use_cdi(settings.listing)
        # Under `auto` the spec is kept whatever is chosen now, since a container that restarts may need it.
        self._cdi = CdiSpec(settings.listing) if self.needs_runtime else None
        self._delivery = Delivery(settings.listing)
        self._runtime = Runtime()
        self._clock_ns = clock_ns
        self._check_delivery_at_ns: int | None = None
        self._kinds: dict[str, Kind] = {}
        self._modes = Modes(
            settings.sharing,
            self.partitioner,
            default=settings.mode,
            card_modes=settings.card_modes,
            mig_strategy=settings.mig_strategy,
            close_session=source.close,
        )
        self._source = source
        self._unblock_at = 0.0
        self._settings = settings
        self._known: dict[str, Card] = {}
        self._hidden = set(settings.hidden)

    def poll(self) -> Sequence[Device]:
        absence = "the driver no longer lists it"
        try:
            found = (self._modes.devices_of(card, self._kinds.get(card.uuid)) for card in self._read())
            present = {card.uuid: (card, kind) for devices in found for card, kind in devices}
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
        self._check_delivery([card for card, _ in present.values()])
        in_mps_mode = [key for key, kind in self._kinds.items() if kind.mode == MPS_MODE]
        faults = self._mps.reconcile(self._known, in_mps_mode) if self._mps else {}
        devices = []
        for key, card in self._known.items():
            kind = self._kinds[key]
            fault = card.fault or self.status().fault or faults.get(key, "")
            withheld_mib = self._settings.sharing.withheld_mib(card.memory_mib, kind)
            devices.append(Device(key, kind, card.index, card.numa, fault, withheld_mib))
        return devices

    def devices_to_clear(self) -> Collection[str]:
        return self._modes.in_mig_mode() if self._settings.destroy_foreign_mig else ()

    def set_runtime(self, runtime: Runtime) -> None:
        if runtime != self._runtime:
            self._runtime, self._check_delivery_at_ns = runtime, None

    def status(self) -> FamilyStatus:
        return self._delivery.status

    def topology(self) -> Topology:
        places = without_gaps({key: card.place for key, card in self._known.items()})
        return build_topology(places, {key: card.links for key, card in self._known.items()})

    def processes(self) -> Mapping[str, Sequence[Process]]:
        return {card.uuid: card.processes for card in self._known.values()}

    def uses(self) -> Mapping[str, DeviceUse]:
        return {key: replace(card.use, device_type=f"{FAMILY}-{card.name}") for key, card in self._known.items()}

    def hand_over(self, tenant: Tenant) -> Handover:
        if not tenant.partitions and any(self._kinds[grant.device_id].profiles for grant in tenant.grants):
            raise DriverError("its card is in MIG mode, but it was assigned no slice; create the pod again")
        cards, delivery = self._cards_of(tenant), self._delivery
        if delivery.status.fault:
            raise DriverError(delivery.status.fault)
        try:
            handover = delivery.hand_over(cards)
            if self._cdi and delivery.listing.uses_cdi:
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

    def resize(self, tenant: Tenant) -> None:
        if isinstance(self._enforcer, Enforcer):
            self._enforcer.resize(tenant)
        else:
            super().resize(tenant)

    def supervise(self, occupancy: Occupancy) -> Sequence[ShareUse]:
        if (theirs := self._settings.hami_containers) and time.monotonic() >= self._unblock_at:
            self._unblock_at = time.monotonic() + _UNBLOCK_INTERVAL_S
            for path in clear_blocks(theirs):
                log.info("lifted the priority block that HAMi's monitor left on %s", path.parent.name)
        tenants, is_sure = occupancy.tenants, occupancy.live_pods is not None
        self._modes.unsliced = _cards_held(each for each in tenants if not each.partitions) if is_sure else None
        if self._mps:
            self._mps.set_occupied(_cards_held(tenants) if is_sure else None)
        if self._cdi and is_sure:
            with suppress(OSError):  # Whoever needs it is told at the next hand-over.
                self._cdi.keep([card for tenant in tenants for card in self._cards_of(tenant)])
        return self._enforcer.supervise(occupancy, self._known) if self._enforcer else ()

    def close(self) -> None:
        self._source.close()

    def _check_delivery(self, cards: Sequence[Card]) -> None:
        """It reads many folders, so not at each poll."""
        now_ns, due_ns = self._clock_ns(), self._check_delivery_at_ns
        if cards and (due_ns is None or now_ns >= due_ns):
            self._check_delivery_at_ns = now_ns + _DELIVERY_CHECK_NS
            self._delivery = choose_delivery(self._settings.listing, self._runtime, cards)
            if self._cdi:
                self._cdi.listing = self._delivery.listing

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
        self._hidden |= {c.uuid for c in cards if str(c.index) in self._hidden and not self._modes.has_seen(c)}
        return [card for card in cards if card.uuid not in self._hidden]


def _cards_held(tenants: Iterable[Tenant]) -> set[str]:
    return {grant.device_id for tenant in tenants for grant in tenant.grants}
