"""NVIDIA's node driver: cards as they are registered, and what a container is given."""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from protocol.codecs.agent_status import FamilyStatus
from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant, Kind, Profile
from protocol.family import Names
from protocol.topology import Topology, build_topology, without_gaps
from vendors.common.cdi import Edits
from vendors.common.claims import ClaimDriver, Traits
from vendors.common.driver import DeviceUse, Driver, DriverError, Handover, Occupancy, Process, ShareUse, Tenant
from vendors.common.runtime import Runtime
from vendors.nvidia.delivery.cdi_spec import CdiSpec
from vendors.nvidia.delivery.choice import Delivery, choose_delivery, may_use_cdi
from vendors.nvidia.delivery.claims import delivery_for_claims, with_limits
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.family import CORE_POLICY_VARIABLE
from vendors.nvidia.hardware.cards import Card, CardSource, is_unreadable
from vendors.nvidia.inheritance import clear_blocks
from vendors.nvidia.limits.enforcer import Enforcer, LimitSettings
from vendors.nvidia.mig.hardware import MigHardware
from vendors.nvidia.mig.profiles import MIG_MODE
from vendors.nvidia.mig.slicer import Slicer
from vendors.nvidia.modes import Modes
from vendors.nvidia.mps.link import MpsLink, MpsSettings
from vendors.nvidia.sharing import FAMILY, MPS_MODE, SHARED_MODE, Sharing
from vendors.nvidia.traits import card_traits, slice_traits

log = logging.getLogger(__name__)

_NS = 10**9
_UNBLOCK_INTERVAL_NS = 10 * _NS  # HAMi's monitor may outlive its plugin by a moment.
_DELIVERY_CHECK_NS = 5 * _NS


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
    serves_claims: bool = False


class NvidiaDriver(Driver):
    adopts = True

    def __init__(
        self,
        source: CardSource,
        names: Names,
        settings: DriverSettings,
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        """Raises InputError."""
        self.names = names
        _, _, short_name = names.count_resource.rpartition("/")
        self.sockets = {names.count_resource: f"nvidia-{short_name}.sock"}
        if settings.sharing.parts:
            self.sockets[names.fraction_resource] = "nvidia-aws-vgpu.sock"
        self._enforcer: Enforcer | None = None
        if settings.limits:
            self._enforcer = Enforcer(settings.limits, source, seen_at=f"{settings.hook_path}/vgpu", clock_ns=clock_ns)
        self._mps = MpsLink(settings.mps) if settings.mps else None
        wants_slices = MIG_MODE in (settings.mode, *settings.card_modes.values())
        self._slicer = Slicer(settings.mig, is_wanted=wants_slices) if settings.mig else None
        self.partitioner = self._slicer
        uses_cdi = may_use_cdi(settings.listing)
        self.needs_runtime = uses_cdi or settings.serves_claims
        # Under `auto` the spec is kept whatever is chosen now, since a container that restarts may need it.
        self._cdi = CdiSpec(settings.listing, clock=lambda: clock_ns() / _NS) if uses_cdi else None
        self._delivery = self._claim_delivery = Delivery(settings.listing)
        self._runtime = Runtime()
        self._clock_ns = clock_ns
        self._check_delivery_at_ns: int | None = None
        self._kinds: dict[str, Kind] = {}
        self._modes = Modes(
            settings.sharing,
            self._slicer,
            default=settings.mode,
            card_modes=settings.card_modes,
            mig_strategy=settings.mig_strategy,
            close_session=source.close,
        )
        self._source = source
        self._unblock_at_ns = 0
        self._settings = settings
        self._known: dict[str, Card] = {}
        self._hidden = set(settings.hidden)
        self._broken: set[str] = set()

    def poll(self) -> Sequence[Device]:
        present = self._look_for_cards()
        self._check_delivery(present)
        in_mps_mode = [card_id for card_id, kind in self._kinds.items() if kind.mode == MPS_MODE]
        mps_faults = self._mps.reconcile(self._known, in_mps_mode) if self._mps else {}
        devices = []
        for card in self._known.values():
            kind = self._kinds[card.uuid]
            fault = card.fault or self.status().fault or mps_faults.get(card.uuid, "")
            withheld_mib = self._settings.sharing.withheld_mib(card.memory_mib, kind)
            is_broken = bool(fault) and card.uuid in self._broken
            devices.append(Device(card.uuid, kind, card.index, card.numa, fault, withheld_mib, is_broken=is_broken))
        return devices

    def devices_to_clear(self) -> Collection[str]:
        return self._modes.in_mig_mode() if self._settings.destroy_foreign_mig else ()

    def set_runtime(self, runtime: Runtime) -> None:
        if runtime != self._runtime:
            self._runtime = runtime
            self._check_delivery_at_ns = None

    def status(self) -> FamilyStatus:
        status = self._delivery.status
        if self._settings.serves_claims and not status.warning:
            return structs.replace(status, warning=self._claim_delivery.status.warning)
        return status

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
        handover = self._deliver(self._cards_of(tenant))
        if not tenant.partitions:  # The hardware holds a slice to its size.
            self._add_limits(handover, tenant)
        return handover

    def adopted_grants(self, tokens: Sequence[str]) -> Sequence[Grant]:
        """NVIDIA's plugin names a card by its UUID, and adds ::NUMBER under time-slicing."""
        card_ids = list(dict.fromkeys(token.partition("::")[0] for token in tokens))
        if not all(card_id in self._kinds and not self._kinds[card_id].profiles for card_id in card_ids):
            return ()
        grants = []
        for card_id in card_ids:
            capacity = self._kinds[card_id].capacity
            all_compute = min(capacity.compute_milli, 100 * MILLI_PER_CORE)
            grants.append(Grant(card_id, Amount(1, capacity.memory_mib, all_compute)))
        return grants

    def resize(self, tenant: Tenant) -> None:
        if self._enforcer:
            self._enforcer.resize(tenant)
        else:
            super().resize(tenant)

    def supervise(self, occupancy: Occupancy) -> Sequence[ShareUse]:
        self._lift_inherited_blocks()
        if occupancy.live_pods is None:
            self._forget_tenants()
        else:
            self._note_tenants(occupancy.tenants)
        return self._enforcer.supervise(occupancy, self._known) if self._enforcer else ()

    def close(self) -> None:
        self._source.close()

    # DRA claims

    def for_claims(self) -> ClaimDriver:
        return self

    @property
    def cdi_folder(self) -> Path:
        return self._settings.listing.cdi_folder

    def why_not_serving(self) -> str:
        return self._claim_delivery.status.fault

    def is_shared(self, device: Device) -> bool:
        return device.kind.mode in (SHARED_MODE, MPS_MODE)

    def traits_of(self, device: Device, profile: Profile | None) -> Traits:
        card = self._known[device.id]
        if profile is None:
            return card_traits(card)
        return slice_traits(card, profile, self._slicer.multiprocessors(card, profile) if self._slicer else 0)

    def edits_for(self, tenant: Tenant, given: Sequence[Grant | str]) -> tuple[list[Edits], Edits]:
        shares = [grant for grant in tenant.grants if not grant.cost.mask]
        if unknown := {each if isinstance(each, str) else each.device_id for each in given} - self._known.keys():
            raise DriverError(f"this node does not have {min(unknown)}")
        if any(self._kinds[grant.device_id].profiles for grant in shares):
            raise DriverError("its card is in MIG mode, but it was booked no slice; create the pod again")
        slices = iter(self._cards_of(tenant))
        cards = []
        for each in given:
            card_id = each if isinstance(each, str) else each.device_id
            cards.append(next(slices) if isinstance(each, Grant) and each.cost.mask else self._known[card_id])
        edits, common = self._claim_delivery.listing.edits_for(cards)
        limits = Handover()
        if shares:
            self._add_limits(limits, tenant._replace(grants=shares, partitions=()), keep=True)
        common.setdefault("env", []).extend(f"NVIDIA_{feature}=enabled" for feature in self._settings.features)
        paired = zip(edits, given, strict=True)
        return [with_limits(own, limits) if each in shares else own for own, each in paired], common

    # Behind the scenes

    def _look_for_cards(self) -> list[Card]:
        """Returns those that are present. The others stay known, with a fault. Raises DriverError."""
        absence = "the driver no longer lists it"
        found: list[tuple[Card, Kind]] = []
        broken: set[str] = set()
        try:
            for card in self._read():
                devices = self._modes.devices_of(card, self._kinds.get(card.uuid))
                found += devices
                if card.fault:
                    broken.update(device.uuid for device, _ in devices)
        except DriverError as error:
            if not self._known:
                raise
            found = []
            absence = str(error)
        if not found and not self._known:
            raise DriverError(
                "NVIDIA's driver lists no usable GPU; check `nvidia-smi -L`, `filterdevices` and --mig-strategy"
            )

        present = {card.uuid: card for card, _ in found}
        lost = {card.uuid: replace(card, fault=absence, processes=(), use=DeviceUse()) for card in self._known.values()}
        # Where no card is well, it is more likely our own access that has failed than all the hardware.
        is_any_well = not present.keys() <= broken
        self._broken = {key for key in broken if is_any_well or not is_unreadable(present.get(key))}
        if is_any_well:
            self._broken |= {key for key in lost.keys() - present.keys() if not self._kinds[key].profiles}
        # New dictionaries, since `hand_over` reads them from another thread.
        self._kinds = self._kinds | {card.uuid: kind for card, kind in found}
        self._known = lost | present
        return list(present.values())

    def _check_delivery(self, cards: Sequence[Card]) -> None:
        """It reads many folders, so not at each poll."""
        now_ns = self._clock_ns()
        due_ns = self._check_delivery_at_ns
        if cards and (due_ns is None or now_ns >= due_ns):
            self._check_delivery_at_ns = now_ns + _DELIVERY_CHECK_NS
            self._delivery = choose_delivery(self._settings.listing, self._runtime, cards)
            if self._settings.serves_claims:
                self._claim_delivery = delivery_for_claims(self._settings.listing, self._runtime, cards)
            if self._cdi:
                self._cdi.listing = self._delivery.listing

    def _deliver(self, cards: Sequence[Card]) -> Handover:
        """What gets the cards into a container. Raises DriverError."""
        delivery = self._delivery
        if delivery.status.fault:
            raise DriverError(delivery.status.fault)
        try:
            handover = delivery.hand_over(cards)
            if self._cdi and delivery.listing.uses_cdi:
                self._cdi.add(cards)
        except OSError as error:
            raise DriverError(f"cannot describe its devices: {error}; check --cdi-dir and the driver's files") from None
        handover.env |= {f"NVIDIA_{feature}": "enabled" for feature in self._settings.features}
        return handover

    def _add_limits(self, handover: Handover, tenant: Tenant, *, keep: bool = False) -> None:
        """Raises DriverError."""
        handover.env |= self._variables(tenant.grants)
        modes = {self._kinds[grant.device_id].mode for grant in tenant.grants}
        if len(modes) > 1:
            raise DriverError(
                "its cards are in different modes; set the annotation nvidia.com/vgpu-mode to one of them"
            )
        is_limited = self._is_limited(tenant)
        if self._mps and MPS_MODE in modes:
            only_observes = self._settings.limits is not None and self._settings.limits.observe_only
            self._mps.add_client(handover, tenant.grants, limited=is_limited and not only_observes)
        if self._enforcer and is_limited:
            # MPS caps the cores itself. Its memory limit is per process, so the library still adds those up.
            handover.mounts += self._enforcer.hand_over(tenant, throttled=MPS_MODE not in modes, keep=keep)

    def _is_limited(self, tenant: Tenant) -> bool:
        if all(self._is_whole(grant) for grant in tenant.grants):
            return False
        return self._enforcer is None or not self._enforcer.lets_out(tenant)

    def _lift_inherited_blocks(self) -> None:
        folder = self._settings.hami_containers
        if folder and self._clock_ns() >= self._unblock_at_ns:
            self._unblock_at_ns = self._clock_ns() + _UNBLOCK_INTERVAL_NS
            for path in clear_blocks(folder):
                log.info("lifted the priority block that HAMi's monitor left on %s", path.parent.name)

    def _note_tenants(self, tenants: Sequence[Tenant]) -> None:
        self._modes.unsliced = {
            grant.device_id for tenant in tenants for grant in tenant.grants if not _is_slice(grant, tenant)
        }
        if self._mps:
            self._mps.set_occupied(_cards_held(tenants))
        if self._cdi:
            with suppress(OSError):  # Whoever needs it is told at the next hand-over.
                self._cdi.keep([card for tenant in tenants for card in self._cards_of(tenant)])

    def _forget_tenants(self) -> None:
        """While we are not sure who holds a card, none changes its mode."""
        self._modes.unsliced = None
        if self._mps:
            self._mps.set_occupied(None)

    def _cards_of(self, tenant: Tenant) -> list[Card]:
        known = self._known
        if not tenant.partitions:
            return [known[grant.device_id] for grant in tenant.grants if grant.device_id in known]
        cards = []
        for partition in tenant.partitions:
            if partition.uuid and partition.device_id in known:
                instance = partition.outer_id or 0, partition.inner_id or 0
                cards.append(replace(known[partition.device_id], uuid=partition.uuid, instance=instance))
        return cards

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
        for card in cards:
            if str(card.index) in self._hidden and not self._modes.has_seen(card):
                self._hidden.add(card.uuid)
        return [card for card in cards if card.uuid not in self._hidden]


def _is_slice(grant: Grant, tenant: Tenant) -> bool:
    return any(partition.device_id == grant.device_id for partition in tenant.partitions)


def _cards_held(tenants: Iterable[Tenant]) -> set[str]:
    return {grant.device_id for tenant in tenants for grant in tenant.grants}
