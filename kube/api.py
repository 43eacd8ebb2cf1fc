"""Requests to the API server. The `kubernetes` client finds credentials and carries them; we decode raw JSON."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from kubernetes.aio.client.configuration import Configuration

from kube._access.connection import Connection
from kube._access.login import Login, LoginTimings
from kube._lanes import Lanes
from protocol.dra.names import GROUP as DRA_GROUP
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.text import decode_json

T = TypeVar("T")

_DEFAULT_TIMEOUT_S = 10.0
_WRITES_IN_A_NAMESPACE = 32
_BUSY_RETRIES = 10  # As client-go.
_UNSAID_RETRY_AFTER_S = 1.0
_LONGEST_RETRY_AFTER_S = 300


class ApiError(Exception):
    """A failed request. `status` is 0 when no answer came."""

    def __init__(self, message: str, *, status: int = 0, sent: bool = True) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_s: float | None = None
        """How long a busy server asked us to stay away."""
        self._sent = sent

    @property
    def may_have_taken_effect(self) -> bool:
        return self._sent and not 400 <= self.status < 500

    @property
    def is_final(self) -> bool:
        """The request itself was refused, so sending it again will not help."""
        return 400 <= self.status < 500 and self.status not in (401, 408, 429)


class SilenceError(ApiError):
    """The time allowed for an answer, or for the next part of one, has passed."""


class _RenewedError(ApiError):
    """The request had no effect, and there are newer credentials or a newer CA to send it with."""


class _CutOffError(ApiError):
    """kubectl has a new client certificate, and has closed its connections under the requests that were on them."""


class _Status(msgspec.Struct):
    message: str = ""
    code: int = 0


def status_error(body: bytes | msgspec.Raw, *, action: str, status: int = 0) -> ApiError:
    try:
        answer = decode_json(body, _Status, what="the answer")
    except InputError:
        answer = _Status(bytes(body)[:200].decode(errors="replace"))
    status = status or answer.code
    # Admission comes before storage, so this is the one server error that is known to have written nothing.
    was_not_admitted = answer.message.startswith("Internal error occurred: failed calling webhook ")
    message = f"the API server refused {action} with {status}: {answer.message}"
    return ApiError(message, status=status, sent=not was_not_admitted)


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


def namespaced_path(namespace: str, plural: str, name: str = "", *, group: str = "/api/v1") -> str:
    return f"{group}/namespaces/{quote(namespace, safe='')}/{plural}/{quote(name, safe='')}".rstrip("/")


def claim_path(key: tuple[str, str]) -> str:
    """Of a ResourceClaim, by its namespace and name."""
    return namespaced_path(key[0], "resourceclaims", key[1], group=DRA_GROUP)


def pod_path(namespace: str, name: str) -> str:
    return namespaced_path(namespace, "pods", name)


class Api:
    def __init__(
        self, configuration: Configuration, kubeconfig: str | None, timeout_s: float, *, login: Login | None = None
    ) -> None:
        self._login = login or Login(kubeconfig, None)
        self._connection = Connection(configuration, self._login)
        self._timeout_s = timeout_s or _DEFAULT_TIMEOUT_S
        self._writes = Lanes(_WRITES_IN_A_NAMESPACE)
        self._streams: set[aiohttp.ClientResponse] = set()

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        kubeconfig: str | None,
        *,
        timeout_s: float = 0,
        context: str | None = None,
        timings: LoginTimings | None = None,
    ) -> AsyncIterator["Api"]:
        """Try `kubeconfig`, then $KUBECONFIG, the usual file, and the in-cluster account. Raises InputError."""
        login = Login(kubeconfig, context, timings)
        async with login.opened() as configuration:
            api = cls(configuration, kubeconfig, timeout_s, login=login)
            try:
                yield api
            finally:
                await api._connection.close()

    @property
    def default_namespace(self) -> str:
        """That of the context, or of the pod that we run in, as for kubectl."""
        return self._login.namespace

    async def get(self, path: str, record: type[T], *, query: Mapping[str, str] | None = None) -> T:
        return await self._call("GET", path, record, query=query)

    async def find(self, path: str, record: type[T]) -> T | None:
        try:
            return await self.get(path, record)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def create(self, path: str, body: object) -> None:
        await self._call("POST", path, msgspec.Raw, body=body)

    async def try_create(self, path: str, body: object, record: type[T]) -> T:
        """What would be stored, after admission."""
        return await self._call("POST", path, record, body=body, query={"dryRun": "All"})

    async def delete(self, path: str, options: object) -> None:
        await self._call("DELETE", path, msgspec.Raw, body=options)

    async def patch(self, path: str, body: object, record: type[T], *, kind: str = "merge") -> T:
        return await self._call("PATCH", path, record, body=body, content_type=f"application/{kind}-patch+json")

    async def annotate_node(self, name: str, annotations: Mapping[str, str | None], *, if_version: str = "") -> Node:
        """None removes a key. With `if_version`, fails with 409 if the node has changed since."""
        return await self.patch(node_path(name), _metadata(annotations=annotations, resourceVersion=if_version), Node)

    async def annotate_pod(
        self,
        pod: Pod,
        annotations: Mapping[str, str | None],
        *,
        labels: Mapping[str, str] | None = None,
        if_version: str = "",
    ) -> Pod:
        """Never lands on a later pod of the same name."""
        metadata = pod.metadata
        body = _metadata(annotations=annotations, labels=labels, uid=metadata.uid, resourceVersion=if_version)
        return await self.patch(pod_path(metadata.namespace, metadata.name), body, Pod)

    async def lines(self, path: str, query: Mapping[str, str], *, timeout_s: float) -> AsyncGenerator[bytes]:
        """A streamed answer, with no limit on the length of a line. An empty first line says that it has begun.

        After `timeout_s` of silence all streams fail, since the others have most likely taken the same way.
        """
        limits = aiohttp.ClientTimeout(connect=min(timeout_s, self._timeout_s), sock_read=timeout_s)
        try:
            async with self._request("GET", path, query=query, limits=limits) as response:
                self._streams.add(response)
                try:
                    yield b""
                    unfinished = b""
                    async for chunk in response.content.iter_any():
                        *lines, unfinished = (unfinished + chunk).split(b"\n")
                        for line in filter(None, lines):
                            yield line
                finally:
                    self._streams.discard(response)
        except SilenceError:
            for stream in self._streams:
                stream.content.set_exception(aiohttp.ClientConnectionError("another watch fell silent"))
            raise

    async def _call(self, method: str, path: str, record: type[T], **options: Any) -> T:
        namespace = "" if method == "GET" else path.partition("/namespaces/")[2].partition("/")[0]
        if namespace:
            await self._wait_for_turn(namespace)
        try:
            body = await self._read_patiently(method, path, options)
        finally:
            if namespace:
                self._writes.leave(namespace)
        try:
            return decode_json(body, record, what=f"the API server's answer to {method} {path}")
        except InputError as error:
            raise ApiError(str(error)) from None

    async def _wait_for_turn(self, namespace: str) -> None:
        """An admission webhook that hangs for one namespace must not take every connection."""
        try:
            await self._writes.enter(namespace, within_s=self._timeout_s)
        except TimeoutError:
            cause = f"earlier writes to namespace {namespace} have had no answer in {self._timeout_s:g} s"
            raise SilenceError(f"cannot write to the API server: {cause}", sent=False) from None

    async def _read_patiently(self, method: str, path: str, options: Mapping[str, Any]) -> bytes:
        """Sends again what had no effect. A write waits only within its timeout: a bind or a lock may be held up."""
        limits = aiohttp.ClientTimeout(total=self._timeout_s)
        deadline = time.monotonic() + self._timeout_s
        retries_left = _BUSY_RETRIES
        may_renew = True
        while True:
            try:
                async with self._request(method, path, limits=limits, may_renew=may_renew, **options) as response:
                    return await response.read()
            except _RenewedError:
                may_renew = False
            except ApiError as error:
                wait_s = _wait_before_retry_s(error, method)
                if wait_s is None or not retries_left:
                    raise
                if method != "GET" and time.monotonic() + wait_s > deadline:
                    raise
                retries_left -= 1
                await asyncio.sleep(wait_s * random.uniform(1, 1.2))

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        *,
        limits: aiohttp.ClientTimeout,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        may_renew: bool = True,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        connection = self._connection
        host = connection.server
        url = connection.host.rstrip("/") + (f"{path}?{urlencode(query)}" if query else path)
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "slicewise"}
        try:
            pool = await connection.take_pool()
        except InputError as error:
            raise ApiError(str(error), sent=False) from None
        renewals = connection.renewals
        if connection.authorization:
            headers["Authorization"] = connection.authorization
        try:
            data = None if body is None else msgspec.json.encode(body)
            async with await pool.send(method, url, headers, data, limits) as response:
                if response.status < 300:
                    yield response
                    return
                failure = await self._refusal(response, action=f"{method} {path}")
                may_be_outdated = response.status == 401
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL, InputError) as error:
            failure = ApiError(f"cannot reach the API server at {host}: {error}", sent=False)
            may_be_outdated = isinstance(error, aiohttp.ClientSSLError)
        except TimeoutError:
            connection.distrust(pool)
            cause = f"no answer in {limits.total or limits.sock_read:g} s"
            raise SilenceError(f"cannot reach the API server at {host} for {method} {path}: {cause}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = f"{type(error).__name__}: {getattr(error, 'message', error)}"  # Its repr can hold passwords.
            raise ApiError(f"cannot reach the API server at {host} for {method} {path}: {cause}") from None
        finally:
            await connection.give_back(pool)
        if may_be_outdated and may_renew and await self._renew(failure, since=renewals):
            raise _RenewedError(str(failure), status=failure.status, sent=False)
        raise failure

    async def _refusal(self, response: aiohttp.ClientResponse, *, action: str) -> ApiError:
        is_from_kubectl = self._connection.is_kubectl and response.content_type == "text/plain"
        if is_from_kubectl and response.status == 500:
            cause = " ".join((await response.text(errors="replace")).split())
            kind = _CutOffError if "use of closed network connection" in cause else ApiError
            failure = kind(f"kubectl cannot reach the API server at {self._connection.server}: {cause}")
        else:
            failure = status_error(await response.read(), action=action, status=response.status)
        failure.retry_after_s = _retry_after_s(response)
        return failure

    async def _renew(self, failure: ApiError, *, since: int) -> bool:
        """Whether there are other credentials now than at the count of renewals `since`."""
        try:
            return self._connection.renewals != since or await self._connection.renew()
        except InputError as error:
            raise ApiError(str(error), status=failure.status, sent=False) from None


def _retry_after_s(response: aiohttp.ClientResponse) -> float | None:
    seconds = response.headers.get("Retry-After", "")
    return min(float(seconds), _LONGEST_RETRY_AFTER_S) if seconds.isdecimal() else None


def _wait_before_retry_s(error: ApiError, method: str) -> float | None:
    """None if the request should not be sent again."""
    if method != "GET":  # A disruption budget refuses an eviction with a 429 that has no Retry-After.
        return error.retry_after_s if error.status == 429 else None
    if isinstance(error, _CutOffError):
        return 0.0
    if error.status == 429 and error.retry_after_s is None:
        return _UNSAID_RETRY_AFTER_S
    return error.retry_after_s if error.status in (429, 500, 502, 503) else None


def _metadata(**fields: object) -> dict[str, object]:
    return {"metadata": {name: value for name, value in fields.items() if value}}


def default_namespace(kubeconfig: str | None, *, context: str | None = None) -> str:
    """That of the context, or of the pod that we run in, as for kubectl. Raises InputError."""
    return Login(kubeconfig, context).namespace
