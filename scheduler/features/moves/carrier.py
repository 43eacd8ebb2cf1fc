"""Carrying out the plan in the ConfigMap. Each step is written before it is taken, so a new leader goes on from it."""

import asyncio
import logging
from itertools import takewhile

from msgspec import field, structs

from kube.api import Api, ApiError, namespaced_path, pod_path
from kube.eviction import evict, find_pod
from kube.fence import touch
from kube.moves import MovesStore, read_movable_namespaces
from kube.waiting import wait_for_change
from placement.moves.landing import kept_to, successor_of, successor_uid
from placement.moves.movable import comes_back_to, why_it_stays
from protocol.codecs.moves import Flight, MovePlan, Moves, Phase, PlannedMove, Progress, Room, encode_moves
from protocol.errors import InputError
from protocol.objects import Metadata, Object, Pod, Record
from protocol.refusals import Refusal
from scheduler.features.moves.pilot import Pilot, shape_of
from scheduler.features.moves.rooms import Holds, hold_for, room_of
from scheduler.line.features import Parts

log = logging.getLogger(__name__)

ONE_MOVE_PER_OWNER_S = 6 * 3600.0


class _SurpriseError(Exception):
    """The cluster is not as the plan has it."""


class _Condition(Record):
    type: str = ""
    status: str = ""


class _Status(Record):
    conditions: list[_Condition] = field(default_factory=list)


class _Readiness(Object):
    status: _Status = field(default_factory=_Status)


class _Pods(Record):
    items: list[Pod]


class Carrier:
    def __init__(self, parts: Parts, holds: Holds, pilot: Pilot) -> None:
        self.moves = Moves()
        """As last read or written."""
        self.news = asyncio.Event()
        self._parts = parts
        self._ledger = parts.ledger
        self._timings = parts.settings.timings
        self._holds = holds
        self._pilot = pilot
        self._problem = ""

    async def take_over(self, api: Api) -> None:
        """Raises ApiError."""
        try:
            await self._read(api, MovesStore(api, self._parts.settings.own_namespace))
        except InputError as error:
            self._complain(error)

    async def run(self, api: Api) -> None:
        store = MovesStore(api, self._parts.settings.own_namespace)
        try:
            while True:
                pause_s = self._timings.retry_s / 4 if self.moves.is_running else self._timings.plan_poll_s
                await wait_for_change(self.news, at_most_s=self._timings.look_again_s if self._problem else pause_s)
                try:
                    await self._step(api, store)
                    self._problem = ""
                except ApiError as error:
                    if error.is_final and error.status != 409:
                        self._complain(error)
                    await asyncio.sleep(self._timings.retry_s)
                except InputError as error:
                    self._let_go()
                    self._complain(error)
        finally:
            self._let_go()

    async def _step(self, api: Api, store: MovesStore) -> None:
        """Raises ApiError and InputError."""
        try:
            if self._pilot.flight and not await self._has_arrived(api, self._pilot.flight):
                return
            surprise = ""
        except _SurpriseError as error:
            surprise = str(error)
        flown = self._pilot.flight
        await self._read(api, store)
        plan, progress = self.moves.plan, self.moves.progress
        if plan is None or not self.moves.is_running or progress.flight != flown:
            return
        if flown and not surprise:
            progress = structs.replace(progress, moved=progress.moved + 1, flight=None)
        try:
            if surprise:
                raise _SurpriseError(surprise)
            progress = await self._next(api, plan, progress)
        except _SurpriseError as error:
            progress = structs.replace(progress, phase=Phase.STOPPED, why=str(error), flight=None)
        progress = structs.replace(progress, at_s=self._parts.wall_clock())
        await store.write(encode_moves(progress=progress))
        self._follow(Moves(plan, progress))
        self.news.set()

    async def _next(self, api: Api, plan: MovePlan, progress: Progress) -> Progress:
        if progress.moved >= len(plan.moves):
            return structs.replace(progress, phase=Phase.DONE)
        if self.moves.is_to_stop:
            raise _SurpriseError("it was told to stop")
        for room in plan.rooms:
            pod = await find_pod(api, room.pod)
            if pod is None or pod.spec.node_name or pod.metadata.deletion_timestamp:
                raise _SurpriseError(f"{room.pod.full_name} no longer waits")
        pod, room = await self._hold_destinations(api, plan, progress.moved)
        now_s, node = self._parts.wall_clock(), self._ledger.nodes[room.node]
        flight = Flight(room, pod.controller_uid, shape_of(pod), now_s, tuple(node.bookings))
        recent = [each for each in progress.recent if now_s - each[1] < ONE_MOVE_PER_OWNER_S]
        recent += [(flight.owner, now_s)] if plan.job else []
        return structs.replace(progress, flight=flight, recent=tuple(recent))

    async def _hold_destinations(self, api: Api, plan: MovePlan, first: int) -> tuple[Pod, Room]:
        """Of all that leave the same node, or all of a job's plan: a part of them wins nothing. Returns the first's."""
        source = plan.moves[first].source
        ahead = list(takewhile(lambda move: plan.job or move.source == source, plan.moves[first:]))
        namespaces = await read_movable_namespaces(api)
        pods = [await self._still_movable(api, move, namespaces) for move in ahead]

        draft, rooms = self._ledger.draft(), []
        for move in ahead:
            draft.set_hold_aside(successor_uid(move.pod.uid))
        for move, pod in zip(ahead, pods, strict=True):
            draft.remove(move.pod.uid)
            node, successor = self._ledger.nodes.get(move.to), successor_of(pod)
            if node is None:
                raise _SurpriseError(f"node {move.to} is gone")
            fitter = kept_to(self._parts.settings.fitter_for(pod), node, move.devices)
            if isinstance(outcome := draft.place_on(successor, fitter, move.to), Refusal):
                raise _SurpriseError(f"node {move.to} no longer has room for {move.pod.full_name}: {outcome}")
            rooms.append(room_of(pod, draft.places[successor.metadata.uid]))
        self._holds.put({successor_uid(room.pod.uid): hold_for(room, is_charged=False) for room in rooms})
        return pods[0], rooms[0]

    async def _still_movable(self, api: Api, move: PlannedMove, namespaces: set[str]) -> Pod:
        pod, settings = await find_pod(api, move.pod), self._parts.settings
        if pod is None or pod.spec.node_name != move.source or self._ledger.booking(move.pod.uid) is None:
            raise _SurpriseError(f"{move.pod.full_name} no longer runs on node {move.source}")
        why = why_it_stays(pod, namespaces, is_in_a_gang=self._ledger.gangs.of(move.pod.uid) is not None)
        if not comes_back_to(pod, settings.scheduler_name):
            why = "another scheduler would place its replacement"
        try:
            settings.fitter_for(pod)
        except InputError as error:
            why = str(error)
        if why:
            raise _SurpriseError(f"{move.pod.full_name} may not move: {why}")
        return pod

    async def _has_arrived(self, api: Api, flight: Flight) -> bool:
        pilot, old = self._pilot, flight.room.pod
        under_way_s = self._parts.wall_clock() - flight.began_s
        if pilot.surprise:
            raise _SurpriseError(pilot.surprise)
        booking = self._ledger.booking(old.uid)
        if booking and not booking.is_leaving:
            await self._evict(api, flight, is_patient=under_way_s < self._timings.budget_lag_s)
        elif pilot.replacement and pilot.replacement.spec.node_name:
            if booking is None and await _is_ready(api, pilot.replacement):
                return True
        elif pilot.replacement and pilot.was_refused and booking is None:
            await touch(api, pilot.replacement)
            pilot.was_refused = False
        if under_way_s > self._timings.move_lasts_s:
            late = "has not stopped" if booking else "has no replacement that is ready"
            raise _SurpriseError(f"{old.full_name} {late} after {self._timings.move_lasts_s:g} s")
        return False

    async def _evict(self, api: Api, flight: Flight, *, is_patient: bool) -> None:
        old = flight.room.pod
        try:
            await evict(api, old)
        except ApiError as error:
            was_refused = error.status != 0 and not error.may_have_taken_effect
            if was_refused and not is_patient:
                raise _SurpriseError(f"{old.full_name} cannot be evicted: {error}") from None
            await asyncio.sleep(self._timings.retry_s)
            return
        plan = self.moves.plan
        aim = f"so that {plan.rooms[0].pod.full_name} can start" if plan and plan.rooms else "to empty its node"
        message = f"evicted {aim}; room is held for its replacement on node {flight.room.node}"
        self._parts.events.emit(Metadata(old.name, old.namespace, old.uid), "Moved", message, warning=True)

    async def _read(self, api: Api, store: MovesStore) -> None:
        moves = await store.read()
        flight = moves.progress.flight if moves.is_running else None
        is_new_to_us = flight is not None and flight != self._pilot.flight
        self._follow(moves)
        if flight and is_new_to_us:  # Its replacement may be there already.
            path = namespaced_path(flight.room.pod.namespace, "pods")
            for pod in (await api.get(path, _Pods, query={"fieldSelector": f"spec.nodeName={flight.room.node}"})).items:
                if self._ledger.booking(pod.metadata.uid):
                    self._pilot.pod_bound(pod, None)

    def _follow(self, moves: Moves) -> None:
        """Brings the holds, the pilot and the last choices in line with what is stored."""
        before, self.moves = self.moves, moves
        plan, progress = moves.plan, moves.progress
        if plan is None or before.plan is None or plan.id != before.plan.id or not moves.is_running:
            self._pilot.land()
            self._holds.drop_all()
        if plan is None:
            return
        if moves.is_running:
            self._holds.put({successor_uid(room.pod.uid): hold_for(room, is_charged=False) for room in plan.rooms})
            if progress.flight != self._pilot.flight:
                self._pilot.land()
                if progress.flight:
                    self._pilot.take_off(progress.flight)
        elif before.is_running:
            self._end(plan, progress)
        left_s = progress.at_s + self._timings.emptied_for_s - self._parts.wall_clock()
        if not plan.job and left_s > 0 and progress != before.progress:
            for name in {move.source for move in plan.moves[: progress.moved + bool(progress.flight)]}:
                self._ledger.choose_last(name, for_s=left_s)

    def _end(self, plan: MovePlan, progress: Progress) -> None:
        log.info("plan %s is %s after %d moves %s", plan.id, progress.phase, progress.moved, progress.why)
        for room in plan.rooms:
            pod = room.pod
            if progress.phase is Phase.STOPPED:
                message = f"the moves that were to make room for it have stopped: {progress.why}"
                self._parts.events.emit(
                    Metadata(pod.name, pod.namespace, pod.uid), "DefragFailed", message, warning=True
                )
            elif pod.uid == plan.job and pod.uid in self._parts.line.uids() and not self._ledger.hold_of(pod.uid):
                deadline_s = self._ledger.clock() + self._timings.look_again_s
                self._ledger.put_hold(pod.uid, hold_for(room, is_charged=True, deadline_s=deadline_s))
        self._parts.line.try_remedies_again(plan.job)

    def _let_go(self) -> None:
        self._follow(Moves())

    def _complain(self, error: Exception) -> None:
        if str(error) != self._problem:
            log.warning("no pods are moved: %s", error)
        self._problem = str(error)


async def _is_ready(api: Api, pod: Pod) -> bool:
    current = await api.find(pod_path(pod.metadata.namespace, pod.metadata.name), _Readiness)
    return current is not None and _Condition("Ready", "True") in current.status.conditions
