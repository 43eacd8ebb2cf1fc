"""What each namespace has booked, against its ResourceQuotas."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from protocol.booking import Booking
from protocol.errors import InputError
from protocol.family import Families
from protocol.quantity import Quantity, parse_quantity
from protocol.quota import Account, ResourceQuota, ScopeRule
from protocol.refusals import Reason, Refusal

_BYTE_SUFFIXES = ("Mi", "Gi", "Ti", "Pi")
_BYTES_FROM = 10**9


class Quota(NamedTuple):
    namespace: str
    name: str
    limits: Mapping[str, int]
    """By resource, in MiB, cores or devices."""
    rules: tuple[ScopeRule, ...] = ()

    def covers(self, account: Account) -> bool:
        return account.namespace == self.namespace and all(rule.covers(account) for rule in self.rules)


class Allowance(NamedTuple):
    quota: str
    resource: str
    used: int
    limit: int


def quota_units(families: Families) -> dict[str, int]:
    """The resources that a quota can limit, and how many MiB or cores one of each stands for."""
    units: dict[str, int] = {}
    for family in families.values():
        units |= {family.names.memory_resource: family.names.memory_unit_mib, family.names.cores_resource: 1}
        units |= dict(family.names.other_memory_units)
    return {resource: unit for resource, unit in units.items() if resource}


class Scale(NamedTuple):
    """Between the figures in a ResourceQuota and ours."""

    unit: int
    is_memory: bool = False

    def is_bytes(self, value: Quantity) -> bool:
        """Not by size alone, as for a pod: a team may well have a million MiB. Raises InputError."""
        return self.is_memory and (str(value).endswith(_BYTE_SUFFIXES) or parse_quantity(value) >= _BYTES_FROM)

    def of(self, value: Quantity) -> Fraction:
        """What 1 of this value stands for. Raises InputError."""
        return Fraction(1, 2**20) if self.is_bytes(value) else Fraction(self.unit)


def quota_scales(families: Families) -> dict[str, Scale]:
    """For every resource that a quota can limit."""
    cores = {family.names.cores_resource for family in families.values()}
    scales = {resource: Scale(unit, resource not in cores) for resource, unit in quota_units(families).items()}
    return scales | {family.names.count_resource: Scale(1) for family in families.values()}


def read_quota(quota: ResourceQuota, families: Families) -> Quota:
    """Kubernetes makes a container's request equal its limit, so a quota on either is a quota on both."""
    limits: dict[str, int] = {}
    for resource, unit in quota_scales(families).items():
        for key in (f"limits.{resource}", f"requests.{resource}"):
            if (value := quota.spec.hard.get(key)) is not None:
                with suppress(InputError):  # Too large to read, and so no limit.
                    limit = math.floor(parse_quantity(value) * unit.of(value))
                    limits[resource] = min(limit, limits.get(resource, limit))
    return Quota(quota.metadata.namespace, quota.metadata.name, limits, quota.spec.rules)


def counted_by_quotas(booking: Booking) -> Mapping[str, int]:
    return {**dict(booking.counts), **booking.usage}  # A resource that is in both is meant in MiB.


def over_quota(allowances: Sequence[Allowance], usage: Mapping[str, int]) -> Refusal | None:
    for quota, resource, used, limit in allowances:
        asked = usage.get(resource, 0)
        if asked and used + asked > limit:
            detail = f"quota {quota} limits {resource} to {limit}, and {used} is used"
            return Refusal(Reason.QUOTA, asked, max(limit - used, 0), detail)
    return None


class QuotaBook:
    """Usage is kept for every namespace, so a new quota starts from the right figure."""

    def __init__(self, on_change: Callable[[str, bool], None] = lambda namespace, is_room: None) -> None:
        """`on_change` is also told whether more may fit now."""
        self._on_change = on_change
        self._quotas: dict[str, dict[str, Quota]] = {}
        self._usage: dict[str, dict[Account, Counter[str]]] = {}

    def quotas(self) -> Iterator[Quota]:
        return (quota for named in self._quotas.values() for quota in named.values())

    def has_any(self, namespace: str) -> bool:
        return namespace in self._quotas

    def set_quota(self, quota: Quota) -> None:
        """One without limits stands for a quota that is gone."""
        named = self._quotas.setdefault(quota.namespace, {})
        before = named.pop(quota.name, quota._replace(limits={}))
        if quota.limits:
            named[quota.name] = quota
        elif not named:
            del self._quotas[quota.namespace]
        if before != quota:
            self._on_change(quota.namespace, True)

    def add(self, booking: Booking, sign: int = 1) -> None:
        if not booking.usage and not booking.counts:
            return
        account = booking.account
        accounts = self._usage.setdefault(account.namespace, {})
        if (usage := accounts.get(account)) is None:
            usage = accounts[account] = Counter()
        for resource, amount in counted_by_quotas(booking).items():
            usage[resource] += sign * amount
        if sign < 0 and not usage.total():
            del accounts[account]
        if not accounts:
            del self._usage[account.namespace]
        if account.namespace in self._quotas:
            self._on_change(account.namespace, sign < 0)

    def used(self, quota: Quota, resource: str) -> int:
        accounts = self._usage.get(quota.namespace, {})
        return sum(usage[resource] for account, usage in accounts.items() if quota.covers(account))

    def allowances(
        self, account: Account, *, without: Sequence[Booking] = (), adding: Sequence[Booking] = ()
    ) -> list[Allowance]:
        """What limits a pod of this account, as if the bookings `without` had gone and those of `adding` had come."""
        allowances = []
        for quota in self._quotas.get(account.namespace, {}).values():
            if not quota.covers(account):
                continue
            for resource, limit in quota.limits.items():
                change = _usage_under(quota, resource, adding) - _usage_under(quota, resource, without)
                allowances.append(Allowance(quota.name, resource, self.used(quota, resource) + change, limit))
        return allowances


def _usage_under(quota: Quota, resource: str, bookings: Sequence[Booking]) -> int:
    return sum(counted_by_quotas(booking).get(resource, 0) for booking in bookings if quota.covers(booking.account))
