"""`--defrag`: planning the moves that let a waiting job start."""

import uuid
from collections.abc import Iterable
from typing import NamedTuple

from kube.api import Api
from kube.eviction import find_pod, first_protected
from kube.moves import MovesStore, read_movable_namespaces
from placement.ledger.draft import Draft
from placement.ledger.feed import Listener
from placement.moves.emptying import Move, Mover
from placement.moves.for_a_job import FewMoves, find_destinations, moves_more_than_it_places
from placement.moves.movable import MIN_RUNTIME_S, comes_back_to, why_it_cannot_move
from placement.state.occupants import Occupant
from placement.victims.job import Job
from placement.victims.search import make_room
from protocol.booking import Booking
from protocol.codecs.moves import MovePlan, Phase, PlannedMove, encode_moves
from protocol.errors import InputError
from protocol.gangs.wishes import Wishes
from protocol.objects import Pod
from protocol.queues.tickets import movable_mark
from protocol.refusals import Refusal
from scheduler.features.moves.carrier import ONE_MOVE_PER_OWNER_S, Carrier
from scheduler.features.moves.rooms import room_of
from scheduler.line.features import Parts
from scheduler.line.pacing import paced

_MOST_PODS, _MOST_IN_AN_HOUR = 4, 10
_MOST_TRIES = 16


class _Candidate(NamedTuple):
    owner: str
    has_opted_in: bool
    """Else it is for its namespace to say."""


class Defragmenter(Listener):
    def __init__(self, parts: Parts, carrier: Carrier) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._carrier = carrier
        self._candidates: dict[str, _Candidate] = {}
        self._namespaces: set[str] = set()
        self._read_namespaces_s = 0.0

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        mark = movable_mark(pod.metadata)
        is_ours = booking is not None and comes_back_to(pod, self._parts.settings.scheduler_name)
        if is_ours and mark is not False and pod.started and not why_it_cannot_move(pod):
            self._candidates[pod.metadata.uid] = _Candidate(pod.controller_uid, bool(mark))
        else:
            self._candidates.pop(pod.metadata.uid, None)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        self._candidates.pop(uid, None)

    def pod_uids(self) -> Iterable[str]:
        return self._candidates

    async def takes_on(self, api: Api, job: Job) -> bool:
        """A job that is too young for its moves reclaims nothing meanwhile."""
        moves, settings = self._carrier.moves, self._parts.settings
        if moves.plan and moves.plan.job == job.key and moves.progress.phase is not Phase.DONE:
            return moves.is_running  # After a surprise it is left to the remedies.
        choices = self._parts.line.choices(job)
        if moves.is_running or isinstance(choices, Refusal) or not self._candidates:
            return False
        if not job.is_ready or job.wishes != Wishes() or job.is_sent_back:
            return False
        found = await self._find(api, choices[-1].beyond_the_offered_nodes(self._ledger.all_node_names()))
        if found is None:
            return False
        if self._parts.wall_clock() - job.created_s < settings.defrag_after_s:
            self._tell(job, f"pods will be moved for it, if it has no room after {settings.defrag_after_s:g} s")
            return True
        return await self._start(api, job, *found)

    async def _find(self, api: Api, job: Job) -> tuple[Draft, list[Move]] | None:
        """Raises ApiError."""
        rule, spared = await self._rule(api), set[str]()
        reservations = self._parts.arbiter.reservations.all.values() if self._parts.arbiter else ()
        reserved = {name: list(cards) for each in reservations for name, cards in each.ground.cards.items()}
        for _ in range(_MOST_TRIES if rule.most_pods > 0 else 0):
            draft = await paced(make_room(self._ledger.draft(), job, rule, spared=spared))
            if draft is None or not draft.removed:
                return None
            if moves_more_than_it_places(draft):
                spared.add(max(draft.removed.values(), key=lambda pod: pod.memory_mib).uid)
                continue
            movers = [await self._mover_of(api, pod) for pod in draft.removed.values()]
            if not all(movers):
                spared.update(uid for uid, each in zip(draft.removed, movers, strict=True) if each is None)
                continue
            found = await paced(find_destinations(draft, list(filter(None, movers)), self._ledger.nodes, reserved))
            if isinstance(found, list):
                return draft, found
            spared.add(found.pod.metadata.uid)
        return None

    async def _rule(self, api: Api) -> FewMoves:
        now_s, ledger = self._parts.wall_clock(), self._ledger
        if ledger.clock() >= self._read_namespaces_s:
            self._namespaces = await read_movable_namespaces(api)
            self._read_namespaces_s = ledger.clock() + self._parts.settings.timings.plan_poll_s
        recent = self._carrier.moves.progress.recent
        resting = {owner for owner, at_s in recent if now_s - at_s < ONE_MOVE_PER_OWNER_S}
        min_runtime_s = ledger.queues.config.min_runtime_s if ledger.queues.config else MIN_RUNTIME_S
        doomed = ledger.doomed()

        def may_move(pod: Occupant) -> bool:
            candidate = self._candidates.get(pod.uid)
            if candidate is None or candidate.owner in resting or pod.uid in doomed or ledger.gangs.of(pod.uid):
                return False
            has_opted_in = candidate.has_opted_in or pod.pod.partition("/")[0] in self._namespaces
            return has_opted_in and max(now_s - pod.started_s, 0) >= min_runtime_s

        left_this_hour = _MOST_IN_AN_HOUR - sum(now_s - at_s < 3600 for _, at_s in recent)
        return FewMoves(may_move, self._owner_of, min(_MOST_PODS, left_this_hour))

    def _owner_of(self, uid: str) -> str:
        return self._candidates[uid].owner if uid in self._candidates else uid

    async def _mover_of(self, api: Api, occupant: Occupant) -> Mover | None:
        """None if it cannot go now. Raises ApiError."""
        victim = occupant.as_victim()
        pod = await find_pod(api, victim)
        if pod is None or await first_protected(api, [victim]):
            return None
        try:
            return Mover(pod, self._parts.settings.fitter_for(pod))
        except InputError:
            return None

    async def _start(self, api: Api, job: Job, draft: Draft, moves: list[Move]) -> bool:
        """Raises ApiError."""
        planned = tuple(
            PlannedMove(
                draft.removed[move.pod.metadata.uid].as_victim(), move.pod.spec.node_name, move.to, move.devices
            )
            for move in moves
        )
        rooms = tuple(room_of(member.pod, draft.places[member.pod.metadata.uid]) for member in job.members)
        store = MovesStore(api, self._parts.settings.own_namespace)
        try:
            stored = await store.read()
        except InputError:
            return False
        if stored.plan and stored.is_running:
            return stored.plan.job == job.key
        if not set(stored.progress.recent) <= set(self._carrier.moves.progress.recent):
            return True  # The budgets were out of date, so it is planned again.
        await store.write(encode_moves(plan=MovePlan(1, str(uuid.uuid4()), planned, job.key, rooms)))
        self._carrier.news.set()
        self._tell(job, f"moving {', '.join(move.pod.full_name for move in moves)} to make room for it")
        return True

    def _tell(self, job: Job, message: str) -> None:
        for member in job.members:
            self._parts.events.emit(member.pod.metadata, "Defragmenting", message)
