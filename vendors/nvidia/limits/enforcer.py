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
        self._cgroups = settings.cgroup_root and CgroupLimits(settings.cgroup_root, source)
        self._calibrations: dict[tuple[str, str], Calibration] = {}
        self._troubled: set[str] = set()

    def lets_out(self, tenant: Tenant) -> bool:
        return self._may_opt_out(tenant) and is_true(tenant.variable(_OPT_OUT_VARIABLE))

    def hand_over(self, tenant: Tenant, *, throttled: bool) -> list[Mount]:
        """Raises DriverError."""
        if is_true(tenant.variable(_OPT_OUT_VARIABLE)):
            log.warning("%s sets %s, but its namespace may not opt out", tenant, _OPT_OUT_VARIABLE)
        cards = [CardLimits(g.device_id, g.cost.memory_mib * MIB, g.cost.cores * throttled) for g in tenant.grants]
        return self._folders.create(tenant, self._limits(tenant, cards))

    def resize(self, tenant: Tenant) -> None:
        """Raises DriverError."""
        path, costs = self._folders.of(tenant) / "limits", {grant.device_id: grant.cost for grant in tenant.grants}
        if not path.exists():
            raise DriverError("it runs without our limiter, as on a whole card; create the pod again")
        try:
            cards = [
                CardLimits(each.uuid, costs[each.uuid].memory_mib * MIB, costs[each.uuid].cores, *each[3:])
                for each in read_limits(path).cards
            ]
            rewrite_limits(path, self._limits(tenant, cards))
        except (OSError, DamagedError, KeyError) as error:
            raise DriverError(f"cannot rewrite {path}: {error}") from None

    def supervise(self, occupancy: Occupancy, cards: Mapping[str, Card]) -> list[ShareUse]:
        self._troubled &= {tenant.key for tenant in occupancy.tenants}
        readings = [self._read(tenant) for tenant in sorted(occupancy.tenants, key=lambda tenant: tenant.key)]
        now_ns = self._clock_ns()
        uses: list[ShareUse] = []
        orders: dict[tuple[str, str], CardLimits] = {}
        for card in cards.values():
            uses += self._supervise_card(card, [each for each in readings if card.uuid in each.usage], now_ns, orders)
        self._calibrations = {key: value for key, value in self._calibrations.items() if key in orders}

        for tenant, limits, _, _ in readings:
            if limits:
                wanted = self._limits(tenant, [orders.get((tenant.key, card.uuid), card) for card in limits.cards])
                try:
                    if wanted != limits:
                        rewrite_limits(self._folders.of(tenant) / "limits", wanted)
                except OSError as error:
                    self._complain(tenant, "limits", error)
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
        limits, pids = None, tenant.pids
        usage = {grant.device_id: CardUsage() for grant in tenant.grants}
        try:
            folder = self._folders.of(tenant)
            if (folder / "limits").exists():
                limits = read_limits(folder / "limits")
                found = read_usage(folder / "usage", len(limits.cards))
                usage |= {c.uuid: each for c, each in zip(limits.cards, found.cards, strict=True) if c.uuid in usage}
                pids |= {pid for pid in found.pids.values() if pid > 0}
        except (OSError, DamagedError, DriverError) as error:
            self._complain(tenant, "usage" if limits else "limits", error)
        return _Reading(tenant, limits, usage, pids)

    def _supervise_card(
        self, card: Card, readings: Sequence[_Reading], now_ns: int, orders: dict[tuple[str, str], CardLimits]
    ) -> list[ShareUse]:
        uses = [_use(reading, card, now_ns) for reading in readings]
        contenders = [
            Contender(_priority(use.tenant), use.limit_cores, _is_active(reading, use, card))
            for reading, use in zip(readings, uses, strict=True)
        ]
        for index, (command, turn) in enumerate(arbitrate(contenders)):
            tenant, limits, usage, _ = readings[index]
            if not limits or not (order := _limits_on(card, limits)):
                continue
            key, measured_ns = (tenant.key, card.uuid), usage[card.uuid].measured_ns
            calibration = self._calibrations.get(key) or Calibration(now_ns, measured_ns)
            calibration = self._calibrations[key] = calibration.advanced(now_ns, measured_ns, uses[index].busy_percent)
            cost = calibration.cost_permille(len(card.use.busy_percent_by_pid))
            expires_ns = 0 if (command, cost) == (Command.RUN, 1000) else now_ns + COMMANDS_LAST_S * _NS
            orders[key] = CardLimits(*order[:3], turn, command, cost, expires_ns, usage[card.uuid].last_launch_ns)
            uses[index] = uses[index]._replace(is_paused=command is Command.PAUSE and not self._settings.observe_only)
        return uses

    def _cgroup_bytes(
        self, readings: Sequence[_Reading], cards: Mapping[str, Card]
    ) -> dict[tuple[str, str], int | None]:
        return {
            (tenant.runtime_id, each.uuid): (
                None if self._settings.observe_only else min(each.memory_bytes, cards[each.uuid].memory_mib * MIB)
            )
            for tenant, limits, _, _ in readings
            if limits and tenant.runtime_id
            for each in limits.cards
            if each.uuid in cards and each.memory_bytes
        }

    def _complain(self, tenant: Tenant, file: str, error: Exception) -> None:
        if tenant.key not in self._troubled:
            self._troubled.add(tenant.key)
            log.warning("cannot use the file `%s` of %s, and go by NVML: %s", file, tenant, error)


def _limits_on(card: Card, limits: Limits) -> CardLimits | None:
    return next((each for each in limits.cards if each.uuid == card.uuid), None)


def _is_active(reading: _Reading, use: ShareUse, card: Card) -> bool:
    """What NVML shows counts too: a container may have no library, one long kernel, or a file that lies."""
    told = reading.limits and _limits_on(card, reading.limits)
    has_launched = bool(told and told.seen_launch_ns != reading.usage[card.uuid].last_launch_ns)
    return has_launched or bool(use.busy_percent) or (use.idle_s is not None and use.idle_s < ACTIVE_FOR_S)


def _priority(tenant: Tenant) -> int:
    text = tenant.variable(PRIORITY_VARIABLE).strip()
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 12 else _DEFAULT_PRIORITY


def _use(reading: _Reading, card: Card, now_ns: int) -> ShareUse:
    tenant, limits, usage, pids = reading
    position, grant = next((i, grant) for i, grant in enumerate(tenant.grants) if grant.device_id == card.uuid)
    counted = usage[card.uuid]
    enforced = _limits_on(card, limits) if limits else None
    booked_mib = sum(each.cost.memory_mib for each in tenant.grants if each.device_id == card.uuid)
    by_driver = sum(process.memory_mib for process in card.processes if process.pid in pids) * MIB
    return ShareUse(
        tenant=tenant,
        position=position,
        limit_bytes=enforced.memory_bytes if enforced else booked_mib * MIB,
        limit_cores=grant.cost.cores,
        used_bytes=counted.held_bytes if enforced else by_driver,
        context_bytes=counted.context_bytes,
        uncounted_bytes=max(by_driver - counted.held_bytes, 0) if enforced else 0,
        busy_percent=min(sum(percent for pid, percent in card.use.busy_percent_by_pid.items() if pid in pids), 100),
        idle_s=(now_ns - counted.last_launch_ns) / _NS if 0 < counted.last_launch_ns <= now_ns else None,
        is_limited=bool(enforced),
        refusals=counted.refusals,
        delays=counted.delays,
    )
