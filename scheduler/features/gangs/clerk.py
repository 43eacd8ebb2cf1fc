"""Every call to the API server that the keepers need. It compares what is with what should be, round after round."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from kube._errands import Errands
from kube.api import Api, ApiError, pod_path
from kube.eviction import evict
from kube.fence import touch
from kube.gangs import read_minimum, succeeded_members
from placement.gangs.standing import sources_of
from placement.state.gangs import GangKey
from protocol import keys
from protocol.codecs.nomination import Victim, encode_nomination
from protocol.gangs.membership import Source
from protocol.objects import Metadata, Pod
from scheduler.features.gangs.keeper import Keeper
from scheduler.line.features import Parts

_GONE_OR_CHANGED = (404, 409)
_MISSING_SOURCE_WAIT = 3  # Times `retry_s`.


@dataclass
class _File:
    """What has been done for one gang. The times are when each read was begun."""

    sources_read_s: dict[Source, float] = field(default_factory=dict)
    succeeded_read_s: float = float("-inf")
    written_versions: dict[str, str] = field(default_factory=dict)


class Clerk:
    def __init__(self, api: Api, errands: Errands, keepers: Mapping[GangKey, Keeper], parts: Parts) -> None:
        self._api = api
        self._errands = errands
        self._keepers = keepers
        self._clock = parts.ledger.clock
        self._timings = parts.settings.timings
        self._files: dict[GangKey, _File] = {}
        self._listed_s: dict[str, float] = {}
        self._offered: set[object] = set()

    def serve(self, keeper: Keeper) -> None:
        file, gang = self._files.setdefault(keeper.key, _File()), keeper.roster.gang
        file.written_versions = {uid: each for uid, each in file.written_versions.items() if uid in gang.unbound}
        waiting = keeper.roster.waiting()
        for source in sources_of(waiting):
            if self._is_old(keeper, source, file):
                read = partial(self._read_source, keeper, source, file)
                self._offer(keeper, (keeper.key.name, source), f"read its {source}", read)
        if self._lacks_succeeded(keeper, file):
            namespace = keeper.key.namespace
            self._offer(keeper, None, "list the pods that have succeeded", partial(self._list_succeeded, namespace))
        for uid, name in keeper.vacancies.unasked.items():
            self._offer(keeper, uid, f"read pod {name}", partial(self._ask_after, keeper, uid, name))
        for member in waiting:
            uid = member.pod.metadata.uid
            is_unwritten = file.written_versions.get(uid) != member.pod.metadata.resource_version
            if uid in keeper.to_wake or (is_unwritten and keeper.wanted_nomination(uid) != member.nomination):
                self._offer(keeper, uid, f"write to pod {member.pod.metadata.name}", partial(self._write, keeper, uid))
        for uid in keeper.to_evict():
            self._offer(keeper, uid, f"evict pod {gang.bound[uid].name}", partial(self._evict, keeper, uid))

    def tidy_up(self) -> None:
        """After a round in which every keeper was served."""
        self._files = {key: file for key, file in self._files.items() if key in self._keepers}
        self._listed_s = {
            name: at_s for name, at_s in self._listed_s.items() if self._age_s(at_s) < self._timings.retry_s
        }
        self._errands.keep_only(self._offered)
        self._offered = set()

    def _offer(self, keeper: Keeper, subject: object, what: str, work: Callable[[], Awaitable[None]]) -> None:
        key = keeper.key.namespace, subject
        self._offered.add(key)
        self._errands.offer(key, work, lane=keeper.key.namespace, what=f"{what}, for gang {keeper.key}")

    def _age_s(self, at_s: float) -> float:
        return self._clock() - at_s

    # Reads

    def _is_old(self, keeper: Keeper, source: Source, file: _File) -> bool:
        known = keeper.roster.minimums.get(source)
        if known is None:
            return True
        read_s, timings = file.sources_read_s.get(source, float("-inf")), self._timings
        if isinstance(known, str):
            return self._age_s(read_s) >= _MISSING_SOURCE_WAIT * timings.retry_s
        return self._age_s(read_s) >= (timings.retry_s if keeper.changed_s > read_s else timings.look_again_s)

    async def _read_source(self, keeper: Keeper, source: Source, file: _File) -> None:
        begun_s = self._clock()
        minimum = await read_minimum(self._api, keeper.key.namespace, source)
        file.sources_read_s[source] = begun_s
        if minimum != keeper.roster.minimums.get(source):
            keeper.roster.minimums[source] = minimum
            keeper.note_change(is_of_standing=True)

    def _lacks_succeeded(self, keeper: Keeper, file: _File) -> bool:
        """A list is costly, and most gangs that are short get the rest of their pods within a moment."""
        if not keeper.is_short or file.succeeded_read_s > keeper.changed_s or keeper.key.namespace in self._listed_s:
            return False
        return bool(keeper.roster.gang.bound) or self._age_s(keeper.changed_s) >= self._timings.retry_s

    async def _list_succeeded(self, namespace: str) -> None:
        begun_s = self._listed_s[namespace] = self._clock()
        by_gang = await succeeded_members(self._api, namespace)
        for key, file in self._files.items():
            keeper = self._keepers.get(key)
            if keeper and key.namespace == namespace:
                file.succeeded_read_s = begun_s
                if key.name in by_gang or keeper.roster.succeeded:
                    keeper.roster.succeeded = by_gang.get(key.name, ())
                    keeper.note_change(is_of_standing=True)

    async def _ask_after(self, keeper: Keeper, uid: str, name: str) -> None:
        pod = await self._api.find(pod_path(keeper.key.namespace, name), Pod)
        keeper.vacancies.unasked.pop(uid, None)
        if pod and pod.metadata.uid == uid and pod.status.phase == "Succeeded" and not pod.metadata.deletion_timestamp:
            keeper.vacancies.release(uid)

    # Writes

    async def _write(self, keeper: Keeper, uid: str) -> None:
        """A record is written for one version of the pod, so that a late one cannot land on top of a newer."""
        member, wanted = keeper.roster.gang.unbound.get(uid), keeper.wanted_nomination(uid)
        must_wake, file = uid in keeper.to_wake, self._files.setdefault(keeper.key, _File())
        keeper.to_wake.discard(uid)
        if member is None:
            return
        pod, version = member.pod, member.pod.metadata.resource_version
        try:
            if wanted != member.nomination and file.written_versions.get(uid) != version:
                record = encode_nomination(wanted) if wanted else None
                await self._api.annotate_pod(pod, {keys.NOMINATION: record}, if_version=version)
                file.written_versions[uid] = version
            elif must_wake:
                await touch(self._api, pod)
        except ApiError as error:
            if must_wake and error.status != 404:
                keeper.to_wake.add(uid)
            if error.status not in _GONE_OR_CHANGED:
                raise
        if keeper.roster.gang.unbound.get(uid) is not member:
            keeper.note_change()  # Its round came while this was under way.

    async def _evict(self, keeper: Keeper, uid: str) -> None:
        why, member = keeper.to_evict().get(uid), keeper.roster.gang.bound.get(uid)
        if why and member:
            namespace = keeper.key.namespace
            await evict(self._api, Victim(namespace, member.name, uid))
            pod = Metadata(member.name, namespace, uid)
            keeper.teller.emit([pod], "GangUndone", f"has this pod evicted, since {why}", warning=True)
