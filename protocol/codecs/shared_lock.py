"""The pods that one node lock covers. HAMi's format names only one, so the others stand in an annotation beside it."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec

from protocol import keys
from protocol.codecs.lock import Owner, owner_of
from protocol.errors import InputError
from protocol.text import decode_json

SHARED_LOCK = "slicewise.io/node-shared-lock"
MOST_SHARERS = 32

IDENTIFIED_BY = "slicewise.io/identified-by"
BY_KUBELET = "kubelet"
"""On a pod that was served: its plugin knew it from the kubelet, and did not need the lock's name."""


class _SharedLock(msgspec.Struct):
    version: Literal[1]
    lock: str
    pods: Annotated[list[Owner], msgspec.Meta(max_length=MOST_SHARERS)]


def encode_sharers(lock_value: str, pods: Iterable[Owner]) -> str:
    return msgspec.json.encode(_SharedLock(1, lock_value, list(pods))).decode()


def sharers_of(node_annotations: Mapping[str, str]) -> list[Owner]:
    """None unless the node has a lock, and that very lock is shared: others replace it and leave our annotation."""
    value = node_annotations.get(SHARED_LOCK)
    if not value:
        return []
    try:
        shared = decode_json(value, _SharedLock, what="it")
    except InputError:
        return []
    return shared.pods if shared.lock == node_annotations.get(keys.NODE_LOCK) else []


def lock_holders(node_annotations: Mapping[str, str]) -> list[Owner]:
    """The lock's owner, or all that share it."""
    owner = owner_of(node_annotations.get(keys.NODE_LOCK, ""))
    return sharers_of(node_annotations) or ([owner] if owner else [])
