"""Making room for a job by evicting pods that are idle, and have been warned."""

import math
from collections.abc import Collection, Iterator

from placement.ledger.draft import Draft
from placement.state.occupants import Occupant
from placement.steps import Steps
from placement.victims.job import Job
from placement.victims.on_node import Pods, Price
from placement.victims.search import make_room
from protocol.codecs.nomination import EVICTING_IDLE
from protocol.objects import Pod
from protocol.refusals import Refusal
from scheduler.features.idle.warden import Warden
from scheduler.line.features import Attempt, Feature, Parts, Words


def idle(parts: Parts) -> Feature:
    if parts.arbiter is None:
        return Feature()
    warden = Warden(parts)
    return Feature(remedies=[IdleEviction(parts, warden)], listeners=[warden], duties=[warden.run])


class IdleEviction:
    words = Words(EVICTING_IDLE, "IdleEvictionFailed", "IdleEvicted", "idle pods", lambda pod: "since this one is idle")

    def __init__(self, parts: Parts, warden: Warden) -> None:
        self._ledger = parts.ledger
        self._line = parts.line
        self._warden = warden

    def attempts(self, job: Job) -> Iterator[Attempt]:
        """The replacement of an idle pod evicts nobody, or notebooks would take turns for ever."""
        if not self._warden.has_any_due or job.is_sent_back or not job.is_ready:
            return
        choices = self._line.choices(job)
        if not isinstance(choices, Refusal):
            anywhere = choices[-1].beyond_the_offered_nodes(self._ledger.all_node_names())
            yield Attempt(anywhere, self, is_beyond_offered_nodes=all(each.nodes for each in anywhere.members))

    def may_evict(self, job: Job, victim: Occupant) -> bool:
        return self._warden.is_due(victim)

    def may_still_evict(self, pod: Pod, victim: Occupant) -> bool:
        """Once a member of a gang has gone, the rest follow."""
        gang = self._ledger.gangs.of(victim.uid)
        members = map(self._ledger.occupant, gang.bound if gang else ())
        return self._warden.is_due(victim) or any(member and member.is_leaving for member in members)

    def propose(self, job: Job, draft: Draft, *, spared: Collection[str]) -> Steps[Draft | None]:
        return make_room(draft, job, self, spared=spared)

    def cost(self, victims: Pods) -> Price:
        gravest = max((victim.priority + victim.surcharge for victim in victims), default=-math.inf)
        return gravest, len(victims), sum(victim.memory_mib for victim in victims)

    def accepts(self, draft: Draft) -> bool:
        return True
