"""The pods that run on each node, as far as they matter to whoever might evict them."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from protocol import keys
from protocol.booking import Booking
from protocol.codecs.activity import Activity, read_activity
from protocol.codecs.nomination import Victim
from protocol.objects import Pod

_DEFAULT_GRACE_S = 30
_DIGITS_OF_SECONDS = 10


class Occupant(Struct, frozen=True, gc=False):
    """A bound pod, with or without devices."""

    uid: str
    pod: str
    node: str
    priority: int = 0
    booking: Booking | None = None
    grace_s: int = 0
    """How long it may take to stop."""
    is_leaving: bool = False
    gone_by_s: float | None = None
    """When a pod that is leaving must have stopped, in seconds since 1970."""
    surcharge: float = 0.0
    """Added to its priority while victims are compared."""
    started_s: float = 0.0
    """In seconds since 1970. 0 if it is not known."""
    activity: Activity | None = None

    @property
    def memory_mib(self) -> int:
        """Of its devices."""
        return sum(load.memory_mib for load in self.booking.loads.values()) if self.booking else 0

    def wait_s(self, now_s: float) -> float:
        """How long its room may take to come free. One that is overdue is expected to hang on as long again."""
        return self.grace_s if self.gone_by_s is None else abs(self.gone_by_s - now_s)

    def as_victim(self) -> Victim:
        namespace, _, name = self.pod.partition("/")
        return Victim(namespace, name, self.uid)


def occupant_of(pod: Pod, booking: Booking | None) -> Occupant | None:
    """None for a static pod without devices: evicting that would remove only its mirror in the API server."""
    if booking is None and keys.MIRROR in pod.metadata.annotations:
        return None
    grace_s, deleted = pod.spec.termination_grace_period_seconds, pod.metadata.deletion_timestamp
    return Occupant(
        uid=pod.metadata.uid,
        pod=booking.pod if booking else pod.full_name,
        node=booking.node if booking else pod.spec.node_name,
        priority=pod.spec.priority,
        booking=booking,
        grace_s=_DEFAULT_GRACE_S if grace_s is None else grace_s,
        is_leaving=deleted is not None,
        gone_by_s=seconds_since_1970(deleted),
        started_s=started_s(pod),
        activity=read_activity(pod),
    )


def started_s(pod: Pod) -> float:
    """Until the kubelet has said when, it is the time of its Binding."""
    if told_s := seconds_since_1970(pod.status.start_time):
        return told_s
    bound_s = pod.metadata.annotations.get(keys.BIND_TIME, "")
    if bound_s.isascii() and bound_s.isdigit() and len(bound_s) <= _DIGITS_OF_SECONDS:
        return float(bound_s)
    return seconds_since_1970(pod.metadata.creation_timestamp) or 0.0


def seconds_since_1970(timestamp: str | None) -> float | None:
    """None also for what is no time, which only a caller other than Kubernetes can send."""
    try:
        return datetime.fromisoformat(timestamp or "").timestamp()
    except ValueError:
        return None


class OccupantBook:
    def __init__(self) -> None:
        self._by_uid: dict[str, Occupant] = {}
        self._by_node: dict[str, dict[str, Occupant]] = {}

    def uids(self) -> Collection[str]:
        return self._by_uid.keys()

    def get(self, uid: str) -> Occupant | None:
        return self._by_uid.get(uid)

    def on(self, node: str) -> Collection[Occupant]:
        return self._by_node.get(node, {}).values()

    def put(self, occupant: Occupant) -> None:
        self.drop(occupant.uid)
        self._by_uid[occupant.uid] = occupant
        self._by_node.setdefault(occupant.node, {})[occupant.uid] = occupant

    def drop(self, uid: str) -> None:
        occupant = self._by_uid.pop(uid, None)
        if occupant is None:
            return
        del self._by_node[occupant.node][uid]
        if not self._by_node[occupant.node]:
            del self._by_node[occupant.node]
