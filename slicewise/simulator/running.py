"""The cluster of a run in which pods wait: starting and ending jobs on the scheduler's own ledger."""

from collections.abc import Sequence

from placement.fit.fitter import Fitter
from placement.gangs.crew import Crew
from placement.gangs.fitting import GangFit
from placement.gangs.standing import Standing
from placement.ledger.draft import Draft
from placement.state.occupants import Occupant
from placement.steps import run_to_end
from placement.victims.job import Job, Member, place_all
from protocol.booking import Booking
from protocol.gangs.membership import GANG, GANG_SIZE
from protocol.objects import Metadata, Pod, PodSpec, Role
from protocol.policy import Policy
from protocol.quota import Account
from protocol.requests import Claim, Demand
from slicewise.simulator.setting import ledger_of, request_of
from slicewise.simulator.traces import TraceJob, TraceNode
from vendors.catalog import all_families


class Floor:
    def __init__(self, nodes: Sequence[TraceNode], policy: Policy) -> None:
        self._freed: set[str] = set()
        self.ledger = ledger_of(nodes, on_room=self._freed.add)
        self._policy = policy
        self._families = all_families()
        self._fitters: dict[object, Fitter] = {}

    def take_freed_nodes(self) -> set[str]:
        freed = set(self._freed)
        self._freed.clear()
        return freed

    def job_of(self, key: str, row: TraceJob, *, namespace: str, created_s: float) -> Job:
        fitter = self._fitter_for(row, namespace)
        labels, annotations = ({GANG: key}, {GANG_SIZE: str(row.gang_size)}) if row.gang_size > 1 else ({}, {})
        members = []
        for rank, name in enumerate(row.pod_names):
            metadata = Metadata(name, namespace, f"{key}.{rank}", labels=labels, annotations=annotations)
            spec = PodSpec(priority=row.priority, active_deadline_seconds=row.deadline_s or None)
            members.append(Member(Pod(metadata, spec), fitter))
        self.ledger.waste.observe(fitter.shape)
        return Job(key, tuple(members), namespace, row.priority, created_s)

    def fit(self, job: Job) -> list[Booking] | None:
        """On free room. A booking for each member, which `start` must follow at once."""
        first = job.members[0]
        if len(job.members) == 1:
            plan = self.ledger.reserve(first.pod, first.fitter, None)
            booking = self.ledger.booking(first.pod.metadata.uid)
            return [booking] if plan and booking else None
        draft = self.ledger.draft()
        if first.fitter.demand.empty:
            return self.bookings_in(draft, job) if run_to_end(place_all(draft, job, self.ledger.nodes)) else None
        fit = run_to_end(GangFit(Crew(job.members, Standing(), ()), draft).on_free_room())
        return self.bookings_in(fit.draft, job) if fit else None

    def bookings_in(self, draft: Draft, job: Job) -> list[Booking]:
        return [draft.places[uid].booking for uid in job.uids()]

    def start(self, job: Job, bookings: Sequence[Booking], *, now_s: float) -> None:
        for member, booking in zip(job.members, bookings, strict=True):
            pod, uid, host = member.pod, member.pod.metadata.uid, member.fitter.demand.host
            pod.spec.node_name = booking.node
            self.ledger.charge(uid, booking, host)
            self.ledger.occupants.put(Occupant(uid, booking.pod, booking.node, job.priority, booking, started_s=now_s))
            if len(job.members) > 1:
                self.ledger.gangs.put(pod, host)

    def end(self, job: Job) -> None:
        for uid in job.uids():
            self.ledger.release(uid)
            self.ledger.gangs.drop(uid)

    def _fitter_for(self, row: TraceJob, namespace: str) -> Fitter:
        """Pods that ask for the same share one."""
        pod = row.pod
        key = pod.host, pod.cards, pod.milli, pod.models, namespace
        if key not in self._fitters:
            claims = (Claim("main", Role.APP, request_of(pod)),) if pod.cards else ()
            self._fitters[key] = Fitter(Demand(claims, (), pod.host), self._policy, self._families, Account(namespace))
        return self._fitters[key]


def key_of(uid: str) -> str:
    """That of the pod's job."""
    return uid.rpartition(".")[0]
