"""From the flags that name a cluster to its API server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from msgspec import Struct

from kube.api import Api, ApiError
from protocol.errors import InputError

T = TypeVar("T")


class Connection(Struct, frozen=True):
    """The base of the settings of each command that talks to a cluster."""

    kubeconfig: str | None
    context: str | None
    kube_timeout: float


def connect(connection: Connection) -> AbstractAsyncContextManager[Api]:
    """Raises InputError."""
    return Api.connect(connection.kubeconfig, timeout_s=connection.kube_timeout, context=connection.context)


def run_with_api(connection: Connection, work: Callable[[Api], Awaitable[T]]) -> T:
    """For a command that ends if the API server fails it. Raises InputError."""

    async def connected() -> T:
        async with connect(connection) as api:
            return await work(api)

    try:
        return asyncio.run(connected())
    except ApiError as error:
        raise InputError(" ".join(str(error).split())) from None
