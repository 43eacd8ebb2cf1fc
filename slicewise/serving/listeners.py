"""HTTP listeners that share one event loop, and their TLS."""

import asyncio
import logging
import ssl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from fastapi import APIRouter, FastAPI
from fastapi.responses import PlainTextResponse

from kube.inbound import quick_first
from protocol.errors import InputError
from slicewise.serving.sockets import listen
from vendors.common.flags import Address
from webhook.certificates import KeyPair

log = logging.getLogger(__name__)

_IDLE_CONNECTION_S = 120  # Longer than Go's clients keep one, so that we never close it under a request.
_SHUTDOWN_S = 10


class Listener(uvicorn.Server):
    def __init__(
        self, flag: str, address: Address, routers: list[APIRouter], tls: ssl.SSLContext | None, *, linger_s: int = 0
    ) -> None:
        """For `linger_s` after it is told to stop it still answers, and each answer ends its connection."""
        app = FastAPI(openapi_url=None)
        for router in routers:
            app.include_router(router)
        config = uvicorn.Config(
            quick_first(app, routers),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_CONNECTION_S,
            timeout_graceful_shutdown=_SHUTDOWN_S,
            timeout_lame_duck=linger_s,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        super().__init__(config)
        self._socket = listen(address, flag=flag)

    async def serve_until_told(self) -> None:
        await self.serve([self._socket])

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has several listeners, and handles signals itself.


def probe_routes(
    why_not_ready: Callable[[], str],
    *,
    why_unhealthy: Callable[[], str] = lambda: "",
    why_not_admitting: Callable[[], str] | None = None,
) -> APIRouter:
    router = APIRouter()

    @router.get("/livez")
    async def livez() -> PlainTextResponse:
        return _verdict("")

    @router.get("/healthz")
    async def healthz() -> PlainTextResponse:
        return _verdict(why_unhealthy())

    @router.get("/readyz")
    async def readyz() -> PlainTextResponse:
        return _verdict(why_not_ready())

    @router.get("/readyz/webhook")
    async def webhook_readyz() -> PlainTextResponse:
        return _verdict((why_not_admitting or why_not_ready)())

    return router


def _verdict(problem: str) -> PlainTextResponse:
    return PlainTextResponse(problem or "ok", 503 if problem else 200)


class Tls:
    """A certificate that can be replaced while it is being served."""

    def __init__(self, *, file_check_s: float = 5.0) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.fingerprint = ""
        """The SHA-256 of the certificate in use."""
        self._file_check_s = file_check_s

    def serve(self, pair: KeyPair) -> None:
        with tempfile.TemporaryFile(buffering=0) as file:  # The ssl module reads keys only from files.
            file.write(pair.certificate + b"\n" + pair.key)
            path = f"/proc/self/fd/{file.fileno()}"
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, password="")  # A bad pair must not half load.
            self.context.load_cert_chain(path, password="")
        self.fingerprint = x509.load_pem_x509_certificate(pair.certificate).fingerprint(hashes.SHA256()).hex()

    def serve_files(self, certificate: Path, key: Path) -> None:
        try:
            self.serve(KeyPair(certificate.read_bytes(), key.read_bytes()))
        except OSError as error:
            raise InputError(f"cannot use {certificate} and {key} as a PEM certificate and its key: {error}") from None

    async def follow_files(self, certificate: Path, key: Path) -> None:
        while True:
            await asyncio.sleep(self._file_check_s)
            try:
                self.serve_files(certificate, key)
            except InputError as error:
                log.warning("keeping the certificate in use: %s", error)
