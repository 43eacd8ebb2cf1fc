"""The ways in which a feature takes part in scheduling. It supplies those that it needs."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from prometheus_client import CollectorRegistry

from kube.api import Api
from kube.events import EventWriter
from kube.gauges import Gauge, Row
from kube.watch import Pace, Watcher
from placement.fit.fitter import Fitter
from placement.gangs.glance import Glance
from placement.ledger.claims import ClaimBook
from placement.ledger.draft import Draft
from placement.ledger.feed import Listener
from placement.ledger.ledger import Ledger
from placement.queues.arbiter import Arbiter, Choices
from placement.state.occupants import Occupant
from placement.steps import Steps
from placement.victims.job import Job
from protocol.objects import Pod
from protocol.refusals import Refusal
from protocol.review import Question, Response
from scheduler.settings import SchedulerSettings

Admission = Callable[[Question], Awaitable[Response]]


class Check(Protocol):
    def refusal(self, job: Job) -> Refusal | None:
        """Why the job may not start even if it fits. It runs in every `/filter`, so it takes constant time."""


class Order(Protocol):
    def key(self, job: Job) -> tuple[float, ...]:
        """The smallest is served first."""


class Words(NamedTuple):
    """What a remedy's events say."""

    started: str
    """The reason of the waiting pod's event, and of its hold. No two remedies share one."""
    failed: str
    evicted: str
    """The reason of a victim's event."""
    victims: str
    """Who they are, such as "pods of lower priority"."""
    right: Callable[[Pod], str] = lambda pod: f"of priority {pod.spec.priority}"
    """Why the pod may have their room. It follows the pod's name."""


class Proposer(Protocol):
    def may_evict(self, job: Job, victim: Occupant) -> bool: ...

    def propose(self, job: Job, draft: Draft, *, spared: Collection[str]) -> Steps[Draft | None]:
        """A draft in which the job, or some of its members, are placed. Disruption budgets protect the `spared`."""


class Attempt(NamedTuple):
    job: Job
    """As it is to be placed: kept off some cards, or let onto more nodes."""
    proposer: Proposer
    is_beyond_offered_nodes: bool = False
    """So it need not wait for kube-scheduler to name some."""


class Remedy(Protocol):
    """A way of making room. They are tried in turn, the gentlest first."""

    @property
    def words(self) -> Words: ...

    def attempts(self, job: Job) -> Iterable[Attempt]:
        """The best first. None if the job has no right to it."""

    def may_still_evict(self, pod: Pod, victim: Occupant) -> bool:
        """The evictor asks it about each victim, just before it evicts."""


class Helper(Protocol):
    """A way of making room that costs nobody his. They are tried before the remedies."""

    async def takes_on(self, api: Api, job: Job) -> bool:
        """Whether it is making room for the job, or soon will. Raises ApiError."""


class PodSeries(NamedTuple):
    """Metrics with a series for each pod. They are made a node at a time."""

    gauges: Sequence[Gauge]
    tables_of: Callable[[str], Mapping[str, Sequence[Row]]]


class Round(NamedTuple):
    """One pass through the line, with new room."""

    glance: Glance
    namespaces: Collection[str]
    """Those with new room under a quota."""
    hopeless: set[Hashable]


class Group(Protocol):
    """A job of several pods, which finds and takes its room in its own way. The line says when."""

    def take_free_room(self, this_round: Round, choices: Choices) -> Steps[bool]:
        """Whether it has."""

    def fits(self, job: Job) -> Steps[bool]:
        """With no victim. `job` is one of its choices."""

    def propose(self, attempt: Attempt, *, spared: Collection[str]) -> Steps[Draft | None]: ...

    def take_proposed_room(self, remedy: Remedy) -> bool:
        """False if the last proposal is out of date."""


class Ruling(NamedTuple):
    nodes: list[str]
    refusal: Refusal | None = None
    is_placed: bool = False
    """Else the pod is placed on one of the nodes like any other."""


class Escort(Protocol):
    """Takes some pods through the extender's calls itself."""

    def escorts(self, pod: Pod) -> bool:
        """It runs in every `/filter`, so it takes constant time."""

    def screen(self, pod: Pod, fitter: Fitter, offered: list[str]) -> Ruling: ...

    def makes_its_room(self, pod: Pod, proposed: Collection[str]) -> bool:
        """kube-scheduler would evict for the pod on those nodes. True if it must not."""

    async def hold_bind(self, uid: str, node_name: str, hung_up: asyncio.Future[object]) -> str:
        """Returns once the pod may be bound, or else with the reason why not."""


class Line(Protocol):
    """What a feature may do with the waiting line."""

    sent_back: set[str]

    def choices(self, job: Job) -> Choices: ...

    def job_of(self, pod: Pod, fitter: Fitter, nodes: Iterable[str] | None = None) -> Job: ...

    def room_on(self, name: str) -> None: ...

    def join_as_group(self, job: Job, group: Group, *, cause: str) -> None: ...

    def join_unasked(self, job: Job) -> None:
        """For a pod that kube-scheduler has not brought to us, or not since it was woken."""

    def uids(self) -> Collection[str]: ...

    def is_asleep_by_key(self, key: str) -> bool:
        """In the line, and not woken."""

    def try_remedies_again(self, key: str) -> None: ...

    def queues_changed(self) -> None: ...

    def fitters_for(self, pod: Pod, fitter: Fitter) -> list[Fitter] | Refusal: ...

    def offer_room_again(self) -> None: ...

    def discard(self, uid: str) -> None: ...

    def jobs_above(self, priority: int) -> list[Job]: ...


class Parts(NamedTuple):
    """What a feature is built from."""

    settings: SchedulerSettings
    ledger: Ledger
    events: EventWriter
    wall_clock: Callable[[], float]
    """Seconds since 1970. The ledger has the monotonic clock."""
    line: Line
    registry: CollectorRegistry
    arbiter: Arbiter | None = None
    """Only where queues may be defined."""
    claims: ClaimBook | None = None
    """Only with DRA, which also needs the next two."""
    api: Api | None = None
    why_not_placing: Callable[[], str] = lambda: ""


@dataclass(frozen=True)
class Feature:
    checks: Sequence[Check] = ()
    order: Order | None = None
    remedies: Sequence[Remedy] = ()
    listeners: Sequence[Listener] = ()
    """Told of every change, on every replica."""
    duties: Sequence[Callable[[Api], Coroutine[None, None, None]]] = ()
    """Run while this replica leads."""
    escorts: Sequence[Escort] = ()
    watches: Sequence[Callable[[Api, Pace], Watcher[Any]]] = ()
    """Run on every replica. Nothing is placed before they have listed."""
    helpers: Sequence[Helper] = ()
    takeovers: Sequence[Callable[[Api], Coroutine[None, None, None]]] = ()
    """Run by a new leader before it lists the pods. It goes on if one raises ApiError."""
    pod_series: Sequence[PodSeries] = ()
    before_filter: Sequence[Callable[[Pod, Iterable[str]], Awaitable[None]]] = ()
    """Awaited for a pod that has DRA claims, with the nodes that are offered. They raise InputError."""
    admissions: Mapping[str, Admission] = field(default_factory=dict)
    """By the webhook's route. The leader answers them, whichever replica is asked."""
