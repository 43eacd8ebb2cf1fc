"""Which gang a pod is in, in each dialect. docs/tasks/gangs.md has the table."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from protocol.errors import InputError, quoted
from protocol.objects import OwnerReference, Pod

LARGEST_GANG = 4096

GANG, GANG_SIZE = "slicewise.io/gang", "slicewise.io/gang-size"
TAKEN_FROM = "slicewise.io/taken-from"
"""The scheduler that a pod had named, where admission has put ours in its place."""
KAI_JOB_SIZE = "kai.scheduler/batch-min-member"
JOBSET = "jobset.sigs.k8s.io/jobset-name"
LWS, LWS_SIZE = "leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/size"

_LWS_GROUP_KEY, _LWS_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-key", "leaderworkerset.sigs.k8s.io/group-index"
_WORKLOAD_LABELS = (JOBSET, "training.kubeflow.org/job-name", "ray.io/cluster")
_ROLE_KEYS = ("volcano.sh/task-spec", "kai.scheduler/subgroup-name")


class SourceKind(Enum):
    """Of an object that tells a gang's size: what people call it, and where the API server has it."""

    COSCHEDULING = "PodGroup", "scheduling.x-k8s.io/v1alpha1", "podgroups"
    VOLCANO = "PodGroup", "scheduling.volcano.sh/v1beta1", "podgroups"
    KAI = "PodGroup", "scheduling.run.ai/v2alpha2", "podgroups"
    KUBERNETES = "PodGroup", "scheduling.k8s.io/v1beta1", "podgroups"
    JOB = "Job", "batch/v1", "jobs"
    KAI_JOB = "Job for KAI", "batch/v1", "jobs"
    JOBSET = "JobSet", "jobset.x-k8s.io/v1alpha2", "jobsets"
    LWS = "LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkersets"

    def __init__(self, label: str, api_version: str, plural: str) -> None:
        self.label = label
        self.api_version = api_version
        self.plural = plural


class Source(NamedTuple):
    kind: SourceKind
    name: str

    def __str__(self) -> str:
        return f"{self.kind.label} {self.name} ({self.kind.api_version})"


class Membership(NamedTuple):
    name: str
    size: int = 0
    """0 if the pod does not say."""
    source: Source | None = None
    role: str = ""
    """By which a PodGroup may ask for some of each."""
    problem: str = ""
    """Admission refuses such a pod. One that has missed admission makes its gang wait."""


class _Dialect(NamedTuple):
    name_key: str
    size_key: str = ""
    source: SourceKind | None = None
    """Asked if the pod gives no size."""


_DIALECTS = (
    _Dialect("kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"),
    _Dialect(
        "gang.scheduling.koordinator.sh/name", "gang.scheduling.koordinator.sh/min-available", SourceKind.COSCHEDULING
    ),
    _Dialect(
        "pod-group.scheduling.sigs.k8s.io/name",
        "pod-group.scheduling.sigs.k8s.io/min-available",
        SourceKind.COSCHEDULING,
    ),
    _Dialect("scheduling.x-k8s.io/pod-group", source=SourceKind.COSCHEDULING),
    _Dialect("scheduling.k8s.io/group-name", source=SourceKind.VOLCANO),
    _Dialect("scheduling.volcano.sh/group-name", source=SourceKind.VOLCANO),
    _Dialect("pod-group-name", source=SourceKind.KAI),
)

GANG_KEYS = frozenset(
    {GANG, GANG_SIZE, TAKEN_FROM, KAI_JOB_SIZE, LWS, _LWS_GROUP_KEY, *(dialect.name_key for dialect in _DIALECTS)}
)
"""A member has one of these, as a label or an annotation, or else `spec.schedulingGroup`."""


def membership_of(pod: Pod) -> Membership | None:
    """None also for a gang of one."""
    metadata = pod.metadata
    is_plain = GANG_KEYS.isdisjoint(metadata.labels) and GANG_KEYS.isdisjoint(metadata.annotations)
    if is_plain and pod.spec.scheduling_group is None:
        return None
    said = {key: value.strip() for key, value in {**metadata.annotations, **metadata.labels}.items() if value.strip()}
    membership = _ours(pod, said) or _of_a_dialect(pod, said) or _of_a_workload(pod, said)
    if membership is None or membership.size == 1:
        return None
    return membership._replace(role=next((said[key] for key in _ROLE_KEYS if key in said), ""))


def read_size(key: str, text: str) -> int:
    """Raises InputError."""
    is_number = text.isascii() and text.isdigit() and len(text) < 10
    if not is_number or not 1 <= int(text) <= LARGEST_GANG:
        or_all = ", or all" if key == GANG_SIZE else ""
        raise InputError(f"{key} is {quoted(text)}; write a whole number from 1 to {LARGEST_GANG}{or_all}")
    return int(text)


def owner_of(pod: Pod) -> OwnerReference | None:
    owners = pod.metadata.owner_references or ()
    return next((owner for owner in owners if owner.controller), None)


def _ours(pod: Pod, said: Mapping[str, str]) -> Membership | None:
    if GANG not in said and GANG_SIZE not in said:
        return None
    of_a_dialect = _of_a_dialect(pod, said)
    if GANG_SIZE not in said:
        return of_a_dialect._replace(name=said[GANG]) if of_a_dialect else Membership(said[GANG])
    name = said.get(GANG) or (of_a_dialect.name if of_a_dialect else _workload_name(pod, said))
    if not name:
        return Membership(pod.metadata.name, problem=f"{GANG_SIZE} needs the label {GANG} on a pod that has no owner")
    if said[GANG_SIZE].lower() != "all":
        return _sized(name, GANG_SIZE, said)
    if LWS_SIZE in said:
        return _of_a_leader_worker_set(said)
    if JOBSET in said:
        return Membership(name, source=Source(SourceKind.JOBSET, said[JOBSET]))
    if job := _job_of(pod):
        return Membership(name, source=Source(SourceKind.JOB, job))
    return Membership(name, problem=f"{GANG_SIZE} is all, but no Job or JobSet owns the pod; write a number")


def _of_a_dialect(pod: Pod, said: Mapping[str, str]) -> Membership | None:
    if pod.spec.scheduling_group and (name := pod.spec.scheduling_group.pod_group_name):
        return Membership(name, source=Source(SourceKind.KUBERNETES, name))
    for dialect in _DIALECTS:
        if name := said.get(dialect.name_key, ""):
            if dialect.size_key in said:
                return _sized(name, dialect.size_key, said)
            return Membership(name, source=Source(dialect.source, name) if dialect.source else None)
    return None


def _of_a_workload(pod: Pod, said: Mapping[str, str]) -> Membership | None:
    if LWS_SIZE in said:
        return _of_a_leader_worker_set(said)
    job = _job_of(pod)
    if job and KAI_JOB_SIZE in said:
        return _sized(job, KAI_JOB_SIZE, said)
    if job and TAKEN_FROM in said:  # KAI's manifests have the size on the Job alone.
        return Membership(job, source=Source(SourceKind.KAI_JOB, job))
    return None


def _of_a_leader_worker_set(said: Mapping[str, str]) -> Membership | None:
    if not (name := _group_name(said)):
        return None  # Its own webhook has yet to see the pod.
    source = Source(SourceKind.LWS, said[LWS]) if LWS in said else None
    return _sized(name, LWS_SIZE, said)._replace(source=source)


def _group_name(said: Mapping[str, str]) -> str:
    if LWS in said and _LWS_GROUP_INDEX in said:
        return f"{said[LWS]}-{said[_LWS_GROUP_INDEX]}"
    return said.get(_LWS_GROUP_KEY, "")


def _workload_name(pod: Pod, said: Mapping[str, str]) -> str:
    owner = owner_of(pod)
    labelled = next((said[key] for key in _WORKLOAD_LABELS if key in said), "")
    return _group_name(said) or labelled or (owner.name if owner else "")


def _job_of(pod: Pod) -> str:
    owner = owner_of(pod)
    return owner.name if owner and owner.kind == "Job" else ""


def _sized(name: str, key: str, said: Mapping[str, str]) -> Membership:
    try:
        return Membership(name, read_size(key, said[key]))
    except InputError as error:
        return Membership(name, problem=str(error))
