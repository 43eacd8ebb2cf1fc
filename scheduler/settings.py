"""What an operator can set for the extender. The defaults are the chart's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from placement.fit import Fitter
from protocol.booking import read_demand
from protocol.family import Families
from protocol.objects import Pod
from protocol.policy import Policy, read_policy
from protocol.quota import account_of
from scheduler.liveness import ANSWER_TIMEOUT_S


@dataclass(frozen=True)
class Election:
    """The Lease to follow, and the host name that our own kube-scheduler puts in it."""

    namespace: str
    name: str
    identity: str
    own_pod: tuple[str, str] | None = None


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

    def fitter_for(self, pod: Pod) -> Fitter:
        """Raises InputError."""
        demand = read_demand(pod, self.families)
        policy = read_policy(pod.metadata.annotations, self.policy) if demand.claims else self.policy
        return Fitter(demand, policy, self.families, account_of(pod))
