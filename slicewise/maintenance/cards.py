"""Finding the node and the card that somebody has named."""

from collections.abc import Collection
from difflib import get_close_matches

from kube.api import Api
from kube.watch import Mirror, Watcher
from protocol.codecs.cordon import cards_named
from protocol.devices import Device
from protocol.errors import InputError, quoted
from protocol.objects import Node, Object
from slicewise.cluster.names import nearest_names
from slicewise.cluster.view import Cluster


async def load_node(cluster: Cluster, api: Api, name: str) -> Node:
    """Reads it and its pods into the cluster. Raises InputError and ApiError."""
    await cluster.load(api, name)
    if name not in cluster.nodes:
        nodes = Mirror[Object]()
        await Watcher(api, "/api/v1/nodes", Object, nodes).list_once()
        check_node_exists(name, {node.metadata.name for node in nodes.items.values()} - {name})
    return cluster.nodes[name]


def check_node_exists(name: str, known: Collection[str]) -> None:
    """Raises InputError."""
    if name not in known:
        raise InputError(
            f"there is no node {name}; {nearest_names(name, known, otherwise='`slicewise top` lists them')}"
        )


def devices_of(cluster: Cluster, node_name: str) -> tuple[Device, ...]:
    """Those that a plugin has registered."""
    state = cluster.ledger.nodes.get(node_name)
    return tuple(device for device in state.inventory.devices if not device.kind.is_foreign) if state else ()


def find_card(cluster: Cluster, node_name: str, name: str) -> Device:
    """Raises InputError."""
    devices = devices_of(cluster, node_name)
    if not devices and node_name in cluster.foreign.unregistered:
        cure = f"use `kubectl cordon {node_name}`, or move the node first: slicewise migrate node {node_name}"
        raise InputError(f"another plugin serves node {node_name}, and knows of no cordon on a card; {cure}")
    if not devices:
        raise InputError(f"node {node_name} has registered no cards; run `slicewise doctor`")
    match cards_named(name, devices):
        case [card]:
            return card
        case []:
            nearest = get_close_matches(name, [device.id for device in devices])
            offered = [device for device in devices if device.id in nearest] or devices
            raise InputError(f"node {node_name} has no card {quoted(name)}; it has {', '.join(map(told, offered))}")
        case several:
            raise InputError(f"{quoted(name)} could be {' or '.join(map(told, several))}; give the whole id")


def told(card: Device) -> str:
    return f"card {card.index} ({card.id})" if card.kind.capacity.memory_mib else card.id
