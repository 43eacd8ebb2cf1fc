"""The doctor's check of what Kueue counts. It reads a Job's template, which our webhook never sees."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress

from msgspec import field

from kube.api import Api
from placement.state.shares import share_totals
from protocol.errors import InputError
from protocol.family import Names
from protocol.objects import Container, Object, Pod, Record, Role
from protocol.quantity import Quantity, whole_quantity
from protocol.resources import asks_for_devices
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding, some_nodes
from slicewise.diagnosis.objects import Condition, full_name, list_of

_WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2/workloads"
_CLUSTER_QUEUES = "/apis/kueue.x-k8s.io/v1beta2/clusterqueues"
_ADMITTED_BY_KUEUE = "kueue.x-k8s.io/workload", "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/podset"
_BYTES_FROM = 10**6
_RECIPE = "see docs/tasks/kueue.md"


class _PodSet(Record):
    name: str = ""
    count: int = 1
    template: Pod = field(default_factory=Pod)


class _Spec(Record):
    pod_sets: list[_PodSet] = field(default_factory=list)


class _Assignment(Record):
    name: str = ""
    count: int | None = None
    resource_usage: dict[str, Quantity] = field(default_factory=dict)
    topology_assignment: Record | None = None


class _Admission(Record):
    cluster_queue: str = ""
    pod_set_assignments: list[_Assignment] = field(default_factory=list)


class _Status(Record):
    admission: _Admission | None = None
    conditions: list[Condition] = field(default_factory=list)


class _Workload(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _ResourceGroup(Record):
    covered_resources: list[str] = field(default_factory=list)


class _QueueSpec(Record):
    resource_groups: list[_ResourceGroup] = field(default_factory=list)


class _ClusterQueue(Object):
    spec: _QueueSpec = field(default_factory=_QueueSpec)


async def check_kueue(api: Api, cluster: Cluster) -> AsyncIterator[Finding]:
    """Each cure is given once, with the first workload that needs it."""
    findings = [*_of_nodes(cluster), *_of_pods_that_wait(cluster)]
    covered = {
        queue.metadata.name: [name for group in queue.spec.resource_groups for name in group.covered_resources]
        for queue in await list_of(api, _CLUSTER_QUEUES, _ClusterQueue)
    }
    for workload in await list_of(api, _WORKLOADS, _Workload) if covered else ():
        if not any((each.type, each.status) == ("Finished", "True") for each in workload.status.conditions):
            for family in cluster.settings.families.values():
                findings += _of_workload(workload, family.names, covered)
    cures = set()
    for finding in (*findings, *_of_queues(cluster)):
        if finding.cure not in cures:
            cures.add(finding.cure)
            yield finding


def _of_workload(workload: _Workload, names: Names, covered: Mapping[str, list[str]]) -> Iterator[Finding]:
    admission, who = workload.status.admission, f"Kueue's workload {full_name(workload)}"
    assignments = {each.name: each for each in admission.pod_set_assignments} if admission else {}
    for pod_set in workload.spec.pod_sets if names.memory_resource else ():
        with suppress(InputError):  # Our webhook will say so, when its pods are made.
            asking = [(each, role) for each, role in pod_set.template.containers() if asks_for_devices(each, names)]
            if asking and admission and (assignment := assignments.get(pod_set.name)):
                counts_memory = any(_is_memory(name, names) for name in covered.get(admission.cluster_queue, ()))
                yield from _of_admitted(who, asking, assignment, names, counts_memory=counts_memory)
            elif asking:
                yield from _of_waiting(who, workload, [container for container, _ in asking], names)


def _of_waiting(who: str, workload: _Workload, asking: list[Container], names: Names) -> Iterator[Finding]:
    memory, why = names.memory_resource, " ".join(condition.message for condition in workload.status.conditions)
    cure = f"write {memory} as a plain number of MiB"
    if any((_amount(container, memory) or 0) >= _BYTES_FROM for container in asking):
        yield Finding(f"{who} gives {memory} in bytes, which Kueue takes for MiB", cure)
    for resource in sorted(names.share_resources - {memory, names.cores_resource}):
        if f"resource {resource} unavailable" in why:
            yield Finding(f"{who} asks for {resource}, which Kueue cannot count", f"leave it out, and {cure}")
    for resource in (memory, names.cores_resource):
        if f"resource {resource} unavailable" in why:
            yield Finding(
                f"{who} waits, since no ClusterQueue covers {resource}", f"add the transformations; {_RECIPE}"
            )
        elif f'resource "{resource}"' in why:
            cure = "unless the nodes are just full, set scheduler.advertiseShares=true"
            yield Finding(f"{who} finds too little {resource} in its nodes' allocatable", cure)


def _of_admitted(
    who: str, asking: list[tuple[Container, Role]], assignment: _Assignment, names: Names, *, counts_memory: bool
) -> Iterator[Finding]:
    memory = names.memory_resource
    running = [container for container, role in asking if role is not Role.INIT]
    if any(_amount(container, memory) is None for container in running):
        if counts_memory:
            cure = f"give whole cards a ClusterQueue of their own, or write the card's size in {memory}"
            yield Finding(f"{who} names no {memory}, so Kueue counts 0 MiB for it", cure)
        if assignment.topology_assignment:
            cure = f"write the card's size in {memory}, or leave the topology to our gangs"
            yield Finding(f"{who} names no {memory}, so Kueue's topology mode takes each slot for a card", cure)
        return
    each_pod = sum((_amount(each, names.count_resource) or 1) * (_amount(each, memory) or 0) for each in running)
    booked = each_pod * (assignment.count or 1)
    usage = {name: whole_quantity(value) or 0 for name, value in assignment.resource_usage.items()}
    counted = max((amount for name, amount in usage.items() if _is_memory(name, names)), default=None)
    if counted is None or counted == booked or len(running) < len(asking):
        return
    cure = "give cards to only one container of a pod" if counted > booked else f"add the transformations; {_RECIPE}"
    yield Finding(f"{who} counts as {counted} MiB with Kueue, and books {booked}", cure)


def _of_nodes(cluster: Cluster) -> Iterator[Finding]:
    """The kubelet fails a pod that asks for more than its node shows."""
    stale = []
    for name, node in cluster.nodes.items():
        state = cluster.ledger.nodes.get(name)
        totals = share_totals(state.inventory, cluster.settings.families) if state else {}
        shown = {key: whole_quantity(value) or 0 for key, value in node.status.allocatable.items() if key in totals}
        if any(amount < totals[resource] for resource, amount in shown.items()):
            stale.append(name)
    if stale:
        cure = f"set scheduler.advertiseShares=true, or remove those resources from the node; {_RECIPE}"
        yield Finding(f"the allocatable of {some_nodes(stale)}, shows less memory or cores than the cards have", cure)


def _of_queues(cluster: Cluster) -> Iterator[Finding]:
    queues = cluster.ledger.queues
    for pod in cluster.pods.values() if queues.config and queues.config.reclaims else ():
        charge = queues.charges.get(pod.metadata.uid)
        if charge and _is_kueues(pod) and not charge.team.queue.is_kueues:
            problem = f"Kueue has admitted pod {pod.full_name}, and our queue {charge.team.name} may reclaim it too"
            yield Finding(problem, f"give queue {charge.team.name} `managedBy: kueue`")


def _of_pods_that_wait(cluster: Cluster) -> Iterator[Finding]:
    for pod in cluster.waiting_pods():
        if _is_kueues(pod) and pod.was_found_unschedulable:
            problem = f"Kueue has admitted pod {pod.full_name}, and it waits: Kueue adds up memory over all cards"
            yield Finding(problem, "lower the ClusterQueue's quota, or turn on Kueue's waitForPodsReady")


def _is_kueues(pod: Pod) -> bool:
    return any(key in pod.metadata.labels or key in pod.metadata.annotations for key in _ADMITTED_BY_KUEUE)


def _is_memory(resource: str, names: Names) -> bool:
    """Under its own name, or one that a transformation has made of it."""
    return resource.endswith(names.memory_resource.partition("/")[2])


def _amount(container: Container, resource: str) -> int | None:
    value = container.quantity(resource)
    return None if value is None else whole_quantity(value)
