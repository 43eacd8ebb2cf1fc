"""A proxy in front of the real API server, to lose requests and answers on purpose."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from kube._access.sockets import Sockets
from lab.processes import free_ports
from tests.builders import unique
from tests.loopback import InThread


@dataclass(eq=False)
class Trouble:
    """Meets every request that it applies to, for as long as it is among the proxy's troubles."""

    applies_to: Callable[[web.BaseRequest], bool]
    status: int | None = None
    """Without one there is no answer, and watches that are open fall silent too."""
    silent_for_s: float = 3600
    """A connection that has fallen silent stays so, until its client hangs up or it is cut after this time."""
    delivers_writes: bool = False
    """Whether a write that gets no answer has its effect."""
    hits: int = 0


class Lasting(dict):
    """For `FaultyProxy.faults` that strike every time."""

    pop = dict.get


class FaultyProxy(InThread):
    def __init__(self, plane):
        self.down = False
        self.watches_broken = False
        self.lagging = set()
        """Paths whose watches stay open but deliver nothing."""
        self.faults = {}
        """For the next write whose path ends so: "lose answer", "hold", "slow" or a status to refuse it with."""
        self.choose_fault = lambda: None
        """Asked for every other write. It may also say "late": held, and delivered seconds later."""
        self.troubles = ()
        self.slowed = threading.Event()
        self._plane = plane
        self._held = []
        self._late = []
        self._sockets = Sockets()
        self._expiring = False
        self._not_expired = set()
        [self._port] = free_ports(1)

    def __enter__(self):
        super().__enter__()
        self._call(self._start())
        return self

    def kubeconfig(self, token):
        return self._plane.kubeconfig_for(unique("proxy"), token, url=f"http://127.0.0.1:{self._port}")

    @property
    def is_holding(self):
        return bool(self._held)

    def deliver_held(self):
        """Return the API server's status for a request that arrives long after its sender gave up."""
        return self._call(self._status_of(self._held.pop()))

    def mend_watches(self):
        """Each collection's next watch is told that its version has expired."""
        self._expiring, self._not_expired = True, set()
        self.watches_broken = False

    async def _start(self):
        context = ssl.create_default_context(cafile=self._plane.folder / "ca.crt")
        connector = aiohttp.TCPConnector(ssl=context, limit=0, socket_factory=self._sockets.make)
        self._session = aiohttp.ClientSession(self._plane.client.url, connector=connector)
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop(self):
        await self._runner.cleanup()
        for late in self._late:
            late.cancel()
        await self._session.close()
        await self._sockets.close()

    async def _status_of(self, forward):
        async with self._session.request(**forward) as answer:
            return answer.status

    async def _deliver_late(self, forward):
        await asyncio.sleep(3)
        with suppress(aiohttp.ClientError):
            await self._status_of(forward)

    async def _handle(self, request):
        try:
            return await self._relay(request)
        except aiohttp.ClientError as error:
            return web.Response(status=502, text=repr(error))

    async def _relay(self, request):
        watching = "watch" in request.query
        if self.down or (watching and self.watches_broken):
            return web.Response(status=503, text="the proxy is down")
        if (
            watching
            and self._expiring
            and (watch := (request.path, request.query.get("fieldSelector"))) not in self._not_expired
        ):
            self._not_expired.add(watch)
            return web.Response(text='{"type":"ERROR","object":{"code":410,"message":"too old"}}\n')
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        forward = {"method": request.method, "url": request.path_qs, "headers": headers, "data": await request.read()}
        if trouble := next((each for each in self.troubles if each.applies_to(request)), None):
            return await self._meet(trouble, request, forward)
        suffix = next((each for each in self.faults if request.path.endswith(each) and request.method != "GET"), None)
        match self.faults.pop(suffix, None) or ((request.method != "GET" and self.choose_fault()) or None):
            case "late":
                self._late.append(asyncio.create_task(self._deliver_late(forward)))
                return web.Response(status=504, text="lost")
            case "lose answer":
                await self._status_of(forward)
                return web.Response(status=504, text="lost")
            case "hold":
                self._held.append(forward)
                return web.Response(status=504, text="lost")
            case "slow":
                self.slowed.set()
                await asyncio.sleep(4)
            case int(status):
                return web.Response(status=status, text="refused")
        async with self._session.request(**forward) as answer:
            response = web.StreamResponse(status=answer.status)
            with suppress(aiohttp.ClientError, ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    if watching and (self.down or self.watches_broken):
                        break
                    if watching and (silence := self._silence_for(request)):
                        answer.close()
                        return await self._meet(silence, request, forward)
                    if not (watching and request.path in self.lagging):
                        await response.write(chunk)
            return response

    def _silence_for(self, request):
        return next((each for each in self.troubles if each.status is None and each.applies_to(request)), None)

    async def _meet(self, trouble, request, forward):
        trouble.hits += 1
        if trouble.status:
            status = {"kind": "Status", "status": "Failure", "code": trouble.status, "message": "refused by the proxy"}
            headers = {"Retry-After": "1"} if trouble.status == 429 else {}
            return web.json_response(status, status=trouble.status, headers=headers)
        if trouble.delivers_writes and request.method != "GET":
            await self._status_of(forward)
        await asyncio.sleep(trouble.silent_for_s)
        if request.transport:
            request.transport.abort()
        return web.Response(status=504, text="nobody reads this")
