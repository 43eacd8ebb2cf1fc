"""The extender's HTTP routes."""

import asyncio
import logging
import time
from typing import TypeVar

import msgspec
from fastapi import APIRouter, Request, Response

from kube.inbound import QuickRoute, read_body
from protocol.errors import InputError
from scheduler import wire
from scheduler.service.service import SchedulerService

log = logging.getLogger(__name__)

MAX_BODY_MIB = 128  # An autoscaler sends whole nodes: this allows 5,000 of 25 KiB each.

Args = TypeVar("Args", bound=msgspec.Struct)


def extender_routes(service: SchedulerService, *, only_trials: bool = False) -> APIRouter:
    """/filter and /bind report errors with status 200, as the protocol wants. The others have no field for one."""
    router = APIRouter()

    def must_lead() -> None:
        if reason := service.why_not_placing():
            raise InputError(reason)

    async def read(request: Request, record: type[Args]) -> Args:
        args = wire.decode_args(await read_body(request, limit_mib=MAX_BODY_MIB), record)
        must_lead()
        return args

    def decide(body: bytes) -> wire.FilterResult:
        started = time.perf_counter()
        if not only_trials and (usual := wire.decode_usual_filter(body)):
            must_lead()
            result = service.extender.place(*usual)
        elif (args := wire.decode_args(body, wire.FilterArgs)).nodes is not None or only_trials:
            return service.extender.trial(args)
        else:
            must_lead()
            result = service.extender.filter(args)
        service.journal.decision_seconds.observe(time.perf_counter() - started)
        return result

    async def filter_nodes(request: Request) -> bytes:
        try:
            return msgspec.json.encode(decide(await read_body(request, limit_mib=MAX_BODY_MIB)))
        except InputError as error:
            return msgspec.json.encode(wire.FilterResult(error=str(error)))

    QuickRoute(filter_nodes).add_to(router, "/filter")
    if only_trials:
        return router

    @router.post("/prioritize")
    async def prioritize(request: Request) -> Response:
        try:
            return _json(service.extender.prioritize(await read(request, wire.FilterArgs)))
        except InputError as error:
            return _json(wire.ErrorResult(str(error)), status=400)

    @router.post("/preempt")
    async def preempt(request: Request) -> Response:
        try:
            return _json(service.extender.preempt(await read(request, wire.PreemptArgs)))
        except InputError as error:
            return _json(wire.ErrorResult(str(error)), status=400)

    @router.post("/bind")
    async def bind(request: Request) -> Response:
        try:
            args = await read(request, wire.BindArgs)
        except InputError as error:
            return _json(wire.ErrorResult(str(error)))
        # With the body read, the only message left to come is the disconnect.
        hung_up: asyncio.Future[object] = asyncio.ensure_future(request.receive())
        try:
            failure = await service.binder.bind(args, hung_up=hung_up)
        finally:
            hung_up.cancel()
        service.journal.bind_ended(args, failure)
        if failure:
            log.warning("pod %s/%s was not bound to %s: %s", args.pod_namespace, args.pod_name, args.node, failure)
        else:
            log.info("bound pod %s/%s to %s", args.pod_namespace, args.pod_name, args.node)
        return _json(wire.ErrorResult(failure))

    return router


def _json(result: object, *, status: int = 200) -> Response:
    return Response(msgspec.json.encode(result), status, media_type="application/json")
