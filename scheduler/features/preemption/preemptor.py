"""Making room on the devices for a pod of higher priority. kube-scheduler cannot, since it does not see them."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from kube.api import Api, ApiError, pod_path
from kube.events import EventWriter
from kube.eviction import evict, first_protected
from kube.waiting import wait_for_change
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.victims.cheapest import Eviction, Search, cheapest_eviction
from protocol import keys
from protocol.booking import Booking, plan_booking
from protocol.codecs.nomination import Nomination, Victim, encode_nomination, read_nomination
from protocol.objects import Metadata, Pod
from protocol.quota import Account
from protocol.refusals import Refusal

log = logging.getLogger(__name__)

MAX_COMPARED_NODES = 100
HOLD_LASTS_S = 300.0
"""After the last victim has gone."""

_MOST_PROTECTED = 64
_RETRY_S = 1.0
_WRITE_TRIES = 3
_LOOK_AGAIN_S = 30.0


@dataclass
class _Newcomer:
    pod: Pod
    nomination: Nomination
    evicted: set[str] = field(default_factory=set)
    lapses_at: float | None = None


class Preemptor:
    """The room is held and the victims are written on the newcomer before any is evicted. So a successor finishes
    the same evictions, and starts no others: a newcomer has one round, unless its cards fail.
    """

    def __init__(self, ledger: Ledger, events: EventWriter) -> None:
        self._ledger = ledger
        self._events = events
        self._refused: dict[str, tuple[Pod, Fitter, Sequence[str], float]] = {}
        self._newcomers: dict[str, _Newcomer] = {}
        self._news = asyncio.Event()

    def observe(self, pod: Pod) -> None:
        """Every replica calls it, for each pod that is not bound."""
        uid, known = pod.metadata.uid, self._newcomers.get(pod.metadata.uid)
        if pod.metadata.deletion_timestamp:
            self.forget(uid)
        elif (nomination := read_nomination(pod)) and not (
            known and (known.nomination == nomination or self._stands(known))
        ):
            self._nominate(pod, nomination)

    def forget(self, uid: str) -> None:
        self._refused.pop(uid, None)
        if self._newcomers.pop(uid, None):
            self._ledger.unhold(uid)

    def refused(self, pod: Pod, fitter: Fitter, names: Sequence[str]) -> None:
        self.observe(pod)
        if pod.spec.preemption_policy != "Never" and fitter.demand.claims:
            self._refused[pod.metadata.uid] = pod, fitter, names, 0.0
            self._news.set()

    async def run(self, api: Api) -> None:
        while True:
            await wait_for_change(self._news, at_most_s=_RETRY_S)
            for uid, (pod, fitter, names, due) in sorted(self._refused.items(), key=lambda e: -e[1][0].spec.priority):
                if uid in self._refused and due <= time.monotonic():
                    self._refused[uid] = pod, fitter, names, time.monotonic() + _LOOK_AGAIN_S  # Budgets change unseen.
                    try:
                        await self._make_room(api, pod, fitter, names)
                    except ApiError as error:
                        log.warning("cannot make room for pod %s yet: %s", pod.full_name, error)
                        if uid in self._refused:
                            self._refused[uid] = pod, fitter, names, time.monotonic() + _RETRY_S
            for newcomer in list(self._newcomers.values()):
                await self._evict(api, newcomer)

    async def _make_room(self, api: Api, pod: Pod, fitter: Fitter, names: Sequence[str]) -> None:
        uid, protected = pod.metadata.uid, set[str]()
        if (known := self._newcomers.get(uid)) and self._stands(known):
            return None
        while len(protected) < _MOST_PROTECTED:
            doomed = {victim.uid for each in self._newcomers.values() for victim in each.nomination.victims}
            if (
                eviction := await self._cheapest(Search(uid, fitter, pod.spec.priority, protected, doomed), names)
            ) is None:
                break
            if (victims := self._victims(eviction)) is None:
                continue
            if spared := await first_protected(api, victims):
                protected.add(spared.uid)
                continue
            if uid not in self._refused or self._ledger.state(uid):
                return None
            # Time has passed: the room must still be needed, and still be there once they have gone.
            outcome = self._ledger.place(fitter, eviction.node, without={uid, *eviction.victims, *eviction.leaving})
            if not eviction.victims or any(self._ledger.fits(fitter, names)):
                return None
            if not isinstance(outcome, Refusal) and self._victims(eviction):
                loads = plan_booking(pod, eviction.node, fitter.demand, outcome, fitter.families).loads
                return await self._record(api, pod, Nomination(1, eviction.node, dict(loads), victims))
        if protected:
            message = "pods of lower priority hold the room, but their disruption budgets protect them"
            self._events.emit(pod.metadata, "PreemptionFailed", message, warning=True)
        return None

    async def _cheapest(self, search: Search, names: Sequence[str]) -> Eviction | None:
        lowest: dict[str, int] = {}
        for number, name in enumerate(names):
            if (node := self._ledger.nodes.get(name)) and node.bookings:
                lowest[name] = min(booking.priority for booking in node.bookings.values())
            if number % 256 == 255:
                await asyncio.sleep(0)
        found: list[Eviction] = []
        for name in sorted((name for name in lowest if lowest[name] < search.priority), key=lowest.__getitem__):
            if len(found) >= MAX_COMPARED_NODES or (found and min(found).cost.highest_priority < lowest[name]):
                break
            if name in self._ledger.nodes and (eviction := cheapest_eviction(self._ledger, search, name)):
                found.append(eviction)
            await asyncio.sleep(0)
        return min(found, default=None)

    def _victims(self, eviction: Eviction) -> tuple[Victim, ...] | None:
        """None if one has gone meanwhile, so that fewer may do."""
        bookings = node.bookings if (node := self._ledger.nodes.get(eviction.node)) else {}
        if not all(uid in bookings for uid in eviction.victims):
            return None
        return tuple(Victim(*bookings[uid].pod.partition("/")[::2], uid) for uid in eviction.victims)

    async def _record(self, api: Api, pod: Pod, nomination: Nomination) -> None:
        uid = pod.metadata.uid
        self._ledger.hold(uid, _hold_of(pod, nomination))
        try:
            await _write(api, pod, nomination)
        except BaseException:
            self._newcomers.pop(uid, None)
            self._ledger.unhold(uid)  # If it was written after all, the watch brings it back.
            raise
        if uid not in self._refused:
            self._ledger.unhold(uid)
            return
        self._nominate(pod, nomination)
        victims = ", ".join(f"{each.namespace}/{each.name}" for each in nomination.victims)
        self._events.emit(pod.metadata, "Preempting", f"evicting {victims} from node {nomination.node}", warning=True)

    def _nominate(self, pod: Pod, nomination: Nomination) -> None:
        self._newcomers[pod.metadata.uid] = _Newcomer(pod, nomination)
        self._ledger.hold(pod.metadata.uid, _hold_of(pod, nomination))
        self._news.set()

    def _stands(self, newcomer: _Newcomer) -> bool:
        node = self._ledger.nodes.get(newcomer.nomination.node)
        sound = {device.id for device in node.inventory.devices if device.healthy} if node else set()
        return newcomer.nomination.loads.keys() <= sound

    async def _evict(self, api: Api, newcomer: _Newcomer) -> None:
        pod, nomination = newcomer.pod, newcomer.nomination
        bookings = node.bookings if (node := self._ledger.nodes.get(nomination.node)) else {}
        for victim in nomination.victims:
            booking = bookings.get(victim.uid)
            is_wanted = pod.metadata.uid in self._newcomers and not self._ledger.state(pod.metadata.uid)
            if not booking or booking.is_leaving or victim.uid in newcomer.evicted or not is_wanted:
                continue
            if booking.priority >= pod.spec.priority or not self._stands(newcomer):
                return None
            try:
                await evict(api, victim)
            except ApiError as error:
                message = f"cannot evict {booking.pod} yet: {error}"
                return self._events.emit(pod.metadata, "PreemptionFailed", message, warning=True)
            newcomer.evicted.add(victim.uid)
            message = f"evicted to make room for pod {pod.full_name}, of priority {pod.spec.priority}"
            self._events.emit(Metadata(victim.name, victim.namespace, victim.uid), "Preempted", message, warning=True)
        if not any(victim.uid in bookings for victim in nomination.victims):
            newcomer.lapses_at = newcomer.lapses_at or time.monotonic() + HOLD_LASTS_S
            if time.monotonic() > newcomer.lapses_at:
                self._ledger.unhold(pod.metadata.uid)
        return None


async def _write(api: Api, pod: Pod, nomination: Nomination) -> None:
    """For one version of the pod, so that a write which we gave up on cannot replace a later one. Raises ApiError."""
    annotations = {keys.NOMINATION: encode_nomination(nomination)}
    for tries_left in reversed(range(_WRITE_TRIES)):
        current = await api.get(pod_path(pod.metadata.namespace, pod.metadata.name), Pod)
        try:
            await api.annotate_pod(pod, annotations, if_version=current.metadata.resource_version)
            return
        except ApiError as error:
            if error.status != 409 or not tries_left:  # kube-scheduler writes the pod's status at about this time.
                raise


def _hold_of(pod: Pod, nomination: Nomination) -> Booking:
    return Booking(nomination.node, pod.full_name, nomination.loads, (), Account(), {}, priority=pod.spec.priority)
