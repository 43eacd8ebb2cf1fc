"""The page's files, and the routes that it polls."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from importlib.resources import files

import msgspec
from aiohttp import web

from kube.api import Api, ApiError
from slicewise.billing.stored import read_stored
from slicewise.cluster.view import VIEWER_CURE, Cluster
from slicewise.dashboard.state import MAX_WAITING as MAX_WAITING  # Released under this module.
from slicewise.dashboard.state import State
from slicewise.dashboard.winnings import describe_history
from slicewise.explaining.explainer import Surroundings

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_SURROUNDINGS_S = 10.0
_HISTORY_S = 300.0


class _Routes:
    def __init__(self, cluster: Cluster, problem: Callable[[], str], behind_s: Callable[[], float]) -> None:
        self.state = State(cluster)
        self._cluster = cluster
        self._problem = problem
        self._behind_s = behind_s

    async def whole(self, request: web.Request) -> web.Response:
        body = msgspec.json.encode({**self.state.whole(), "problem": self._problem()})
        headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, content_type="application/json", headers=headers)

    async def changes(self, request: web.Request) -> web.Response:
        changes = self.state.changes_since(request.query.get("since", ""))
        return _json({**changes, "problem": self._problem(), "behind_s": self._behind_s(), "note": self._note()})

    async def pod(self, request: web.Request) -> web.Response:
        return _json(self.state.reasons.of_pod(request.query.get("name", "")))

    def _note(self) -> str:
        if namespace := self._cluster.only_namespace:
            return f"These are the pods of namespace {namespace}. To see the cards too, {VIEWER_CURE}."
        return self._cluster.settings_problem


def application(
    cluster: Cluster, api: Api, problem: Callable[[], str], *, behind_s: Callable[[], float] = lambda: 0.0
) -> web.Application:
    routes = _Routes(cluster, problem, behind_s)

    async def follow_surroundings() -> None:
        while True:
            surroundings = await Surroundings.read(api, cluster)
            with suppress(ApiError):
                await cluster.read_queues(api)
            if not problem():  # Else they may only seem to be gone.
                routes.state.reasons.surroundings = surroundings
            await asyncio.sleep(_SURROUNDINGS_S)

    async def follow_history() -> None:
        while True:
            try:
                routes.state.history = describe_history(await read_stored(api, cluster.settings.usage_namespace))
            except ApiError as error:
                routes.state.history = {**routes.state.history, "problems": [f"Usage cannot be read: {error}"]}
            await asyncio.sleep(_HISTORY_S)

    async def in_the_background(app: web.Application) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(follow()) for follow in (follow_surroundings, follow_history)]
        yield
        for task in tasks:
            task.cancel()

    app = web.Application(middlewares=[_only_local])
    app.cleanup_ctx.append(in_the_background)
    app.add_routes([web.get("/state", routes.whole), web.get("/changes", routes.changes), web.get("/pod", routes.pod)])
    for file in files(__package__).joinpath("page").iterdir():
        path = "/" if file.name == "index.html" else f"/{file.name}"
        app.add_routes([web.get(path, _serving(file.read_text("utf-8"), _TYPES[file.name.rpartition(".")[2]]))])
    return app


@web.middleware
async def _only_local(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """A page from elsewhere could otherwise point its own name at loopback, and read the cluster."""
    host, _, _ = request.host.rpartition(":")
    if host not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="open this page as 127.0.0.1 or localhost")
    return await handler(request)


def _serving(text: str, content_type: str) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def serve(request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type, headers=_HEADERS)

    return serve


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json", headers=_HEADERS)
