"""Gives sharing containers their limits, and then measures and directs them, a round each second."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from protocol.text import is_true
from vendors.common.driver import DriverError, Mount, Occupancy, ShareUse, Tenant
from vendors.common.units import MIB
from vendors.nvidia.family import CORE_POLICY_VARIABLE, PRIORITY_VARIABLE
from vendors.nvidia.hardware.cards import Card, CardSource
from vendors.nvidia.limits.arbiter import Calibration, Contender, arbitrate
from vendors.nvidia.limits.cgroups import CgroupLimits
from vendors.nvidia.limits.files import (
    CardLimits,
    CardUsage,
    Command,
    CorePolicy,
    DamagedError,
    Limits,
    read_limits,
    read_usage,
    rewrite_limits,
)
from vendors.nvidia.limits.folders import Folders

log = logging.getLogger(__name__)

COMMANDS_LAST_S = 5
ACTIVE_FOR_S = 2

_NS = 10**9
_OPT_OUT_VARIABLE = "CUDA_DISABLE_CONTROL"
_DEFAULT_PRIORITY = 1
_FULL_COST_PERMILLE = 1000

_Orders = dict[tuple[str, str], CardLimits]
"""By a tenant's key and a card's UUID."""


@dataclass(frozen=True)
class LimitSettings:
    folder: Path
    observe_only: bool = False
    core_policy: CorePolicy = CorePolicy.DEFAULT
    opt_out_namespaces: frozenset[str] = frozenset()
    """`*` stands for all."""
    cgroup_root: Path | None = None


class _Reading(NamedTuple):
    tenant: Tenant
    limits: Limits | None
    """None if it has no library."""
    usage: Mapping[str, CardUsage]
    pids: frozenset[int]

    def limits_on(self, card: Card) -> CardLimits | None:
        if self.limits is None:
            return None
        return next((limits for limits in self.limits.cards if limits.uuid == card.uuid), None)


class Enforcer:
    def __init__(
        self,
        settings: LimitSettings,
        source: CardSource,
        *,
        seen_at: str,
        clock_ns: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        """Raises InputError."""
        self._settings = settings
        self._clock_ns = clock_ns
        self._folders = Folders(settings.folder, seen_at=seen_at)
        self._cgroups = CgroupLimits(settings.cgroup_root, source) if settings.cgroup_root else None
        self._calibrations: dict[tuple[str, str], Calibration] = {}
        self._troubled: set[str] = set()

    def lets_out(self, tenant: Tenant) -> bool:
        return self._may_opt_out(tenant) and is_true(tenant.variable(_OPT_OUT_VARIABLE))

    def hand_over(self, tenant: Tenant, *, throttled: bool, keep: bool = False) -> list[Mount]:
        """With `keep`, files that it has already stay. Raises DriverError."""
        if is_true(tenant.variable(_OPT_OUT_VARIABLE)):
            log.warning("%s sets %s, but its namespace may not opt out", tenant, _OPT_OUT_VARIABLE)
        cards = [
            CardLimits(grant.device_id, grant.cost.memory_mib * MIB, grant.cost.cores if throttled else 0)
            for grant in tenant.grants
        ]
        return self._folders.create(tenant, self._limits(tenant, cards), keep=keep)

    def resize(self, tenant: Tenant) -> None:
        """Raises DriverError."""
        path = self._folders.of(tenant) / "limits"
        costs = {grant.device_id: grant.cost for grant in tenant.grants}
        if not path.exists():
            raise DriverError("it runs without our limiter, as on a whole card; create the pod again")
        try:
            cards = [
                card._replace(memory_bytes=costs[card.uuid].memory_mib * MIB, cores=costs[card.uuid].cores)
                for card in read_limits(path).cards
            ]
            rewrite_limits(path, self._limits(tenant, cards))
        except (OSError, DamagedError, KeyError) as error:
            raise DriverError(f"cannot rewrite {path}: {error}") from None

    def supervise(self, occupancy: Occupancy, cards: Mapping[str, Card]) -> list[ShareUse]:
        self._troubled &= {tenant.key for tenant in occupancy.tenants}
        readings = [self._read(tenant) for tenant in sorted(occupancy.tenants, key=lambda tenant: tenant.key)]
        now_ns = self._clock_ns()
        uses: list[ShareUse] = []
        orders: _Orders = {}
        for card in cards.values():
            on_card = [reading for reading in readings if card.uuid in reading.usage]
            uses += self._supervise_card(card, on_card, now_ns, orders)
        self._calibrations = {key: value for key, value in self._calibrations.items() if key in orders}

        for reading in readings:
            self._write_orders(reading, orders)
        if self._cgroups:
            self._cgroups.apply(self._cgroup_bytes(readings, cards), cards, now_ns / _NS)
        if occupancy.live_pods is not None:
            self._folders.sweep(occupancy.live_pods, now_ns / _NS)
        return uses

    def _may_opt_out(self, tenant: Tenant) -> bool:
        return bool({"*", tenant.pod.metadata.namespace} & self._settings.opt_out_namespaces)

    def _limits(self, tenant: Tenant, cards: Sequence[CardLimits]) -> Limits:
        """A pod may always tighten its own policy."""
        asked = CorePolicy.__members__.get(tenant.variable(CORE_POLICY_VARIABLE).strip().upper())
        policy = self._settings.core_policy
        if asked is CorePolicy.FORCE and policy is CorePolicy.DEFAULT:
            policy = CorePolicy.FORCE
        elif asked is CorePolicy.DISABLE and self._may_opt_out(tenant):
            policy = CorePolicy.DISABLE
        return Limits(tuple(cards), self._settings.observe_only, policy)

    def _read(self, tenant: Tenant) -> _Reading:
        limits = None
        pids = tenant.pids
        usage = {grant.device_id: CardUsage() for grant in tenant.grants}
        try:
            folder = self._folders.of(tenant)
            if (folder / "limits").exists():
                limits = read_limits(folder / "limits")
                found = read_usage(folder / "usage", len(limits.cards))
                for card, card_usage in zip(limits.cards, found.cards, strict=True):
                    if card.uuid in usage:
                        usage[card.uuid] = card_usage
                pids |= {pid for pid in found.pids.values() if pid > 0}
        except (OSError, DamagedError, DriverError) as error:
            self._complain(tenant, "usage" if limits else "limits", error)
        return _Reading(tenant, limits, usage, pids)

    def _supervise_card(self, card: Card, readings: Sequence[_Reading], now_ns: int, orders: _Orders) -> list[ShareUse]:
        """Adds to `orders` those for this card."""
        uses = [_use(reading, card, now_ns) for reading in readings]
        contenders = [
            Contender(_priority(use.tenant), use.limit_cores, _is_active(reading, use, card))
            for reading, use in zip(readings, uses, strict=True)
        ]
        for index, (command, turn) in enumerate(arbitrate(contenders)):
            reading = readings[index]
            told = reading.limits_on(card)
            if told is None:
                continue
            cost_permille = self._calibrate(reading, card, uses[index].busy_percent, now_ns)
            is_default = command is Command.RUN and cost_permille == _FULL_COST_PERMILLE
            orders[reading.tenant.key, card.uuid] = told._replace(
                turn=turn,
                command=command,
                cost_permille=cost_permille,
                expires_ns=0 if is_default else now_ns + COMMANDS_LAST_S * _NS,
                seen_launch_ns=reading.usage[card.uuid].last_launch_ns,
            )
            uses[index] = uses[index]._replace(is_paused=command is Command.PAUSE and not self._settings.observe_only)
        return uses

    def _calibrate(self, reading: _Reading, card: Card, busy_percent: int, now_ns: int) -> int:
        """How much of the time that the library measures is the container's own, in permille."""
        key = reading.tenant.key, card.uuid
        measured_ns = reading.usage[card.uuid].measured_ns
        earlier = self._calibrations.get(key) or Calibration(now_ns, measured_ns)
        self._calibrations[key] = earlier.advanced(now_ns, measured_ns, busy_percent)
        return self._calibrations[key].cost_permille(len(card.use.busy_percent_by_pid))

    def _write_orders(self, reading: _Reading, orders: _Orders) -> None:
        if reading.limits is None:
            return
        tenant = reading.tenant
        wanted = self._limits(tenant, [orders.get((tenant.key, card.uuid), card) for card in reading.limits.cards])
        if wanted == reading.limits:
            return
        try:
            rewrite_limits(self._folders.of(tenant) / "limits", wanted)
        except OSError as error:
            self._complain(tenant, "limits", error)

    def _cgroup_bytes(
        self, readings: Sequence[_Reading], cards: Mapping[str, Card]
    ) -> dict[tuple[str, str], int | None]:
        wanted: dict[tuple[str, str], int | None] = {}
        for reading in readings:
            container_id = reading.tenant.runtime_id
            if reading.limits is None or not container_id:
                continue
            for limits in reading.limits.cards:
                if limits.uuid in cards and limits.memory_bytes:
                    limit_bytes = min(limits.memory_bytes, cards[limits.uuid].memory_mib * MIB)
                    wanted[container_id, limits.uuid] = None if self._settings.observe_only else limit_bytes
        return wanted

    def _complain(self, tenant: Tenant, file: str, error: Exception) -> None:
        if tenant.key not in self._troubled:
            self._troubled.add(tenant.key)
            log.warning("cannot use the file `%s` of %s, and go by NVML: %s", file, tenant, error)


def _is_active(reading: _Reading, use: ShareUse, card: Card) -> bool:
    """What NVML shows counts too: a container may have no library, one long kernel, or a file that lies."""
    told = reading.limits_on(card)
    has_launched = bool(told and told.seen_launch_ns != reading.usage[card.uuid].last_launch_ns)
    launched_lately = use.idle_s is not None and use.idle_s < ACTIVE_FOR_S
    return has_launched or launched_lately or bool(use.busy_percent)


def _priority(tenant: Tenant) -> int:
    text = tenant.variable(PRIORITY_VARIABLE).strip()
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 12 else _DEFAULT_PRIORITY


def _use(reading: _Reading, card: Card, now_ns: int) -> ShareUse:
    tenant = reading.tenant
    pids = reading.pids
    position = [grant.device_id for grant in tenant.grants].index(card.uuid)
    counted = reading.usage[card.uuid]
    enforced = reading.limits_on(card)
    booked_mib = sum(grant.cost.memory_mib for grant in tenant.grants if grant.device_id == card.uuid)
    by_driver = sum(process.memory_mib for process in card.processes if process.pid in pids) * MIB
    return ShareUse(
        tenant=tenant,
        position=position,
        limit_bytes=enforced.memory_bytes if enforced else booked_mib * MIB,
        limit_cores=tenant.grants[position].cost.cores,
        used_bytes=counted.held_bytes if enforced else by_driver,
        context_bytes=counted.context_bytes,
        uncounted_bytes=max(by_driver - counted.held_bytes, 0) if enforced else 0,
        busy_percent=min(sum(percent for pid, percent in card.use.busy_percent_by_pid.items() if pid in pids), 100),
        idle_s=(now_ns - counted.last_launch_ns) / _NS if 0 < counted.last_launch_ns <= now_ns else None,
        is_limited=bool(enforced),
        refusals=counted.refusals,
        delays=counted.delays,
    )
