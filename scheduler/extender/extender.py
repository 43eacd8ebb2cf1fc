"""Filter, prioritize and preempt. Long ones run in steps, and the step that reserves reads the ledger as it is then."""

import asyncio
from collections.abc import Collection, Iterable

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.ledger.records import Plan, State
from placement.search.hints import hint_for, with_hint
from placement.search.survey import Survey
from placement.steps import Steps, run_to_end
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.refusals import Reason, Refusal
from scheduler import wire
from scheduler.extender.scores import host_priorities
from scheduler.extender.trial import trial_steps
from scheduler.journal import Journal
from scheduler.line.features import Ruling
from scheduler.line.turns import TURN, end_turn, end_turns_behind
from scheduler.line.waiting import WaitingLine
from scheduler.settings import SchedulerSettings

Offered = wire.NodeNames | list[str]

_MOST_AWAITED_ROUNDS = 2
_PAST_A_LIMIT = str(Refusal(Reason.QUEUE_LIMIT, detail="on the cards that are free, it would pass its queue's limit"))


class Extender:
    """Its methods raise InputError."""

    def __init__(self, settings: SchedulerSettings, ledger: Ledger, waiting: WaitingLine, journal: Journal) -> None:
        self._settings = settings
        self._ledger = ledger
        self._line = waiting
        self._journal = journal

    async def let_the_line_go_first(self, pod: Pod) -> None:
        """Before `place`. It waits only if room has just come free, and a job that may rank ahead is in the line."""
        rounds = _MOST_AWAITED_ROUNDS if self._line.has_queues else 1  # A pod's end comes as two pieces of news.
        for _ in range(rounds):
            if self._line.has_news_for_others(pod.spec.priority):
                await self._line.catch_up(at_most_s=self._settings.timings.catch_up_s / rounds)

    async def learn_of_claims(self, pod: Pod, names: Offered | None) -> None:
        """Before `place`, for a pod that has DRA claims."""
        for learn in self._line.before_filter:
            await learn(pod, _listed(names or []))

    async def hold_bind(self, args: wire.BindArgs, *, hung_up: asyncio.Future[object]) -> str:
        """Before the bind. Returns why it must fail, if it must."""
        for escort in self._line.escorts:
            if failure := await escort.hold_bind(args.pod_uid, args.node, hung_up):
                return failure
        return ""

    def filter(self, args: wire.FilterArgs) -> wire.FilterResult:
        return self.place(args.pod, args.node_names)

    def place(self, pod: Pod, names: Offered | None) -> wire.FilterResult:
        return run_to_end(self.placing(pod, names))

    def prioritize(self, args: wire.FilterArgs) -> list[wire.HostPriority]:
        return run_to_end(self.prioritizing(args))

    def preempt(self, args: wire.PreemptArgs) -> wire.PreemptResult:
        return run_to_end(self.preempting(args))

    def trial(self, args: wire.FilterArgs) -> wire.FilterResult:
        return run_to_end(self.trying(args))

    # The same calls, in steps

    def placing(self, pod: Pod, names: Offered | None) -> Steps[wire.FilterResult]:
        # 1. Read what the pod asks for, and whether it comes alone.
        fitter = self._read(pod)
        for escort in self._line.escorts:
            if escort.escorts(pod):
                self._uid_of_unbound(pod)
                ruling = escort.screen(pod, fitter, _listed(names or []))
                if ruling.refusal or ruling.is_placed:
                    return self._as_ruled(pod, ruling)
                names = ruling.nodes
        if fitter.demand.empty:
            return wire.FilterResult(node_names=None if names is None else _listed(names))
        uid, names = self._uid_of_unbound(pod), names or []
        is_new = uid not in self._line.uids()
        if is_new and self._ledger.state(uid) is None:
            self._ledger.waste.observe(fitter.shape)
        self._ledger.lapse()
        self._ledger.cancel(uid)
        yield from self._ledger.finder.preparing(fitter)

        # 2. Most pods fit one of the first nodes that are tried.
        allowed = self._allowed_fitters(pod, fitter)
        if not isinstance(allowed, Refusal) and len(allowed) > 1:
            allowed = yield from self._first_with_room(pod, fitter, allowed, _listed(names))
        if isinstance(allowed, Refusal):
            return (yield from self._refuse_everywhere(pod, fitter, _listed(names), allowed))
        wants_all, is_out_of_turn = self._wants_all_nodes(pod), self._is_out_of_turn(pod)
        if not wants_all and (plan := self._ledger.reserve(pod, allowed[0], names, at_once=True)):
            if is_out_of_turn:
                return (yield from self._leave_to_the_line(pod, fitter, _listed(names), plan.node))
            return self._accept(pod, [plan.node])

        # 3. For the others, look at each node. Other calls go on meanwhile.
        yield
        survey = self._ledger.survey(allowed[0], _listed(names), uid=uid)
        yield
        yield from survey.update(until_one_fits=not wants_all)

        # 4. Choose and reserve, in one step. Room that is only held by turn gives way to a newcomer that ranks ahead.
        if isinstance(refusal := self._allowed_fitters(pod, fitter), Refusal):
            return (yield from self._refuse_everywhere(pod, fitter, _listed(names), refusal))
        is_out_of_turn = self._is_out_of_turn(pod)
        fitting = self._choose(pod, allowed[0], survey, wants_all=wants_all)
        if fitting and is_out_of_turn:
            return (yield from self._leave_to_the_line(pod, fitter, _listed(names), fitting[0]))
        if not fitting and is_new and end_turns_behind(self._line.job_of(pod, fitter), self._line, self._ledger):
            fitting = self._choose(pod, allowed[0], survey, wants_all=wants_all)
        if fitting:
            return self._accept(pod, fitting)
        if is_new or uid in self._line.uids():  # Else it was deleted meanwhile.
            self._join_the_line(pod, fitter, _listed(names))
        yield
        messages = yield from survey.findings.messages()
        if self._line.has_queues:
            messages |= dict.fromkeys(survey.findings.not_refused(), _PAST_A_LIMIT)
        self._tell_of_its_hold(uid, messages)
        if hint := hint_for(fitter, self._ledger.kinds, self._ledger.nodes):
            messages = with_hint(messages, hint)
        return (yield from self._refuse(pod, messages))

    def prioritizing(self, args: wire.FilterArgs) -> Steps[list[wire.HostPriority]]:
        fitter = self._settings.fitter_for(args.pod)
        names = args.node_names if args.nodes is None else [node.metadata.name for node, _ in args.nodes.decoded()]
        if not fitter.demand.claims:
            return host_priorities(names or (), None)
        yield
        yield from self._ledger.finder.preparing(fitter)
        with self._ledger.hold_aside(args.pod.metadata.uid):
            standings = self._ledger.finder.standings(fitter, names or ())
        yield
        return host_priorities(names or (), standings)

    def preempting(self, args: wire.PreemptArgs) -> Steps[wire.PreemptResult]:
        """kube-scheduler wants to evict for CPU or memory. Keep the nodes where the devices would then fit too."""
        pod, fitter = args.pod, self._settings.fitter_for(args.pod)
        uid, proposals = pod.metadata.uid, args.proposals()
        if any(escort.escorts(pod) and escort.makes_its_room(pod, proposals) for escort in self._line.escorts):
            return wire.PreemptResult({})
        kept = {}
        for name, victims in proposals.items():
            yield
            leaving = {uid, *(victim.uid for victim in victims.pods or ())}
            if any(gang.bound.keys() - leaving for gang in self._ledger.gangs.broken_without(leaving)):
                continue
            if not all(leaving.issuperset(self._ledger.sharers_of(victim)) for victim in leaving):
                continue
            if self._may_preempt(pod, fitter, name, leaving):
                kept[name] = victims

        hold = self._ledger.hold_of(uid)
        if hold and self._ledger.still_awaited(hold.awaited):
            return wire.PreemptResult({})  # Room is being made for it already.
        is_ours = uid and pod.spec.scheduler_name == self._settings.scheduler_name and not fitter.demand.empty
        if proposals and not kept and is_ours:
            self._wait_for_any_of(pod, fitter, proposals)
        return wire.PreemptResult(kept)

    def _may_preempt(self, pod: Pod, fitter: Fitter, name: str, leaving: Collection[str]) -> bool:
        ledger, arbiter = self._ledger, self._line.arbiter
        if arbiter and arbiter.is_on:
            if not all(
                ledger.queues.may_preempt(pod, victim) for victim in filter(None, map(ledger.occupant, leaving))
            ):
                return False
            bid = arbiter.bid_of(self._line.job_of(pod, fitter))
            fitter = arbiter.terms.without_limits(bid, now_s=arbiter.wall_clock()).members[0].fitter
        outcome = ledger.place(fitter, name, without=leaving)
        if isinstance(outcome, Refusal):
            return False
        return not ledger.over_queue_limit(Plan(pod, fitter, name, outcome), without=leaving)

    def trying(self, args: wire.FilterArgs) -> Steps[wire.FilterResult]:
        """Needs no ledger, so any replica can answer."""
        if args.nodes is None:
            raise InputError("a trial needs whole nodes in Nodes; set nodeCacheCapable to false")
        for fitter in self._settings.every_fitter_for(args.pod):  # Several only if a claim has alternatives.
            if fitter.demand.empty:
                return wire.FilterResult(nodes=args.nodes, node_names=args.node_names)
            result = yield from trial_steps(fitter, args.nodes, self._settings.families)
            if result.nodes and result.nodes.items:
                break
        return result

    def _read(self, pod: Pod) -> Fitter:
        try:
            return self._settings.fitter_for(pod)
        except InputError as error:
            self._journal.filter_failed(pod, str(error))
            raise

    def _uid_of_unbound(self, pod: Pod) -> str:
        uid = pod.metadata.uid
        if not uid:
            raise InputError("the pod has no metadata.uid")
        state = self._ledger.state(uid)
        if state in (State.BINDING, State.BOUND):
            raise InputError(f"pod {pod.full_name} is already {state.value}")
        return uid

    def _as_ruled(self, pod: Pod, ruling: Ruling) -> wire.FilterResult:
        if ruling.refusal is None:
            return wire.FilterResult(node_names=ruling.nodes)
        self._journal.held_back(ruling.refusal.reason)
        # kube-scheduler retries it whenever a node changes, and reads each entry. Only its own preemption needs them.
        named = ruling.nodes if pod.spec.priority > self._ledger.lowest_priority else ruling.nodes[:1]
        return wire.FilterResult(failed_and_unresolvable_nodes=dict.fromkeys(named, str(ruling.refusal)))

    def _allowed_fitters(self, pod: Pod, fitter: Fitter) -> list[Fitter] | Refusal:
        """By the features. Ask it in the step that reserves: another call may have placed the pod since the last."""
        self._ledger.cancel(self._uid_of_unbound(pod))
        return self._line.fitters_for(pod, fitter)

    def _first_with_room(
        self, pod: Pod, fitter: Fitter, allowed: list[Fitter], names: list[str]
    ) -> Steps[list[Fitter] | Refusal]:
        """Such as the one that keeps to the pod's guarantee."""
        has_room = self._ledger.hold_of(pod.metadata.uid) is None and (
            yield from self._ledger.fits_any(allowed[0], set(names))
        )
        allowed_now = self._allowed_fitters(pod, fitter)
        if isinstance(allowed_now, Refusal):
            return allowed_now
        return allowed_now[:1] if has_room else allowed_now[-1:]

    def fitter_on(self, pod: Pod, fitter: Fitter, name: str) -> Fitter:
        """For the bind of a pod whose node kube-scheduler has chosen. The ledger has the last word on limits."""
        allowed = self._line.fitters_for(pod, fitter) if self._line.has_queues else [fitter]
        if isinstance(allowed, Refusal):
            return fitter
        outcomes = ((each, self._ledger.place(each, name, without=[pod.metadata.uid])) for each in allowed[:-1])
        return next((each for each, outcome in outcomes if not isinstance(outcome, Refusal)), allowed[-1])

    def _is_out_of_turn(self, pod: Pod) -> bool:
        """kube-scheduler retries all waiting pods when one ends, and so can get ahead of the queues."""
        line, uid = self._line, pod.metadata.uid
        if not line.has_queues or not line.is_asleep_by_key(uid) or self._ledger.hold_of(uid):
            return False
        return len(line.uids()) > 1 and line.has_news_for_others(pod.spec.priority)

    def _leave_to_the_line(self, pod: Pod, fitter: Fitter, names: list[str], node: str) -> Steps[wire.FilterResult]:
        self._ledger.cancel(pod.metadata.uid)
        self._line.room_on(node)
        why = Refusal(Reason.QUEUE_TURN, detail="room has just come free, and goes to the waiting jobs in their order")
        return self._refuse_everywhere(pod, fitter, names, why)

    def _wants_all_nodes(self, pod: Pod) -> bool:
        """kube-scheduler weighs soft preferences, so it needs a choice, unless others were evicted for one node."""
        if not pod.has_soft_preferences:
            return False
        hold = self._ledger.hold_of(pod.metadata.uid)
        return hold is None or hold.reason == TURN

    def _choose(self, pod: Pod, fitter: Fitter, survey: Survey, *, wants_all: bool) -> list[str]:
        with self._ledger.hold_aside(pod.metadata.uid):
            run_to_end(survey.update(until_one_fits=not wants_all))
            if not survey.findings.fits.any():
                return []
            if wants_all and self._wants_all_nodes(pod):
                return survey.fitting()
        plan = self._ledger.reserve(pod, fitter, survey.findings.not_refused())
        return [plan.node] if plan else []

    def _accept(self, pod: Pod, fitting: list[str]) -> wire.FilterResult:
        """kube-scheduler calls /bind next."""
        self._line.discard(pod.metadata.uid)
        self._journal.fitted(pod, fitting)
        return wire.FilterResult(node_names=fitting)

    def _join_the_line(self, pod: Pod, fitter: Fitter, names: list[str]) -> None:
        """In the step that found no room, or the news of new room could pass it by."""
        # Where kube-scheduler's own victims are leaving, waiting for them is better than evicting more.
        nominated = [pod.status.nominated_node_name] if pod.status.nominated_node_name else []
        waiter = self._line.join(self._line.job_of(pod, fitter, names + nominated))
        if end_turn(self._ledger, pod.metadata.uid):
            waiter.has_missed_a_turn = True

    def _refuse_everywhere(self, pod: Pod, fitter: Fitter, names: list[str], why: Refusal) -> Steps[wire.FilterResult]:
        self._join_the_line(pod, fitter, names)
        return self._refuse(pod, dict.fromkeys(names, str(why)))

    def _refuse(self, pod: Pod, messages: dict[str, str]) -> Steps[wire.FilterResult]:
        yield
        cause = self._journal.refused(pod, messages)
        if waiter := self._line.waiter(pod.metadata.uid):
            waiter.cause = cause
        yield
        # Else kube-scheduler looks for victims of its own. It finds none, and retries the pod without a pause.
        outranks_others = pod.spec.priority > self._ledger.lowest_priority
        unresolvable = messages if outranks_others else None
        return wire.FilterResult(failed_nodes=messages, failed_and_unresolvable_nodes=unresolvable)

    def _tell_of_its_hold(self, uid: str, messages: dict[str, str]) -> None:
        hold = self._ledger.hold_of(uid)
        if hold and hold.reason != TURN and hold.node in messages:
            staying = [victim.full_name for victim in self._ledger.still_awaited(hold.awaited)]
            who = f": {', '.join(staying)}" if staying else ""
            messages[hold.node] = f"{hold.reason}: room is held for it on {hold.node}, until its victims have gone{who}"

    def _wait_for_any_of(self, pod: Pod, fitter: Fitter, names: Iterable[str]) -> None:
        """kube-scheduler hides from /filter the nodes whose CPU is full. This is how the line learns of them."""
        waiter = self._line.waiter(pod.metadata.uid)
        offered = waiter.job.members[0].nodes if waiter else None
        if self._ledger.state(pod.metadata.uid) is None:
            self._line.join(self._line.job_of(pod, fitter, [*(offered or ()), *names]))


def _listed(names: Offered) -> list[str]:
    return names.listed if isinstance(names, wire.NodeNames) else names
