"""What a pod is charged on its node: as planned, or as its annotations record it."""

import sys
from collections.abc import Mapping

from msgspec import Struct

from protocol.accounting.demand import MAX_CLAIMS, Ask, is_counted, read_ask, read_demand
from protocol.accounting.holders import Holder, holder_loads, read_holders
from protocol.accounting.loads import peak_loads, with_grants
from protocol.accounting.rereading import reread
from protocol.accounting.usage import least_usage, merged, usage_of, usage_of_loads
from protocol.codecs.partitions import Partition, State, plan_partitions
from protocol.devices import Amount
from protocol.errors import InputError
from protocol.family import Families
from protocol.objects import Pod
from protocol.queues.tickets import PLAIN, Ticket, read_ticket
from protocol.quota import Account, account_of
from protocol.requests import Assignment, Counts, Demand

__all__ = [
    "MAX_CLAIMS",
    "Ask",
    "Booking",
    "Holder",
    "holder_loads",
    "is_counted",
    "least_usage",
    "peak_loads",
    "plan_booking",
    "read_ask",
    "read_booking",
    "read_demand",
    "read_holders",
    "usage_of",
    "usage_of_loads",
    "with_grants",
]

_NO_TRAITS = frozenset[str]()


class Booking(Struct, frozen=True, gc=False):
    """What one pod holds on one node."""

    node: str
    pod: str
    loads: Mapping[str, Amount]
    counts: Counts
    account: Account
    usage: Mapping[str, int]
    """What quotas count: MiB and cores over all devices, by resource."""
    problem: str = ""
    """Set when the pod may hold more than `loads` shows."""
    partitions: tuple[Partition, ...] = ()
    priority: int = 0
    is_leaving: bool = False
    ticket: Ticket = PLAIN
    traits: frozenset[str] = _NO_TRAITS
    """Those of its requests."""


def plan_booking(
    pod: Pod,
    node: str,
    demand: Demand,
    assignment: Assignment,
    families: Families,
    account: Account | None = None,
    ticket: Ticket | None = None,
) -> Booking:
    containers = [(claim.role, grants) for claim, grants in zip(demand.claims, assignment, strict=True)]
    return Booking(
        node=node,
        pod=pod.full_name,
        loads=peak_loads(containers),
        counts=demand.counts,
        account=account or account_of(pod),
        usage=usage_of(demand, assignment, families),
        partitions=plan_partitions(assignment, State.STAGED),
        priority=pod.spec.priority,
        ticket=ticket or read_ticket(pod),
        traits=frozenset(trait for claim in demand.claims for trait in claim.request.traits) or _NO_TRAITS,
    )


def read_booking(
    pod: Pod, families: Families, *, release_init_early: bool = False, ask: Ask | None = None
) -> Booking | None:
    """The charge for a bound pod, or None if it asks for nothing that we count. `ask` saves working that out."""
    ask = ask or read_ask(pod, families)
    if not ask.counts:
        return None

    without_init = release_init_early and pod.initialized
    loads: dict[str, Amount] = {}
    usages = []
    partitions: tuple[Partition, ...] = ()
    problem = ""
    traits = _NO_TRAITS
    for names, asking in ask.containers:
        try:
            holders = read_holders(pod, names, asking)
        except InputError as error:
            problem = f"pod {pod.full_name} has a corrupt {names.allocated}: {error}; delete the pod"
            continue
        if not holders and pod.started:
            problem = f"pod {pod.full_name} runs on a card that another plugin gave it; delete the pod or let it end"
        family_loads = counted_loads = holder_loads(holders, without_init=without_init)
        if families[names.family].rereads_requests:
            again = reread(pod, families[names.family], holders)
            family_loads = holder_loads(again.holders, without_init=without_init)
            counted_loads = holder_loads(again.counted, without_init=without_init)
            traits |= again.traits
        loads |= family_loads
        usages.append(usage_of_loads(counted_loads, names))
        for holder in holders:
            partitions += holder.partitions

    return Booking(
        node=sys.intern(pod.spec.node_name),
        pod=pod.full_name,
        loads=loads,
        counts=ask.counts,
        account=account_of(pod, sized=ask.is_sized),
        usage=merged(usages),
        problem=problem,
        partitions=partitions,
        priority=pod.spec.priority,
        is_leaving=pod.metadata.deletion_timestamp is not None,
        ticket=read_ticket(pod),
        traits=traits,
    )
