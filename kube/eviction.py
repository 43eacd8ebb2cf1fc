"""Evicting pods through the API that honours their disruption budgets, and knowing beforehand that all can go."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import field

from kube.api import Api, ApiError, namespaced_path, pod_path
from protocol.codecs.nomination import Victim
from protocol.objects import Object, Pod, Record
from protocol.selectors import LabelSelector


class _BudgetSpec(Record):
    selector: LabelSelector | None = None


class _BudgetStatus(Record):
    disruptions_allowed: int = 0


class _Budget(Object):
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


class _Budgets(Record):
    items: list[_Budget]


class Budgets:
    """All disruption budgets, as they were when they were read."""

    def __init__(self, budgets: Sequence[_Budget]) -> None:
        self._by_namespace: dict[str, list[_Budget]] = {}
        for budget in budgets:
            self._by_namespace.setdefault(budget.metadata.namespace, []).append(budget)

    @classmethod
    async def read(cls, api: Api) -> "Budgets":
        """Raises ApiError."""
        return cls((await api.get("/apis/policy/v1/poddisruptionbudgets", _Budgets)).items)

    def first_exceeded(self, pods: Sequence[Pod]) -> str:
        """The name of a budget that does not let all of these go."""
        taken: Counter[str] = Counter()
        for pod in pods:
            if budget := _exceeded(self._by_namespace.get(pod.metadata.namespace, []), pod, taken):
                return f"{budget.metadata.namespace}/{budget.metadata.name}"
        return ""


def _exceeded(budgets: Sequence[_Budget], pod: Pod, taken: Counter[str]) -> _Budget | None:
    """Adds the pod to what is `taken` of each budget of its namespace."""
    for budget in budgets if pod.started else ():
        if budget.spec.selector and budget.spec.selector.matches(pod.metadata.labels):
            taken[budget.metadata.uid] += 1
            if taken[budget.metadata.uid] > budget.status.disruptions_allowed:
                return budget
    return None


async def find_pod(api: Api, who: Victim) -> Pod | None:
    """None also if another pod has its name by now. Raises ApiError."""
    pod = await api.find(pod_path(who.namespace, who.name), Pod)
    return pod if pod and pod.metadata.uid == who.uid else None


async def evict(api: Api, victim: Victim, *, dry_run: bool = False) -> None:
    """A pod that is gone, or was replaced, counts as evicted. Raises ApiError."""
    options = {"preconditions": {"uid": victim.uid}, **({"dryRun": ["All"]} if dry_run else {})}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim.name}, "deleteOptions": options}
    try:
        await api.create(f"{pod_path(victim.namespace, victim.name)}/eviction", body)
    except ApiError as error:
        if error.status != 404 and not (error.status == 409 and "UID" in str(error)):
            raise


class Protected(NamedTuple):
    victim: Victim
    budget: str = ""
    """Empty if something else has refused the eviction."""


async def first_protected(api: Api, victims: Sequence[Victim]) -> Protected | None:
    """The first that could not be evicted after those before it. Raises ApiError."""
    taken: Counter[str] = Counter()
    for victim in victims:
        if (pod := await api.find(pod_path(victim.namespace, victim.name), Pod)) is None:
            continue
        path = namespaced_path(victim.namespace, "poddisruptionbudgets", group="/apis/policy/v1")
        if pod.started and (budget := _exceeded((await api.get(path, _Budgets)).items, pod, taken)):
            return Protected(victim, f"{victim.namespace}/{budget.metadata.name}")
        try:
            await evict(api, victim, dry_run=True)
        except ApiError as error:
            if not _protects(error):
                raise
            return Protected(victim)
    return None


def _protects(error: ApiError) -> bool:
    """A budget or a policy says no, or a policy's webhook is down. Other victims may do."""
    was_refused = error.status not in (0, 401) and not error.may_have_taken_effect
    return was_refused or "more than one PodDisruptionBudget" in str(error)
