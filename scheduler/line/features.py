"""The ways in which a feature takes part in scheduling. It supplies those that it needs."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from prometheus_client import CollectorRegistry

from kube.api import Api
from kube.events import EventWriter
from placement.fit.fitter import Fitter
from placement.gangs.glance import Glance
from placement.ledger.draft import Draft
from placement.ledger.feed import Listener
from placement.ledger.ledger import Ledger
from placement.steps import Steps
from placement.victims.job import Job
from placement.victims.search import VictimRule
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler.settings import SchedulerSettings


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


class Remedy(Protocol):
    """A way of making room. They are tried in turn, the gentlest first."""

    @property
    def words(self) -> Words: ...

    @property
    def rule(self) -> VictimRule:
        """The evictor asks it again about each victim, just before it evicts."""

    def propose(self, job: Job, draft: Draft, *, spared: Collection[str]) -> Steps[Draft | None]:
        """A draft in which the job is placed. Disruption budgets protect the pods that are `spared`."""


class Round(NamedTuple):
    """One pass through the line, with new room."""

    glance: Glance
    namespaces: Collection[str]
    """Those with new room under a quota."""
    hopeless: set[Hashable]


class Group(Protocol):
    """A job of several pods, which finds and takes its room in its own way. The line says when."""

    def take_free_room(self, this_round: Round) -> Steps[None]: ...

    def fits(self) -> Steps[bool]:
        """With no victim."""

    def propose(self, remedy: Remedy, *, spared: Collection[str]) -> Steps[Draft | None]: ...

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

    def join_as_group(self, job: Job, group: Group, *, cause: str) -> None: ...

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
