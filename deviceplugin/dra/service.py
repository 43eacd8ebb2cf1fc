"""Answers the kubelet's calls about claims."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc

from deviceplugin import dra_pb2 as pb
from deviceplugin.dra import api
from deviceplugin.node import rpc
from deviceplugin.node.checkpoint import Checkpoint, PreparedClaim
from kube.api import ApiError
from protocol.errors import InputError
from vendors.common.claims import cdi_id
from vendors.common.driver import DriverError

log = logging.getLogger(__name__)

_REMEMBERED_UNKNOWN = 1024

Prepare = Callable[[pb.Claim], Awaitable[PreparedClaim]]
"""Raises ApiError, DriverError and InputError."""


async def _nothing_more(uid: str) -> None:
    return


class ClaimService:
    """Without `prepare` it only sees the checkpoint's claims to their end: their pods cannot go until it has."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        node_name: str,
        *,
        prepare: Prepare | None = None,
        release: Callable[[str], Awaitable[None]] = _nothing_more,
    ) -> None:
        self._checkpoint = checkpoint
        self._node_name = node_name
        self._prepare = prepare or self._as_prepared_before
        self._release = release
        self.unprepared_unknown: deque[str] = deque(maxlen=_REMEMBERED_UNKNOWN)
        """The UIDs of claims that the kubelet gave up while the checkpoint lacked them."""

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [api.PREPARE.answered_by(self._prepare_all), api.UNPREPARE.answered_by(self._unprepare_all)]

    async def unprepare(self, uid: str) -> None:
        """By the checkpoint alone: after a forced delete, the allocation is gone already. Raises OSError."""
        if prepared := self._checkpoint.claims().get(uid):
            self._forget(uid, prepared)
            await self._release(uid)
            log.info("unprepared claim %s/%s", prepared.namespace, prepared.name)
        else:
            self.unprepared_unknown.append(uid)

    def _forget(self, uid: str, prepared: PreparedClaim) -> None:
        Path(prepared.cdi_spec).unlink(missing_ok=True)
        self._checkpoint.drop_claim(uid)

    async def _prepare_all(self, request: pb.Claims, context: rpc.Context) -> pb.PrepareResponse:
        answers = await asyncio.gather(*map(self._answer, request.claims))
        return pb.PrepareResponse(claims={claim.uid: each for claim, each in zip(request.claims, answers, strict=True)})

    async def _answer(self, claim: pb.Claim) -> pb.Prepared:
        try:
            prepared = await self._prepare(claim)
        except (ApiError, DriverError, InputError) as error:
            log.warning("cannot prepare claim %s/%s: %s", claim.namespace, claim.name, error)
            return pb.Prepared(error=str(error))
        devices = [
            pb.Device(
                request_names=[result.request.partition("/")[0]],  # Containers name no alternative.
                pool_name=self._node_name,
                device_name=result.device,
                cdi_device_ids=[cdi_id(claim.uid, position)],
                share_id=result.share_id,
            )
            for position, result in enumerate(prepared.results)
        ]
        return pb.Prepared(devices=devices)

    async def _unprepare_all(self, request: pb.Claims, context: rpc.Context) -> pb.UnprepareResponse:
        answers = {}
        for claim in request.claims:
            try:
                await self.unprepare(claim.uid)
                answers[claim.uid] = pb.Unprepared()
            except OSError as error:
                answers[claim.uid] = pb.Unprepared(error=f"cannot remove its CDI spec: {error}")
        return pb.UnprepareResponse(claims=answers)

    async def _as_prepared_before(self, claim: pb.Claim) -> PreparedClaim:
        prepared = self._checkpoint.claims().get(claim.uid)
        if prepared is None:
            raise InputError("DRA has been turned off on this node; delete the pod, or set dra.enabled again")
        return prepared
