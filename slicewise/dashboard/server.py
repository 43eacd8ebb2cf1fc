"""The page's three files, and the state that it polls."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files

import msgspec
from aiohttp import web

from kube.api import Api, ApiError, pod_path
from placement.search.constraints import Particulars
from protocol.errors import InputError
from protocol.objects import Pod
from slicewise.cluster.report import Json, describe_cluster
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.waiting import explain_waiting

MAX_WAITING = 200

_FILES = {
    "/": ("index.html", "text/html"),
    "/app.js": ("app.js", "text/javascript"),
    "/style.css": ("style.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_FRESH_S = 1.5
_EXPLAINING_S = 0.5


class _State:
    def __init__(self, cluster: Cluster, api: Api, problem: Callable[[], str]) -> None:
        self._cluster = cluster
        self._api = api
        self._problem = problem
        self._lock = asyncio.Lock()
        self._body, self._stale_at = b"", 0.0
        self._explained: dict[str, tuple[float, Json]] = {}

    async def body(self) -> bytes:
        async with self._lock:
            if time.monotonic() >= self._stale_at:
                waiting = [pod for pod in self._cluster.pods.values() if self._waits_for_devices(pod)]
                extra = {"waiting": await self._reasons(waiting[:MAX_WAITING]), "waiting_count": len(waiting)}
                self._body = msgspec.json.encode(
                    {**describe_cluster(self._cluster), **extra, "problem": self._problem()}
                )
                self._stale_at = time.monotonic() + _FRESH_S
            return self._body

    def _waits_for_devices(self, pod: Pod) -> bool:
        return not pod.spec.node_name and bool(self._cluster.settings.ask_of(pod).counts)

    async def _reasons(self, pods: list[Pod]) -> list[Json]:
        """In a large cluster there is not time for all, so those explained longest ago go first."""
        unknown: Json = {"causes": ["not looked at yet"], "change": ""}
        known = self._explained = {p.metadata.uid: self._explained.get(p.metadata.uid, (0.0, unknown)) for p in pods}
        deadline = time.monotonic() + _EXPLAINING_S
        for pod in sorted(pods, key=lambda each: known[each.metadata.uid][0]):
            if time.monotonic() < deadline:
                known[pod.metadata.uid] = time.monotonic(), await self._reason(pod)
        return [{"pod": pod.full_name, **known[pod.metadata.uid][1]} for pod in pods]

    async def _reason(self, pod: Pod) -> Json:
        try:
            more = await self._api.get(pod_path(pod.metadata.namespace, pod.metadata.name), Particulars)
            fits_on, causes, change = explain_waiting(self._cluster, pod, more)
        except (ApiError, InputError) as error:
            return {"causes": [str(error)], "change": ""}
        return {
            "causes": [f"its cards fit now on {fits_on}. {more.last_word}"] if fits_on else causes,
            "change": change,
        }


def application(cluster: Cluster, api: Api, problem: Callable[[], str]) -> web.Application:
    state = _State(cluster, api, problem)

    @web.middleware
    async def only_local(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """A page from elsewhere could otherwise point its own name at loopback, and read the cluster."""
        if request.host.rpartition(":")[0] not in ("127.0.0.1", "localhost"):
            raise web.HTTPForbidden(text="open this page as 127.0.0.1 or localhost")
        return await handler(request)

    async def file(request: web.Request) -> web.Response:
        name, kind = _FILES[request.path]
        return web.Response(
            text=files(__package__).joinpath(name).read_text("utf-8"), content_type=kind, headers=_HEADERS
        )

    async def current(request: web.Request) -> web.Response:
        body = await state.body()
        headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type="application/json", headers=headers)

    app = web.Application(middlewares=[only_local])
    app.add_routes([web.get("/state", current), *(web.get(path, file) for path in _FILES)])
    return app
