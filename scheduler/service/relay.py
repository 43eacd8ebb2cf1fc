"""Admission that books room, and so is for the leader alone. The API server calls any replica, which passes it on."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import aiohttp
import msgspec
from fastapi import APIRouter, Request

from kube.api import Api, ApiError, namespaced_path
from kube.inbound import QuickRoute, read_body
from protocol.errors import InputError
from protocol.objects import Object
from protocol.review import MAX_BODY_MIB, read_review, refusal, unread
from scheduler.line.features import Admission
from scheduler.settings import Election

log = logging.getLogger(__name__)

ADDRESS = "slicewise.io/webhook-address"
FINGERPRINT = "slicewise.io/webhook-fingerprint"

_LEASES = "/apis/coordination.k8s.io/v1"
_PASSED_ON = "slicewise-passed-on"
_NOT_THE_LEADER = b"null"
_PATIENCE = aiohttp.ClientTimeout(total=4, connect=1)  # Two tries fit in the API server's 10 s.
_LOOK_S = 0.2


class Door(NamedTuple):
    """Where a replica's webhook is reached, and the SHA-256 of its certificate. Without TLS that is empty."""

    address: str
    fingerprint: str


class Relay:
    """The leader shows its door in a Lease of ours, beside the one that kube-scheduler holds."""

    def __init__(
        self, api: Api, election: Election | None, *, own_door: Callable[[], Door], why_not_placing: Callable[[], str]
    ) -> None:
        self._api = api
        self._election = election
        self._own_door = own_door
        self._why_not_placing = why_not_placing
        self._session: aiohttp.ClientSession | None = None
        self._leader: tuple[Door, aiohttp.Fingerprint | bool] | None = None

    def routes(self, admissions: Mapping[str, Admission]) -> APIRouter:
        router = APIRouter()
        for path, admission in admissions.items():
            QuickRoute(partial(self._answer, path, admission)).add_to(router, path)
        return router

    async def run(self) -> None:
        if self._election is None:
            return
        shown, problem = None, ""
        async with aiohttp.ClientSession(timeout=_PATIENCE) as self._session:
            while True:
                door = None if self._why_not_placing() else self._own_door()
                try:
                    if door and door != shown:
                        await self._show(self._election, door)
                    shown, problem = door, ""
                except ApiError as error:
                    if str(error) != problem:
                        log.warning("the other replicas cannot learn where to send allocations: %s", error)
                    problem = str(error)
                await asyncio.sleep(_LOOK_S * (10 if problem else 1))

    async def _answer(self, path: str, admission: Admission, request: Request) -> bytes:
        try:
            body = await read_body(request, limit_mib=MAX_BODY_MIB)
            review = read_review(body)
        except InputError as error:
            return msgspec.json.encode(unread(400, error))
        reason = self._why_not_placing()
        if not reason:
            return msgspec.json.encode(review.answered(await admission(review.request)))
        if _PASSED_ON in request.headers:
            return _NOT_THE_LEADER
        problem = ""
        for _ in range(2) if self._election else ():  # The leader may have changed since the last call.
            try:
                return await self._pass_on(path, body)
            except (ApiError, aiohttp.ClientError, TimeoutError, ValueError) as error:
                self._leader = None
                problem = f", and the leader does not answer: {str(error) or 'timed out'}"
        return msgspec.json.encode(review.answered(refusal(503, reason + problem)))

    async def _pass_on(self, path: str, body: bytes) -> bytes:
        assert self._election
        if self._leader is None:
            annotations = (await self._api.get(_lease_path(self._election), Object)).metadata.annotations
            door = Door(annotations.get(ADDRESS, ""), annotations.get(FINGERPRINT, ""))
            self._leader = door, aiohttp.Fingerprint(bytes.fromhex(door.fingerprint)) if door.fingerprint else True
        door, trust = self._leader
        if self._session is None or not door.address:
            raise InputError("no replica has shown its address yet")
        url = f"{'https' if door.fingerprint else 'http'}://{door.address}{path}"
        async with self._session.post(url, data=body, ssl=trust, headers={_PASSED_ON: "true"}) as response:
            answer = await response.read()
        if response.status != 200 or answer == _NOT_THE_LEADER:
            raise InputError(f"{door.address} is not placing pods")
        return answer

    async def _show(self, election: Election, door: Door) -> None:
        metadata = {
            "name": _lease_name(election),
            "annotations": {ADDRESS: door.address, FINGERPRINT: door.fingerprint},
        }
        if await self._api.find(_lease_path(election), Object):
            await self._api.patch(_lease_path(election), {"metadata": metadata}, msgspec.Raw)
        else:
            await self._api.create(namespaced_path(election.namespace, "leases", group=_LEASES), {"metadata": metadata})


def _lease_name(election: Election) -> str:
    return f"{election.name}-webhook"


def _lease_path(election: Election) -> str:
    return namespaced_path(election.namespace, "leases", _lease_name(election), group=_LEASES)
