"""`slicewise dashboard`: a read-only live page on loopback, with the user's own credentials."""

import asyncio
from argparse import Namespace
from functools import partial

from aiohttp import web
from msgspec import Struct

from kube.api import Api
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.view import Cluster, following
from slicewise.config.records import settings_from
from slicewise.dashboard.server import application
from slicewise.serving.sockets import listen
from vendors.common.flags import Address


class _Flags(Struct, frozen=True):
    port: int
    namespace: str | None


def run(args: Namespace) -> int:
    run_on_cluster(args, partial(_serve, settings_from(args, _Flags)))
    return 0


async def _serve(flags: _Flags, cluster: Cluster, api: Api) -> None:
    with listen(Address("127.0.0.1", flags.port), flag="--port") as listener:
        watchers = await cluster.load_what_we_may(api, flags.namespace or api.default_namespace)
        async with following(cluster, api, watchers=watchers) as freshness:
            app = application(cluster, api, freshness, behind_s=lambda: freshness.behind_s)
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                print(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/ until Ctrl-C", flush=True)
                await asyncio.Future()
            finally:
                await runner.cleanup()
