"""Warning idle pods, and evicting those whose queue says always."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api, pod_path
from kube.eviction import evict, first_protected
from placement.ledger.feed import Listener
from placement.state.occupants import Occupant
from placement.steps import Steps
from protocol import keys
from protocol.booking import Booking
from protocol.codecs.activity import read_activity
from protocol.moments import in_utc
from protocol.objects import Metadata, Pod
from protocol.queues.config import IdleRule
from scheduler.line.features import Parts
from scheduler.line.pacing import paced

_SENT_BACK_FOR_S = 3600.0


class _Notice(NamedTuple):
    idle_since_s: float
    rule: IdleRule
    ends_s: float


class Warden(Listener):
    """A new leader warns again, so no pod goes without its whole warning."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._reported: dict[str, str] = {}
        """The pods that their nodes call idle, each with the UID of its controller, if any."""
        self._notices: dict[str, _Notice] = {}
        self._overdue: set[str] = set()
        self._sent_back_until_s: dict[str, float] = {}

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        uid = pod.metadata.uid
        if pod.metadata.deletion_timestamp and uid in self._overdue:
            self._send_its_replacement_back(uid)
        activity = read_activity(pod) if booking and keys.ACTIVITY in pod.metadata.annotations else None
        if activity and activity.idle_since:
            self._reported[uid] = pod.controller_uid
        else:
            self._forget(uid)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if uid in self._overdue:
            self._send_its_replacement_back(uid)
        self._forget(uid)

    def pod_uids(self) -> Iterable[str]:
        return self._reported

    def is_due(self, pod: Occupant) -> bool:
        """Whether it has been warned, and is still idle. A gang's member without devices goes with the rest."""
        if pod.booking is None:
            gang = self._ledger.gangs.of(pod.uid)
            return gang is not None and not self._overdue.isdisjoint(gang.bound)
        notice = self._notices.get(pod.uid) if pod.uid in self._overdue else None
        return notice is not None and notice[:2] == self._standing(pod.uid)

    @property
    def has_any_due(self) -> bool:
        return bool(self._overdue)

    async def run(self, api: Api) -> None:
        timings = self._parts.settings.timings
        backoff = Backoff(first_s=timings.retry_s, longest_s=timings.look_again_s)
        try:
            async with Errands(backoff, clock=self._ledger.clock) as errands:
                while True:
                    await asyncio.sleep(timings.retry_s * (1 + len(self._reported) // 1000))
                    to_evict = await paced(self._reviewing())
                    errands.keep_only(to_evict)
                    for uid, pod in to_evict.items():
                        work = partial(self._evict, api, pod)
                        errands.offer(uid, work, lane=pod.as_victim().namespace, what=f"evict idle pod {pod.pod}")
        finally:
            self._notices.clear()
            self._overdue.clear()

    def _reviewing(self) -> Steps[dict[str, Occupant]]:
        """Returns the pods that are to go now, with one for each gang."""
        now_s, was_overdue = self._parts.wall_clock(), set(self._overdue)
        self._let_back_in(now_s)
        to_evict = {}
        for uid in list(self._reported) if self._ledger.queues.config else ():
            yield
            pod, standing = self._ledger.occupant(uid), self._standing(uid)
            notice = self._notices.get(uid)
            if notice and notice[:2] != standing:
                del self._notices[uid]
                self._overdue.discard(uid)
            if pod is None or standing is None:
                continue
            notice = self._notices.get(uid) or self._warn(pod, *standing)
            if now_s >= notice.ends_s:
                self._overdue.add(uid)
                if notice.rule is IdleRule.EVICT and not pod.is_leaving:
                    gang = self._ledger.gangs.of(uid)
                    to_evict[str(gang.key) if gang else uid] = pod
        if self._overdue - was_overdue:
            for key in list(self._parts.line.uids()):
                self._parts.line.try_remedies_again(key)
        return to_evict

    def _standing(self, uid: str) -> tuple[float, IdleRule] | None:
        """Since when it is idle, and what its queue does about it. None if it is to stay."""
        charge = self._ledger.queues.charges.get(uid)
        if charge is None or charge.is_protected or charge.team.queue.idle is IdleRule.REPORT:
            return None
        since_s = self._ledger.idleness.since_s(uid, self._parts.wall_clock())
        return None if since_s is None else (since_s, charge.team.queue.idle)

    def _warn(self, pod: Occupant, since_s: float, rule: IdleRule) -> _Notice:
        config = self._ledger.queues.config
        assert config
        notice = self._notices[pod.uid] = _Notice(since_s, rule, self._parts.wall_clock() + config.idle_warning_s)
        when = "at" if rule is IdleRule.EVICT else "if another pod needs its room after"
        message = (
            f"idle since {in_utc(since_s)}; unless it uses its cards, it is evicted {when} {in_utc(notice.ends_s)}"
        )
        self._tell(pod, "IdleWarning", message)
        return notice

    async def _evict(self, api: Api, first: Occupant) -> None:
        """All of its gang, or none. Raises ApiError."""
        gang = self._ledger.gangs.of(first.uid)
        members = map(self._ledger.occupant, gang.bound if gang else [first.uid])
        pods = [pod for pod in members if pod and not pod.is_leaving]
        if protected := await first_protected(api, [pod.as_victim() for pod in pods]):
            guard = f"disruption budget {protected.budget}" if protected.budget else "a policy"
            self._tell(first, "IdleEvictionFailed", f"it is idle, but {guard} protects {protected.victim.full_name}")
            await asyncio.sleep(self._parts.settings.timings.look_again_s)
            return
        for pod in pods:
            if not await self._is_still_idle(api, pod):
                return
        for pod in pods:
            await evict(api, pod.as_victim())
            self._tell(pod, "IdleEvicted", "evicted, since it has not used its cards after its warning")

    async def _is_still_idle(self, api: Api, pod: Occupant) -> bool:
        """By the API server, since our watch may be behind. Raises ApiError."""
        victim = pod.as_victim()
        current = await api.find(pod_path(victim.namespace, victim.name), Pod)
        activity = read_activity(current) if current else None
        return self.is_due(pod) and (pod.booking is None or bool(activity and activity.idle_since))

    def _send_its_replacement_back(self, uid: str) -> None:
        if controller := self._reported.get(uid):
            self._sent_back_until_s[controller] = self._parts.wall_clock() + _SENT_BACK_FOR_S
            self._parts.line.sent_back.add(controller)

    def _let_back_in(self, now_s: float) -> None:
        for controller, until_s in list(self._sent_back_until_s.items()):
            if until_s <= now_s:
                del self._sent_back_until_s[controller]
                self._parts.line.sent_back.discard(controller)

    def _forget(self, uid: str) -> None:
        self._reported.pop(uid, None)
        self._notices.pop(uid, None)
        self._overdue.discard(uid)

    def _tell(self, pod: Occupant, reason: str, message: str) -> None:
        victim = pod.as_victim()
        self._parts.events.emit(Metadata(victim.name, victim.namespace, pod.uid), reason, message, warning=True)
