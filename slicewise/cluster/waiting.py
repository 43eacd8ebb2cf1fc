"""Why a pod waits, by the scheduler's own fit, and the smallest change that would make it fit."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec import structs

from placement.fit.bars import Bars
from placement.fit.fitter import Fitter
from placement.search.constraints import Obstacle, PodConstraints, obstacles
from placement.search.explain import refusal_messages
from protocol import keys
from protocol.objects import Pod
from protocol.policy import Affinity
from protocol.requests import Host, Selector
from protocol.resources import host_of
from slicewise.cluster.smaller_requests import edited, first_fit, smaller_requests
from slicewise.cluster.view import Cluster
from slicewise.terminal import counted

_NAMED_HOLDS = 3
_SMALL_LOSS = 0.5

_Obstacles = dict[str, list[Obstacle]]
"""By the name of each node. One that is open to the pod has none."""


class Explanation(NamedTuple):
    fits_on: str
    causes: list[str]
    change: str


def explain_waiting(cluster: Cluster, pod: Pod, more: PodConstraints, bars: Bars | None = None) -> Explanation:
    """Raises InputError."""
    with cluster.ledger.hold_aside(pod.metadata.uid):
        first, *others = (fitter.behind(bars) for fitter in cluster.settings.every_fitter_for(pod))
        explanation = _explain(cluster, pod, more, first)
        of_others = () if explanation.fits_on else (_explain(cluster, pod, more, fitter) for fitter in others)
        return next((each for each in of_others if each.fits_on), explanation)


def _explain(cluster: Cluster, pod: Pod, constraints: PodConstraints, fitter: Fitter) -> Explanation:
    by_node = _obstacles_by_node(cluster, pod, constraints, fitter.demand.host)
    open_nodes = [name for name, found in by_node.items() if not found]
    if fits_on := next(_fitting(cluster, fitter, open_nodes), ""):
        return Explanation(fits_on, causes=[], change="")

    nodes_by_cause = Counter(refusal_messages(cluster.ledger, fitter, open_nodes).values())
    nodes_by_cause.update(_count_first_obstacles(by_node))
    causes = [f"{counted(count, 'node')}: {cause}" for cause, count in nodes_by_cause.most_common()]
    causes += _held_for_others(cluster, pod, by_node)
    return Explanation("", causes, _smallest_change(cluster, fitter, by_node, open_nodes))


def _obstacles_by_node(cluster: Cluster, pod: Pod, constraints: PodConstraints, needed: Host) -> _Obstacles:
    pods_on = Counter(other.spec.node_name for other in cluster.pods.values())
    by_node = {}
    for name, node in cluster.nodes.items():
        allocatable = host_of(node.status.allocatable)
        used = cluster.ledger.used_host(name)
        free = Host(allocatable.cpu_milli - used.cpu_milli, allocatable.memory_mib - used.memory_mib)
        by_node[name] = list(obstacles(pod, constraints, node, host=needed, free=free, pods=pods_on[name]))
    return by_node


def _fitting(cluster: Cluster, fitter: Fitter, node_names: Collection[str]) -> Iterator[str]:
    if fitter.demand.empty:
        return iter(node_names)
    return (name for name, _ in cluster.ledger.fits(fitter, set(node_names)))


def _count_first_obstacles(by_node: _Obstacles) -> dict[str, int]:
    """Each cause is told with the figures of the node that comes nearest."""
    first = {name: found[0] for name, found in by_node.items() if found}
    names_by_cause: dict[str, list[str]] = {}
    for name, obstacle in first.items():
        names_by_cause.setdefault(obstacle.cause, []).append(name)
    counts = {}
    for cause, names in names_by_cause.items():
        nearest = max(names, key=lambda name: (first[name].nearness, name))
        figures = first[nearest].figures
        told = f"{cause}: {figures}" if figures else cause
        counts[f"{told} ({nearest})"] = len(names)
    return counts


def _held_for_others(cluster: Cluster, pod: Pod, names: Collection[str]) -> list[str]:
    """Else the numbers above would not add up with the pods that run."""
    holds = [hold for uid, hold in cluster.ledger.all_holds().items() if uid != pod.metadata.uid and hold.node in names]
    return [f"room on {hold.node} is held for {hold.booking.pod}" for hold in holds[:_NAMED_HOLDS]]


def _smallest_change(cluster: Cluster, fitter: Fitter, by_node: _Obstacles, open_nodes: list[str]) -> str:
    """What takes least of the request away: a part of one figure, then a constraint, then several things."""
    smaller = smaller_requests(cluster, fitter, open_nodes)
    if smaller and smaller[0].loss < _SMALL_LOSS:
        return smaller[0].text
    if cure := _cure_of_one_obstacle(cluster, fitter, by_node):
        return cure
    for words, relaxed in _relaxed(fitter):
        if name := first_fit(cluster, relaxed, open_nodes):
            return f"{words} fits now on {name}"
    return smaller[0].text if smaller else ""


def _cure_of_one_obstacle(cluster: Cluster, fitter: Fitter, by_node: _Obstacles) -> str:
    only = {name: found[0] for name, found in by_node.items() if len(found) == 1 and found[0].cure}
    nearest = max(_fitting(cluster, fitter, only), key=lambda name: only[name].nearness, default="")
    return f"{only[nearest].cure} fits now on {nearest}" if nearest else ""


def _relaxed(fitter: Fitter) -> Iterator[tuple[str, Fitter]]:
    if fitter.policy.affinity is Affinity.REQUIRED:
        policy = fitter.policy._replace(affinity=Affinity.PREFERRED)
        yield f"{keys.DEVICE_AFFINITY}: preferred", Fitter(fitter.demand, policy, fitter.families, fitter.account)
    yield "leaving out numa-bind", edited(fitter, lambda request: structs.replace(request, same_numa=False))
    if any(claim.request.rule for claim in fitter.demand.claims):
        unruled = edited(fitter, lambda request: structs.replace(request, rule=None))
        yield "leaving out the selectors and constraints of its claims", unruled
        return
    any_device = edited(fitter, lambda request: structs.replace(request, selector=Selector()))
    yield "allowing any model, id and mode", any_device
