"""What an operator can set for the extender. The defaults are the chart's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from msgspec import json

from placement.claims.demands import ClaimDemands, Options
from placement.fit.fitter import Fitter
from protocol.accounting.demand import Ask, read_ask, read_demand
from protocol.accounting.holders import Holder
from protocol.dra.objects import ClaimKey
from protocol.family import Families
from protocol.memo import Memo
from protocol.objects import Pod
from protocol.policy import Policy, read_policy
from protocol.quota import Account, account_of
from protocol.requests import PodShape
from scheduler._annotations_read import AnnotationsRead

ANSWER_TIMEOUT_S = 50.0  # HAMi's older plugins report every 30 s.


@dataclass(frozen=True)
class Election:
    """The Lease to follow, and the host name that our own kube-scheduler puts in it."""

    namespace: str
    name: str
    identity: str
    own_pod: tuple[str, str] | None = None


@dataclass(frozen=True)
class Timings:
    """The waits that no flag sets."""

    stale_after_s: float = 30.0
    """A ledger whose watches have been broken for longer is not trusted."""
    retry_s: float = 1.0
    settle_s: float = 0.05
    """Lets a burst of events count as one."""
    catch_up_s: float = 0.25
    """The longest that `/filter` waits for the line to hand new room to jobs of higher priority."""
    turn_s: float = 12.0
    """How long room is held for a pod that has been woken. kube-scheduler backs off for up to 10 s."""
    look_again_s: float = 30.0
    """Between tries to make room for a job. Disruption budgets change unseen."""
    slow_plan_s: float = 2.0
    """How long making room for one job may keep the jobs of other namespaces waiting."""
    bearable_wait_s: float = 60.0
    """A pod that takes longer to stop is slow, and a quicker victim is looked for."""
    unusable_for_s: float = 5.0
    """A hold that cannot be used for this long is given up."""
    closed_for_s: float = 30.0
    """The same where its node is closed, which a restart of the node's plugin does for a while."""
    blocked_for_s: float = 60.0
    """So is one whose victim cannot be evicted for this long."""
    hold_lasts_s: float = 300.0
    """And one whose pod has not come this long after the last victim has gone."""
    stuck_after_s: float = 5.0
    """A node whose lock is held for longer is stuck."""
    node_trusted_s: float = 2.0
    """How long after it has served a pod a node may be sent several at once."""
    lock_covers_s: float = 1.0
    """How long after its last write a shared lock lets pods pass."""
    burst_gap_s: float = 0.08
    """Two binds within this time are a burst."""
    gather_s: float = 0.25
    """The longest that a bind in a burst waits for others to share its lock."""
    lock_lingers_s: float = 0.2
    """How long a shared lock stays for a next pod."""
    last_choice_s: float = 30.0
    """How long a node stays the last choice after it was last seen stuck, or failing a bind."""
    agent_restart_s: float = 10.0
    """An agent that is away for less is only restarting, and its pods are not told."""
    failed_for_s: float = 60.0
    """How long a card stays broken before `drain_failed_cards` evicts its pods."""
    gang_patience_s: float = 15.0
    """A gang's start is given up if no further member comes for this long."""
    gang_finish_s: float = 120.0
    """A start that has bound some members is undone if the rest are not bound within this time."""
    vacancy_s: float = 30.0
    """How long the room of a gang's lost member is kept for its replacement."""
    retell_s: float = 3.0
    """Between looks at each waiting job's place."""
    queue_state_s: float = 15.0
    """Between writes of the queues' history."""
    plan_poll_s: float = 3.0
    """Between looks for a plan of moves."""
    budget_lag_s: float = 10.0
    """How long a disruption budget may take to count a replacement that is ready."""
    move_lasts_s: float = 300.0
    """From a moved pod's eviction until its replacement must be ready."""
    emptied_for_s: float = 1800.0
    """How long a node that has been emptied stays the last choice."""
    certificate_check_s: float = 5.0
    bundle_check_s: float = 3.0
    claim_lag_s: float = 0.1
    """How long an allocation waits for the watch to show its claim, before that is read."""
    admitted_s: float = 5.0
    """An allocation that we have admitted, and that has not been written within this time, is fenced."""
    stranded_s: float = 15.0
    """An allocation that no pod uses for this long is cleared."""
    shunned_s: float = 30.0
    """How long a pod keeps off a node on which its claim was refused."""
    longest_write_s: float = 35.0
    """The API server gives up any write after 34 s."""


@dataclass(frozen=True)
class SchedulerSettings:
    families: Families
    scheduler_name: str = "hami-scheduler"
    policy: Policy = field(default_factory=Policy)
    node_labels: Mapping[str, str] = field(default_factory=dict)
    lock_timeout_s: float = 300.0
    queue_timeout_s: float = 28.0
    """Keep it under kube-scheduler's `httpTimeout`."""
    handshake_timeout_s: float = ANSWER_TIMEOUT_S
    release_init_early: bool = False
    subtract_foreign_memory: bool = False
    election: Election | None = None
    rival_namespaces: frozenset[str] = frozenset({"kube-system"})
    preemption: bool = False
    resize_namespaces: frozenset[str] = frozenset()
    """`*` stands for all."""
    timings: Timings = field(default_factory=Timings)
    foreign_nodes: bool = True
    drain_failed_cards: bool = False
    gangs: bool = True
    gang_levels: tuple[str, ...] = ()
    """Node labels, the widest first."""
    gang_mend_timeout_s: float = 0.0
    """0 lets the survivors of a gang wait for ever."""
    queues: str = ""
    """NAMESPACE/NAME of the ConfigMap."""
    advertise_shares: bool = False
    own_namespace: str = "kube-system"
    usage_namespace: str = "kube-system"
    usage_interval_s: float = 300.0
    """0 records nothing."""
    usage_labels: tuple[str, ...] = ()
    defrag: bool = False
    defrag_after_s: float = 120.0
    claims: ClaimDemands | None = None
    """Only with DRA. What a pod asks for then depends on its claims, which the watches keep here."""
    _asks: Memo[Ask] = field(default_factory=Memo, init=False, repr=False, compare=False)
    _annotations_read: AnnotationsRead = field(default_factory=AnnotationsRead, init=False, repr=False, compare=False)
    _fitters: Memo[Fitter] = field(default_factory=Memo, init=False, repr=False, compare=False)

    def ask_of(self, pod: Pod) -> Ask:
        ask = self.ask_of_containers(pod)
        return self.claims.ask_of(pod, ask) if self.claims and pod.spec.resource_claims else ask

    def ask_of_containers(self, pod: Pod) -> Ask:
        return self._asks.get(pod.requests_key(), lambda: read_ask(pod, self.families))

    def fitter_for(self, pod: Pod) -> Fitter:
        """Raises InputError. Pods that ask for the same share one."""
        own = self._fitter_of_containers(pod)
        if self.claims and pod.spec.resource_claims:
            return self.claims.fitter_for(pod, own, read_policy(pod.metadata.annotations, self.policy))
        return own

    def every_fitter_for(self, pod: Pod, instead: Mapping[ClaimKey, Options] | None = None) -> Iterator[Fitter]:
        """One for each choice among its claims' alternatives, the most wanted first. Raises InputError."""
        own = self._fitter_of_containers(pod)
        if self.claims is None:
            return iter([own])
        return self.claims.fitters(pod, own, read_policy(pod.metadata.annotations, self.policy), instead)

    def claimed_by(self, pod: Pod) -> list[Holder]:
        """What a bound pod has through DRA claims, also if it shares them."""
        return self.claims.holders_of(pod) if self.claims and pod.spec.resource_claims else []

    def _fitter_of_containers(self, pod: Pod) -> Fitter:
        requests = pod.requests_key()
        ask = self._asks.get(requests, lambda: read_ask(pod, self.families))
        return self._fitter(pod, requests, account_of(pod, sized=ask.is_sized))

    def shape_of(self, pod: Pod) -> PodShape:
        """Raises InputError."""
        return self._fitter(pod, pod.requests_key(), None).shape

    def _fitter(self, pod: Pod, requests: bytes, account: Account | None) -> Fitter:
        def key() -> bytes:
            return requests + json.encode((self._annotations_read.of(pod), account))

        fitter = self._fitters.find(key())
        if fitter is None:
            watched = self._annotations_read.watched(pod)
            demand = read_demand(watched, self.families)
            policy = read_policy(watched.metadata.annotations, self.policy) if demand.claims else self.policy
            fitter = Fitter(demand, policy, self.families, account or Account())
            self._fitters.keep(key(), fitter)  # The key again, since more annotations may be known to matter now.
        return fitter
