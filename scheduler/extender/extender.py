"""Filter, prioritize and preempt. Each is one step in memory, with no wait between reading and reserving."""

from collections.abc import Iterable

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.ledger.records import State
from placement.search.explain import refusal_messages
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler import wire
from scheduler.extender.scores import host_priorities
from scheduler.extender.trial import run_trial
from scheduler.journal import Journal
from scheduler.line.turns import TURN, end_turn, end_turns_behind
from scheduler.line.waiting import WaitingLine
from scheduler.settings import SchedulerSettings

Offered = wire.NodeNames | list[str]


class Extender:
    """Its methods raise InputError."""

    def __init__(self, settings: SchedulerSettings, ledger: Ledger, waiting: WaitingLine, journal: Journal) -> None:
        self._settings = settings
        self._ledger = ledger
        self._line = waiting
        self._journal = journal

    async def let_the_line_go_first(self, pod: Pod) -> None:
        """Before `place`. It waits only if room has just come free, and a job of higher priority is in the line."""
        if self._line.has_news_for_others(pod.spec.priority):
            await self._line.catch_up(at_most_s=self._settings.timings.catch_up_s)

    def filter(self, args: wire.FilterArgs) -> wire.FilterResult:
        return self.place(args.pod, args.node_names)

    def place(self, pod: Pod, names: Offered | None) -> wire.FilterResult:
        # 1. Read what the pod asks for.
        fitter = self._read(pod)
        if fitter.demand.empty:
            return wire.FilterResult(node_names=None if names is None else _listed(names))
        uid, names = self._uid_of_unbound(pod), names or []
        is_new = uid not in self._line.uids()
        if is_new and self._ledger.state(uid) is None:
            self._ledger.waste.observe(fitter.shape)
        self._ledger.lapse()
        self._ledger.cancel(uid)

        # 2. Ask the features whether it may start.
        if self._line.checks and (refusal := self._line.refusal(self._line.job_of(pod, fitter))):
            return self._refuse(pod, fitter, _listed(names), for_all=refusal)

        # 3. Choose, and reserve. Room that is only held by turn gives way to a newcomer that ranks ahead.
        fitting = self._choose(pod, fitter, names)
        if not fitting and is_new and end_turns_behind(self._line.job_of(pod, fitter), self._line, self._ledger):
            fitting = self._choose(pod, fitter, names)
        if not fitting:
            return self._refuse(pod, fitter, _listed(names))

        # 4. Answer. kube-scheduler calls /bind next.
        self._line.discard(uid)
        self._journal.fitted(pod, fitting)
        return wire.FilterResult(node_names=fitting)

    def prioritize(self, args: wire.FilterArgs) -> list[wire.HostPriority]:
        fitter = self._settings.fitter_for(args.pod)
        names = args.node_names if args.nodes is None else [node.metadata.name for node, _ in args.nodes.decoded()]
        with self._ledger.hold_aside(args.pod.metadata.uid):
            standings = self._ledger.standings(fitter, names or ()) if fitter.demand.claims else {}
        return host_priorities(names or (), standings)

    def preempt(self, args: wire.PreemptArgs) -> wire.PreemptResult:
        """kube-scheduler wants to evict for CPU or memory. Keep the nodes where the devices would then fit too."""
        pod, fitter = args.pod, self._settings.fitter_for(args.pod)
        uid, proposals = pod.metadata.uid, args.proposals()
        hold = self._ledger.hold_of(uid)
        if hold and any(self._ledger.occupant(victim.uid) for victim in hold.awaited):
            return wire.PreemptResult({})  # Room is being made for it already.

        kept = {}
        for name, victims in proposals.items():
            leaving = {uid, *(victim.uid for victim in victims.pods or ())}
            if not isinstance(self._ledger.place(fitter, name, without=leaving), Refusal):
                kept[name] = victims
        if proposals and not kept and uid and pod.spec.scheduler_name == self._settings.scheduler_name:
            self._wait_for_any_of(pod, fitter, proposals)
        return wire.PreemptResult(kept)

    def trial(self, args: wire.FilterArgs) -> wire.FilterResult:
        """Needs no ledger, so any replica can answer."""
        if args.nodes is None:
            raise InputError("a trial needs whole nodes in Nodes; set nodeCacheCapable to false")
        fitter = self._settings.fitter_for(args.pod)
        if fitter.demand.empty:
            return wire.FilterResult(nodes=args.nodes, node_names=args.node_names)
        return run_trial(fitter, args.nodes, self._settings.families)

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

    def _choose(self, pod: Pod, fitter: Fitter, names: Offered) -> list[str]:
        """kube-scheduler weighs soft preferences, so it needs a choice, unless others were evicted for one node."""
        if pod.has_soft_preferences:
            hold = self._ledger.hold_of(pod.metadata.uid)
            if hold is None or hold.reason == TURN:
                with self._ledger.hold_aside(pod.metadata.uid):
                    return self._ledger.fitting(fitter, _listed(names))
        plan = self._ledger.reserve(pod, fitter, names)
        return [plan.node] if plan else []

    def _refuse(
        self, pod: Pod, fitter: Fitter, names: list[str], *, for_all: Refusal | None = None
    ) -> wire.FilterResult:
        uid = pod.metadata.uid
        # Where kube-scheduler's own victims are leaving, waiting for them is better than evicting more.
        nominated = [pod.status.nominated_node_name] if pod.status.nominated_node_name else []
        waiter = self._line.join(self._line.job_of(pod, fitter, names + nominated))
        if end_turn(self._ledger, uid):
            waiter.has_missed_a_turn = True
        messages = dict.fromkeys(names, str(for_all)) if for_all else self._explain(uid, fitter, names)
        self._journal.refused(pod, messages)
        # Else kube-scheduler looks for victims of its own. It finds none, and retries the pod without a pause.
        outranks_others = pod.spec.priority > self._ledger.lowest_priority
        unresolvable = messages if outranks_others else None
        return wire.FilterResult(failed_nodes=messages, failed_and_unresolvable_nodes=unresolvable)

    def _explain(self, uid: str, fitter: Fitter, names: list[str]) -> dict[str, str]:
        with self._ledger.hold_aside(uid):
            messages = refusal_messages(self._ledger, fitter, names)
        hold = self._ledger.hold_of(uid)
        if hold and hold.node in messages:
            staying = [victim.full_name for victim in hold.awaited if self._ledger.occupant(victim.uid)]
            who = f": {', '.join(staying)}" if staying else ""
            messages[hold.node] = f"{hold.reason}: room is held for it on {hold.node}, until its victims have gone{who}"
        return messages

    def _wait_for_any_of(self, pod: Pod, fitter: Fitter, names: Iterable[str]) -> None:
        """kube-scheduler hides from /filter the nodes whose CPU is full. This is how the line learns of them."""
        waiter = self._line.waiter(pod.metadata.uid)
        offered = waiter.job.members[0].nodes if waiter else None
        if self._ledger.state(pod.metadata.uid) is None:
            self._line.join(self._line.job_of(pod, fitter, [*(offered or ()), *names]))


def _listed(names: Offered) -> list[str]:
    return names.listed if isinstance(names, wire.NodeNames) else names
