"""The plan that empties nodes, from read access alone. docs/reference/tools.md gives its format."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from kube.api import Api, ApiError
from kube.eviction import Budgets
from kube.moves import read_movable_namespaces
from placement.moves.emptying import Emptied, Mover, cards_of, plan_emptying
from placement.moves.movable import comes_back_to, goes_with_its_node, why_it_stays
from placement.state.occupants import started_s
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.queues.cards import is_card
from slicewise.cluster.holdings import Json
from slicewise.cluster.view import VIEWER_CURE, Cluster
from slicewise.config.prices import Prices

_KEPT_BY_THE_AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


class Terms(NamedTuple):
    now_s: float
    min_runtime_s: float
    namespaces: Collection[str] = ()
    """Those that have opted in."""
    budgets: Budgets = Budgets([])


class Emptying(NamedTuple):
    plan: list[Emptied]
    already_empty: list[str]
    pinned: Counter[str]
    """How many nodes each cause keeps in use."""


async def read_terms(api: Api, terms: Terms, notes: list[str]) -> Terms:
    """Raises ApiError, but not for a lack of rights."""
    try:
        terms = terms._replace(budgets=await Budgets.read(api))
        marked = await read_movable_namespaces(api)
        return terms._replace(namespaces=marked)
    except ApiError as error:
        if error.status != 403:
            raise
        notes.append(f"Only pods that have opted in themselves count: {error}; {VIEWER_CURE}.")
        return terms


def plan_for(cluster: Cluster, terms: Terms, *, max_moves: int | None) -> Emptying:
    ledger = cluster.ledger
    pods_by_node: dict[str, list[Pod]] = {name: [] for name, node in ledger.nodes.items() if cards_of(node)}
    for pod in cluster.pods.values():
        has_devices = ledger.booking(pod.metadata.uid) is not None
        if pod.spec.node_name in pods_by_node and (has_devices or not goes_with_its_node(pod)):
            pods_by_node[pod.spec.node_name].append(pod)

    movers: dict[str, list[Mover]] = {}
    pinned: Counter[str] = Counter()
    for name, pods in pods_by_node.items():
        causes = (_why_it_stays(cluster, pod, terms) for pod in pods)
        if cause := pods and (_why_it_is_kept(cluster, name) or next(filter(None, causes), "")):
            pinned[cause] += 1
        elif pods:
            movers[name] = [Mover(pod, cluster.settings.fitter_for(pod)) for pod in pods]
    empty = sorted(name for name, pods in pods_by_node.items() if not pods)
    reserved = (name for each in cluster.queue_source.state.reservations for name in each.nodes)
    plan = plan_emptying(ledger, movers, closed={*empty, *reserved}, max_moves=max_moves)
    return Emptying(plan, empty, pinned)


def _why_it_is_kept(cluster: Cluster, name: str) -> str:
    if cluster.nodes[name].metadata.annotations.get(_KEPT_BY_THE_AUTOSCALER) == "true":
        return f"the node has {_KEPT_BY_THE_AUTOSCALER}"
    if any(key not in cluster.pods for key in cluster.ledger.nodes[name].bookings):
        return "room is held there for a pod that waits"
    return ""


def _why_it_stays(cluster: Cluster, pod: Pod, terms: Terms) -> str:
    why = why_it_stays(pod, terms.namespaces, is_in_a_gang=cluster.ledger.gangs.of(pod.metadata.uid) is not None)
    why = why or _why_not_now(cluster, pod, terms)
    return f"a pod stays, since {why}" if why else ""


def _why_not_now(cluster: Cluster, pod: Pod, terms: Terms) -> str:
    try:
        has_devices = bool(cluster.settings.fitter_for(pod).demand.claims)
    except InputError:
        return "its request is not valid any more"
    if has_devices and not comes_back_to(pod, cluster.settings.scheduler_name):
        return "another scheduler would place its replacement"
    if max(terms.now_s - started_s(pod), 0) < terms.min_runtime_s:
        return "it is younger than --min-runtime"
    return "its disruption budget lets no pod go" if terms.budgets.first_exceeded([pod]) else ""


def describe_plan(cluster: Cluster, emptying: Emptying, prices: Prices) -> Json:
    plan, nodes = emptying.plan, cluster.ledger.nodes
    moves = [
        {"pod": move.pod.full_name, "from": emptied.node, "to": move.to, "devices": move.devices}
        for emptied in plan
        for move in emptied.moves
    ]
    devices = (device for emptied in plan for device in nodes[emptied.node].inventory.devices)
    won = Counter(device.kind.model for device in devices if is_card(device.kind))
    report: Json = {"moves": moves, "emptied": [emptied.node for emptied in plan], "cards": won.total(), "models": won}
    if prices.by_pattern:
        report["savedPerHour"] = round(sum(count * (prices.of(model) or 0) for model, count in won.items()), 6)
        report["unpriced"] = sorted(model for model in won if prices.of(model) is None)
    return {**report, "alreadyEmpty": emptying.already_empty, "pinned": dict(emptying.pinned.most_common())}
