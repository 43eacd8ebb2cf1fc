"""Reading the requests that the API server and kube-scheduler send us."""

from collections.abc import Awaitable, Callable, Iterable

from fastapi import APIRouter
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from protocol.errors import InputError


async def read_body(request: Request, *, limit_mib: int) -> bytes:
    """Raises InputError as soon as the body is known to pass the limit."""
    limit = limit_mib * 2**20
    announced = next((int(value) for name, value in request.scope["headers"] if name == b"content-length"), 0)
    chunks = []
    size = 0
    while max(size, announced) <= limit:
        message = await request.receive()
        if message["type"] != "http.request":
            raise InputError("the client hung up before it had sent the request")
        chunk = message.get("body", b"")
        chunks.append(chunk)
        size += len(chunk)
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise InputError(f"the request is larger than the limit of {limit_mib} MiB")


class QuickRoute:
    """A POST route that can be called without FastAPI's layers, which take longer than its answer does."""

    def __init__(self, answer: Callable[[Request], Awaitable[bytes]]) -> None:
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await self._answer(Request(scope, receive))
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def add_to(self, router: APIRouter, path: str) -> None:
        router.routes.append(Route(path, self, methods=["POST"]))


def quick_first(app: ASGIApp, routers: Iterable[APIRouter]) -> ASGIApp:
    """The app, with its quick routes called directly."""
    routes = (route for router in routers for route in router.routes if isinstance(route, Route))
    quick = {route.path: route.endpoint for route in routes if isinstance(route.endpoint, QuickRoute)}

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        handler = quick.get(scope["path"], app) if scope["method"] == "POST" else app
        await handler(scope, receive, send)

    return dispatch
