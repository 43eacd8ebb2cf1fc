"""The page's three files, and the state that it polls."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import NamedTuple

import msgspec
from aiohttp import web

from kube.api import Api, ApiError, pod_path
from placement.search.constraints import PodConstraints
from protocol.errors import InputError
from protocol.objects import Pod
from slicewise.cluster.report import Json, describe_cluster
from slicewise.cluster.view import Cluster
from slicewise.cluster.waiting import explain_waiting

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


class _Reason(NamedTuple):
    found_at_s: float
    shown: Json


_NOT_LOOKED_AT = _Reason(0.0, {"causes": ["not looked at yet"], "change": ""})


class _State:
    def __init__(self, cluster: Cluster, api: Api, problem: Callable[[], str], *, patience_s: float = 2.0) -> None:
        self._patience_s = patience_s
        self._cluster = cluster
        self._api = api
        self._problem = problem
        self._lock = asyncio.Lock()
        self._body = b""
        self._stale_at = 0.0
        self._reasons: dict[str, _Reason] = {}
        """By UID."""

    async def body(self) -> bytes:
        async with self._lock:
            if time.monotonic() >= self._stale_at:
                self._body = msgspec.json.encode(await self._describe())
                self._stale_at = time.monotonic() + _FRESH_S
            return self._body

    async def _describe(self) -> Json:
        waiting = [pod for pod in self._cluster.pods.values() if self._waits_for_devices(pod)]
        reasons = await self._explain_some(waiting[:MAX_WAITING])
        return {
            **describe_cluster(self._cluster),
            "waiting": reasons,
            "waiting_count": len(waiting),
            "problem": self._problem(),
        }

    def _waits_for_devices(self, pod: Pod) -> bool:
        return not pod.spec.node_name and bool(self._cluster.settings.ask_of(pod).counts)

    async def _explain_some(self, pods: list[Pod]) -> list[Json]:
        """In a large cluster there is not time for all, so those explained longest ago go first."""
        reasons = {pod.metadata.uid: self._reasons.get(pod.metadata.uid, _NOT_LOOKED_AT) for pod in pods}
        self._reasons = reasons
        deadline = time.monotonic() + _EXPLAINING_S
        for pod in sorted(pods, key=lambda pod: reasons[pod.metadata.uid].found_at_s):
            now_s = time.monotonic()
            if now_s >= deadline:
                break
            try:
                shown = await self._explain(pod)
            except TimeoutError:
                shown = reasons[pod.metadata.uid].shown
            reasons[pod.metadata.uid] = _Reason(now_s, shown)
        return [{"pod": pod.full_name, **reasons[pod.metadata.uid].shown} for pod in pods]

    async def _explain(self, pod: Pod) -> Json:
        """Raises TimeoutError. The whole page waits for this, and a busy server can put a read off for minutes."""
        try:
            async with asyncio.timeout(self._patience_s):
                constraints = await self._api.get(pod_path(pod.metadata.namespace, pod.metadata.name), PodConstraints)
            explanation = explain_waiting(self._cluster, pod, constraints)
        except (ApiError, InputError) as error:
            return {"causes": [str(error)], "change": ""}
        causes = explanation.causes
        if explanation.fits_on:
            causes = [f"its cards fit now on {explanation.fits_on}. {constraints.last_word}"]
        return {"causes": causes, "change": explanation.change}


def application(cluster: Cluster, api: Api, problem: Callable[[], str]) -> web.Application:
    state = _State(cluster, api, problem)

    @web.middleware
    async def only_local(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        """A page from elsewhere could otherwise point its own name at loopback, and read the cluster."""
        host, _, _ = request.host.rpartition(":")
        if host not in ("127.0.0.1", "localhost"):
            raise web.HTTPForbidden(text="open this page as 127.0.0.1 or localhost")
        return await handler(request)

    async def file(request: web.Request) -> web.Response:
        name, content_type = _FILES[request.path]
        text = files(__package__).joinpath(name).read_text("utf-8")
        return web.Response(text=text, content_type=content_type, headers=_HEADERS)

    async def current(request: web.Request) -> web.Response:
        body = await state.body()
        headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type="application/json", headers=headers)

    app = web.Application(middlewares=[only_local])
    app.add_routes([web.get("/state", current), *(web.get(path, file) for path in _FILES)])
    return app
