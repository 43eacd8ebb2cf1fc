"""Changing a node's cordons. Others may write the node meanwhile, and none of their cordons is lost."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from kube._conflicts import despite_conflicts
from kube.api import Api, node_path
from protocol import keys
from protocol.codecs.cordon import CORDON_NOTES, Note, cards_named, cordoned_ids, decode_notes, encode_notes
from protocol.devices import Device
from protocol.objects import Node
from protocol.text import comma_list

_TRIES = 10

_Edit = Callable[[list[str], dict[str, Note]], None]


async def cordon(api: Api, node_name: str, devices: Sequence[Device], card_id: str, reason: str | None) -> Node:
    """A card that is cordoned already keeps its date, and its reason unless one is given. Raises ApiError."""

    def edit(entries: list[str], notes: dict[str, Note]) -> None:
        earlier = notes.get(card_id) if card_id in entries else None
        since = earlier.since if earlier else f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        notes[card_id] = Note(since, earlier.reason if earlier and reason is None else reason or "")
        entries.append(card_id)

    return await _change(api, node_name, devices, edit)


async def uncordon(api: Api, node_name: str, devices: Sequence[Device], card_id: str) -> Node:
    """Raises ApiError."""

    def edit(entries: list[str], notes: dict[str, Note]) -> None:
        entries[:] = [entry for entry in entries if entry != card_id]

    return await _change(api, node_name, devices, edit)


def is_cordoned(node: Node, devices: Sequence[Device], card_id: str) -> bool:
    return card_id in cordoned_ids(node.metadata.annotations.get(keys.DEVICE_CORDON, ""), devices)


def stray_entries(node: Node, devices: Sequence[Device]) -> list[str]:
    """Those that name none of its cards: a slip of the pen, or a card that has left."""
    entries = comma_list(node.metadata.annotations.get(keys.DEVICE_CORDON, ""))
    return [entry for entry in entries if not cards_named(entry, devices)]


async def _change(api: Api, node_name: str, devices: Sequence[Device], edit: _Edit) -> Node:
    """Every entry is written as a whole id, which is all that HAMi and our first release read."""

    async def try_once() -> Node:
        node = await api.get(node_path(node_name), Node)
        annotations = node.metadata.annotations
        entries = [*cordoned_ids(annotations.get(keys.DEVICE_CORDON, ""), devices), *stray_entries(node, devices)]
        notes = decode_notes(annotations.get(CORDON_NOTES))
        edit(entries, notes)
        changes = {
            keys.DEVICE_CORDON: ",".join(sorted(set(entries))) or None,
            CORDON_NOTES: encode_notes({card_id: note for card_id, note in notes.items() if card_id in entries}),
        }
        return await api.annotate_node(node_name, changes, if_version=node.metadata.resource_version)

    return await despite_conflicts(try_once, tries=_TRIES)
