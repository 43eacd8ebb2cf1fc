"""From what somebody has typed, such as `deploy/web`, to pods."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import field

from kube.api import Api, ApiError, namespaced_path, pod_path
from protocol.errors import InputError
from protocol.objects import Object, OwnerReference, Pod, Record
from slicewise.cluster.names import nearest_names
from slicewise.cluster.pods import WholePod, owners_of
from slicewise.diagnosis.objects import list_of

_SHORT_NAMES = {"po": "pod", "deploy": "deployment", "rs": "replicaset", "sts": "statefulset", "ds": "daemonset"}
_SHORT_NAMES |= {"cj": "cronjob", "lws": "leaderworkerset"}
_GROUPS = dict.fromkeys(("deployment", "replicaset", "statefulset", "daemonset"), "/apis/apps/v1")
_GROUPS |= dict.fromkeys(("job", "cronjob"), "/apis/batch/v1")
_GO_BETWEENS = ("replicaset", "job", "statefulset")
"""Those that make pods for another workload."""


class Target(NamedTuple):
    kind: str
    """In lower case and the singular."""
    name: str

    @classmethod
    def of(cls, text: str) -> "Target":
        kind, _, name = text.strip().rpartition("/")
        kind = kind.lower().partition(".")[0] or "pod"
        return cls(_SHORT_NAMES.get(kind) or kind.removesuffix("s"), name)

    @classmethod
    def of_owner(cls, owner: OwnerReference) -> "Target":
        return cls(owner.kind.lower().removesuffix("s"), owner.name)

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class Found(NamedTuple):
    pods: list[Pod]
    refusals: list[str]
    """Why the workload could not make some of its pods, as its controller has said."""


class _Event(Record):
    involved_object: OwnerReference = field(default_factory=OwnerReference)
    message: str = ""
    last_timestamp: str | None = None


async def find_pods(api: Api, namespace: str, target: Target) -> Found:
    """Raises InputError and ApiError."""
    if target.kind == "pod":
        return Found([await _one_pod(api, namespace, target.name)], [])
    pods = await list_of(api, namespaced_path(namespace, "pods"), WholePod)
    parents = await _parents(api, namespace)
    family = {target} | {child for child, owners in parents.items() if target in owners}
    family |= {child for child, owners in parents.items() if family & owners}
    leaders = {Target("pod", pod.metadata.name) for pod in _owned_by(family, pods)}
    family |= {child for child, owners in parents.items() if leaders & owners}  # A LeaderWorkerSet's workers.
    own = _owned_by(family, pods)
    refusals = await _refusals(api, namespace, family)
    if own or refusals:
        return Found(own, refusals)

    known = {Target.of_owner(owner) for pod in pods for owner in owners_of(pod)}.union(*parents.values())
    names = {each.name for each in known if each.kind == target.kind} | await _names_of(api, namespace, target.kind)
    if target.name in names:
        return Found([], [])
    cure = nearest_names(target.name, names, otherwise="give another namespace with -n")
    raise InputError(f"namespace {namespace} has no pod of {target}; {cure}")


def _owned_by(family: set[Target], pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if family & set(map(Target.of_owner, owners_of(pod)))]


async def _one_pod(api: Api, namespace: str, name: str) -> Pod:
    if pod := await api.find(pod_path(namespace, name), WholePod) if name else None:
        return pod
    cure = nearest_names(name, await _names_of(api, namespace, "pod"), otherwise="")
    raise InputError(f"there is no pod {name} in namespace {namespace}; {cure or 'give another with -n'}")


async def _objects_of(api: Api, namespace: str, kind: str) -> list[Object]:
    """Those that we know where to find, and may read."""
    if kind == "pod" or kind in _GROUPS:
        with suppress(ApiError):
            return await list_of(
                api, namespaced_path(namespace, f"{kind}s", group=_GROUPS.get(kind, "/api/v1")), Object
            )
    return []


async def _names_of(api: Api, namespace: str, kind: str) -> set[str]:
    return {each.metadata.name for each in await _objects_of(api, namespace, kind)}


async def _parents(api: Api, namespace: str) -> dict[Target, set[Target]]:
    return {
        Target(kind, each.metadata.name): set(map(Target.of_owner, each.metadata.owner_references or ()))
        for kind in _GO_BETWEENS
        for each in await _objects_of(api, namespace, kind)
    }


async def _refusals(api: Api, namespace: str, family: set[Target]) -> list[str]:
    """Only the latest, since a controller tries again and again."""
    with suppress(ApiError):
        events = await list_of(api, namespaced_path(namespace, "events"), _Event, fields="reason=FailedCreate")
        own = [event for event in events if Target.of_owner(event.involved_object) in family]
        if latest := max(own, key=lambda event: event.last_timestamp or "", default=None):
            return [f"at {latest.last_timestamp}, a pod could not be made: {latest.message}"]
    return []
