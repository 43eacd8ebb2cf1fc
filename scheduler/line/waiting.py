"""The one line of jobs that found no room, and the news of room that has come free since."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import structs

from kube.waiting import wait_for_change
from placement.fit.fitter import Fitter
from placement.queues.arbiter import Arbiter, Choices
from placement.victims.job import Job, Member
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler.line.features import Check, Escort, Group, Order
from scheduler.line.node_sets import NodeSets


class ByPriorityThenAge:
    def key(self, job: Job) -> tuple[float, ...]:
        return -job.urgency, job.created_s


@dataclass
class Waiter:
    """A job's place in the line. It keeps it from its first refusal until it fits, or is gone."""

    job: Job
    cause: str = "NotTriedYet"
    """The chief one, when it was last refused."""
    is_woken: bool = False
    """kube-scheduler has been told to try it again, and has not yet."""
    has_missed_a_turn: bool = False
    """Room was held for it where kube-scheduler would not put it."""
    due_s: float = 0.0
    """When to try the remedies next."""
    rounds: int = 0
    """How often room has been made for it."""
    group: Group | None = None


@dataclass
class News:
    """Where there may be more room."""

    nodes: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    """Room under a quota can make a pod fit on any node."""


class WaitingLine:
    def __init__(self) -> None:
        self.order: Order = ByPriorityThenAge()
        self.arbiter: Arbiter | None = None
        """While it is on, it decides the order, and on which cards each job may start."""
        self.checks: Sequence[Check] = ()
        self.escorts: Sequence[Escort] = ()
        self.before_filter: Sequence[Callable[[Pod, Iterable[str]], Awaitable[None]]] = ()
        self.sent_back: set[str] = set()
        """The UIDs of the controllers whose pods go last."""
        self.refused = asyncio.Event()
        """Set whenever a job joins, or is refused again."""
        self._waiters: dict[str, Waiter] = {}
        self._priorities: Counter[float] = Counter()
        self._node_sets = NodeSets()
        self._news = News()
        self._has_news = asyncio.Event()
        self._is_awaited = asyncio.Event()
        self._is_served = asyncio.Event()
        self._is_served.set()

    # Jobs

    def uids(self) -> Collection[str]:
        return self._waiters.keys()

    def waiters(self) -> Iterable[Waiter]:
        return self._waiters.values()

    def waiter(self, key: str) -> Waiter | None:
        return self._waiters.get(key)

    def job_of(self, pod: Pod, fitter: Fitter, nodes: Iterable[str] | None = None) -> Job:
        return self._marked(Job.of_pod(pod, Member(pod, fitter, None if nodes is None else self._node_sets.of(nodes))))

    def _marked(self, job: Job) -> Job:
        is_sent_back = bool(self.sent_back) and job.members[0].pod.controller_uid in self.sent_back
        return job if is_sent_back == job.is_sent_back else structs.replace(job, is_sent_back=is_sent_back)

    def refusal(self, job: Job) -> Refusal | None:
        """By the features' checks."""
        for check in self.checks:
            if refusal := check.refusal(job):
                return refusal
        return None

    @property
    def has_queues(self) -> bool:
        return self.arbiter is not None and self.arbiter.is_on

    def choices(self, job: Job) -> Choices:
        """The ways in which it may start, the best first; or why it may not. The last allows all that the others do."""
        if self.checks and (refusal := self.refusal(job)):
            return refusal
        return self.arbiter.choices(job) if self.arbiter and self.arbiter.is_on else [job]

    def fitters_for(self, pod: Pod, fitter: Fitter) -> list[Fitter] | Refusal:
        """`choices`, for one pod."""
        if not self.checks and not self.has_queues:
            return [fitter]
        choices = self.choices(self.job_of(pod, fitter))
        return choices if isinstance(choices, Refusal) else [job.members[0].fitter for job in choices]

    def key(self, job: Job) -> tuple[float, ...]:
        return self.arbiter.key(job) if self.arbiter and self.arbiter.is_on else self.order.key(job)

    def join(self, job: Job, group: Group | None = None) -> Waiter:
        """A job that is in the line keeps its place."""
        job, waiter = self._marked(job), self._waiters.get(job.key)
        if waiter:
            self._count_out(waiter.job)
            waiter.job, waiter.is_woken, waiter.due_s = job, False, 0.0
        else:
            waiter = self._waiters[job.key] = Waiter(job)
        waiter.group = group
        self._priorities[job.urgency] += 1
        if self.arbiter:
            self.arbiter.put(job, is_alone=group is not None)
        self.refused.set()
        return waiter

    def join_as_group(self, job: Job, group: Group, *, cause: str) -> None:
        self.join(job, group).cause = cause

    def join_unasked(self, job: Job) -> None:
        waiter = self._waiters.get(job.key)
        if waiter is None:
            self.join(job)
        elif waiter.is_woken:
            self.join(waiter.job).has_missed_a_turn = True

    def is_asleep_by_key(self, key: str) -> bool:
        waiter = self._waiters.get(key)
        return waiter is not None and not waiter.is_woken

    def try_remedies_again(self, key: str) -> None:
        if waiter := self._waiters.get(key):
            waiter.due_s = 0.0
            self.refused.set()

    def queues_changed(self) -> None:
        for waiter in self._waiters.values():
            waiter.due_s = 0.0
            if self.arbiter and self.arbiter.lineup.bid(waiter.job.key) is None:
                self.arbiter.put(waiter.job, is_alone=waiter.group is not None)
        self.refused.set()

    def jobs_above(self, priority: int) -> list[Job]:
        if max(self._priorities, default=priority) < priority + 1:
            return []
        return [waiter.job for waiter in self._waiters.values() if waiter.job.priority > priority]

    def discard(self, uid: str) -> None:
        if waiter := self._waiters.pop(uid, None):
            self._count_out(waiter.job)
            if self.arbiter:
                self.arbiter.drop(uid)

    def asleep(self, *, due_by_s: float = float("inf")) -> list[Waiter]:
        """Those that wait for us, in the order of service. Equal ones stay in the order of their coming."""
        waiters = (waiter for waiter in self._waiters.values() if not waiter.is_woken and waiter.due_s <= due_by_s)
        return sorted(waiters, key=lambda waiter: self.key(waiter.job))

    def is_asleep(self, waiter: Waiter) -> bool:
        """For whoever has waited since it got the waiter."""
        return self._waiters.get(waiter.job.key) is waiter and not waiter.is_woken

    def _count_out(self, job: Job) -> None:
        self._priorities[job.urgency] -= 1
        if not self._priorities[job.urgency]:
            del self._priorities[job.urgency]

    # News

    def room_on(self, node_name: str) -> None:
        self._news.nodes.add(node_name)
        self._announce()

    def room_in(self, namespace: str) -> None:
        self._news.namespaces.add(namespace)
        self._announce()

    def offer_room_again(self) -> None:
        """For a group that has changed, while the room has not."""
        self._announce()

    def drop_news(self) -> None:
        """For a replica that hands out no room, and would else collect the name of every node and namespace."""
        self._news = News()

    async def next_news(self, *, settle_s: float) -> News:
        """For the one who hands out room. Asking for more says that the last news has been served."""
        self._is_served.set()
        if self._has_news.is_set():
            self._is_served.clear()  # Those who waited go on. Serving makes news too, and must not keep them.
        await self._has_news.wait()
        await wait_for_change(self._is_awaited, at_most_s=settle_s)
        self._has_news.clear()
        news, self._news = self._news, News()
        return news

    def has_news_for_others(self, priority: int) -> bool:
        """Whether a pod of this priority might take room that a job ahead of it has not been offered yet."""
        if self._is_served.is_set() or not self._waiters:
            return False
        return self.has_queues or max(self._priorities) > priority

    async def catch_up(self, *, at_most_s: float) -> None:
        self._is_awaited.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most_s):
                await self._is_served.wait()

    def _announce(self) -> None:
        self._has_news.set()
        self._is_served.clear()
