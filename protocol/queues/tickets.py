"""What a pod says to the queues, and the annotation in which its Binding records what they made of that."""

from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from protocol import keys
from protocol.errors import InputError
from protocol.objects import Metadata, Pod
from protocol.text import decode_json

QUEUE = "slicewise.io/queue"
PREEMPTIBLE = "slicewise.io/preemptible"
BACKFILL = "slicewise.io/backfill"

_QUEUE_KEYS = (QUEUE, "kai.scheduler/queue", "scheduling.volcano.sh/queue-name")
_ALL_KEYS = frozenset({*_QUEUE_KEYS, PREEMPTIBLE, BACKFILL})
_YES, _NO = frozenset({"true", "yes", "1"}), frozenset({"false", "no", "0"})


class Ticket(msgspec.Struct, frozen=True, gc=False):
    queue: str = ""
    """The one that the pod names, if any, until the ticket `is_issued`. Then the one that it is charged to."""
    is_protected: bool = False
    is_backfill: bool = False
    deadline_s: int = 0
    """The longest that it may run. 0 if it does not say."""
    is_issued: bool = False


PLAIN = Ticket()
UNCHARGED = Ticket(is_issued=True)
"""Of room that is held for a pod which still runs elsewhere, and is charged there."""


class Verdict(NamedTuple):
    """Of the queues, on a pod that is being created."""

    refusal: str = ""
    warning: str = ""


class _Record(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    queue: str
    protected: bool = False
    backfill: bool = False


def read_ticket(pod: Pod) -> Ticket:
    """The record of a bound pod wins over its labels, which anybody may change while it runs."""
    metadata, deadline_s = pod.metadata, pod.spec.active_deadline_seconds or 0
    record = metadata.annotations.get(keys.QUEUE_RECORD) if pod.spec.node_name else None
    if record and (recorded := _decoded(record, deadline_s)):
        return recorded
    if _ALL_KEYS.isdisjoint(metadata.labels) and _ALL_KEYS.isdisjoint(metadata.annotations):
        return Ticket(deadline_s=deadline_s) if deadline_s else PLAIN
    is_protected = _said(pod, PREEMPTIBLE).lower() in _NO
    return Ticket(
        queue=next(filter(None, (_said(pod, key) for key in _QUEUE_KEYS)), ""),
        is_protected=is_protected,
        is_backfill=_said(pod, BACKFILL).lower() in _YES and not is_protected,
        deadline_s=deadline_s,
    )


def check_marks(pod: Pod) -> None:
    """Raises InputError, since a mistyped mark would leave a pod unprotected."""
    for key in (PREEMPTIBLE, BACKFILL):
        if (value := _said(pod, key)) and value.lower() not in _YES | _NO:
            raise InputError(f'{key} is neither "true" nor "false"; write one of those, in quotes')
    if _said(pod, PREEMPTIBLE).lower() in _NO and _said(pod, BACKFILL).lower() in _YES:
        raise InputError(f'{BACKFILL}: "true" lets the pod be evicted, and {PREEMPTIBLE}: "false" forbids it; drop one')


def movable_mark(metadata: Metadata) -> bool | None:
    """Of a pod or a namespace. None if it has none."""
    said = metadata.labels.get(keys.MOVABLE, metadata.annotations.get(keys.MOVABLE))
    return None if said is None else said.strip().lower() in _YES


def encode_ticket(ticket: Ticket) -> str:
    return msgspec.json.encode(_Record(1, ticket.queue, ticket.is_protected, ticket.is_backfill)).decode()


def _said(pod: Pod, key: str) -> str:
    return (pod.metadata.labels.get(key) or pod.metadata.annotations.get(key, "")).strip()


@lru_cache(maxsize=4096)
def _decoded(text: str, deadline_s: int) -> Ticket | None:
    try:
        record = decode_json(text, _Record, what="it")
    except InputError:
        return None
    return Ticket(record.queue, record.protected, record.backfill, deadline_s, is_issued=True)
