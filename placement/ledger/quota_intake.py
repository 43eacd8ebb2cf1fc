"""The feed's part for ResourceQuotas."""

from collections.abc import Callable, Iterable

from placement.state.quota import QuotaBook, read_quota
from protocol.family import Families
from protocol.quota import ResourceQuota


class QuotaIntake:
    def __init__(self, families: Families, book: QuotaBook) -> None:
        self.families = families
        self.book = book
        self.objects: dict[str, ResourceQuota] = {}
        """By UID, those that limit one of our resources."""
        self._uids: dict[tuple[str, str], str] = {}
        self._listeners: list[Callable[[str], None]] = []

    def subscribe(self, listener: Callable[[str], None]) -> None:
        """It is told the namespace of each new version of those `objects`."""
        self._listeners.append(listener)

    def uids(self) -> Iterable[str]:
        return self.objects

    def put(self, resource_quota: ResourceQuota) -> None:
        quota, uid = read_quota(resource_quota, self.families), resource_quota.metadata.uid
        earlier_uid = self._uids.pop((quota.namespace, quota.name), "")
        self.objects.pop(earlier_uid, None)
        if quota.limits:
            self.objects[uid] = resource_quota
            self._uids[quota.namespace, quota.name] = uid
            for listener in self._listeners:
                listener(quota.namespace)
        self.book.set_quota(quota)

    def drop(self, uid: str) -> None:
        if gone := self.objects.get(uid):
            self.put(ResourceQuota(gone.metadata))
