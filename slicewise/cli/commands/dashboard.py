"""`slicewise dashboard`: a read-only live page on loopback, with the user's own credentials."""

import asyncio
from argparse import Namespace
from functools import partial

from aiohttp import web

from kube.api import Api
from slicewise.cluster.view import empty_cluster, following, with_api
from slicewise.config.flags import Address
from slicewise.dashboard.server import application
from slicewise.serving.sockets import listen


def run(args: Namespace) -> int:
    with_api(args, partial(_serve, args))
    return 0


async def _serve(args: Namespace, api: Api) -> None:
    cluster = empty_cluster(args)
    with listen(Address("127.0.0.1", args.port), flag="--port") as listener:
        async with following(cluster, api) as problem:
            runner = web.AppRunner(application(cluster, api, problem), access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                print(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/ until Ctrl-C", flush=True)
                await asyncio.Future()
            finally:
                await runner.cleanup()
