"""The extender's HTTP routes. A pod comes to /filter, perhaps to /prioritize, and then to /bind."""

import asyncio
import logging
import time
from typing import Protocol, TypeVar

import msgspec
from fastapi import APIRouter, Request, Response

from kube.inbound import QuickRoute, read_body
from protocol.errors import InputError
from protocol.objects import Pod
from scheduler import wire
from scheduler.binder.binder import Binder
from scheduler.extender.extender import Extender, Offered
from scheduler.journal import Journal
from scheduler.line.pacing import paced

log = logging.getLogger(__name__)

MAX_BODY_MIB = 128  # An autoscaler sends whole nodes: this allows 5,000 of 25 KiB each.

Args = TypeVar("Args", bound=msgspec.Struct)


class Scheduler(Protocol):
    """What stands behind the routes."""

    extender: Extender
    binder: Binder
    journal: Journal

    def why_not_placing(self) -> str: ...


def extender_routes(service: Scheduler, *, only_trials: bool = False) -> APIRouter:
    calls, router = _Calls(service, only_trials=only_trials), APIRouter()
    QuickRoute(calls.filter_nodes).add_to(router, "/filter")
    if not only_trials:
        router.post("/prioritize")(calls.prioritize)
        router.post("/preempt")(calls.preempt)
        QuickRoute(calls.bind).add_to(router, "/bind")
    return router


class _Calls:
    """/filter and /bind report errors with status 200, as the protocol wants. The others have no field for one."""

    def __init__(self, service: Scheduler, *, only_trials: bool) -> None:
        self._service = service
        self._only_trials = only_trials

    async def filter_nodes(self, request: Request) -> bytes:
        try:
            result = await self._filter(await read_body(request, limit_mib=MAX_BODY_MIB))
        except InputError as error:
            result = wire.FilterResult(error=str(error))
        return msgspec.json.encode(result)

    async def prioritize(self, request: Request) -> Response:
        try:
            args = await self._read(request, wire.FilterArgs)
            return _json(await paced(self._service.extender.prioritizing(args)))
        except InputError as error:
            return _json(wire.ErrorResult(str(error)), status=400)

    async def bind(self, request: Request) -> bytes:
        return msgspec.json.encode(wire.ErrorResult(await self._failure_to_bind(request)))

    async def _failure_to_bind(self, request: Request) -> str:
        try:
            args = await self._read(request, wire.BindArgs)
        except InputError as error:
            return str(error)
        # With the body read, the only message left to come is the disconnect.
        hung_up: asyncio.Future[object] = asyncio.ensure_future(request.receive())
        try:
            if held_back := await self._service.extender.hold_bind(args, hung_up=hung_up):
                return held_back
            failure = await self._service.binder.bind(args, hung_up=hung_up)
        finally:
            hung_up.cancel()
        self._service.journal.bind_ended(args, failure)
        if failure:
            log.warning("pod %s/%s was not bound to %s: %s", args.pod_namespace, args.pod_name, args.node, failure)
        else:
            log.info("bound pod %s/%s to %s", args.pod_namespace, args.pod_name, args.node)
        return failure

    async def preempt(self, request: Request) -> Response:
        try:
            args = await self._read(request, wire.PreemptArgs)
            return _json(await paced(self._service.extender.preempting(args), after_pause=self._must_lead))
        except InputError as error:
            return _json(wire.ErrorResult(str(error)), status=400)

    async def _filter(self, body: bytes) -> wire.FilterResult:
        started_s = time.perf_counter()
        usual = None if self._only_trials else wire.decode_usual_filter(body)
        if usual:
            result = await self._place(*usual)
        else:
            args = wire.decode_args(body, wire.FilterArgs)
            if args.nodes is not None or self._only_trials:
                return await paced(self._service.extender.trying(args))
            result = await self._place(args.pod, args.node_names)
        self._service.journal.decision_seconds.observe(time.perf_counter() - started_s)
        return result

    async def _place(self, pod: Pod, names: Offered | None) -> wire.FilterResult:
        if pod.spec.resource_claims:
            self._must_lead()
            await self._service.extender.learn_of_claims(pod, names)
        await self._service.extender.let_the_line_go_first(pod)
        self._must_lead()
        return await paced(self._service.extender.placing(pod, names), after_pause=self._must_lead)

    async def _read(self, request: Request, record: type[Args]) -> Args:
        args = wire.decode_args(await read_body(request, limit_mib=MAX_BODY_MIB), record)
        self._must_lead()
        return args

    def _must_lead(self) -> None:
        if reason := self._service.why_not_placing():
            raise InputError(reason)


def _json(result: object, *, status: int = 200) -> Response:
    return Response(msgspec.json.encode(result), status, media_type="application/json")
