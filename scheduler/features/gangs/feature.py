"""Brings the watch's news and kube-scheduler's calls to each gang's keeper, while this replica leads."""

import asyncio
from collections.abc import Collection, Iterable
from functools import partial

from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api
from kube.waiting import wait_for_change
from placement.fit.fitter import Fitter
from placement.ledger.feed import Listener
from placement.state.gangs import Gang, GangKey, Started
from protocol.booking import Booking
from protocol.gangs.membership import membership_of
from protocol.objects import Pod
from protocol.refusals import Reason, Refusal
from scheduler.features.gangs.clerk import Clerk
from scheduler.features.gangs.keeper import Keeper
from scheduler.features.gangs.tally import Tally
from scheduler.line.features import Feature, Parts, Ruling
from scheduler.line.node_sets import NodeSets
from scheduler.line.pacing import paced

_CALLS_OF_A_BUSY_SCHEDULER = 8  # Within `retry_s`.
_REST_FOR_EACH_MEMBER_S = 0.00005  # A round looks at every member, so a large gang has fewer.
_NOT_YET = "waits for the scheduler to take over"


def gangs(parts: Parts) -> Feature:
    if not parts.settings.gangs:
        return Feature()
    warden = Warden(parts)
    return Feature(listeners=[warden], duties=[warden.run], escorts=[warden])


class Warden(Listener):
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._timings = parts.settings.timings
        self._scheduler_name = parts.settings.scheduler_name
        self._tally = Tally(parts.ledger.gangs, parts.registry)
        self._node_sets = NodeSets()
        self._changed = asyncio.Event()
        self._is_leading = False
        self._keepers: dict[GangKey, Keeper] = {}
        self._keeper_of_unbound: dict[str, Keeper] = {}
        self._calls = 0
        self._is_scheduler_busy = False

    # kube-scheduler's calls

    def escorts(self, pod: Pod) -> bool:
        self._calls += 1
        return membership_of(pod) is not None

    def screen(self, pod: Pod, fitter: Fitter, offered: list[str]) -> Ruling:
        if keeper := self._keeper_for(pod):
            uid = pod.metadata.uid
            if uid not in self._keeper_of_unbound and (member := keeper.roster.gang.unbound.get(uid)):
                self._show(keeper, member.pod)  # It names another scheduler, which calls us all the same.
            return keeper.screen(pod, fitter, offered, self._node_sets.of(offered))
        return Ruling(offered, Refusal(Reason.GANG, detail=f"its gang {_NOT_YET}"))

    def makes_its_room(self, pod: Pod, proposed: Collection[str]) -> bool:
        """kube-scheduler hides from /filter the nodes whose CPU is full. This is how a gang learns of them."""
        uid, keeper = pod.metadata.uid, self._keeper_for(pod)
        if keeper is None:
            return True
        return keeper.makes_room_for(uid, self._node_sets.of([*keeper.roster.survey_of(uid), *proposed]))

    async def hold_bind(self, uid: str, node_name: str, hung_up: asyncio.Future[object]) -> str:
        gang = self._ledger.gangs.of(uid)
        if gang is None or uid not in gang.unbound:
            return ""
        keeper = self._keepers.get(gang.key)
        return await keeper.hold_bind(uid, node_name, hung_up) if keeper else f"gang {gang.key.name} {_NOT_YET}"

    # The watch's news

    def pod_waits(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        gang, earlier = self._ledger.gangs.of(uid), self._keeper_of_unbound.get(uid)
        if earlier and (gang is None or gang.key != earlier.key):
            self._keeper_of_unbound.pop(uid).member_lost(uid)
        if gang and self._is_leading and (earlier or pod.spec.scheduler_name == self._scheduler_name):
            self._show(self._keeper(gang.key), pod)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        uid = pod.metadata.uid
        if keeper := self._keeper_of_unbound.pop(uid, None):
            keeper.member_bound(uid)
        gang = self._ledger.gangs.of(uid)
        if gang and uid in gang.leaving:
            self._lose(gang, uid, gang.leaving[uid], None)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if keeper := self._keeper_of_unbound.pop(uid, None):
            keeper.member_lost(uid)
        gang = self._ledger.gangs.of(uid)
        if gang and (member := gang.bound.get(uid) or gang.leaving.get(uid)):
            self._lose(gang, uid, member, booking)

    def _lose(self, gang: Gang, uid: str, member: Started, freed: Booking | None) -> None:
        if member.scheduler_name != self._scheduler_name or not self._is_leading:
            return
        keeper = self._keeper(gang.key)
        keeper.member_lost(uid)
        survivors = len(gang.bound) - (uid in gang.bound)
        if not 0 < survivors < gang.size:
            return
        doomed = self._ledger.doomed()
        if uid in doomed:
            keeper.see_eviction_through(gang.bound.keys() & doomed)
        elif freed:
            keeper.keep_vacancy(uid, member, freed)

    def pod_uids(self) -> Iterable[str]:
        return self._keeper_of_unbound.keys()

    # The leader's duty

    async def run(self, api: Api) -> None:
        retry_s, clock = self._timings.retry_s, self._ledger.clock
        backoff = Backoff(first_s=retry_s, longest_s=4 * retry_s, lasting_s=10 * retry_s)
        try:
            self._take_over()
            async with Errands(backoff, clock=clock) as calls, Errands(backoff, clock=clock) as rounds:
                await self._keep_tending(Clerk(api, calls, self._keepers, self._parts), rounds)
        finally:
            self._is_leading = False
            for keeper in self._keepers.values():
                keeper.retire()
            self._keepers.clear()
            self._keeper_of_unbound.clear()

    def _take_over(self) -> None:
        self._is_leading = True
        for key, gang in self._ledger.gangs.all.items():
            ours = [each.pod for each in gang.unbound.values() if each.pod.spec.scheduler_name == self._scheduler_name]
            for pod in ours:
                self._show(self._keeper(key), pod)
            if ours:
                self._keeper(key).take_over()

    async def _keep_tending(self, clerk: Clerk, rounds: Errands) -> None:
        all_due_s = 0.0
        while True:
            if are_all_due := self._ledger.clock() >= all_due_s:
                all_due_s = self._ledger.clock() + self._timings.retry_s
                self._is_scheduler_busy, self._calls = self._calls >= _CALLS_OF_A_BUSY_SCHEDULER, 0
                self._drop_idle_keepers()
                rounds.keep_only(self._keepers)
                clerk.tidy_up()
            for key, keeper in self._keepers.items():
                if are_all_due or keeper.has_news:
                    rounds.offer(key, partial(self._tend, keeper, clerk), lane=str(key), what=f"see to gang {key}")
            await asyncio.sleep(self._timings.settle_s)
            await wait_for_change(self._changed, at_most_s=self._timings.retry_s)

    async def _tend(self, keeper: Keeper, clerk: Clerk) -> None:
        await paced(keeper.tend(is_scheduler_busy=self._is_scheduler_busy))
        clerk.serve(keeper)
        await asyncio.sleep(len(keeper.roster.gang.unbound) * _REST_FOR_EACH_MEMBER_S)
        if keeper.has_news:
            self._changed.set()

    def _drop_idle_keepers(self) -> None:
        """One stays for a while, since the watch may yet show a pod that it has refused."""
        idle_since_s = self._ledger.clock() - self._timings.stale_after_s
        for key in [key for key, each in self._keepers.items() if each.is_idle and each.changed_s < idle_since_s]:
            self._keepers.pop(key).retire()

    def _show(self, keeper: Keeper, pod: Pod) -> None:
        self._keeper_of_unbound[pod.metadata.uid] = keeper
        keeper.member_seen(pod)

    def _keeper_for(self, pod: Pod) -> Keeper | None:
        membership = membership_of(pod)
        if membership is None or not self._is_leading:
            return None
        return self._keeper(GangKey(pod.metadata.namespace, membership.name))

    def _keeper(self, key: GangKey) -> Keeper:
        if key not in self._keepers:
            self._keepers[key] = Keeper(key, self._parts, self._tally, self._changed)
        return self._keepers[key]
