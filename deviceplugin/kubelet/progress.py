"""A call of the kubelet's, how far each pod has been served, and whether the two go together."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from deviceplugin.node.checkpoint import Checkpoint
from protocol import keys
from protocol.booking import Holder, holder_loads, read_holders
from protocol.codecs.assignment import decode_segments
from protocol.devices import NOTHING, Amount, Device
from protocol.errors import InputError
from protocol.family import Names
from protocol.objects import Pod
from protocol.resources import asks_for_devices, device_count
from vendors.common.driver import Driver

WATCH_LAG_S = 3.0  # How long a "no" may be due to our watch being behind the kubelet's.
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
    annotations, uid = pod.metadata.annotations, pod.metadata.uid
    recorded = checkpoint.served(uid, names.family)
    owed = checkpoint.answers(uid, names.family)[-1].owed if recorded else ()
    so_far = Progress(pod, recorded, len(recorded), owed=owed)
    if len(recorded) >= sum(asks_for_devices(container, names) for container, _ in pod.containers()):
        return so_far
    try:
        holders = read_holders(pod, names)
        left = len(decode_segments(annotations[names.to_allocate])) if names.to_allocate in annotations else None
    except InputError as error:
        return so_far._replace(problem=f"its assignment is corrupt: {error}")
    if not holders or annotations.get(keys.ASSIGNED_NODE) != node_name:
        return so_far._replace(problem=UNASSIGNED)
    # The annotation covers what another plugin served, or what a lost checkpoint held.
    served = len(holders) if pod.started else max(len(recorded), 0 if left is None else len(holders) - left)
    return so_far._replace(holders=recorded + holders[len(recorded) :], served=served)


def check_counts(chosen: Progress, call: Call) -> None:
    """Raises AllocationError."""
    if chosen.problem:
        raise refusal(chosen.pod, chosen.problem)
    counts = list(map(len, call.tokens))
    asked = {each.name: device_count(each, call.resource) for each, _ in chosen.pod.containers()}
    assigned = [
        len(holder.grants) if call.resource == call.driver.names.count_resource else asked.get(holder.container, 0)
        for holder in chosen.unserved[: len(counts)]
    ]
    if assigned != counts:
        cause = f"device number not matched: the kubelet asks for {counts}, and {assigned} were assigned"
        raise refusal(chosen.pod, cause)


def check_room(chosen: Progress, everyone: Sequence[Progress], devices: Mapping[str, Device]) -> None:
    """Raises AllocationError."""
    pod = chosen.pod
    # The scheduler may be set to give away the room of init containers that have finished.
    others = [
        holder_loads(each.holders, without_init=each.pod.initialized)
        for each in everyone
        if each.served and each.pod is not pod
    ]
    for device_id, load in holder_loads(chosen.holders).items():
        if (device := devices.get(device_id)) is None:
            raise refusal(pod, f"it was assigned {device_id}, which this node does not have")
        if device.fault:
            raise refusal(pod, f"its card {device_id} is unhealthy: {device.fault}")
        if any(load.mask & other.get(device_id, NOTHING).mask for other in others):
            cause = f"it would over-commit {device_id}, where another pod's slice is in its place"
            raise refusal(pod, cause, WATCH_LAG_S)
        for other in others:
            load = load.plus(other.get(device_id, NOTHING))
        if not device.can_hold(load):
            cause = f"it would over-commit {device_id}, to {_describe(load)} of {_describe(device.kind.capacity)}"
            raise refusal(pod, cause, WATCH_LAG_S)


def refusal(pod: Pod, cause: str, patience_s: float = 0.0) -> AllocationError:
    if not pod.metadata.uid:
        return AllocationError(cause, patience_s=patience_s)
    return AllocationError(f"pod {pod.full_name}: {cause}", pod=pod, patience_s=patience_s)


def _describe(amount: Amount) -> str:
    return f"{amount.memory_mib} MiB, {amount.cores} cores and {amount.slots} slots"
