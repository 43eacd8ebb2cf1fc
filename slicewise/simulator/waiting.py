"""One run in which jobs wait for room, under the scheduler's own queues, on a virtual clock."""

import heapq
import math
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from placement.queues.arbiter import Arbiter, Choices, Offer
from placement.queues.walk import Walk
from placement.steps import Steps, run_to_end
from placement.victims.job import Job
from protocol.booking import Booking
from protocol.policy import Policy
from protocol.queues.config import QueueConfig
from protocol.refusals import Refusal
from slicewise.simulator.running import Floor, key_of
from slicewise.simulator.traces import TraceJob, TraceNode

_PROGRESS_STEP = 256
_SOONEST_RETRY_S, _LATEST_RETRY_S = 30.0, 600.0  # Of a reclaim. A scheduler always tries again after the first.
_MOST_EVICTIONS = 100  # Of one job. A trace whose jobs never end must not run for ever.


@dataclass
class Fate:
    """Of one job."""

    row: TraceJob
    queue: str
    was_entitled: bool = False
    """Whether it was within a guarantee when it came, counting its queue's jobs that waited already."""
    waited_s: float = 0.0
    """In all, since an evicted job waits again, and then starts over."""
    started_s: float | None = None
    """The last time. None if it still waits at the end."""
    places: list[tuple[str, list[int]]] = field(default_factory=list)
    evictions: int = 0
    lost_card_s: float = 0.0


class WaitOutcome(NamedTuple):
    fates: list[Fate]
    has_guarantees: bool
    seconds: float


class _End(NamedTuple):
    at_s: float
    key: str
    evictions: int
    """So that the end of a run that was cut short is known to be void."""


class _Retry(NamedTuple):
    at_s: float
    pause_s: float


def replay_waiting(
    nodes: Sequence[TraceNode],
    rows: Sequence[TraceJob],
    policy: Policy,
    config: QueueConfig | None,
    *,
    advance: Callable[[int], object] = lambda jobs: None,
) -> WaitOutcome:
    """Without a `config` there is one queue."""
    started = time.perf_counter()
    namespaces = {row.queue: "" for row in rows}
    if config:
        config, namespaces = _with_namespaces_for(config, list(namespaces))
    run = _Run(Floor(nodes, policy), config or QueueConfig())
    for number, row in enumerate(sorted(rows, key=lambda row: row.pod.arrives or 0)):
        run.run_until(row.pod.arrives or 0)
        run.submit(str(number), row, namespaces[row.queue], label=None if config else row.queue)
        if (number + 1) % _PROGRESS_STEP == 0:
            advance(_PROGRESS_STEP)
    run.run_until(math.inf)
    advance(len(rows) % _PROGRESS_STEP)
    return WaitOutcome(list(run.fates.values()), bool(config and config.reclaims), time.perf_counter() - started)


def _with_namespaces_for(config: QueueConfig, names: Sequence[str]) -> tuple[QueueConfig, dict[str, str]]:
    """A row's queue is the name of a leaf, or else stands for its namespace."""
    queues, namespaces = dict(config.queues), {}
    leaves = [queue for name, queue in config.queues.items() if config.is_leaf(name)]
    for name in names:
        exact = (queue for queue in leaves if queue.name.lower() == name.lower())
        leaf = next(exact, None) or next((queue for queue in leaves if queue.answers_to(name)), None)
        namespaces[name] = f"of {leaf.name}" if leaf else name.lower()
        if leaf:
            queues[leaf.name] = replace(leaf, namespaces=(*leaf.namespaces, namespaces[name]))
    return replace(config, queues=queues), namespaces


class _Run:
    def __init__(self, floor: Floor, config: QueueConfig) -> None:
        self.fates: dict[str, Fate] = {}
        self._floor = floor
        self._config = config
        self._grace_s = (
            config.min_runtime_s + _LATEST_RETRY_S
        )  # After that, a cluster in which nothing ends is at rest.
        self._now_s = 0.0
        self._arbiter = Arbiter(floor.ledger, wall_clock=lambda: self._now_s)
        self._arbiter.configure(config)
        self._running: dict[str, Job] = {}
        self._ends: list[_End] = []  # A heap.
        self._retries: dict[Hashable, _Retry] = {}  # By lane.
        self._next_reclaim_s = math.inf
        self._last_start_s = 0.0

    def run_until(self, until_s: float) -> None:
        """What ends at that moment has ended when it returns."""
        while (next_s := self._next_event_s(has_more_to_come=until_s < math.inf)) <= until_s and next_s < math.inf:
            self._move_on_to(next_s)
        if self._now_s < until_s < math.inf:
            self._move_on_to(until_s)

    def submit(self, key: str, row: TraceJob, namespace: str, *, label: str | None) -> None:
        job = self._floor.job_of(key, row, namespace=namespace, created_s=self._now_s)
        bid = self._arbiter.bid_of(job)
        fate = self.fates[key] = Fate(row, label or bid.team.name)
        if self._config.reclaims:
            lanes = [lane for lane in self._arbiter.lineup.lanes if lane.team is bid.team]
            for pool in bid.needs.by_pool:
                ahead = sum(len(lane.entries) * lane.entries[0].bid.needs.by_pool.get(pool, 0) for lane in lanes)
                fate.was_entitled |= bid.is_entitled(pool, credit=-ahead)
        if not self._start_on_free_room(self._arbiter.choices(job)):
            self._arbiter.put(job)
            if fate.was_entitled and self._reclaim_for(job):
                self._hand_out()
            self._look_again_by(self._now_s + _SOONEST_RETRY_S)

    def _next_event_s(self, *, has_more_to_come: bool) -> float:
        may_change = has_more_to_come or self._ends or self._now_s <= self._last_start_s + self._grace_s
        return min(self._ends[0].at_s if self._ends else math.inf, self._next_reclaim_s if may_change else math.inf)

    def _move_on_to(self, now_s: float) -> None:
        self._arbiter.history.advance(now_s)
        self._now_s = now_s
        while self._ends and self._ends[0].at_s <= now_s:
            end = heapq.heappop(self._ends)
            if self.fates[end.key].evictions == end.evictions:
                self._floor.end(self._running.pop(end.key))
        self._hand_out()
        if now_s >= self._next_reclaim_s:
            self._reclaim_for_those_due()

    def _hand_out(self) -> None:
        freed = self._floor.take_freed_nodes()
        if len(self._arbiter.lineup):
            if freed or not self._arbiter.reservations.all:
                run_to_end(self._arbiter.grant_reservations())
            if freed or self._arbiter.has_room_to_offer:
                run_to_end(self._arbiter.serve(freed, self._try))

    def _try(self, job: Job, choices: Choices, nodes: Collection[str]) -> Steps[Offer]:
        yield
        return Offer.TAKEN if self._start_on_free_room(choices) else Offer.NO_ROOM

    def _start_on_free_room(self, choices: Choices) -> bool:
        for job in () if isinstance(choices, Refusal) else choices:
            if bookings := self._floor.fit(job):
                self._start(job, bookings)
                return True
        return False

    def _start(self, job: Job, bookings: Sequence[Booking]) -> None:
        fate, now_s = self.fates[job.key], self._now_s
        self._arbiter.drop(job.key)
        self._floor.start(job, bookings, now_s=now_s)
        self._running[job.key] = job
        fate.waited_s += now_s - job.created_s
        fate.started_s = self._last_start_s = now_s
        fate.places = [(booking.node, sorted(map(int, booking.loads))) for booking in bookings]
        if fate.row.life_s is not None:
            heapq.heappush(self._ends, _End(now_s + fate.row.life_s, job.key, fate.evictions))

    # Reclaim

    def _look_again_by(self, at_s: float) -> None:
        if self._config.reclaims:
            self._next_reclaim_s = min(self._next_reclaim_s, at_s)

    def _reclaim_for_those_due(self) -> None:
        lineup, now_s = self._arbiter.lineup, self._now_s
        self._retries = {lane.key: self._retries.get(lane.key, _Retry(now_s, 0.0)) for lane in lineup.lanes}
        walk = Walk([lane for lane in lineup.lanes if self._retries[lane.key].at_s <= now_s])
        while stop := walk.next:
            job = stop.entry.bid.job
            if lineup.bid(job.key) is None or self._reclaim_for(job):
                self._retries[stop.lane.key] = _Retry(now_s + _SOONEST_RETRY_S, 0.0)
                walk.go_on()
            else:
                bid = stop.entry.bid
                latest_s = 2 * _SOONEST_RETRY_S if any(map(bid.is_entitled, bid.needs.by_pool)) else _LATEST_RETRY_S
                pause_s = min(2 * self._retries[stop.lane.key].pause_s or _SOONEST_RETRY_S, latest_s)
                self._retries[stop.lane.key] = _Retry(now_s + pause_s, pause_s)
                walk.leave_lane()
        self._hand_out()
        dues = (self._retries.get(lane.key, _Retry(now_s + _SOONEST_RETRY_S, 0.0)).at_s for lane in lineup.lanes)
        self._next_reclaim_s = max(min(dues, default=math.inf), now_s + _SOONEST_RETRY_S)

    def _reclaim_for(self, job: Job) -> bool:
        """Victims stop at once."""
        ledger = self._floor.ledger
        for aimed, claim in self._arbiter.claims(job, bearable_wait_s=0):
            draft = run_to_end(claim.propose(aimed.beyond_the_offered_nodes(ledger.nodes), ledger.draft(), spared=()))
            victims = dict.fromkeys(map(key_of, draft.removed)) if draft else {}
            if draft and all(self.fates[key].evictions < _MOST_EVICTIONS for key in victims):
                for key in victims:
                    self._evict(key)
                self._start(job, self._floor.bookings_in(draft, job))
                return True
        return False

    def _evict(self, key: str) -> None:
        """Its controller makes it again, so it goes to the back of its queue."""
        job, fate = self._running.pop(key), self.fates[key]
        self._floor.end(job)
        fate.lost_card_s += fate.row.asked_milli / 1000 * (self._now_s - (fate.started_s or 0))
        fate.evictions += 1
        fate.started_s, fate.places = None, []
        self._arbiter.put(self._floor.job_of(key, fate.row, namespace=job.queue, created_s=self._now_s))
