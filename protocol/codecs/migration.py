"""What `slicewise migrate` has changed on a node, so that it can go on after an interruption, and go back."""

from typing import Literal

import msgspec

from protocol.objects import Node
from protocol.text import decode_json

MIGRATION = "slicewise.io/node-migration"


class Migration(msgspec.Struct, frozen=True, rename="camel"):
    version: Literal[1]
    plugin: Literal["NVIDIA", "HAMi"]
    """Whose served the node before."""
    daemon_set: str
    """That plugin's, as NAMESPACE/NAME."""
    their_label: tuple[str, str]
    """The key and the value that had brought it to the node."""
    labels_before: dict[str, str | None]
    """Of those that bring ours, each one that the node had otherwise or not at all."""
    has_cordoned: bool = False
    """Whether the node's cordon is the command's, and so to be lifted at its end."""


def encode_migration(migration: Migration) -> str:
    return msgspec.json.encode(migration).decode()


def read_migration(node: Node) -> Migration | None:
    """Raises InputError."""
    value = node.metadata.annotations.get(MIGRATION)
    return decode_json(value, Migration, what=f"the node's annotation {MIGRATION}") if value else None
