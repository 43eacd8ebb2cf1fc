"""The answer for a pod that waits with its gang."""

from collections.abc import Iterator

from placement.gangs.crew import Crew
from placement.gangs.fitting import GangFit
from placement.gangs.standing import Standing
from placement.state.gangs import Gang
from placement.steps import run_to_end
from placement.victims.job import Job, Member
from protocol.objects import Pod
from protocol.refusals import Reason, Refusal
from slicewise.cluster.gangs import standing_in
from slicewise.cluster.pods import constraints_of
from slicewise.cluster.view import Cluster
from slicewise.explaining.answer import Answer
from slicewise.terminal import counted

_MOST_NAMED = 5


def explain_member(cluster: Cluster, gang: Gang, pod: Pod, by_its_queue: Job | Refusal | None) -> Answer | None:
    """None if the pod is placed by itself, or if only the scheduler can tell. Raises InputError."""
    standing = standing_in(cluster, gang)
    if standing is None or standing.is_whole:
        return None
    answer = Answer(pod.full_name, "waiting", f"is in gang {gang.key.name}, which ")
    if gang.recorded:
        _tell_of_start(cluster, gang, answer)
    elif standing.why_not_yet:
        answer.summary += f"{standing.why_not_yet}."
    elif cluster.only_namespace:
        return None
    elif isinstance(by_its_queue, Refusal):
        answer.summary += "waits for its queue."
        answer.details.append(str(by_its_queue))
    else:
        _tell_of_fit(cluster, standing, answer, by_its_queue)
    return answer


def _tell_of_start(cluster: Cluster, gang: Gang, answer: Answer) -> None:
    nominations = [member.nomination for member in gang.unbound.values() if member.nomination]
    nodes = sorted({nomination.node for nomination in nominations})
    answer.summary += f"is starting on {_some(nodes)}."
    awaited = (victim for nomination in nominations for victim in nomination.awaited)
    answer.in_the_way = [victim.full_name for victim in awaited if victim.uid in cluster.pods or cluster.only_namespace]
    if answer.in_the_way:
        answer.state = "preempting"
        answer.notes.append(f"It waits for {_some(answer.in_the_way)} to stop.")


def _tell_of_fit(cluster: Cluster, standing: Standing, answer: Answer, allowed: Job | None) -> None:
    members = [Member(pod, cluster.settings.fitter_for(pod)) for pod in standing.chosen]
    if allowed and len(allowed.members) == len(members):
        members = list(allowed.members)
    crew = Crew(members, standing, cluster.settings.gang_levels)
    if fit := run_to_end(GangFit(crew, cluster.ledger.draft()).on_free_room()):
        nodes = sorted({place.booking.node for place in fit.draft.places.values()} | set(fit.hosts.values()))
        answer.state = "fits"
        answer.summary += f"fits now on {_some(nodes)}."
        answer.notes += list(_objections(standing))[:1] or ["If it still waits in a minute, read its pods' events."]
        return
    miss = run_to_end(GangFit(crew, cluster.ledger.draft()).miss())
    answer.summary += f"{miss.headline(crew)}."
    answer.details.append(miss.why)
    if missing := len(members) - miss.fitted:
        answer.notes.append(f"Missing: room for {counted(missing, 'more pod')}.")


def _objections(standing: Standing) -> Iterator[str]:
    for pod in standing.chosen:
        word = constraints_of(pod).last_word
        if word and Reason.GANG.label not in word:
            who = "kube-scheduler, which also checks volumes, ports and other pods,"
            yield f"{who} last said of {pod.metadata.name}: {word}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
