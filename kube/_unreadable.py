"""What can still be told of an object that does not decode."""

from dataclasses import dataclass
from typing import Any

import msgspec

from protocol.objects import Record


@dataclass(frozen=True)
class Unreadable:
    uid: str
    full_name: str
    resource_version: str
    node_name: str
    """Its `spec.nodeName`, if it has one."""
    problem: str


class _Identity(Record):
    """The API server checks these fields of every kind of object."""

    uid: str = ""
    namespace: str = ""
    name: str = ""
    resource_version: str = ""


class _Outline(Record):
    metadata: _Identity
    spec: Any = None


def read_unreadable(raw: msgspec.Raw, error: msgspec.ValidationError) -> Unreadable:
    """Raises msgspec.DecodeError for what is no object at all."""
    outline = msgspec.json.decode(raw, type=_Outline)
    identity = outline.metadata
    node_name = outline.spec.get("nodeName") if isinstance(outline.spec, dict) else None
    return Unreadable(
        uid=identity.uid,
        full_name=f"{identity.namespace}/{identity.name}" if identity.namespace else identity.name,
        resource_version=identity.resource_version,
        node_name=str(node_name or ""),
        problem=str(error),
    )
