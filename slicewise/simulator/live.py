"""A live cluster in a trace's terms: its shared NVIDIA cards, and the pods that ask for them by memory and cores."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import structs

from protocol.errors import InputError, quoted
from protocol.objects import Pod
from protocol.requests import Selector
from slicewise.cluster.view import Cluster
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod
from vendors.nvidia.sharing import FAMILY


def nodes_of(cluster: Cluster) -> list[TraceNode]:
    nodes = []
    for name, node in cluster.ledger.nodes.items():
        cards = [each for each in node.inventory.devices if each.kind.family == FAMILY and not each.kind.profiles]
        cards = [each for each in cards if each.healthy and each.id not in node.inventory.cordoned]
        if cards and not node.closed_to(FAMILY):
            capacity, used = cards[0].kind.capacity, (node.used(card.id) for card in cards)
            held = tuple((e.memory_mib, e.compute_milli * WHOLE_CARD // (capacity.compute_milli or 1)) for e in used)
            host = cluster.ledger.free_host(name)
            nodes.append(TraceNode(name, host, len(cards), cards[0].kind.model, capacity.memory_mib, held))
    return nodes


def sized(added: TraceNode, present: Sequence[TraceNode]) -> TraceNode:
    """With the size of the cluster's cards of its model. Raises InputError."""
    if added.card_mib or not added.cards:
        return added
    sizes = {each.card_mib for each in present if added.model.upper() in each.model.upper()}
    if len(sizes) != 1:
        problem = f"the cluster does not show how large the {quoted(added.model)} of node {quoted(added.name)} is"
        raise InputError(f"{problem}; add the column gpu_memory_mib")
    return added._replace(card_mib=sizes.pop())


def pods_of(cluster: Cluster, nodes: Sequence[TraceNode], *, waiting: bool) -> list[TracePod]:
    """Their demand is measured on the largest card."""
    largest = max(nodes, key=lambda node: node.card_mib, default=None)
    chosen = (pod for pod in cluster.pods.values() if waiting != bool(pod.spec.node_name))
    return [each for pod in chosen for each in _traced(cluster, pod, largest)] if largest else []


def _traced(cluster: Cluster, pod: Pod, largest: TraceNode) -> Iterator[TracePod]:
    with suppress(InputError):
        request, host = cluster.settings.fitter_for(pod).shape
        if request and request.family == FAMILY and not request.profiles and not request.parts:
            request = structs.replace(request, selector=Selector(*request.selector[:2]))
            mib = request.memory_mib or largest.card_mib * request.memory_percent // 100
            milli = max(largest.milli(mib, request.compute_milli), 1)
            yield TracePod(pod.full_name, host, request.count, milli, request=request)
