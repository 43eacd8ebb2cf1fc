"""`slicewise resize`: ask for another share, and wait for the answer."""

import asyncio
import time
from argparse import Namespace
from functools import partial

from kube.api import Api, pod_path
from protocol import keys
from protocol.codecs.resize import read_status, read_wish
from protocol.errors import InputError
from protocol.objects import Pod
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.records import settings_from
from slicewise.terminal import printable

_POLL_S = 0.2


class _Flags(Connection, frozen=True):
    pod: str
    namespace: str | None
    container: str | None
    gpumem: str | None
    gpucores: str | None
    timeout: float


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    answer = run_with_api(flags, partial(_resize, flags, _request(flags)))
    print(printable(answer))
    return 0


def _request(flags: _Flags) -> str:
    """The annotation's value. Raises InputError."""
    if not flags.gpumem and not flags.gpucores:
        raise InputError("give --gpumem, --gpucores or both")
    parts = {"gpumem": flags.gpumem, "gpucores": flags.gpucores, "container": flags.container, "id": time.time_ns()}
    request = ",".join(f"{key}={value}" for key, value in parts.items() if value)
    read_wish(request)  # What the scheduler could not read is refused at once.
    return request


async def _resize(flags: _Flags, request: str, api: Api) -> str:
    namespace = flags.namespace or api.default_namespace
    path = pod_path(namespace, flags.pod)
    pod = await api.find(path, Pod)
    if pod is None:
        raise InputError(f"there is no pod {flags.pod} in namespace {namespace}; give another with -n")
    if not pod.started:
        raise InputError(f"pod {pod.full_name} is not running; change its manifest instead")
    await api.annotate_pod(pod, {keys.RESIZE: request})
    return await _wait_for_answer(api, path, request, timeout_s=flags.timeout)


async def _wait_for_answer(api: Api, path: str, request: str, *, timeout_s: float) -> str:
    deadline = time.monotonic() + timeout_s
    while True:
        status = read_status(await api.get(path, Pod))
        is_too_late = time.monotonic() > deadline
        if status and status.request == request:
            if status.state == "refused":
                raise InputError(f"refused: {printable(status.message)}")
            if status.state == "done":
                return f"Resized: {status.message}"
            if is_too_late:
                return f"Granted, and not yet confirmed: {status.message}"
        elif is_too_late:
            raise InputError("no scheduler has answered yet, and the request stands; run `slicewise doctor`")
        await asyncio.sleep(_POLL_S)
