from collections.abc import Iterable

from placement.ledger.quota_intake import QuotaIntake
from placement.state.quota import QuotaBook
from protocol.family import Families
from protocol.quota import ResourceQuota
from scheduler.service.quotas import QuotaStatusWriter, log

__all__ = ["QuotaTracker", "log"]


class QuotaTracker(QuotaStatusWriter):
    def __init__(self, families: Families, book: QuotaBook) -> None:
        super().__init__(QuotaIntake(families, book))

    def uids(self) -> Iterable[str]:
        return self._quotas.uids()

    def put(self, resource_quota: ResourceQuota) -> None:
        self._quotas.put(resource_quota)

    def drop(self, uid: str) -> None:
        self._quotas.drop(uid)
