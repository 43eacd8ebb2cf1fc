"""What is known of the cluster's claims: who uses each, and which have been given devices."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from placement.claims.catalog import Catalog
from protocol.dra.booking import Granted
from protocol.dra.family import ClaimFamily
from protocol.dra.objects import ClaimKey
from protocol.dra.shelf import Shelf, claim_keys
from protocol.objects import Pod

Key = TypeVar("Key")
Member = TypeVar("Member")


class Holding(NamedTuple):
    """The devices that one claim has, however many pods use it."""

    node: str
    granted: tuple[Granted, ...]
    device_names: tuple[str, ...]
    """As its node publishes them, one for each grant."""
    admitted_version: str = ""
    """Set while only our answer to the API server has them: the version of the claim that it was for."""
    problem: str = ""


class ClaimState:
    def __init__(self, family: ClaimFamily) -> None:
        self.family = family
        self.shelf = Shelf()
        self.catalog = Catalog()
        self.holdings: dict[ClaimKey, Holding] = {}
        self.pods: dict[str, Pod] = {}
        """The unfinished pods that have claims, by UID."""
        self._users: dict[ClaimKey, set[str]] = {}
        self._held_on: dict[str, set[ClaimKey]] = {}

    def users_of(self, key: ClaimKey) -> list[Pod]:
        return [self.pods[uid] for uid in self._users.get(key, ())]

    def set_holding(self, key: ClaimKey, holding: Holding | None) -> Holding | None:
        """Returns the earlier one."""
        before = self.holdings.pop(key, None)
        if before:
            _discard(self._held_on, before.node, key)
        if holding:
            self.holdings[key] = holding
            self._held_on.setdefault(holding.node, set()).add(key)
        return before

    def names_taken_on(self, node_name: str) -> Iterator[str]:
        return (name for key in self._held_on.get(node_name, ()) for name in self.holdings[key].device_names)

    def put_pod(self, pod: Pod) -> None:
        self.drop_pod(pod.metadata.uid)
        self.pods[pod.metadata.uid] = pod
        for key in claim_keys(pod):
            self._users.setdefault(key, set()).add(pod.metadata.uid)

    def drop_pod(self, uid: str) -> Collection[ClaimKey]:
        """Returns the claims that it used."""
        pod = self.pods.pop(uid, None)
        keys = claim_keys(pod) if pod else []
        for key in keys:
            _discard(self._users, key, uid)
        return keys


def _discard(index: dict[Key, set[Member]], key: Key, member: Member) -> None:
    index[key].discard(member)
    if not index[key]:
        del index[key]


def oldest(pods: Iterable[Pod]) -> Pod | None:
    """The same on every replica, and in the tools."""
    return min(pods, key=lambda pod: (pod.metadata.creation_timestamp or "", pod.metadata.name), default=None)
