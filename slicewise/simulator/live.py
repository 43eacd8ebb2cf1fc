"""A live cluster in a trace's terms: its shared NVIDIA cards, and the pods that ask for them by memory and cores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from placement.state.node import NodeState
from protocol.devices import Device
from protocol.errors import InputError, quoted
from protocol.objects import Pod
from protocol.requests import Selector
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod
from vendors.nvidia.sharing import FAMILY

if TYPE_CHECKING:  # It loads the Kubernetes client, which a run from files does not need.
    from slicewise.cluster.view import Cluster


def nodes_of(cluster: "Cluster") -> list[TraceNode]:
    """Without the room that is held for waiting pods, since a run places those anew."""
    with cluster.holds_aside():
        return _nodes_of(cluster)


def _nodes_of(cluster: "Cluster") -> list[TraceNode]:
    nodes = []
    for name, node in cluster.ledger.nodes.items():
        cards = [device for device in node.inventory.devices if _is_shared_and_open(device, node)]
        if not cards or node.closed_to(FAMILY):
            continue
        kind = cards[0].kind
        whole_compute = kind.capacity.compute_milli or 1
        uses = (node.used(card.id) for card in cards)
        held = tuple((used.memory_mib, used.compute_milli * WHOLE_CARD // whole_compute) for used in uses)
        host = cluster.ledger.free_host(name)
        nodes.append(TraceNode(name, host, len(cards), kind.model, kind.capacity.memory_mib, held))
    return nodes


def _is_shared_and_open(device: Device, node: NodeState) -> bool:
    is_shared = device.kind.family == FAMILY and not device.kind.profiles and not device.kind.is_foreign
    return is_shared and device.healthy and device.id not in node.inventory.cordoned


def sized(added: TraceNode, present: Sequence[TraceNode]) -> TraceNode:
    """With the size of the cluster's cards of its model. Raises InputError."""
    if added.card_mib or not added.cards:
        return added
    sizes = {node.card_mib for node in present if added.model.upper() in node.model.upper()}
    if len(sizes) != 1:
        problem = f"the cluster does not show how large the {quoted(added.model)} of node {quoted(added.name)} is"
        raise InputError(f"{problem}; add the column gpu_memory_mib")
    return added._replace(card_mib=sizes.pop())


def pods_of(cluster: "Cluster", nodes: Sequence[TraceNode], *, waiting: bool) -> list[TracePod]:
    """Those that wait, or else those that are bound. Their demand is measured on the largest card."""
    if not nodes:
        return []
    largest = max(nodes, key=lambda node: node.card_mib)
    traced = []
    for pod in cluster.pods.values():
        is_waiting = not pod.spec.node_name
        if is_waiting == waiting and (trace_pod := _traced(cluster, pod, largest)):
            traced.append(trace_pod)
    return traced


def _traced(cluster: "Cluster", pod: Pod, largest: TraceNode) -> TracePod | None:
    try:
        request, host = cluster.settings.fitter_for(pod).shape
    except InputError:
        return None
    if not request or request.family != FAMILY or request.profiles or request.parts:
        return None
    # The simulated cards have other ids.
    by_model_only = Selector(models=request.selector.models, not_models=request.selector.not_models)
    request = structs.replace(request, selector=by_model_only)
    memory_mib = request.memory_mib or largest.card_mib * request.memory_percent // 100
    milli = max(largest.milli(memory_mib, request.compute_milli), 1)
    return TracePod(pod.full_name, host, request.count, milli, request=request)
