"""Filter, prioritize and preempt. Each is one step in memory, with no wait between reading and reserving."""

from placement.ledger.ledger import Ledger, State
from placement.search.explain import refusal_messages
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler import wire
from scheduler.extender.trial import run_trial
from scheduler.features.preemption.preemptor import Preemptor
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingPods
from scheduler.settings import SchedulerSettings


class Extender:
    """Its methods raise InputError."""

    def __init__(
        self,
        settings: SchedulerSettings,
        ledger: Ledger,
        waiting: WaitingPods,
        journal: Journal,
        preemptor: Preemptor | None = None,
    ) -> None:
        self._preemptor = preemptor
        self._settings = settings
        self._ledger = ledger
        self._waiting = waiting
        self._journal = journal

    def trial(self, args: wire.FilterArgs) -> wire.FilterResult:
        """Needs no ledger, so any replica can answer."""
        if args.nodes is None:
            raise InputError("a trial needs whole nodes in Nodes; set nodeCacheCapable to false")
        fitter = self._settings.fitter_for(args.pod)
        if fitter.demand.empty:
            return wire.FilterResult(nodes=args.nodes, node_names=args.node_names)
        return run_trial(fitter, args.nodes, self._settings.families)

    def filter(self, args: wire.FilterArgs) -> wire.FilterResult:
        return self.place(args.pod, args.node_names)

    def place(self, pod: Pod, names: wire.NodeNames | list[str] | None) -> wire.FilterResult:
        try:
            fitter = self._settings.fitter_for(pod)
        except InputError as error:
            self._journal.filter_failed(pod, str(error))
            raise
        if fitter.demand.empty:
            return wire.FilterResult(node_names=_listed(names))
        if not (uid := pod.metadata.uid):
            raise InputError("the pod has no metadata.uid")
        if (state := self._ledger.state(uid)) in (State.BINDING, State.BOUND):
            raise InputError(f"pod {pod.full_name} is already {state.value}")

        if state is None and uid not in self._waiting.uids():
            self._ledger.waste.observe(fitter.shape)
        names = names or []
        self._ledger.lapse()
        self._ledger.cancel(uid)
        # kube-scheduler weighs soft preferences, so it needs a choice.
        if pod.has_soft_preferences and uid not in self._ledger.holds():
            fitting = self._ledger.fitting(fitter, _listed(names) or [])
        else:
            fitting = [plan.node] if (plan := self._ledger.reserve(pod, fitter, names)) else []
        if fitting:
            self._waiting.discard(uid)
            self._journal.fitted(pod, fitting)
            return wire.FilterResult(node_names=fitting)
        self._waiting.add(pod, fitter)
        messages = refusal_messages(self._ledger, fitter, _listed(names) or [])
        if self._preemptor:
            self._preemptor.refused(pod, fitter, _listed(names) or [])
            if (hold := self._ledger.holds().get(uid)) and hold.node in messages:
                messages[hold.node] = f"Preempting: room is held for it on {hold.node}, until its victims have gone"
        self._journal.refused(pod, messages)
        # Else kube-scheduler looks for victims of its own. It finds none, and retries the pod without a pause.
        may_preempt = pod.spec.priority > self._ledger.lowest_priority
        return wire.FilterResult(failed_nodes=messages, failed_and_unresolvable_nodes=messages if may_preempt else None)

    def prioritize(self, args: wire.FilterArgs) -> list[wire.HostPriority]:
        """The node that the policy likes best gets the highest score, and the one that it likes least gets 0."""
        fitter = self._settings.fitter_for(args.pod)
        names = args.node_names if args.nodes is None else [node.metadata.name for node, _ in args.nodes.decoded()]
        standings = self._ledger.standings(fitter, names or ()) if fitter.demand.claims else {}
        scores = {name: -score for name, (_, score) in standings.items()}
        if len(distances := {distance for distance, _ in standings.values()}) > 1:
            nearest, lead = min(distances), 2 * (max(scores.values()) - min(scores.values())) or 1.0
            scores = {name: score + lead * (standings[name][0] == nearest) for name, score in scores.items()}
        lowest = min(scores.values(), default=0.0)
        span = max(scores.values(), default=0.0) - lowest or 1.0
        return [
            wire.HostPriority(name, round(wire.MAX_SCORE * (scores.get(name, lowest) - lowest) / span))
            for name in dict.fromkeys(names or ())
        ]

    def preempt(self, args: wire.PreemptArgs) -> wire.PreemptResult:
        """Keep the nodes where the devices would fit once kube-scheduler's victims have gone."""
        fitter = self._settings.fitter_for(args.pod)
        proposals = dict(args.node_name_to_meta_victims or {})
        for name, victims in (args.node_name_to_victims or {}).items():
            pods = [wire.MetaPod(victim.metadata.uid) for victim in victims.pods or ()]
            proposals[name] = wire.MetaVictims(pods, victims.budget_violations)

        def fits(name: str, victims: wire.MetaVictims) -> bool:
            leaving = {args.pod.metadata.uid, *(victim.uid for victim in victims.pods or ())}
            return not isinstance(self._ledger.place(fitter, name, without=leaving), Refusal)

        return wire.PreemptResult({name: victims for name, victims in proposals.items() if fits(name, victims)})


def _listed(names: wire.NodeNames | list[str] | None) -> list[str] | None:
    return names.listed if isinstance(names, wire.NodeNames) else names
