"""The same totals from Prometheus, for each pod and for any range."""

import math
from collections.abc import AsyncIterator
from itertools import pairwise
from urllib.parse import urlsplit

import aiohttp
from msgspec import Struct, field

from protocol.codecs.usage import Figures, Payer, Totals, add_to
from protocol.errors import InputError
from protocol.moments import DAY_S
from protocol.text import decode_json
from slicewise.billing.stored import Usage

POD = "pod"
"""It stands among a payer's labels."""

_LONGEST_STEP_S, _STEPS_OF_A_SHORT_RANGE = 60, 1440
_LONGEST_RANGE_S = 1100 * DAY_S
_TIMEOUT_S = 120
_SERIES = "namespace, pod, container, node, queue, model"
_BILLED = f"max by ({_SERIES}) (slicewise_container_gpu_allocation)"  # Two leaders can overlap.
_USED = f"max by ({_SERIES}) (slicewise_container_gpu_used)"
_CARDS = "count by (device_type) (max by (node, device_uuid, device_type) (hami_gpu_memory_limit_bytes))"
_LEADER = "max(slicewise_leader == 1)"


class _Series(Struct):
    metric: dict[str, str]
    value: tuple[float, str] = (0, "0")
    values: list[tuple[float, str]] = field(default_factory=list)


class _Data(Struct):
    result: list[_Series] = field(default_factory=list)


class _Answer(Struct):
    data: _Data = field(default_factory=_Data)
    error: str = ""


async def read_prometheus(url: str, start_s: float, end_s: float) -> Usage:
    """A day at a time, so that no query passes Prometheus's limit of samples. Raises InputError."""
    if end_s - start_s > _LONGEST_RANGE_S:
        raise InputError(f"with --prometheus the limit is {_LONGEST_RANGE_S // DAY_S} days; give a later --since")
    step_s = min(math.ceil((end_s - start_s) / _STEPS_OF_A_SHORT_RANGE), _LONGEST_STEP_S) or 1
    start_s, end_s = start_s // step_s * step_s, end_s // step_s * step_s
    totals: Totals = {}
    seen_s: set[float] = set()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S), trust_env=True) as session:
        server = _Server(session, url, step_s)
        for from_s in range(int(start_s), int(end_s), DAY_S // step_s * step_s):
            to_s = min(from_s + DAY_S // step_s * step_s, end_s)
            if seen := await server.times_of(_LEADER, from_s, to_s):
                seen_s.update(seen)
                add_to(totals, [row async for row in server.rows(from_s, to_s)])
    if not seen_s:
        cure = "see that it scrapes the scheduler, with honor_labels"
        return Usage(start_s, end_s, {}, [], [f"Prometheus has nothing of ours for that time; {cure}."])
    times_s = [*sorted(seen_s), end_s + step_s]
    gaps = [(one, other - step_s) for one, other in pairwise(times_s) if other - one > step_s]
    return Usage(times_s[0] - step_s, end_s, totals, gaps, [])


class _Server:
    def __init__(self, session: aiohttp.ClientSession, url: str, step_s: int) -> None:
        self._session = session
        self._url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/api/v1")
        self._step_s = step_s

    async def times_of(self, expression: str, from_s: float, to_s: float) -> list[float]:
        found = await self._query(self._over(expression, from_s, to_s), to_s)
        return [time_s for series in found for time_s, _ in series.values]

    async def rows(self, from_s: float, to_s: float) -> AsyncIterator[tuple[Payer, Figures]]:
        for expression, figure in (
            (_BILLED, "billed"),
            (_USED, "used"),
            (f"{_BILLED} and {_USED}", "measured"),
            (_CARDS, "billed"),
        ):
            for series in await self._query(f"sum_over_time({self._over(expression, from_s, to_s)})", to_s):
                yield _payer(series.metric), Figures(**{figure: float(series.value[1]) * self._step_s})

    def _over(self, expression: str, from_s: float, to_s: float) -> str:
        """Prometheus 2 counts both ends of a range, so this one starts a moment late."""
        return f"({expression})[{int(1000 * (to_s - from_s)) - 1}ms:{self._step_s}s]"

    async def _query(self, query: str, time_s: float) -> list[_Series]:
        try:
            async with self._session.post(f"{self._url}/api/v1/query", data={"query": query, "time": time_s}) as reply:
                status, body = reply.status, await reply.read()
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = getattr(error, "strerror", "") or type(error).__name__  # Its own words may hold a password.
            raise InputError(f"cannot reach {self._shown()}: {cause}; check --prometheus") from None
        try:
            answer = decode_json(body, _Answer, what="it")
        except InputError:
            raise InputError(f"{self._shown()} answers {status}, and not as Prometheus; check --prometheus") from None
        if answer.error or status != 200:
            raise InputError(f"Prometheus refuses the query: {answer.error or status}")
        return answer.data.result

    def _shown(self) -> str:
        try:
            return urlsplit(self._url).netloc.rpartition("@")[2]
        except ValueError:
            return "that address"


def _payer(labels: dict[str, str]) -> Payer:
    if POD not in labels:
        return Payer("", "", labels.get("device_type", ""))
    namespace, queue, model = (labels.get(key, "") for key in ("namespace", "queue", "model"))
    return Payer(namespace, queue, model, ((POD, f"{namespace}/{labels[POD]}"),))
