"""ResourceQuota objects, and which pods their scopes cover."""

from typing import NamedTuple

from msgspec import field

from protocol import keys
from protocol.objects import Affinity, Object, Pod, Record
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


def account_of(pod: Pod) -> Account:
    sized = any(
        container.quantity(name) not in (None, "0") for container, _ in pod.containers() for name in ("cpu", "memory")
    )
    scopes = {deadline_scope(pod), "NotBestEffort" if sized else "BestEffort"}
    affinity = pod.spec.affinity or Affinity()
    if any(kind and kind.crosses_namespaces for kind in (affinity.pod_affinity, affinity.pod_anti_affinity)):
        scopes.add("CrossNamespacePodAffinity")
    return Account(pod.metadata.namespace, frozenset(scopes), pod.spec.priority_class_name)
