"""What waits for room, and is given all of it or none: one pod, or a gang."""

from collections.abc import Collection, Container, Hashable, Iterator

from msgspec import Struct

from placement.fit.fitter import Fitter
from placement.ledger.draft import Draft
from placement.state.occupants import seconds_since_1970
from placement.steps import Steps
from protocol.objects import Pod
from protocol.refusals import Refusal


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
        return self.priority + 0.5 if self.mends else self.priority

    def uids(self) -> Iterator[str]:
        return (member.pod.metadata.uid for member in self.members)


def place_all(draft: Draft, job: Job, nodes: Container[str] | None = None) -> Steps[bool]:
    """On these nodes, or else on those offered to each member. After a failure, drop the draft."""
    for member in job.members:
        allowed = (member.nodes or ()) if nodes is None else nodes
        if isinstance((yield from draft.placing(member.pod, member.fitter, allowed)), Refusal):
            return False
    return True
