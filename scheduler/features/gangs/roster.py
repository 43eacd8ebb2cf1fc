"""Who of one gang waits for us, and which nodes kube-scheduler has offered to each."""

from collections.abc import Collection, Hashable, Sequence

from placement.gangs.crew import likeness_of
from placement.gangs.neighbours import followers_among
from placement.gangs.standing import Lookups, Standing, standing_of
from placement.ledger.ledger import Ledger
from placement.state.gangs import Gang, GangKey, Unbound
from placement.victims.job import Member
from protocol.errors import InputError
from protocol.gangs.membership import Source
from protocol.gangs.minimum import Minimum
from protocol.objects import Pod
from scheduler.line.node_sets import NodeSet
from scheduler.settings import SchedulerSettings


class Roster:
    def __init__(self, key: GangKey, settings: SchedulerSettings, ledger: Ledger) -> None:
        self.key = key
        self.minimums: dict[Source, Minimum | str] = {}
        self.succeeded: Sequence[Pod] = ()
        self._settings = settings
        self._ledger = ledger
        self._surveys: dict[str, Collection[str]] = {}

    @property
    def gang(self) -> Gang:
        return self._ledger.gangs.all.get(self.key) or Gang(self.key)

    def waiting(self) -> list[Unbound]:
        """A pod that names another scheduler is ours too, once that has asked us about it."""
        ours = self._settings.scheduler_name
        unbound = self.gang.unbound.items()
        return [member for uid, member in unbound if member.pod.spec.scheduler_name == ours or uid in self._surveys]

    def standing(self) -> Standing:
        gang = self.gang
        standing = standing_of(
            gang,
            self.waiting(),
            Lookups(self.minimums, self.succeeded),
            levels=self._settings.gang_levels,
            is_acceptable=lambda pod: bool(self._surveys.get(pod.metadata.uid)),
        )
        gang.take_in(standing.minimum, is_whole=standing.is_whole)
        for pod in standing.chosen:
            try:
                self._settings.fitter_for(pod)
            except InputError as error:
                why = f"waits, since pod {pod.metadata.name} cannot be placed: {error}"
                return standing._replace(chosen=(), why_not_yet=why)
        return standing

    def as_members(self, pods: Sequence[Pod]) -> list[Member]:
        """One that kube-scheduler has not asked about yet has the nodes of a pod like it. A follower has any."""
        read = []
        for pod in pods:
            try:
                fitter = self._settings.fitter_for(pod)
            except InputError:
                continue  # The standing says so.
            read.append((pod, fitter, likeness_of(pod, fitter), self._surveys.get(pod.metadata.uid)))
        of_its_like: dict[Hashable, Collection[str]] = {likeness: nodes for *_, likeness, nodes in read if nodes}
        followers, members = followers_among(pods), []
        for pod, fitter, likeness, own in read:
            nodes = of_its_like.get(likeness, ()) if own is None else own
            members.append(Member(pod, fitter, None if pod.metadata.uid in followers else nodes))
        return members

    def is_surveyed(self, member: Member) -> bool:
        """As far as it can be before another member is bound."""
        return member.nodes is None or member.pod.metadata.uid in self._surveys

    def survey_of(self, uid: str) -> Collection[str]:
        return self._surveys.get(uid, ())

    def note_survey(self, uid: str, nodes: NodeSet) -> bool:
        """Whether it is news."""
        if nodes.is_same_as(self._surveys.get(uid)):
            return False
        latest = next(reversed(self._surveys.values()), nodes)
        self._surveys[uid] = latest if nodes.is_same_as(latest) else nodes
        return True

    def note_absence(self, uid: str) -> None:
        """kube-scheduler has not brought it to its place, and so accepts no node for it."""
        self._surveys[uid] = ()

    def forget(self, uid: str) -> None:
        self._surveys.pop(uid, None)
