"""The requests that the leader makes about one claim. Each shows the ledger what the API server has answered."""

import time

import msgspec

from kube.api import Api, ApiError, claim_path
from placement.ledger.claims import ClaimBook
from protocol import keys
from protocol.dra.names import FINALIZER
from protocol.dra.objects import ClaimKey, ResourceClaim

_GONE_OR_REPLACED = (404, 409, 422)


class ClaimWrites:
    """Its methods raise ApiError."""

    def __init__(self, api: Api, book: ClaimBook) -> None:
        self._api = api
        self._book = book

    async def read(self, key: ClaimKey) -> ResourceClaim | None:
        claim = await self._api.find(claim_path(key), ResourceClaim)
        if claim:
            self._book.put_early(claim)
        return claim

    async def fence(self, claim: ResourceClaim) -> None:
        """Afterwards every allocation that was admitted earlier is known to us, or can never be written."""
        admitted = self._book.state.holdings.get(claim.key)
        change = {"metadata": {"uid": claim.metadata.uid, "annotations": {keys.RETRY: str(time.time_ns())}}}
        try:
            self._book.put_early(await self._api.patch(claim_path(claim.key), change, ResourceClaim))
        except ApiError as error:
            if error.status not in _GONE_OR_REPLACED:
                raise
            current = await self.read(claim.key)
            if current and current.metadata.uid == claim.metadata.uid:
                raise  # The status was an admission webhook's choice.
        if admitted and admitted.admitted_version:
            self._book.end_admission(claim.key, admitted)

    async def add_finalizer(self, claim: ResourceClaim) -> None:
        metadata = claim.metadata
        change = {"resourceVersion": metadata.resource_version, "finalizers": [*metadata.finalizers, FINALIZER]}
        self._book.put_early(await self._api.patch(claim_path(claim.key), {"metadata": change}, ResourceClaim))

    async def clear(self, claim: ResourceClaim) -> None:
        """Only if it is still as we know it: a pod may be joining it."""
        cleared = {"allocation": None, "reservedFor": None, "devices": None}
        change = {"metadata": {"resourceVersion": claim.metadata.resource_version}, "status": cleared}
        try:
            await self._api.patch(f"{claim_path(claim.key)}/status", change, msgspec.Raw)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
