"""How many of a gang must start together, as its PodGroup or its workload says."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import field

from protocol.gangs.membership import KAI_JOB_SIZE, SourceKind, read_size
from protocol.objects import Object, Record


class Minimum(NamedTuple):
    size: int
    """0 leaves it to the pods."""
    by_role: tuple[tuple[str, int], ...] = ()
    leader_is_alone: bool = False
    """The other pods are made only once it runs."""


class _Gang(Record):
    min_count: int = 0


class _Policy(Record):
    gang: _Gang | None = None


class _SubGroup(Record):
    name: str = ""
    parent: str | None = None
    min_member: int | None = None


class _JobSpec(Record):
    parallelism: int = 1
    completions: int | None = None

    @property
    def pods_at_once(self) -> int:
        return self.parallelism if self.completions is None else min(self.parallelism, self.completions)


class _JobTemplate(Record):
    spec: _JobSpec = field(default_factory=_JobSpec)


class _ReplicatedJob(Record):
    replicas: int = 1
    template: _JobTemplate = field(default_factory=_JobTemplate)
    depends_on: list[Record] | None = None


class _StartupPolicy(Record):
    startup_policy_order: str = ""


class _Spec(_JobSpec):
    """The fields of every kind of source."""

    min_member: int | None = None
    min_task_member: dict[str, int] | None = None
    sub_groups: list[_SubGroup] | None = None
    scheduling_policy: _Policy = field(default_factory=_Policy)
    replicated_jobs: list[_ReplicatedJob] | None = None
    startup_policy: _StartupPolicy | str | None = None


class SourceObject(Object):
    spec: _Spec = field(default_factory=_Spec)


def minimum_of(kind: SourceKind, source: SourceObject) -> Minimum:
    """Raises InputError."""
    spec = source.spec
    match kind:
        case SourceKind.LWS:
            return Minimum(0, leader_is_alone=spec.startup_policy == "LeaderReady")
        case SourceKind.KAI_JOB:
            return Minimum(read_size(KAI_JOB_SIZE, source.metadata.annotations.get(KAI_JOB_SIZE, "1").strip()))
        case SourceKind.JOB:
            return _at_least(spec.pods_at_once)
        case SourceKind.JOBSET:
            return _at_least(sum(job.replicas * job.template.spec.pods_at_once for job in _first_jobs(spec)))
        case SourceKind.KUBERNETES:
            return _at_least(spec.scheduling_policy.gang.min_count if spec.scheduling_policy.gang else 1)
    by_role = tuple((role, count) for role, count in _counts_by_role(spec) if count > 0)
    size = max(spec.min_member or 0, sum(count for _, count in by_role))
    return _at_least(size)._replace(by_role=by_role)


def _at_least(size: int) -> Minimum:
    return Minimum(read_size("its size", str(max(size, 1))))


def _first_jobs(spec: _Spec) -> list[_ReplicatedJob]:
    """The others are made only once these run."""
    jobs = spec.replicated_jobs or []
    if spec.startup_policy == _StartupPolicy("InOrder"):
        return jobs[:1]
    return [job for job in jobs if not job.depends_on]


def _counts_by_role(spec: _Spec) -> Iterator[tuple[str, int]]:
    yield from (spec.min_task_member or {}).items()
    parents = {group.parent for group in spec.sub_groups or ()}
    yield from ((group.name, group.min_member or 0) for group in spec.sub_groups or () if group.name not in parents)
