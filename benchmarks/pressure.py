"""The webhook and the scheduler's memory, while thousands of pods wait: `python -m benchmarks.pressure [NODES]`.

This process calls the webhook. A second stands in for kube-scheduler, and a third for Prometheus.
"""

import asyncio
import json
import multiprocessing
import random
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple, TypeVar

import urllib3

from benchmarks import fleet, waiting_pods
from benchmarks.contender import resident_mib, running
from benchmarks.fleet import Json
from kube.api import Api
from lab._priorities import add_priority_class
from lab.controlplane import ControlPlane
from lab.processes import Processes, free_ports
from lab.tools import kubernetes_tools

T = TypeVar("T")

POLICIES = ("binpack", "least-waste")

_SHAPES = 500
_REPLICAS = 4
_WEBHOOK_CALLS_A_SECOND = 200
_IDLE_S = 10.0
_SETTLE_S = 5.0  # The API server is still clearing up after the scheduler's lists.
_RETRYING_S = 30.0
_SCRAPE_EVERY_S = 10.0
_RETRIES_FOR_A_NEW_POD = 10
_NEW_PODS_FOR_A_PREFERENCE = 10


class Figures(NamedTuple):
    idle_p99_ms: float
    p99_ms: float
    """From the first refusal on."""
    longest_ms: float
    peak_mib: float
    refusal_ms: float
    """The median, like `scrape_s`."""
    scrape_s: float


def measure(plane: ControlPlane, nodes: int, policy: str, *, flags: str = "") -> Figures:
    """`plane` has the fleet's first `nodes` nodes with their pods, and no kube-scheduler. It is left as it was."""
    [metrics_port] = free_ports(1)
    command = (
        f"{sys.executable} -m slicewise scheduler --kubeconfig={{kubeconfig}} --http_bind={{address}} --preemption "
        f"--metrics-bind-address=127.0.0.1:{metrics_port} --node-scheduler-policy={policy} {flags}"
    )
    callers = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    with _waiting_pods(plane) as pods, running(plane, command) as scheduler, callers:
        time.sleep(_SETTLE_S)
        idle_until_s = time.monotonic() + _IDLE_S
        idle_s = asyncio.run(_call_webhook(scheduler.port, until=lambda: time.monotonic() > idle_until_s))
        retrying = callers.submit(_retry, scheduler.port, pods, nodes)
        scraping = callers.submit(_scrape, metrics_port)
        busy_s = asyncio.run(_call_webhook(scheduler.port, until=retrying.done))
        return Figures(
            idle_p99_ms=1000 * _p99(idle_s),
            p99_ms=1000 * _p99(busy_s),
            longest_ms=1000 * max(busy_s),
            refusal_ms=1000 * median(retrying.result()),
            scrape_s=median(scraping.result()),
            peak_mib=resident_mib(scheduler.pid),
        )


def report(plane: ControlPlane, nodes: int) -> None:
    """Prints a table, with a row for each policy."""
    print(f"\n| {_SHAPES * _REPLICAS} pods wait on {nodes} nodes | The webhook's idle p99 | Its p99 | Times ", end="")
    print("| Its longest call | Peak memory | A refusal | A scrape |\n" + "|---" * 8 + "|")
    for policy in POLICIES:
        got = measure(plane, nodes, policy)
        webhook = f"{got.idle_p99_ms:.2f} ms | {got.p99_ms:.2f} ms | {got.p99_ms / got.idle_p99_ms:.1f}"
        rest = f"{got.longest_ms:.0f} ms | {got.peak_mib:.0f} MiB | {got.refusal_ms:.1f} ms | {got.scrape_s:.1f} s"
        print(f"| `{policy}` | {webhook} | {rest} |", flush=True)


def _p99(values: Sequence[float]) -> float:
    return quantiles(values, n=100, method="inclusive")[-1]


def _with_api(plane: ControlPlane, work: Callable[[Api], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with Api.connect(str(plane.kubeconfig), timeout_s=300) as api:
            return await work(api)

    return asyncio.run(connected())


# The pods that wait


@contextmanager
def _waiting_pods(plane: ControlPlane) -> Iterator[list[Json]]:
    """As the API server has stored them, in no order."""
    name, client = f"pressure-{uuid.uuid4().hex[:8]}", plane.client
    namespaces = {False: name, True: f"{name}-capped"}
    for namespace in namespaces.values():
        client.post("/api/v1/namespaces", {"metadata": {"name": namespace}})
    priority_class = add_priority_class(client, name, 1000)

    pods: list[Json] = []
    for kind in waiting_pods.KINDS:
        for step in range(_SHAPES * kind.percent // 100):
            pod = kind.make(step)
            pod["spec"]["priorityClassName"] = name if kind.urgent else ""
            for _ in range(_REPLICAS):
                pod["metadata"]["name"] = f"waits-{len(pods)}"
                pods.append(client.post(f"/api/v1/namespaces/{namespaces[kind.capped]}/pods", pod))
    random.Random(0).shuffle(pods)
    quota = {"metadata": {"name": "cap"}, "spec": {"hard": {"limits.nvidia.com/gpumem": str(waiting_pods.QUOTA_MIB)}}}
    client.post(f"/api/v1/namespaces/{namespaces[True]}/resourcequotas", quota)
    yield pods

    paths = [f"/api/v1/namespaces/{namespace}/pods" for namespace in namespaces.values()]
    _with_api(plane, lambda api: fleet.in_parallel(api.delete(path, {"gracePeriodSeconds": 0}) for path in paths))
    client.delete(f"/api/v1/namespaces/{namespaces[True]}/resourcequotas/cap")
    client.delete(priority_class)


def _retry(port: int, pods: list[Json], nodes: int) -> list[float]:
    """One call at a time and with no pause, as kube-scheduler does where pods keep leaving. Returns their seconds.

    Now and then comes a pod that fits. It is never bound, so its reservation lapses, which is news for the line.
    """
    pool, times_s = urllib3.HTTPConnectionPool("127.0.0.1", port, retries=False), []
    names = [json.dumps(fleet.node_name(number)) for number in range(nodes)]

    def call(path: str, pod: Json) -> bytes:
        start = random.randrange(nodes)  # kube-scheduler begins with another node each time.
        body = f'{{"Pod":{json.dumps(pod)},"Nodes":null,"NodeNames":[{",".join(names[start:] + names[:start])}]}}'
        return pool.request("POST", path, body=body.encode()).data

    until_s = time.monotonic() + _RETRYING_S
    for number, pod in enumerate(cycle(pods)):
        if number >= len(pods) and time.monotonic() > until_s:
            break
        started_s = time.perf_counter()
        answer = call("/filter", pod)
        times_s.append(time.perf_counter() - started_s)
        if b'"FailedNodes":{' not in answer[:100]:
            raise RuntimeError(f"pod {pod['metadata']['name']} was not refused: {answer[:300]!r}")
        if number % _RETRIES_FOR_A_NEW_POD == 0:
            new = _new_pod(number // _RETRIES_FOR_A_NEW_POD)
            if b'"NodeNames":["' not in (answer := call("/filter", new))[:100]:
                raise RuntimeError(f"a pod that fits was refused: {answer[:300]!r}")
            if "affinity" in new["spec"]:
                call("/prioritize", new)
    return times_s


def _new_pod(number: int) -> Json:
    pod = fleet.pod(f"new-{number}", number // _NEW_PODS_FOR_A_PREFERENCE + number, namespace="default")
    pod["metadata"]["uid"] = str(uuid.uuid4())
    if number % _NEW_PODS_FOR_A_PREFERENCE == 0:
        pod["spec"]["affinity"] = waiting_pods.PREFERENCE
    return pod


def _scrape(port: int) -> list[float]:
    """Returns the seconds of each scrape."""
    pool, times_s = urllib3.HTTPConnectionPool("127.0.0.1", port, retries=False), []
    until_s = time.monotonic() + _RETRYING_S
    while (started_s := time.monotonic()) < until_s:
        for _ in pool.request("GET", "/metrics", preload_content=False).stream():
            pass
        times_s.append(time.monotonic() - started_s)
        time.sleep(max(_SCRAPE_EVERY_S - times_s[-1], 0))
    return times_s


# The webhook


async def _call_webhook(port: int, *, until: Callable[[], bool]) -> list[float]:
    """At a fixed rate, however long the answers take: a caller that waited would meet each stall only once."""
    free: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    times_s: list[float] = []

    async def call(request: bytes) -> None:
        started_s = time.perf_counter()
        reader, writer = free.pop() if free else await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        [length] = re.findall(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        answer = await reader.readexactly(int(length))
        times_s.append(time.perf_counter() - started_s)
        free.append((reader, writer))
        if b'"allowed":true' not in answer:
            raise RuntimeError(f"the webhook refused a plain pod: {answer[:300]!r}")

    first_s = time.monotonic()
    async with asyncio.TaskGroup() as calls:
        for number in count():
            if until():
                break
            calls.create_task(call(_review(number)))
            await asyncio.sleep(first_s + (number + 1) / _WEBHOOK_CALLS_A_SECOND - time.monotonic())
    for _, writer in free:
        writer.close()
    return times_s


def _review(number: int) -> bytes:
    pod = fleet.pod(f"p{number}", number, namespace="default", schedulerName="default-scheduler")
    request = {"uid": str(number), "namespace": "default", "operation": "CREATE", "object": pod}
    body = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    return f"POST /webhook HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def main(nodes: int) -> None:
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
        plane = ControlPlane(Path(folder), kubernetes_tools(), processes)
        plane.start(with_controllers=False)
        _with_api(plane, lambda api: fleet.grow(api, range(nodes)))
        report(plane, nodes)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
