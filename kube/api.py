"""Requests to the API server. The `kubernetes` client finds credentials and carries them; we decode raw JSON."""

import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.aio.config.config_exception import ConfigException
from kubernetes.aio.config.incluster_config import load_incluster_config
from kubernetes.aio.config.kube_config import list_kube_config_contexts, load_kube_config

from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.text import decode_json

T = TypeVar("T")

_CONNECTIONS = 64
_DEFAULT_TIMEOUT_S = 10.0


class ApiError(Exception):
    """A failed request. `status` is 0 when no answer came."""

    def __init__(self, message: str, *, status: int = 0, sent: bool = True) -> None:
        super().__init__(message)
        self.status = status
        self._sent = sent

    @property
    def may_have_taken_effect(self) -> bool:
        return self._sent and not 400 <= self.status < 500

    @property
    def is_final(self) -> bool:
        """The request itself was refused, so sending it again will not help."""
        return 400 <= self.status < 500 and self.status not in (401, 408, 429)


class _Status(msgspec.Struct):
    message: str = ""
    code: int = 0


def status_error(body: bytes | msgspec.Raw, *, action: str, status: int = 0) -> ApiError:
    try:
        answer = decode_json(body, _Status, what="the answer")
    except InputError:
        answer = _Status(bytes(body)[:200].decode(errors="replace"))
    status = status or answer.code
    return ApiError(f"the API server refused {action} with {status}: {answer.message}", status=status)


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


def namespaced_path(namespace: str, plural: str, name: str = "", *, group: str = "/api/v1") -> str:
    return f"{group}/namespaces/{quote(namespace, safe='')}/{plural}/{quote(name, safe='')}".rstrip("/")


def pod_path(namespace: str, name: str) -> str:
    return namespaced_path(namespace, "pods", name)


class Api:
    def __init__(self, configuration: Configuration, kubeconfig: str | None, timeout_s: float) -> None:
        self._configuration = configuration
        self._kubeconfig = kubeconfig
        self._timeout_s = timeout_s or _DEFAULT_TIMEOUT_S
        self._transport = RESTClientObject(configuration)

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, kubeconfig: str | None, *, timeout_s: float = 0, context: str | None = None
    ) -> AsyncIterator["Api"]:
        """Try `kubeconfig`, then $KUBECONFIG, the usual file, and the in-cluster account. Sends nothing yet."""
        kubeconfig = _find_kubeconfig(kubeconfig)
        configuration = Configuration()
        configuration.connection_pool_maxsize = _CONNECTIONS
        await _load_credentials(configuration, kubeconfig, context)
        try:
            api = cls(configuration, kubeconfig, timeout_s)
        except (OSError, ssl.SSLError) as error:
            raise InputError(f"cannot load the certificates that kubeconfig {kubeconfig} names: {error}") from None
        try:
            yield api
        finally:
            await api._transport.close()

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
        self, pod: Pod, annotations: Mapping[str, str], *, labels: Mapping[str, str] | None = None, if_version: str = ""
    ) -> Pod:
        """Never lands on a later pod of the same name."""
        metadata = pod.metadata
        body = _metadata(annotations=annotations, labels=labels, uid=metadata.uid, resourceVersion=if_version)
        return await self.patch(pod_path(metadata.namespace, metadata.name), body, Pod)

    async def lines(self, path: str, query: Mapping[str, str], *, timeout_s: float) -> AsyncGenerator[bytes]:
        """A streamed answer, with no limit on the length of a line. An empty first line says that it has begun."""
        async with self._request("GET", path, query=query, timeout_s=timeout_s) as response:
            yield (pending := b"")
            async for chunk in response.content.iter_any():
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield line

    async def _call(self, method: str, path: str, record: type[T], **options: Any) -> T:
        async with self._request(method, path, timeout_s=self._timeout_s, **options) as response:
            body = await response.read()
        try:
            return decode_json(body, record, what=f"the API server's answer to {method} {path}")
        except InputError as error:
            raise ApiError(str(error)) from None

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        *,
        timeout_s: float,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        host = self._configuration.host
        url = f"{host.rstrip('/')}{path}?{urlencode(query)}" if query else host.rstrip("/") + path
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "slicewise"}
        timeout = aiohttp.ClientTimeout(total=timeout_s)
        try:
            if token := await self._configuration.get_api_key_with_prefix("BearerToken", alias="authorization"):
                headers["Authorization"] = token
            answer = await self._transport.request(method, url, headers, body, _request_timeout=timeout)
            async with answer.response as response:
                if response.status == 401:  # A short-lived token may have run out: have a new one for the next try.
                    await _load_credentials(self._configuration, self._kubeconfig)
                if response.status >= 300:
                    raise status_error(await response.read(), action=f"{method} {path}", status=response.status)
                yield response
        except (aiohttp.ClientConnectorError, ConfigException, InputError) as error:
            raise ApiError(f"cannot reach the API server at {host}: {error}", sent=False) from None
        except (aiohttp.ClientError, OSError) as error:
            cause = f"no answer in {timeout_s:g} s" if isinstance(error, TimeoutError) else repr(error)
            raise ApiError(f"cannot reach the API server at {host} for {method} {path}: {cause}") from None


def _metadata(**fields: object) -> dict[str, object]:
    return {"metadata": {name: value for name, value in fields.items() if value}}


def default_namespace(kubeconfig: str | None, *, context: str | None = None) -> str:
    """That of the current context, as for kubectl. Raises InputError."""
    if paths := _find_kubeconfig(kubeconfig):
        with suppress(Exception):  # Connecting says what is wrong with the file.
            return str(list_kube_config_contexts(paths)[1]["context"]["namespace"])
    return "default"


def _find_kubeconfig(given: str | None) -> str | None:
    usual = Path("~/.kube/config").expanduser()
    paths = given or os.environ.get("KUBECONFIG") or (str(usual) if os.access(usual, os.R_OK) else None)
    if paths and not any(os.access(Path(path).expanduser(), os.R_OK) for path in paths.split(os.pathsep)):
        raise InputError(f"cannot read kubeconfig {paths}; give an existing file with --kubeconfig")
    return paths


async def _load_credentials(configuration: Configuration, kubeconfig: str | None, context: str | None = None) -> None:
    try:
        if kubeconfig:
            await load_kube_config(kubeconfig, context, client_configuration=configuration, persist_config=False)
        else:
            load_incluster_config(configuration)
    except Exception as error:  # The loader lets whatever a malformed file causes escape.
        cause = " ".join(str(error).split())
        if kubeconfig:
            raise InputError(f"cannot use kubeconfig {kubeconfig}: {cause}") from None
        raise InputError(f"no cluster found ({cause}); give --kubeconfig or set KUBECONFIG") from None
