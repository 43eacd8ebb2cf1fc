"""An API server that is busy, curt or silent as no real one is on demand."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

from kube.api import Api

PLAIN_SLEEP = asyncio.sleep


def refusal(status, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response({"code": status, "message": "no"}, status=status, headers=headers)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await PLAIN_SLEEP(0.005)


async def serve(answer, work, folder, timeout_s):
    requests = []

    async def handle(request):
        peer = request.transport.get_extra_info("peername")
        requests.append(SimpleNamespace(method=request.method, path=request.path, query=dict(request.query), peer=peer))
        return await answer(request)

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    config = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    try:
        async with Api.connect(str(folder / "config"), context="c", timeout_s=timeout_s) as api:
            await work(api, requests)
    finally:
        await runner.cleanup()
    return requests


def by_path(**answers):
    """For a path that has the word: a status to refuse it with, or None for silence. All else is accepted."""

    async def answer(request):
        for word, status in answers.items():
            if word in request.path:
                return refusal(status) if status else await asyncio.Future()
        return web.json_response({})

    return answer


def count(requests, word):
    return sum(word in request.path for request in requests)


@asynccontextmanager
async def running(*jobs):
    """Each is a coroutine, or has a `run`."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job if asyncio.iscoroutine(job) else job.run()) for job in jobs]
        yield
        for task in tasks:
            task.cancel()
