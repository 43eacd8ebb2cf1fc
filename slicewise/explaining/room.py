"""Who holds the room that a pod needs, and whether it will evict them. Both use the scheduler's search for victims."""

import time
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from kube.eviction import Budgets
from placement.fit.fitter import Fitter
from placement.ledger.draft import Draft
from placement.state.occupants import Occupant
from placement.state.quota import counted_by_quotas
from placement.steps import run_to_end
from placement.victims.job import Job, Member
from placement.victims.on_node import Pods, Price
from placement.victims.search import make_room
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler.features.preemption.feature import LowerPriority, Preemption
from slicewise.cluster.view import Cluster

_MOST_NAMED = 5
_NODES_LOOKED_AT = 500
_NODES_COMPARED = 16


class _Anybody:
    def may_evict(self, job: Job, victim: Occupant) -> bool:
        return True

    def cost(self, victims: Pods) -> Price:
        return 0, len(victims), sum(victim.memory_mib for victim in victims)

    def accepts(self, draft: Draft) -> bool:
        return True


class Room:
    """For one pod that does not fit. A large cluster is searched only on its emptiest nodes."""

    def __init__(self, cluster: Cluster, pod: Pod, fitter: Fitter, budgets: Budgets) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._pod = pod
        self._fitter = fitter
        self._budgets = budgets

    def holders(self) -> tuple[list[Occupant], str]:
        """The fewest pods whose end would let it in, or else those that fill its quota; and a sentence on them."""
        quota, under_quota = self._under_full_quota()
        if under_quota:
            return under_quota[:_MOST_NAMED], f"Quota {quota} is taken by {_named(under_quota)}."
        draft = run_to_end(make_room(self._ledger.draft(), self._job_on(self._large_enough()), _Anybody()))
        holders = list(draft.removed.values()) if draft else []
        return holders, f"The nearest room, on {holders[0].node}, is held by {_named(holders)}." if holders else ""

    def preemption(self) -> str:
        """A sentence, or nothing if no pod of lower priority is in its way."""
        victims = self._victims(spared=())
        if not victims:
            return ""
        if not self._cluster.settings.preemption:
            return f"It outranks {_named(victims)}, but preemption is off (scheduler.preemption)."
        if budget := self._budget_against(victims):
            protected = [uid for uid, pod in self._cluster.pods.items() if self._budgets.first_exceeded([pod])]
            others = self._victims(spared=protected)
            if not others or self._budget_against(others):
                return f"It would preempt {_named(victims)}, but disruption budget {budget} forbids that."
            victims = others
        return f"It would preempt {_named(victims)}, on {victims[0].node}."

    def _victims(self, *, spared: Collection[str]) -> list[Occupant]:
        ledger, priority = self._ledger, self._pod.spec.priority
        if priority <= ledger.lowest_priority:
            return []
        nodes = (name for name in self._large_enough() if any(o.priority < priority for o in ledger.occupants_on(name)))
        bearable_wait_s = self._cluster.settings.timings.bearable_wait_s
        remedy = Preemption(LowerPriority(time.time, bearable_wait_s, queues=ledger.queues))
        draft = run_to_end(remedy.propose(self._job_on(nodes), ledger.draft(), spared=spared))
        return list(draft.removed.values()) if draft else []

    def _budget_against(self, victims: Sequence[Occupant]) -> str:
        staying = [self._cluster.pods[victim.uid] for victim in victims if not victim.is_leaving]
        return self._budgets.first_exceeded(staying)

    def _large_enough(self) -> Iterator[str]:
        """The nodes where it would fit, were they empty."""
        draft = self._ledger.draft()
        for name in islice(self._ledger.finder.emptiest_first(), _NODES_LOOKED_AT):
            everyone = [occupant.uid for occupant in draft.occupants_on(name)]
            if everyone and not isinstance(draft.try_on(self._pod, self._fitter, name, without=everyone), Refusal):
                yield name

    def _job_on(self, nodes: Iterator[str]) -> Job:
        return Job.of_pod(self._pod, Member(self._pod, self._fitter, list(islice(nodes, _NODES_COMPARED))))

    def _under_full_quota(self) -> tuple[str, list[Occupant]]:
        """The largest comes first."""
        ledger, account = self._ledger, self._fitter.account
        for quota in (each for each in ledger.quotas.quotas() if each.covers(account)):
            for resource, limit in quota.limits.items():
                asked = self._fitter.least_usage.get(resource, 0)
                if not asked or asked > limit or ledger.quotas.used(quota, resource) + asked <= limit:
                    continue
                taken = {
                    occupant.uid: counted_by_quotas(occupant.booking).get(resource, 0)
                    for uid in ledger.uids()
                    if (occupant := ledger.occupant(uid))
                    and occupant.booking
                    and quota.covers(occupant.booking.account)
                }
                largest_first = sorted((uid for uid in taken if taken[uid]), key=taken.__getitem__, reverse=True)
                return quota.name, [occupant for uid in largest_first if (occupant := ledger.occupant(uid))]
        return "", []


def _named(occupants: Sequence[Occupant]) -> str:
    names = [f"{each.pod} ({each.memory_mib} MiB)" if each.memory_mib else each.pod for each in occupants[:_MOST_NAMED]]
    more = len(occupants) - len(names)
    return ", ".join(names) + (f" and {more} more" if more else "")
