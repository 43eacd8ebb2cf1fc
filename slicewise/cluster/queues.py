"""The cluster's queues and their waiting jobs, as the scheduler's own rules see them."""

import time
from collections.abc import Iterator
from contextlib import suppress

from placement.gangs.crew import Crew
from placement.queues.arbiter import Arbiter
from placement.queues.report import Place, all_figures, in_words, places, shortage, timestamp
from placement.steps import run_to_end
from placement.victims.job import Job, Member, job_of_gang
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.queues.cards import CARD
from protocol.refusals import Refusal
from slicewise.cluster.gangs import standing_in
from slicewise.cluster.holdings import Json
from slicewise.cluster.view import Cluster


class QueueLine:
    """Of one moment, in a cluster that has queues."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.arbiter = Arbiter(cluster.ledger, wall_clock=time.time)
        state = cluster.queue_source.state
        self.arbiter.history.restore(state.history, now_s=time.time())
        for job in sorted(self._waiting_jobs(), key=lambda job: (job.created_s, job.title)):
            self.arbiter.put(job)
        self.reservations = {each.job: each for each in state.reservations if self.arbiter.lineup.bid(each.job)}
        for key, stored in self.reservations.items():
            run_to_end(self.arbiter.reservations.adopt(self.arbiter.lineup, key, stored.nodes, now_s=time.time()))
        with cluster.holds_aside():
            self.places = list(places(self.arbiter.lineup.lanes))
        self._by_uid = {uid: place for place in self.places for uid in place.bid.job.uids()}

    def words_for(self, pod: Pod) -> str:
        """Nothing for a pod that is not in the line."""
        place = self._by_uid.get(pod.metadata.uid)
        return in_words(place, self.reservations.get(place.bid.job.key)) if place else ""

    def job_of(self, pod: Pod) -> Job:
        """Raises InputError."""
        place = self._by_uid.get(pod.metadata.uid)
        return place.bid.job if place else Job.of_pod(pod, Member(pod, self._cluster.settings.fitter_for(pod)))

    def _waiting_jobs(self) -> Iterator[Job]:
        cluster, settings = self._cluster, self._cluster.settings
        in_gangs: set[str] = set()
        for key, gang in cluster.ledger.gangs.all.items() if settings.gangs else ():
            standing = standing_in(cluster, gang) if gang.unbound else None
            if not gang.unbound or (standing and standing.is_whole):
                continue
            in_gangs.update(gang.unbound)
            chosen = standing.chosen if standing else ()
            pods = chosen or [member.pod for member in gang.unbound.values() if self._waits_for_us(member.pod)]
            with suppress(InputError):
                if members := [Member(pod, settings.fitter_for(pod)) for pod in pods]:
                    wishes = Crew(members, standing, ()).wishes if standing else None
                    yield job_of_gang(key, members, mends=bool(gang.bound), wishes=wishes if chosen else None)
        for pod in cluster.waiting_pods():
            if pod.metadata.uid not in in_gangs and self._waits_for_us(pod):
                with suppress(InputError):
                    if (fitter := settings.fitter_for(pod)).demand.claims:
                        yield Job.of_pod(pod, Member(pod, fitter))

    def _waits_for_us(self, pod: Pod) -> bool:
        is_ours = pod.spec.scheduler_name == self._cluster.settings.scheduler_name
        return is_ours and not pod.spec.scheduling_gates and not pod.metadata.deletion_timestamp


def line_of(cluster: Cluster) -> QueueLine | None:
    return QueueLine(cluster) if cluster.ledger.queues.config and not cluster.only_namespace else None


def describe_queues(cluster: Cluster) -> Json:
    """Queues come in the order of their first waiting job, and then by name."""
    line, queues = line_of(cluster), cluster.ledger.queues
    waiting: dict[str, list[str]] = {}
    for place in line.places if line else ():
        waiting.setdefault(place.bid.team.name, []).extend(member.pod.full_name for member in place.bid.job.members)
    figures = all_figures(cluster.ledger) if line else {}
    described = [
        {
            "name": name,
            "pools": {pool: each._asdict() for pool, each in figures[name].items()},
            "waiting": waiting.get(name, []),
            "weight": queues.teams[name].queue.weight,
            "managed_by": "kueue" if queues.teams[name].queue.is_kueues else "slicewise",
        }
        for name in dict.fromkeys([*waiting, *sorted(figures)])
    ]
    pools = queues.config.pool_names if queues.config and line else []
    return {
        "queues": described,
        "pools": {pool: {"cards": queues.capacity[pool] / CARD} for pool in pools},
        "jobs": [_describe_job(line, place) for place in line.places] if line else [],
        "problems": problems_of(cluster),
    }


def problems_of(cluster: Cluster) -> list[str]:
    source, queues = cluster.queue_source, cluster.ledger.queues
    problems = [f"ConfigMap {cluster.settings.queues}: {source.in_force.problem}"] if source.in_force.problem else []
    problems += [shortage(queues, pool) for pool in queues.short_pools() if not cluster.only_namespace]
    return [*problems, *filter(None, [source.state_problem])]


def _describe_job(line: QueueLine, place: Place) -> Json:
    bid, job, reservation = place.bid, place.bid.job, line.reservations.get(place.bid.job.key)
    return {
        "job": job.title,
        "pods": [member.pod.full_name for member in job.members],
        "queue": bid.team.name,
        "pool": place.pool or None,
        "place": place.number,
        "cards": bid.needs.by_pool.get(place.pool, 0) / CARD,
        "priority": job.priority,
        "since": timestamp(job.created_s),
        "standing": _standing(line, place),
        "reserved_nodes": reservation.nodes if reservation else [],
        "starts_by": timestamp(reservation.starts_by_s) if reservation and reservation.starts_by_s else None,
    }


def _standing(line: QueueLine, place: Place) -> str:
    bid = place.bid
    if not bid.job.is_ready:
        return "gathering"
    if not place.pool:
        return "fits no card"
    if isinstance(line.arbiter.choices(bid.job), Refusal):
        return "at its limit"
    return "within guarantee" if place.is_entitled else "borrowing"
