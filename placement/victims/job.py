"""What waits for room, and is given all of it or none: one pod, or a gang."""

from collections.abc import Collection, Container, Hashable, Iterator, Sequence

from msgspec import Struct, structs

from placement.fit.fitter import Fitter
from placement.ledger.draft import Draft
from placement.state.gangs import GangKey
from placement.state.occupants import seconds_since_1970
from placement.steps import Steps
from protocol.gangs.wishes import Wishes
from protocol.objects import Pod
from protocol.refusals import Refusal

_ALL_PRIORITIES = 2**33


class Member(Struct, frozen=True):
    pod: Pod
    fitter: Fitter
    nodes: Collection[str] | None = None
    """Those that kube-scheduler has offered. None until it has asked us."""


class Job(Struct, frozen=True):
    key: str
    members: tuple[Member, ...]
    queue: str
    priority: int
    created_s: float
    """The API server's time, so that a new leader finds the same order."""
    mends: bool = False
    """Whether it replaces what a running gang has lost. It then goes before new work of its priority."""
    is_ready: bool = True
    """A gang is not, while it lacks members."""
    wishes: Wishes = Wishes()
    is_sent_back: bool = False
    """It replaces a pod that was evicted as idle, and so goes last in its queue."""

    @classmethod
    def of_pod(cls, pod: Pod, *members: Member) -> "Job":
        """Its key is the pod's UID, and its queue the pod's namespace."""
        created_s = seconds_since_1970(pod.metadata.creation_timestamp) or 0.0
        return cls(pod.metadata.uid, members, pod.metadata.namespace, pod.spec.priority, created_s)

    @property
    def shape(self) -> Hashable:
        """Equal for jobs that need the same room."""
        fitters = (member.fitter for member in self.members)
        return tuple((fitter.demand, fitter.policy, fitter.account) for fitter in fitters)

    @property
    def urgency(self) -> float:
        if self.is_sent_back:
            return self.priority - _ALL_PRIORITIES
        return self.priority + 0.5 if self.mends else self.priority

    @property
    def title(self) -> str:
        """For people."""
        kind, _, name = self.key.partition("/")
        return f"{kind} {name}" if name else f"pod {self.members[0].pod.full_name}"

    def beyond_the_offered_nodes(self, all_nodes: Collection[str]) -> "Job":
        """kube-scheduler hides the nodes whose CPU is full. For most pods, a draft can check all that it does."""
        members = (
            Member(each.pod, each.fitter, (each.nodes or ()) if each.pod.has_rules_we_cannot_check else all_nodes)
            for each in self.members
        )
        return structs.replace(self, members=tuple(members))

    def uids(self) -> Iterator[str]:
        return (member.pod.metadata.uid for member in self.members)


def gang_job_key(key: GangKey) -> str:
    return f"gang/{key}"


def job_of_gang(key: GangKey, members: Sequence[Member], *, mends: bool, wishes: Wishes | None) -> Job:
    """It has the priority of its lowest member, and the age of its oldest. It has no `wishes` until it is ready."""
    priority = min(member.pod.spec.priority for member in members)
    created_s = seconds_since_1970(min(member.pod.metadata.creation_timestamp or "" for member in members)) or 0.0
    is_ready = wishes is not None
    return Job(
        gang_job_key(key), tuple(members), key.namespace, priority, created_s, mends, is_ready, wishes or Wishes()
    )


def place_all(draft: Draft, job: Job, nodes: Container[str] | None = None) -> Steps[bool]:
    """On these nodes, or else on those offered to each member. After a failure, drop the draft."""
    for member in job.members:
        allowed = (member.nodes or ()) if nodes is None else nodes
        if isinstance((yield from draft.placing(member.pod, member.fitter, allowed)), Refusal):
            return False
    return True
