"""The ways in which a feature takes part in scheduling. It supplies those that it needs."""

from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kube.api import Api
from kube.events import EventWriter
from placement.ledger.draft import Draft
from placement.ledger.feed import Listener
from placement.ledger.ledger import Ledger
from placement.steps import Steps
from placement.victims.job import Job
from placement.victims.search import VictimRule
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


class Parts(NamedTuple):
    """What a feature is built from."""

    settings: SchedulerSettings
    ledger: Ledger
    events: EventWriter
    wall_clock: Callable[[], float]
    """Seconds since 1970. The ledger has the monotonic clock."""


@dataclass(frozen=True)
class Feature:
    checks: Sequence[Check] = ()
    order: Order | None = None
    remedies: Sequence[Remedy] = ()
    listeners: Sequence[Listener] = ()
    """Told of every change, on every replica."""
    duties: Sequence[Callable[[Api], Coroutine[None, None, None]]] = ()
    """Run while this replica leads."""
