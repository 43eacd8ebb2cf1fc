"""One try to start some members together: each is placed, its bind is parked, and then all binds go on or none."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from placement.fit.fitter import Fitter
from placement.gangs.domains import Domains
from placement.gangs.neighbours import followers_among
from placement.ledger.ledger import Ledger
from placement.ledger.records import State
from placement.search.constraints import rule_obstacles
from placement.state.gangs import Gang, Unbound
from placement.state.hosts import host_plus, host_shortfall
from placement.steps import Steps
from protocol.codecs.nomination import GangStart, Nomination, Victim
from protocol.gangs.wishes import Wishes
from protocol.objects import Pod
from protocol.requests import NO_HOST
from scheduler.settings import Timings

_MOST_MISSES = 3  # kube-scheduler's view may be a moment behind ours.
_RENEW_AFTER_S = 4.0


class _Parked(NamedTuple):
    node: str
    has_devices: bool
    answer: asyncio.Future[str]


class Start:
    def __init__(
        self,
        nominations: Mapping[str, Nomination],
        pods: Sequence[Pod],
        wishes: Wishes,
        ledger: Ledger,
        timings: Timings,
    ) -> None:
        self.nominations = dict(nominations)
        """By UID, of the members that are not bound yet."""
        self.record: GangStart = next(each.gang for each in nominations.values() if each.gang)
        self.bound: set[str] = set()
        self.finish_by_s: float | None = None
        """Set once the binds have been let go."""
        self.problem = ""
        self._is_late = False
        self.lost_member = ""
        self._have_come: set[str] = set()
        self._followers = followers_among(pods)
        self._wishes = wishes
        self._ledger = ledger
        self._timings = timings
        self._awaited = [victim for each in nominations.values() for victim in each.awaited]
        self._has_victims = bool(self._awaited)
        self._parked: dict[str, _Parked] = {}
        self._has_let_go_without_devices = False
        self._have_parked: set[str] = set()
        self._shown: set[str] = set()
        self._misses: Counter[str] = Counter()
        self._progress_s = self._idle_since_s = self._renewed_s = self._nudged_s = ledger.clock()

    @property
    def is_overdue(self) -> bool:
        return self.finish_by_s is not None and self._ledger.clock() >= self.finish_by_s

    @property
    def may_have_bound(self) -> bool:
        """The ledger does not know of a bind without devices."""
        return bool(self.bound) or self.is_binding or (self._has_let_go_without_devices and not self.is_overdue)

    @property
    def is_binding(self) -> bool:
        return any(self._ledger.state(uid) is State.BINDING for uid in self.nominations)

    def awaited(self) -> list[Victim]:
        if self._awaited:
            self._awaited = self._ledger.still_awaited(self._awaited)
            self._note_progress()
            if not self._awaited:
                self.nudge_at_once()
        return self._awaited

    # kube-scheduler's calls

    def place(self, pod: Pod, fitter: Fitter, offered: list[str]) -> str:
        """Returns the node, or nothing. It is the planned one if that will do, and else one in the same domain."""
        uid, nomination = pod.metadata.uid, self.nominations[pod.metadata.uid]
        self._have_come.add(uid)
        self._ledger.lapse()
        node, troubled = "", self._ledger.last_choices()
        if self.finish_by_s is not None and nomination.node in troubled:  # Its bind has failed there, and would again.
            node = self._take_in_its_domain(pod, fitter, [name for name in offered if name not in troubled])
        if not node and nomination.node in offered:
            node = self._take(pod, fitter, [nomination.node])
        node = node or self._take_in_its_domain(pod, fitter, offered)
        if not node:
            self._misses[uid] += 1
            if self._misses[uid] >= _MOST_MISSES:
                self.problem = f"pod {pod.metadata.name} can no longer have node {nomination.node}, and fits no other"
        elif node != nomination.node:
            booking = self._ledger.booking(uid)
            loads, usage = (dict(booking.loads), dict(booking.usage)) if booking else ({}, {})
            self.nominations[uid] = structs.replace(nomination, node=node, loads=loads, usage=usage)
        return node

    def _take_in_its_domain(self, pod: Pod, fitter: Fitter, names: list[str]) -> str:
        for level in () if fitter.demand.empty else self._wishes.required_levels:
            names = Domains(self._ledger).beside([self.nominations[pod.metadata.uid].node], names, level)
        return self._take(pod, fitter, names)

    def _take(self, pod: Pod, fitter: Fitter, names: list[str]) -> str:
        uid, ledger = pod.metadata.uid, self._ledger
        if not fitter.demand.empty:
            plan = ledger.reserve(pod, fitter, names)
            return plan.node if plan else ""
        for name in names:
            if not host_shortfall(fitter.demand.host, host_plus(ledger.spare_host(name), ledger.host_of(uid, on=name))):
                return name
        return ""

    def park(self, uid: str, node_name: str) -> asyncio.Future[str]:
        """The answer is empty once the bind may go on."""
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        if self.is_overdue or uid not in self._have_come or node_name != self.nominations[uid].node:
            answer.set_result("its gang has another plan by now")
        elif self.finish_by_s is not None:
            answer.set_result("")
        else:
            self.send_back(uid, "kube-scheduler has come for it again", keeps_room=True)
            self._parked[uid] = _Parked(node_name, self._ledger.state(uid) is not None, answer)
            if uid not in self._have_parked:
                self._have_parked.add(uid)
                self._note_progress()
        return answer

    def send_back(self, uid: str, why: str, *, keeps_room: bool = False) -> None:
        """Its hold stays, in place of its reservation."""
        if parked := self._parked.pop(uid, None):
            parked.answer.set_result(why)
        if not keeps_room and self._ledger.state(uid) is State.RESERVED:
            self._ledger.cancel(uid)

    # The watch's news

    def member_seen(self, uid: str, member: Unbound) -> None:
        if member.nomination and member.nomination.gang == self.record:
            if uid not in self._shown:
                self._shown.add(uid)
                self._note_progress()
        elif uid in self._shown:
            self.problem = f"the room of pod {member.pod.metadata.name} was given up"

    def member_bound(self, uid: str) -> None:
        self.send_back(uid, "it is bound already")
        del self.nominations[uid]
        self.bound.add(uid)

    def member_lost(self, uid: str, name: str) -> None:
        self.send_back(uid, "it was deleted, or has left its gang")
        del self.nominations[uid]
        self.lost_member = name
        self.problem = f"pod {name} has gone"

    # The keeper's rounds

    def advance(self, gang: Gang, *, is_scheduler_busy: bool) -> Steps[None]:
        """Until the binds are let go, or there is a `problem`."""
        now_s = self._ledger.clock()
        if is_scheduler_busy:  # The member may only be far back in its queue.
            self._idle_since_s = now_s
        if self.problem or self.finish_by_s is not None or self.awaited():
            return
        if self._is_complete() or now_s - self._renewed_s >= _RENEW_AFTER_S:
            self._renewed_s, checked = now_s, list(self._parked)
            yield from self._check(gang, checked)
            if not self.problem and self._is_complete() and len(checked) == len(self._parked):
                self._let_go()
                return
        longest_s = self._timings.gang_finish_s
        patience_s = longest_s if self._has_victims else self._timings.gang_patience_s
        if not self.problem and (now_s - self._idle_since_s >= patience_s or now_s - self._progress_s >= longest_s):
            self._is_late, self.problem = True, self._why_late(gang)

    def to_nudge(self) -> list[str]:
        """kube-scheduler tries a pod again only when it changes."""
        now_s = self._ledger.clock()
        if self._awaited or now_s - self._nudged_s < 2 * self._timings.retry_s:
            return []
        self._nudged_s = now_s
        return [uid for uid in self.nominations if uid not in self._parked and self._ledger.state(uid) is None]

    def absentees(self) -> set[str]:
        """Those that kube-scheduler has not asked about in all the time that it had."""
        return self.nominations.keys() - self._have_come - self._followers if self._is_late else set()

    def nudge_at_once(self) -> None:
        self._nudged_s = float("-inf")

    def resume_binding(self) -> None:
        self.finish_by_s = self._ledger.clock() + self._timings.gang_finish_s

    def fail_binds(self, why: str) -> None:
        for uid in self.nominations:
            self.send_back(uid, why)

    def _is_complete(self) -> bool:
        awaited = self.nominations.keys() - self._followers
        return bool(self._parked) and self._parked.keys() >= awaited and self._shown >= self.nominations.keys()

    def _check(self, gang: Gang, uids: list[str]) -> Steps[None]:
        """Cards fail, nodes are cordoned, and other schedulers do not see a parked pod."""
        for uid in uids:
            parked, member = self._parked.get(uid), gang.unbound.get(uid)
            if parked and member and (problem := self._why_unfit(member.pod, parked)):
                self._misses[uid] += 1
                if self._misses[uid] >= _MOST_MISSES:
                    self.problem = f"pod {member.pod.metadata.name} cannot have node {parked.node}: {problem}"
                self.send_back(uid, f"it cannot have node {parked.node}: {problem}")
            yield

    def _why_unfit(self, pod: Pod, parked: _Parked) -> str:
        rules = self._ledger.rules_of(parked.node)
        if rules is None:
            return "it has gone"
        if obstacle := next(rule_obstacles(pod, pod.spec.node_selector, rules), None):
            return obstacle.cause
        if parked.has_devices and not self._ledger.renew(pod):
            return "its devices have failed, or were taken"
        own = self._ledger.host_of(pod.metadata.uid, on=parked.node)
        if own != NO_HOST and host_shortfall(own, host_plus(self._ledger.spare_host(parked.node), own)):
            return "other pods have taken its CPU or memory"
        return ""

    def _let_go(self) -> None:
        self.resume_binding()
        self._note_progress()
        self._has_let_go_without_devices = not all(parked.has_devices for parked in self._parked.values())
        for uid in list(self._parked):
            self.send_back(uid, "", keeps_room=True)

    def _why_late(self, gang: Gang) -> str:
        members = {uid: gang.unbound[uid].pod.metadata.name for uid in self.nominations if uid in gang.unbound}
        if unwritten := [name for uid, name in members.items() if uid not in self._shown]:
            return f"the plan could not be written to pod {unwritten[0]}; read the scheduler's log"
        late = [name for uid, name in members.items() if uid not in self._parked]
        return f"kube-scheduler has not accepted a node for pod {', '.join(late[:3])}; see its events"

    def _note_progress(self) -> None:
        self._progress_s = self._idle_since_s = self._nudged_s = self._ledger.clock()
