"""Filter, prioritize and preempt. Each is one step in memory, with no wait between reading and reserving."""

from placement.explain import refusal_messages
from placement.ledger import Ledger, State
from protocol.errors import InputError
from protocol.policy import NodePolicy
from protocol.refusals import Refusal
from scheduler import wire
from scheduler.journal import Journal
from scheduler.settings import SchedulerSettings
from scheduler.trial import run_trial
from scheduler.waiting import WaitingPods


class Extender:
    """Its methods raise InputError."""

    def __init__(self, settings: SchedulerSettings, ledger: Ledger, waiting: WaitingPods, journal: Journal) -> None:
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
        pod, names = args.pod, args.node_names or []
        try:
            fitter = self._settings.fitter_for(pod)
        except InputError as error:
            self._journal.filter_failed(pod, str(error))
            raise
        if fitter.demand.empty:
            return wire.FilterResult(node_names=args.node_names)
        if not (uid := pod.metadata.uid):
            raise InputError("the pod has no metadata.uid")
        if (state := self._ledger.state(uid)) in (State.BINDING, State.BOUND):
            raise InputError(f"pod {pod.full_name} is already {state.value}")

        self._ledger.lapse()
        self._ledger.cancel(uid)
        if pod.has_soft_preferences:  # kube-scheduler weighs them, so it needs a choice.
            fitting = [name for name, _ in self._ledger.fits(fitter, names)]
        else:
            fitting = [plan.node] if (plan := self._ledger.reserve(pod, fitter, names)) else []
        if fitting:
            self._waiting.discard(uid)
            self._journal.fitted(pod, fitting)
            return wire.FilterResult(node_names=fitting)
        self._waiting.add(pod, fitter)
        messages = refusal_messages(self._ledger, fitter, names)
        self._journal.refused(pod, messages)
        return wire.FilterResult(failed_nodes=messages)

    def prioritize(self, args: wire.FilterArgs) -> list[wire.HostPriority]:
        """The node that the policy likes best gets the highest score, and the one that it likes least gets 0."""
        fitter = self._settings.fitter_for(args.pod)
        names = args.node_names if args.nodes is None else [node.metadata.name for node, _ in args.nodes.decoded()]
        sign = 0 if not fitter.demand.claims else 1 if fitter.policy.node is NodePolicy.BINPACK else -1
        scores = {name: sign * self._ledger.fullness(name) for name in names or ()}
        lowest = min(scores.values(), default=0.0)
        span = max(scores.values(), default=0.0) - lowest or 1.0
        return [wire.HostPriority(name, round(wire.MAX_SCORE * (s - lowest) / span)) for name, s in scores.items()]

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
