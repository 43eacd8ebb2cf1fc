"""A call of the kubelet's, how far each pod has been served, and whether the two go together."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.room import Loads, why_no_room
from deviceplugin.node.timings import WATCH_LAG_S
from protocol import keys
from protocol.accounting.holders import Holder, holder_loads, read_holders
from protocol.codecs.assignment import decode_segments
from protocol.devices import Device
from protocol.errors import InputError
from protocol.family import Names
from protocol.objects import Pod
from protocol.resources import asks_for_devices, device_count
from vendors.common.driver import Driver

UNASSIGNED = "no card of this node was assigned to it; it must pass the webhook and our scheduler"


class AllocationError(Exception):
    """The kubelet fails the pod with this message."""

    def __init__(self, message: str, *, pod: Pod | None = None, patience_s: float = 0.0) -> None:
        super().__init__(message)
        self.pod = pod
        self.patience_s = patience_s


class Call(NamedTuple):
    """What the kubelet asks: ids of one resource, for each of some containers."""

    driver: Driver
    resource: str
    tokens: Sequence[Sequence[str]]
    devices: Mapping[str, Device]


class Progress(NamedTuple):
    """How far one pod has been served by one family."""

    pod: Pod
    holders: list[Holder]
    served: int
    problem: str = ""
    owed: Collection[str] = ()
    """The resources for which the kubelet has yet to ask about the last container served."""
    is_repeat: bool = False

    @property
    def unserved(self) -> list[Holder]:
        return self.holders[self.served :]

    @property
    def is_open(self) -> bool:
        return bool(self.unserved or self.problem or self.owed)


def progress_of(pod: Pod, names: Names, checkpoint: Checkpoint, node_name: str) -> Progress:
    uid = pod.metadata.uid
    recorded = checkpoint.served(uid, names.family)
    owed = checkpoint.answers(uid, names.family)[-1].owed if recorded else ()
    so_far = Progress(pod, recorded, len(recorded), owed=owed)
    asking = [container for container, _ in pod.containers() if asks_for_devices(container, names)]
    if len(recorded) >= len(asking):
        return so_far
    try:
        holders = read_holders(pod, names)
        served_by_annotation = _served_by_annotation(pod, names, len(holders))
    except InputError as error:
        return so_far._replace(problem=f"its assignment is corrupt: {error}")
    if not holders or pod.metadata.annotations.get(keys.ASSIGNED_NODE) != node_name:
        return so_far._replace(problem=UNASSIGNED)
    served = len(holders) if pod.started else max(len(recorded), served_by_annotation)
    return so_far._replace(holders=recorded + holders[len(recorded) :], served=served)


def _served_by_annotation(pod: Pod, names: Names, assigned: int) -> int:
    """It covers what another plugin served, or what a lost checkpoint held. Raises InputError."""
    to_allocate = pod.metadata.annotations.get(names.to_allocate)
    if to_allocate is None:
        return 0
    return assigned - len(decode_segments(to_allocate))


def check_counts(chosen: Progress, call: Call) -> None:
    """Raises AllocationError."""
    if chosen.problem:
        raise refusal(chosen.pod, chosen.problem)
    counts = [len(tokens) for tokens in call.tokens]
    next_holders = chosen.unserved[: len(counts)]
    if call.resource == call.driver.names.count_resource:
        assigned = [len(holder.grants) for holder in next_holders]
    else:
        asked = {container.name: device_count(container, call.resource) for container, _ in chosen.pod.containers()}
        assigned = [asked.get(holder.container, 0) for holder in next_holders]
    if assigned != counts:
        cause = f"device number not matched: the kubelet asks for {counts}, and {assigned} were assigned"
        raise refusal(chosen.pod, cause)


def check_room(
    chosen: Progress,
    everyone: Sequence[Progress],
    devices: Mapping[str, Device],
    *,
    watch_lag_s: float = WATCH_LAG_S,
    claimed: Sequence[Loads] = (),
) -> None:
    """`claimed` is what DRA claims have. Raises AllocationError."""
    pod = chosen.pod
    # The scheduler may be set to give away the room of init containers that have finished.
    others = [
        holder_loads(other.holders, without_init=other.pod.initialized)
        for other in everyone
        if other.served and other.pod is not pod
    ]
    if obstacle := why_no_room(holder_loads(chosen.holders), [*others, *claimed], devices):
        raise refusal(pod, obstacle.cause, watch_lag_s if obstacle.may_pass else 0.0)


def refusal(pod: Pod, cause: str, patience_s: float = 0.0) -> AllocationError:
    if not pod.metadata.uid:
        return AllocationError(cause, patience_s=patience_s)
    return AllocationError(f"pod {pod.full_name}: {cause}", pod=pod, patience_s=patience_s)
