"""Trying again after another writer has come between our read and our write."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

from kube.api import ApiError

T = TypeVar("T")


async def despite_conflicts(read_and_write: Callable[[], Awaitable[T]], *, tries: int) -> T:
    is_conflict = retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == 409)
    return await AsyncRetrying(retry=is_conflict, stop=stop_after_attempt(tries), reraise=True)(read_and_write)
