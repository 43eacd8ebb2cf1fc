"""Who holds what, on every node, and every way in which that can change."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from placement.fit.budget import Budget
from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.ledger.books import Books
from placement.ledger.draft import Draft
from placement.ledger.plans import booking_of, capped_charge
from placement.ledger.records import Entry, Hold, Plan, State
from placement.search.finder import Standing
from placement.search.ranking import Search
from placement.search.recheck import why_unsound
from placement.search.survey import Circumstances, Survey
from placement.search.verdicts import Verdicts
from placement.state.hosts import host_plus, host_shortfall, host_total
from placement.state.node import NodeState
from placement.state.occupants import Occupant
from placement.state.quota import QuotaBook, counted_by_quotas, over_quota
from placement.steps import Steps, run_to_end
from protocol.booking import Booking
from protocol.objects import Pod
from protocol.refusals import Refusal
from protocol.requests import NO_HOST, Assignment

RESERVATION_LIFETIME_S = 15.0
TRIES_AT_ONCE = 16

_LONGEST_SEARCHED_LIST = 8
_STEPS_ELSEWHERE = 128


class Change(NamedTuple):
    """A draft that has been committed."""

    holds: Mapping[str, Hold]
    """By the UID of the pod that each is for."""
    removed: tuple[Occupant, ...]
    """They stay charged until the watch shows them gone."""


class Ledger(Books):
    """The one owner of bookings. A pod, known by its UID, has at most one, and it counts in every state.

        (none) --reserve--> RESERVED --start_binding--> BINDING --charge--> BOUND --release--> (none)

    - RESERVED lapses by itself. `start_binding` needs no reservation: it fits again where it must.
    - BINDING never lapses, since a Binding may land at any time. `cancel` ends it once none can.
    - Only what the API server reports leads to `charge` and `release`. Both work from any state.

    A pod can also have a *hold*: room that its victims are leaving, that it is growing into, or that is its by turn.
    That keeps others off, and stands aside while the pod itself is being placed. A hold never lets its pod in:
    only `reserve` and `start_binding` do, and they count every pod that has not gone yet.
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float],
        on_room: Callable[[str], None] = lambda node: None,
        quotas: QuotaBook | None = None,
    ) -> None:
        super().__init__(clock=clock, on_room=on_room, quotas=quotas)
        self._verdicts = Verdicts(self._table, self._nodes)

    # Questions

    def fits(self, fitter: Fitter, names: Container[str] | None) -> Iterator[tuple[str, Assignment]]:
        """The nodes among `names` that fit, best first. Lazy: use it up before the ledger changes.

        With no `names`, nobody has checked CPU and memory, so that is done here, on all nodes.
        """
        return filter(None, self._search(FitPass(fitter, self.quotas.allowances(fitter.account)), names))

    def standings(self, fitter: Fitter, names: Iterable[str]) -> dict[str, Standing]:
        """For each node with room, its least distance and its score under the node policy."""
        with_room, distances, scores = self.finder.standings(fitter, names)
        return dict(zip(with_room, map(Standing, distances.tolist(), scores.tolist()), strict=True))

    def fitting(self, fitter: Fitter, names: Container[str]) -> list[str]:
        """All among `names` that fit, in the order of the node policy. Last choices count only if no other fits."""
        allowed = _quick_to_search(names)
        survey = self.survey(fitter, [name for name in self._nodes if name in allowed])
        run_to_end(survey.update())
        return survey.fitting()

    def survey(self, fitter: Fitter, names: list[str], *, uid: str = "") -> Survey:
        """For questions that are too long for one turn. That pod's own hold does not count against its quota."""

        def circumstances() -> Circumstances:
            allowances = self.quotas.allowances(fitter.account, without=list(self.counted_for(uid).values()))
            return Circumstances(allowances, self._short_of_held_host(fitter), self.last_choices())

        return Survey(self.finder, self._builds, self._verdicts, fitter, names, circumstances)

    def fits_any(self, fitter: Fitter, names: Collection[str]) -> Steps[bool]:
        table = self._table
        possible = table.possible(fitter, check_hosts=False)
        if len(names) < np.count_nonzero(possible):
            may_fit = [name for name in names if name in table.columns and possible[table.columns[name]]]
        else:
            may_fit = [name for column in np.flatnonzero(possible).tolist() if (name := table.names[column]) in names]
        if not may_fit:
            return False
        survey = self.survey(fitter, may_fit)
        yield from survey.update(until_one_fits=True)
        return bool(survey.findings.fits.any())

    def verdicts(self, fitter: Fitter, names: Iterable[str]) -> Iterator[tuple[str, Refusal | None]]:
        """Lazy, like `fits`."""
        verdicts = self._verdicts.on_each(fitter, self.quotas.allowances(fitter.account), names)
        if short := self._short_of_held_host(fitter):
            return ((name, refusal or short.get(name)) for name, refusal in verdicts)
        return verdicts

    def place(self, fitter: Fitter, name: str, *, without: Collection[str] = ()) -> Assignment | Refusal:
        """How it would fit that node, were those pods and their holds gone."""
        node = self._nodes.get(name) or NodeState(name)
        leaving: dict[str, Booking] = {}
        for uid in without:
            leaving |= self.counted_for(uid)
        fit_pass = FitPass(fitter, self.quotas.allowances(fitter.account, without=list(leaving.values())))
        if leaving:
            outcome = fit_pass.place(node.without({*without, *leaving}))
        else:
            outcome = fit_pass.place(node, self.finder.preferred_card(fitter, name))
        if isinstance(outcome, Refusal):
            return outcome
        return self._held_host_shortfall(fitter, name, without) or outcome

    def over_queue_limit(self, plan: Plan, *, without: Collection[str] = ()) -> Refusal | None:
        """Were those pods and their holds gone."""
        if self.queues.config is None:
            return None
        charge = capped_charge(self.queues, plan, self._nodes.get(plan.node))
        gone = (key for uid in without for key in self.counted_for(uid))
        return self.queues.refusal(charge, without=gone) if charge else None

    def has_room_elsewhere(self, plan: Plan) -> bool:
        """Whether a node that is no last choice would take the pod, by its devices, CPU, taints and selectors.

        The search is kept short, and says no if it ends before it knows.
        """
        fitter, shunned = plan.fitter, {plan.node, *self.last_choices()}
        possible = self._table.possible(fitter, check_hosts=True)
        allowed = self.draft().allowed_for(plan.pod, self._nodes.keys() - shunned)
        return any(islice(self.finder.search(FitPass(fitter), possible, allowed), _STEPS_ELSEWHERE))

    # One pod, from /filter to its Binding

    def reserve(self, pod: Pod, fitter: Fitter, names: Container[str] | None, *, at_once: bool = False) -> Plan | None:
        """Keep the best place for a pod that is neither BINDING nor BOUND. Its earlier reservation goes first.

        With `at_once`, None may also mean that the search was given up after TRIES_AT_ONCE.
        """
        uid = pod.metadata.uid
        self.cancel(uid)
        self._set_hold_aside(uid)
        search = self._plan_at_once if at_once else self._plan_on_best_node
        plan = self._plan_on_held_node(pod, fitter, names) or search(pod, fitter, names)
        if plan is None:
            self._count_hold(uid)
            return None
        self._adopt(State.RESERVED, plan)
        self._deadlines[uid] = self.clock() + RESERVATION_LIFETIME_S
        return plan

    def start_binding(self, pod: Pod, fitter: Fitter, name: str) -> Plan | Refusal:
        """Keep the pod's place on this node if it still holds, else fit again. After a refusal the pod holds nothing.

        Not for a pod that is BOUND, or whose Binding may be under way.
        """
        uid = pod.metadata.uid
        entry = self._entries.get(uid)
        if entry and entry.plan and entry.plan.node == name and self._still_holds(uid, entry.booking):
            return self._adopt(State.BINDING, entry.plan)
        self.cancel(uid)
        outcome = self.place(fitter, name, without=[uid])
        if isinstance(outcome, Refusal):
            return outcome
        plan = Plan(pod, fitter, name, outcome)
        return self.over_queue_limit(plan, without=[uid]) or self._adopt(State.BINDING, plan)

    def renew(self, pod: Pod) -> bool:
        """Let a reservation last as long again, for this version of the pod. False if it no longer holds."""
        uid = pod.metadata.uid
        entry = self._entries.get(uid)
        if not (entry and entry.plan and entry.state is State.RESERVED and self._still_holds(uid, entry.booking)):
            return False
        self._entries[uid] = Entry(entry.state, entry.booking, entry.plan._replace(pod=pod))
        self._deadlines[uid] = self.clock() + RESERVATION_LIFETIME_S
        self._deadlines.move_to_end(uid)
        return True

    def cancel(self, uid: str) -> None:
        """Drop a plan. A bound pod keeps its charge."""
        if self.state(uid) not in (None, State.BOUND):
            self.release(uid)

    def lapse(self) -> None:
        """End the reservations whose time is up."""
        now_s = self.clock()
        while self._deadlines:
            uid, deadline_s = next(iter(self._deadlines.items()))
            if deadline_s > now_s:
                break
            self.release(uid)

    # Many pods at once

    def draft(self) -> Draft:
        return Draft(self)

    def commit(self, draft: Draft, *, reason: str, lasts_s: float | None = None) -> Change | Refusal:
        """Check the touched nodes and quotas again. Hold every new place, or none."""
        checked = draft.redone()
        if isinstance(checked, Refusal):
            return checked
        deadline_s = None if lasts_s is None else self.clock() + lasts_s
        removed = tuple(checked.removed.values())
        held_nodes = {place.booking.node for place in checked.places.values()}
        holds = {}
        for uid, place in checked.places.items():
            # A pod that leaves a node where nobody is placed makes room under a quota, and so for all.
            in_the_way = (pod for pod in removed if pod.node == place.booking.node or pod.node not in held_nodes)
            # Its own node's go last, so that the pod cannot be bound while a victim gang is only half gone.
            awaited = tuple(pod.as_victim() for pod in sorted(in_the_way, key=lambda pod: pod.node in held_nodes))
            holds[uid] = Hold(place.booking, reason, place.host, deadline_s, awaited)
            self.put_hold(uid, holds[uid])
        return Change(holds, removed)

    def lapse_holds(self) -> None:
        now_s = self.clock()
        for uid, hold in list(self._holds.items()):
            if hold.deadline_s is not None and hold.deadline_s <= now_s:
                self.unhold(uid)

    def _plan_on_held_node(self, pod: Pod, fitter: Fitter, names: Container[str] | None) -> Plan | None:
        hold = self._holds.get(pod.metadata.uid)
        if hold is None or (names is not None and hold.node not in names):
            return None
        return self._plan_on_best_node(pod, fitter, [hold.node])

    def _plan_on_best_node(self, pod: Pod, fitter: Fitter, names: Container[str] | None) -> Plan | None:
        """What a pod of several containers counts against its queue depends on the cards that they share."""
        for name, assignment in islice(self.fits(fitter, names), TRIES_AT_ONCE):
            plan = Plan(pod, fitter, name, assignment)
            if not self.over_queue_limit(plan):
                return plan
        return None

    def _plan_at_once(self, pod: Pod, fitter: Fitter, names: Container[str] | None) -> Plan | None:
        """The best node's, or none. What is found once the backtracks are spent may not be the best."""
        budget = Budget(backtracks=TRIES_AT_ONCE)
        for found in self._search(FitPass(fitter, self.quotas.allowances(fitter.account), budget), names):
            if found and not budget.is_spent:
                plan = Plan(pod, fitter, *found)
                return None if self.over_queue_limit(plan) else plan
            if budget.tries >= TRIES_AT_ONCE:
                break
        return None

    def _search(self, fit_pass: FitPass, names: Container[str] | None) -> Search:
        possible = self._table.possible(fit_pass.fitter, check_hosts=names is None)
        for name in self._short_of_held_host(fit_pass.fitter):
            possible[self._table.columns[name]] = False
        allowed = self._nodes if names is None else _quick_to_search(names)
        return self.finder.search(fit_pass, possible, allowed, last=self.last_choices())

    def _adopt(self, state: State, plan: Plan) -> Plan:
        uid = plan.pod.metadata.uid
        self._put(uid, Entry(state, booking_of(plan, self.queues), plan))
        self.charge_host(uid, plan.node, plan.fitter.demand.host)
        return plan

    def _still_holds(self, uid: str, booking: Booking) -> bool:
        """Since a plan was made, a card can have failed, and pods that we did not place can have appeared."""
        node = self._nodes[booking.node]
        if why_unsound(node, booking) or _is_overbooked(node, booking) or _partitions_collide(node, uid):
            return False
        allowances = self.quotas.allowances(booking.account, without=[booking])
        return not allowances or not over_quota(allowances, counted_by_quotas(booking))

    def _short_of_held_host(self, fitter: Fitter) -> dict[str, Refusal]:
        """kube-scheduler checks CPU and memory, but does not see holds. So where there are some, we check too."""
        if not self._counted_holds:
            return {}
        shortfalls = ((name, self._held_host_shortfall(fitter, name)) for name in self._held_hosts.nodes())
        return {name: refusal for name, refusal in shortfalls if refusal}

    def _held_host_shortfall(self, fitter: Fitter, name: str, without: Collection[str] = ()) -> Refusal | None:
        held = self._held_hosts.used(name)
        if held == NO_HOST or self._nodes[name].inventory.host == NO_HOST:
            return None
        if held == host_total(self._held_hosts.taken_by(uid, on=name) for uid in without):
            return None
        freed = host_total(self.host_of(uid, on=name) for uid in without)
        free = host_plus(self.free_host(name), freed)
        return host_shortfall(fitter.demand.host, free, note=", of which some is held for a pod that waits")


def _quick_to_search(names: Container[str]) -> Container[str]:
    if isinstance(names, list) and len(names) > _LONGEST_SEARCHED_LIST:
        return set(names)
    return names


def _is_overbooked(node: NodeState, booking: Booking) -> bool:
    """For a booking that is on the node."""
    inventory = node.inventory
    for device_id in booking.loads:
        capacity = inventory.devices[inventory.rows[device_id]].kind.capacity
        if not node.used(device_id).within(capacity):
            return True
    return any(node.counted[resource] > inventory.allocatable.get(resource, 0) for resource, _ in booking.counts)


def _partitions_collide(node: NodeState, uid: str) -> bool:
    partitions = node.bookings[uid].partitions
    if not partitions:
        return False
    others = node.without([uid])
    for partition in partitions:
        taken = others.booked(partition.device_id).mask | node.inventory.taken.get(partition.device_id, 0)
        if partition.mask & taken:
            return True
    return False
