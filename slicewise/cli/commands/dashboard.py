"""`slicewise dashboard`: a read-only live page on loopback, with the user's own credentials."""

import asyncio
from argparse import Namespace
from functools import partial

from aiohttp import web

from kube.api import Api
from slicewise.cluster.view import Cluster, empty_cluster, following
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.records import settings_from
from slicewise.dashboard.server import application
from slicewise.serving.sockets import listen
from vendors.common.flags import Address


class _Flags(Connection, frozen=True):
    port: int


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    run_with_api(flags, partial(_serve, empty_cluster(args), flags.port))
    return 0


async def _serve(cluster: Cluster, port: int, api: Api) -> None:
    with listen(Address("127.0.0.1", port), flag="--port") as listener:
        async with following(cluster, api) as problem:
            runner = web.AppRunner(application(cluster, api, problem), access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                print(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/ until Ctrl-C", flush=True)
                await asyncio.Future()
            finally:
                await runner.cleanup()
