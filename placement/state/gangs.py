"""Who is in which gang. It is filled from the pods alone."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from protocol.codecs.nomination import GangStart, Nomination, read_nomination
from protocol.gangs.membership import Membership, membership_of, owner_of
from protocol.gangs.minimum import Minimum
from protocol.gangs.ranks import Rank, rank_of
from protocol.objects import OwnerReference, Pod
from protocol.requests import NO_HOST, Host


class GangKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class GangState(Enum):
    GATHERING = "gathering"
    WAITING = "waiting"
    STARTING = "starting"
    RUNNING = "running"
    MENDING = "mending"


class Unbound(NamedTuple):
    pod: Pod
    membership: Membership
    rank: Rank
    nomination: Nomination | None
    """Only if it is of a gang's start."""


class Started(NamedTuple):
    """A member that is bound, or has succeeded."""

    name: str
    node: str
    role: str
    rank: Rank
    owner: OwnerReference | None
    start: GangStart | None
    host: Host
    scheduler_name: str

    @classmethod
    def of(cls, pod: Pod, membership: Membership, host: Host = NO_HOST) -> "Started":
        nomination = read_nomination(pod)
        start = nomination.gang if nomination else None
        where, scheduler_name = (pod.metadata.name, pod.spec.node_name), sys.intern(pod.spec.scheduler_name)
        return cls(*where, membership.role, rank_of(pod), owner_of(pod), start, host, scheduler_name)


@dataclass
class Gang:
    """Its members are by UID."""

    key: GangKey
    size: int = 0
    """Its minimum, as last known. 0 if it never was."""
    by_role: tuple[tuple[str, int], ...] = ()
    unbound: dict[str, Unbound] = field(default_factory=dict)
    bound: dict[str, Started] = field(default_factory=dict)
    leaving: dict[str, Started] = field(default_factory=dict)
    recorded: Counter[str] = field(default_factory=Counter)
    """By the id of a start, how many unbound members have its nomination."""
    is_stalled: bool = False
    """It has lost a member, whose replacement finds no room. Only the leader knows."""
    has_enough: bool = False
    """With the members that have succeeded, as last known."""

    def take_in(self, minimum: Minimum, *, is_whole: bool) -> None:
        self.has_enough = is_whole
        if minimum.size:
            self.size, self.by_role = minimum.size, minimum.by_role

    @property
    def state(self) -> GangState:
        if self.recorded:
            return GangState.STARTING
        if self.unbound and len(self.bound) < max(self.size, 1) and not self.has_enough:
            if self.bound:
                return GangState.MENDING
            return GangState.WAITING if 0 < self.size <= len(self.unbound) else GangState.GATHERING
        return GangState.RUNNING

    def can_spare(self, uids: Collection[str]) -> bool:
        """Whether it keeps its minimum without these."""
        if not self.size or len(self.bound) - len(uids) < self.size:
            return False
        left = (
            Counter(member.role for uid, member in self.bound.items() if uid not in uids) if self.by_role else Counter()
        )
        return all(left[role] >= count for role, count in self.by_role)


class GangBook:
    def __init__(self) -> None:
        self._gangs: dict[GangKey, Gang] = {}
        self._by_uid: dict[str, Gang] = {}

    @property
    def all(self) -> Mapping[GangKey, Gang]:
        return self._gangs

    def uids(self) -> Collection[str]:
        return self._by_uid.keys()

    def of(self, uid: str) -> Gang | None:
        return self._by_uid.get(uid)

    def put(self, pod: Pod, host: Host = NO_HOST) -> None:
        uid, membership = pod.metadata.uid, membership_of(pod)
        if membership is None:
            self.drop(uid)
            return
        key = GangKey(pod.metadata.namespace, membership.name)
        known = self._by_uid.get(uid)
        if known and known.key != key:
            self.drop(uid)
        gang = self._by_uid[uid] = self._gangs.setdefault(key, Gang(key))
        _take_out(gang, uid)
        is_leaving = pod.metadata.deletion_timestamp is not None
        if pod.spec.node_name:
            started = (gang.leaving if is_leaving else gang.bound)[uid] = Started.of(pod, membership, host)
            gang.size = gang.size or membership.size or (started.start.size if started.start else 0)
        elif is_leaving:
            self.drop(uid)
        else:
            nomination = read_nomination(pod)
            gang.unbound[uid] = Unbound(
                pod, membership, rank_of(pod), nomination if nomination and nomination.gang else None
            )
            gang.size = gang.size or membership.size
            if nomination and nomination.gang:
                gang.recorded[nomination.gang.id] += 1

    def drop(self, uid: str) -> None:
        if gang := self._by_uid.pop(uid, None):
            _take_out(gang, uid)
            if not (gang.unbound or gang.bound or gang.leaving):
                del self._gangs[gang.key]

    def is_recorded(self, uid: str, start: GangStart) -> bool:
        """Whether every member of the start shows its nomination."""
        gang = self._by_uid.get(uid)
        return gang is not None and gang.recorded[start.id] >= start.members

    def broken_without(self, uids: Iterable[str]) -> Iterator[Gang]:
        """The gangs that would fall below their minimum."""
        going: dict[GangKey, set[str]] = {}
        for uid in uids:
            gang = self._by_uid.get(uid)
            if gang and uid in gang.bound:
                going.setdefault(gang.key, set()).add(uid)
        return (self._gangs[key] for key, own in going.items() if not self._gangs[key].can_spare(own))


def _take_out(gang: Gang, uid: str) -> None:
    gang.bound.pop(uid, None)
    gang.leaving.pop(uid, None)
    member = gang.unbound.pop(uid, None)
    if member and member.nomination and member.nomination.gang:
        gang.recorded -= Counter([member.nomination.gang.id])
