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
        if self.operator == "In":
            return account.priority_class in self.values
        if self.operator == "NotIn":
            return account.priority_class not in self.values
        if self.operator == "Exists":
            return bool(account.priority_class)
        return not account.priority_class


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
    quantities = (container.quantity(name) for container, _ in pod.containers() for name in ("cpu", "memory"))
    return any(quantity not in (None, "0") for quantity in quantities)


def account_of(pod: Pod, *, sized: bool | None = None) -> Account:
    """`sized` saves working that out."""
    if sized is None:
        sized = is_sized(pod)
    crosses_namespaces = _has_affinity_across_namespaces(pod)
    return _account(
        pod.metadata.namespace, deadline_scope(pod), sized, crosses_namespaces, pod.spec.priority_class_name
    )


def _has_affinity_across_namespaces(pod: Pod) -> bool:
    affinity = pod.spec.affinity
    if affinity is None:
        return False
    return any(terms and terms.crosses_namespaces for terms in (affinity.pod_affinity, affinity.pod_anti_affinity))


@lru_cache(maxsize=4096)
def _account(namespace: str, deadline: str, sized: bool, crosses_namespaces: bool, priority_class: str) -> Account:
    scopes = {deadline, "NotBestEffort" if sized else "BestEffort"}
    if crosses_namespaces:
        scopes.add("CrossNamespacePodAffinity")
    return Account(namespace, frozenset(scopes), priority_class)
