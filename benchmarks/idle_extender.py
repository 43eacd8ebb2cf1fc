"""An extender and a webhook that decide nothing, on the same web stack: the floor under any written on it.

With `bare`, /filter and /webhook skip FastAPI's routing, as ours do.
"""

import itertools
import sys
from collections.abc import Callable

import msgspec
import uvloop
from fastapi import APIRouter, Request, Response

from kube.api import Api, ApiError, pod_path
from kube.inbound import QuickRoute
from scheduler import wire
from slicewise.serving.listeners import Listener, probe_routes
from vendors.common import flags


class _Names(msgspec.Struct, rename="pascal"):
    node_names: list[str]


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


async def _serve(kubeconfig: str, address: str, bare: str = "") -> None:
    router, turns = APIRouter(), itertools.count()

    def post(path: str, decide: Callable[[bytes], object]) -> None:
        async def quick(request: Request) -> bytes:
            return msgspec.json.encode(decide(await request.body()))

        async def usual(request: Request) -> Response:
            return _json(decide(await request.body()))

        if bare:
            QuickRoute(quick).add_to(router, path)
        else:
            router.post(path)(usual)

    def filter_nodes(body: bytes) -> object:
        names = msgspec.json.decode(body, type=_Names).node_names
        return {"NodeNames": [names[next(turns) % len(names)]]}

    def webhook(body: bytes) -> object:
        review = msgspec.json.decode(body)
        response = {"uid": review["request"]["uid"], "allowed": True}
        return {"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}

    post("/filter", filter_nodes)
    post("/webhook", webhook)

    @router.post("/bind")
    async def bind(request: Request) -> Response:
        args = msgspec.json.decode(await request.body(), type=wire.BindArgs)
        binding = {"metadata": {"name": args.pod_name}, "target": {"name": args.node}}
        try:
            await api.create(f"{pod_path(args.pod_namespace, args.pod_name)}/binding", binding)
        except ApiError as error:
            return _json({"Error": str(error)})
        return _json({})

    async with Api.connect(kubeconfig) as api:
        await Listener("ADDRESS", flags.address(address), [router, probe_routes(str)], None).serve_until_told()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
