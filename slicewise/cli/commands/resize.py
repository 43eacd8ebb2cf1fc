"""`slicewise resize`: ask for another share, and wait for the answer."""

import asyncio
import time
from argparse import Namespace
from functools import partial

from kube.api import Api, default_namespace, pod_path
from protocol import keys
from protocol.codecs.resize import read_status, read_wish
from protocol.errors import InputError
from protocol.objects import Pod
from slicewise.cluster.view import with_api
from slicewise.terminal import printable

_POLL_S = 0.2


def run(args: Namespace) -> int:
    figures = {"gpumem": args.gpumem, "gpucores": args.gpucores}
    if not any(figures.values()):
        raise InputError("give --gpumem, --gpucores or both")
    parts = {**figures, "container": args.container, "id": str(time.time_ns())}
    read_wish(request := ",".join(f"{key}={value}" for key, value in parts.items() if value))
    print(printable(with_api(args, partial(_resize, args, request))))
    return 0


async def _resize(args: Namespace, request: str, api: Api) -> str:
    namespace = args.namespace or default_namespace(args.kubeconfig, context=args.context)
    path = pod_path(namespace, args.pod)
    if (pod := await api.find(path, Pod)) is None:
        raise InputError(f"there is no pod {args.pod} in namespace {namespace}; give another with -n")
    if not pod.started:
        raise InputError(f"pod {pod.full_name} is not running; change its manifest instead")
    await api.annotate_pod(pod, {keys.RESIZE: request})
    deadline = time.monotonic() + args.timeout
    while True:
        status = read_status(await api.get(path, Pod))
        answer = status if status and status.request == request else None
        if answer and answer.state == "refused":
            raise InputError(f"refused: {printable(answer.message)}")
        if answer and (answer.state == "done" or time.monotonic() > deadline):
            return (
                f"Resized: {answer.message}"
                if answer.state == "done"
                else f"Granted, and not yet confirmed: {answer.message}"
            )
        if time.monotonic() > deadline:
            raise InputError("no scheduler has answered yet, and the request stands; run `slicewise doctor`")
        await asyncio.sleep(_POLL_S)
