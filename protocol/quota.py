"""ResourceQuota objects, and which pods their scopes cover."""

from functools import lru_cache
from typing import NamedTuple

from msgspec import field

from protocol import keys
from protocol.objects import Object, Pod, Record
from protocol.quantity import Quantity

TERMINATING, NOT_TERMINATING = "Terminating", "NotTerminating"


class Account(NamedTuple):
    """All that decides which quotas a pod counts against."""

    namespace: str = ""
    scopes: frozenset[str] = frozenset()
    priority_class: str = ""


class ScopeRule(Record):
    scope_name: str
    operator: str = "Exists"
    values: list[str] = field(default_factory=list)

    def covers(self, account: Account) -> bool:
        if self.scope_name != "PriorityClass":
            return self.scope_name in account.scopes
        if self.operator in ("In", "NotIn"):
            return (account.priority_class in self.values) == (self.operator == "In")
        return bool(account.priority_class) == (self.operator == "Exists")


class ScopeSelector(Record):
    match_expressions: list[ScopeRule] = field(default_factory=list)


class QuotaSpec(Record):
    hard: dict[str, Quantity] = field(default_factory=dict)
    scopes: list[str] = field(default_factory=list)
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)

    @property
    def rules(self) -> tuple[ScopeRule, ...]:
        return *map(ScopeRule, self.scopes), *self.scope_selector.match_expressions


class QuotaStatus(Record):
    used: dict[str, Quantity] = field(default_factory=dict)


class ResourceQuota(Object):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


def deadline_scope(pod: Pod) -> str:
    """A deadline can be added to a running pod. That must not move its charge to a quota that never admitted it."""
    recorded = pod.metadata.annotations.get(keys.QUOTA_SCOPE) if pod.spec.node_name else None
    return recorded or (NOT_TERMINATING if pod.spec.active_deadline_seconds is None else TERMINATING)


def is_sized(pod: Pod) -> bool:
    return any(each.quantity(name) not in (None, "0") for each, _ in pod.containers() for name in ("cpu", "memory"))


def account_of(pod: Pod, *, sized: bool | None = None) -> Account:
    """`sized` saves working that out."""
    affinity = pod.spec.affinity
    kinds = (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ()
    crosses = bool(kinds) and any(kind and kind.crosses_namespaces for kind in kinds)
    sized = is_sized(pod) if sized is None else sized
    return _account(pod.metadata.namespace, deadline_scope(pod), sized, crosses, pod.spec.priority_class_name)


@lru_cache(maxsize=16384)
def _account(namespace: str, deadline: str, sized: bool, crosses_namespaces: bool, priority_class: str) -> Account:
    scopes = {deadline, "NotBestEffort" if sized else "BestEffort", *["CrossNamespacePodAffinity"] * crosses_namespaces}
    return Account(namespace, frozenset(scopes), priority_class)
