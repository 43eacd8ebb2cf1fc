"""The client library's transport, renewed when its credentials change or its connections fall silent."""

import asyncio
import copy
import logging
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from kube._access.login import Login
from kube._access.sockets import Sockets
from protocol.errors import InputError

log = logging.getLogger(__name__)

_CONNECTIONS = 256


class Pool(RESTClientObject):
    """Connections with one set of certificates. Once retired, it is closed when its last request has ended."""

    def __init__(self, configuration: Configuration, kubectl_socket: Path | None = None) -> None:
        """Raises OSError for a bad certificate."""
        super().__init__(configuration)
        self.ssl_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts a CA that is not a root.
        self.requests = 0
        self._kubectl_socket = kubectl_socket
        self._sockets = Sockets()

    def successor(self) -> "Pool":
        """The same, with no connection yet."""
        fresh = copy.copy(self)
        fresh.pool_manager = None
        fresh.requests = 0
        fresh._sockets = Sockets()
        return fresh

    async def send(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None, limits: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """As the library's `request`, without its slow look at the body. Every bind comes this way."""
        if self.pool_manager is None:
            self.pool_manager = self._create_pool_manager()
        return await self.pool_manager.request(
            method,
            url,
            headers=headers,
            data=body,
            timeout=limits,
            proxy=self.proxy,
            proxy_headers=self.proxy_headers,
            server_hostname=self.configuration.tls_server_name,
        )

    async def close(self) -> None:
        await super().close()
        await self._sockets.close()

    def _create_connector(self) -> Any:
        if self._kubectl_socket:
            return aiohttp.UnixConnector(str(self._kubectl_socket), limit=_CONNECTIONS)
        return aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=self.ssl_context, socket_factory=self._sockets.make)


class Connection:
    """One renewal runs at a time, and all who need one share it: it may be a login in the user's browser."""

    def __init__(self, configuration: Configuration, login: Login) -> None:
        """Raises InputError."""
        self.host: str = configuration.host
        self.is_kubectl = login.kubectl_socket is not None
        self.server = login.server if self.is_kubectl else self.host
        """For messages."""
        self.authorization = _authorization(configuration)
        self.renewals = 0
        self._login = login
        try:
            self._pool, self._identity = Pool(configuration, login.kubectl_socket), _identity(configuration)
        except OSError as error:
            raise InputError(f"cannot load the certificates that {login.name} names: {error}") from None
        self._retired: set[Pool] = set()
        self._renewal: asyncio.Task[bool] | None = None

    async def take_pool(self) -> Pool:
        """Give it back after the request. Raises InputError."""
        if self._login.is_due:
            await self.renew()
        self._pool.requests += 1
        return self._pool

    async def give_back(self, pool: Pool) -> None:
        pool.requests -= 1
        if self._retired:
            await self._close_unused()

    def distrust(self, pool: Pool) -> None:
        """One of its connections fell silent, so later requests use none of the others."""
        if pool is self._pool:
            self._replace(pool.successor())

    async def renew(self) -> bool:
        """Whether anything has changed. Raises InputError."""
        if self.is_kubectl:
            return True  # kubectl has seen the refusal too, and has logged in again.
        if self._renewal is None:
            self._renewal = asyncio.create_task(self._renew())
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._renewal)

    async def close(self) -> None:
        if renewal := self._renewal:
            renewal.cancel()
            await asyncio.wait([renewal])
        for pool in (self._pool, *self._retired):
            await pool.close()

    async def _renew(self) -> bool:
        try:
            return await self._take_what_is_new()
        finally:
            self._renewal = None

    async def _take_what_is_new(self) -> bool:
        with suppress(InputError):  # The file may be gone, or half written.
            self._login.reread()
        try:
            configuration = await self._login.configuration()
            identity, authorization = _identity(configuration), _authorization(configuration)
            if configuration.host != self.host or (identity, authorization) == (self._identity, self.authorization):
                return False
            if identity != self._identity:
                self._replace(Pool(configuration))
        except (InputError, OSError) as error:
            if self._login.logs_in:
                raise InputError(str(error)) from None
            log.warning("keeping the credentials in use: %s", error)
            return False
        self._identity, self.authorization = identity, authorization
        self.renewals += 1
        return True

    def _replace(self, pool: Pool) -> None:
        self._retired.add(self._pool)
        self._pool = pool

    async def _close_unused(self) -> None:
        unused = {pool for pool in self._retired if not pool.requests}
        self._retired -= unused
        for pool in unused:
            await pool.close()


def _authorization(configuration: Configuration) -> str:
    """Raises InputError."""
    keys = configuration.api_key
    value: str = (keys.get("BearerToken") or keys.get("authorization") or "").strip()
    if not value.isprintable():
        raise InputError("the token has a line break or a control character inside; it must be one line")
    return value


def _identity(configuration: Configuration) -> list[object]:
    """What a pool is made from."""
    paths = configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file
    return [configuration.client_session_kwargs, *(Path(path).read_bytes() for path in paths if path)]
