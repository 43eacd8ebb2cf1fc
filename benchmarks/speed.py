"""Extenders side by side on a real etcd, API server and kube-scheduler: `python -m benchmarks.speed --help`."""

import argparse
import asyncio
import json
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from timeit import repeat
from typing import Any, TypeVar

import msgspec
import yaml

from benchmarks import fleet
from benchmarks.contender import Contender, cpu_seconds, idle_percent, resident_mib, running
from kube.api import Api
from kube.watch import UNFINISHED_PODS
from lab.assets import asset
from lab.client import Client
from lab.controlplane import ControlPlane
from lab.processes import Processes, free_ports, run
from lab.tools import kubernetes_tools
from protocol import keys

T = TypeVar("T")

_IDLE = "do-nothing"
_FLAGS = "--kubeconfig={kubeconfig} --http_bind={address} --metrics-bind-address={metrics}"
_OURS = f"{sys.executable} -m slicewise scheduler {_FLAGS}"
_IDLE_COMMAND = f"{sys.executable} {Path(__file__).with_name('idle_extender.py')} {{kubeconfig}} {{address}}"
_BARE = f"{_IDLE}, bare"
_OWN = {
    _IDLE: _IDLE_COMMAND,
    _BARE: f"{_IDLE_COMMAND} bare",
    "binpack": _OURS,
    "least-waste": f"{_OURS} --node-scheduler-policy=least-waste",
}
_PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}}
_CALLS = 2000
_LONGEST_S = 40.0
"""Of one measurement. A burst that is cut short there is rated by what it had served."""


def _show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


class Bench:
    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.nodes = 0

    def api(self, work: Callable[[Api], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with Api.connect(str(self.plane.kubeconfig), timeout_s=300) as api:
                return await work(api)

        return asyncio.run(connected())

    def grow(self, nodes: int) -> None:
        self.api(partial(fleet.grow, numbers=range(self.nodes, nodes)))
        self.nodes = nodes
        print(f"\n{nodes} nodes and {nodes * fleet.PODS_PER_NODE} pods\n", flush=True)

    @contextmanager
    def namespace(self) -> Iterator[str]:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        self.plane.client.post("/api/v1/namespaces", {"metadata": {"name": name}})
        yield name
        self.api(lambda api: api.delete(f"/api/v1/namespaces/{name}/pods", {"gracePeriodSeconds": 0}))
        for node in self.plane.client.get("/api/v1/nodes")["items"]:
            if keys.NODE_LOCK in node["metadata"]["annotations"]:
                self.plane.client.patch(
                    f"/api/v1/nodes/{node['metadata']['name']}", {"metadata": {"annotations": {keys.NODE_LOCK: None}}}
                )

    def raw_list_s(self) -> float:
        async def read(api: Api) -> None:
            for path, query in (("/api/v1/nodes", {}), ("/api/v1/pods", {"fieldSelector": UNFINISHED_PODS})):
                token: list[bytes] = [b""]
                while token:
                    page = await api.get(
                        path, msgspec.Raw, query={**query, "limit": "500", "continue": token[0].decode()}
                    )
                    token = re.findall(rb'"continue":"([^"]+)"', bytes(memoryview(page)[:1000]))

        started = time.monotonic()
        self.api(read)
        return time.monotonic() - started

    def filter_ms(self, contender: Contender, *, stores_pods: bool) -> tuple[float, float]:
        """The median and the 99th percentile, over pods that each are new."""
        names, times = json.dumps(list(map(fleet.node_name, range(self.nodes))), separators=(",", ":")), []
        with self.namespace() as namespace:
            deadline = time.monotonic() + _LONGEST_S
            for number in range(_CALLS):
                pod = fleet.pod(f"p{number}", number, namespace=namespace)
                pod["metadata"]["uid"] = str(uuid.uuid4())
                if stores_pods:  # A peer may write to the pod.
                    pod = self.plane.client.post(f"/api/v1/namespaces/{namespace}/pods", pod)
                body = f'{{"Pod":{json.dumps(pod)},"Nodes":null,"NodeNames":{names}}}'.encode()
                seconds, answer = contender.call("/filter", body)
                if answer.get("NodeNames"):
                    times.append(1000 * seconds)
                elif times or time.monotonic() > deadline:  # At first, a peer may still be reading its nodes.
                    raise SystemExit(f"a pod that fits was refused: {str(answer)[:300]}")
                else:
                    time.sleep(1)
                if time.monotonic() > deadline and len(times) > 1:
                    break
        return median(times), quantiles(times, n=100, method="inclusive")[-1]

    def every_node_ms(self, contender: Contender, **asks: Any) -> tuple[float, float]:
        """For a pod that needs each node's verdict: the first of its shape, and the median of those after it."""
        names = list(map(fleet.node_name, range(self.nodes)))
        pods = [fleet.pod(f"p{number}", 0, namespace="default", **asks) for number in range(50)]
        for pod in pods:
            pod["metadata"]["uid"] = str(uuid.uuid4())
        bodies = (json.dumps({"Pod": pod, "NodeNames": names}).encode() for pod in pods)
        first, *later = (1000 * contender.call("/filter", body)[0] for body in bodies)
        return first, median(later)

    def top_s(self) -> tuple[float, float]:
        """Of `slicewise top`, and of kubectl's tables of the same nodes and pods. Each is the best of three."""
        top = partial(run, [sys.executable, "-m", "slicewise", "top"], env=self.plane.tool_env)
        kubectl = partial(self.plane.kubectl, "get", "nodes,pods", "--all-namespaces")
        return min(repeat(top, number=1, repeat=3)), min(repeat(kubectl, number=1, repeat=3))

    def webhook_ms(self, contender: Contender) -> float:
        def review(number: int) -> bytes:
            pod = fleet.pod(f"p{number}", number, namespace="default", schedulerName="default-scheduler")
            request = {"uid": str(number), "namespace": "default", "operation": "CREATE", "object": pod}
            return json.dumps(
                {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
            ).encode()

        return 1000 * median(contender.call("/webhook", review(number))[0] for number in range(_CALLS))

    def burst(self, contender: Contender, count: int, *, unlocks: bool, **pod: Any) -> tuple[int, float, int]:
        """The pods served, the seconds that it took, and the binds that failed. They are all made beforehand."""

        async def serve(api: Api) -> tuple[int, float]:
            pods = f"/api/v1/namespaces/{namespace}/pods"
            await fleet.in_parallel(
                api.create(pods, fleet.pod(f"p{n}", n, namespace=namespace, **pod)) for n in range(count)
            )
            allocator = fleet.Allocator(api, namespace, unlocks=unlocks)
            watching = asyncio.create_task(allocator.watcher.run())
            self._start_kube_scheduler(contender)
            await allocator.until(1)
            started = time.monotonic()
            with suppress(TimeoutError):
                await asyncio.wait_for(allocator.until(count), _LONGEST_S * 2)
            watching.cancel()
            return allocator.served, time.monotonic() - started

        with self.namespace() as namespace:
            served, seconds = self.api(serve)
            log = self.plane.processes.log("kube-scheduler")
            self.plane.processes.stop("kube-scheduler")
            (self.plane.folder / "kube-scheduler.log").unlink()
        return served, seconds, log.count("Error scheduling pod")

    def _start_kube_scheduler(self, contender: Contender) -> None:
        """With the chart's configuration, but no limit on its rate of requests."""
        template = "templates/kube-scheduler-config.yaml"
        rendered = yaml.safe_load(self.plane.helm("template", asset("charts/slicewise"), "--show-only", template))
        config = yaml.safe_load(rendered["data"]["config.yaml"])
        config["leaderElection"] = {"leaderElect": False}
        config["clientConnection"] = {"kubeconfig": str(self.plane.kubeconfig), "qps": 5000, "burst": 5000}
        config["extenders"][0] |= {
            "urlPrefix": f"http://127.0.0.1:{contender.port}",
            "prioritizeVerb": "",
            "preemptVerb": "",
        }
        (path := self.plane.folder / "kube-scheduler.yaml").write_text(yaml.safe_dump(config))
        self.plane.processes.start(
            "kube-scheduler", [self.plane.tools / "kube-scheduler", "--config", path, "--secure-port=0"]
        )

    def event_cost_us(self, contender: Contender) -> float:
        paths = [f"/api/v1/namespaces/default/pods/held-{n % 20}-{n * 7 % self.nodes}" for n in range(_CALLS)]
        change = {"metadata": {"labels": {"touched": uuid.uuid4().hex}}}
        before = cpu_seconds(contender.pid)
        self.api(lambda api: fleet.in_parallel(api.patch(path, change, msgspec.Raw) for path in set(paths)))
        time.sleep(1)
        return 1e6 * (cpu_seconds(contender.pid) - before) / len(set(paths))

    def longest_stall_ms(self) -> float:
        """Of the webhook, while the scheduler lists everything."""
        [port] = free_ports(1)
        command = _OURS.format(kubeconfig=self.plane.kubeconfig, address=f"127.0.0.1:{port}", metrics="127.0.0.1:0")
        process, client = self.plane.processes.start("listing", command.split()), Client(f"http://127.0.0.1:{port}")
        self.plane.processes.wait_for("the listener", lambda: client.get("/healthz"))
        contender, longest = Contender(process.pid, port, 0), 0.0
        while contender.call("/filter", b'{"Pod":{},"NodeNames":["a"]}')[1]["Error"]:
            longest = max(longest, contender.call("/webhook", b"{}")[0])
            time.sleep(0.01)
        self.plane.processes.stop("listing")
        return 1000 * longest

    def agent(self) -> tuple[float, float]:
        name = fleet.node_name(self.nodes)
        nodes = [sys.executable, "-m", "lab.nodes", self.plane.kubeconfig, "", self.plane.folder, f"{name}="]
        self.plane.processes.start("kubelet", list(map(str, nodes)))
        flags = [
            f"--kubeconfig={self.plane.kubeconfig}",
            f"--node-name={name}",
            f"--kubelet-dir={self.plane.folder / name}",
        ]
        flags += ["--emulate=8xA100-80GB", "--metrics-bind-address=127.0.0.1:0"]
        pid = self.plane.processes.start("agent", [sys.executable, "-m", "slicewise", "device-plugin", *flags]).pid
        time.sleep(8)
        figures = idle_percent(pid), resident_mib(pid)
        for process in ("agent", "kubelet"):
            self.plane.processes.stop(process)
        self.plane.client.delete(f"/api/v1/nodes/{name}")
        return figures


def _latencies(bench: Bench, commands: dict[str, str]) -> None:
    _show("Extender", "`/filter`, median", "p99", "Webhook", "Ready after", "Peak memory")
    _show(*["---"] * 6)
    for name, command in commands.items():
        with running(bench.plane, command) as contender:
            middle, tail = bench.filter_ms(contender, stores_pods=name not in _OWN)
            times = (f"{each:.2f} ms" for each in (middle, tail, bench.webhook_ms(contender)))
            _show(name, *times, f"{contender.ready_s:.1f} s", f"{resident_mib(contender.pid):.0f} MiB")


def _bursts(bench: Bench, commands: dict[str, str]) -> None:
    print()
    _show("Extender", "Burst of 2,000", "Failed binds", "50 for one node", "Failed binds")
    _show(*["---"] * 5)
    one_node = {"memory_mib": 100, "nodeSelector": {"kubernetes.io/hostname": fleet.node_name(0)}}
    for name, command in commands.items():
        with running(bench.plane, command) as contender:
            few, few_s, few_failed = bench.burst(contender, 50, unlocks=name != _IDLE, **one_node)
            many, many_s, failed = bench.burst(contender, 2000, unlocks=name != _IDLE)
            _show(name, f"{many / many_s:.1f} pods/s", failed, f"{few} in {few_s:.2f} s", few_failed)


def _upkeep(bench: Bench) -> None:
    raw_s = bench.raw_list_s()
    with running(bench.plane, _OURS) as contender:
        ready = f"ready in {contender.ready_s:.1f} s beside a raw list's {raw_s:.1f} s"
        idle, event_us = idle_percent(contender.pid), bench.event_cost_us(contender)
        memory = f"{resident_mib(contender.pid):.0f} MiB"
        print(f"\nSlicewise: {ready}; {memory}; idle {idle:.1f}%; {event_us:.0f} µs a pod event")
        for what, asks in (("A refusal", {"memory_mib": 99_999}), ("Soft preferences", {"affinity": _PREFERENCE})):
            print("{}: {:.0f} ms at first, then {:.1f} ms".format(what, *bench.every_node_ms(contender, **asks)))
    print(f"Its longest stall while it lists: {bench.longest_stall_ms():.0f} ms", flush=True)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    text = "another extender; the command may name {kubeconfig}, {address} and {metrics}"
    parser.add_argument("--compare", action="append", default=[], metavar="NAME=COMMAND", help=text)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 1000, 5000], help="peers and bursts run at 1000")
    args = parser.parse_args(arguments)
    peers = dict(each.split("=", 1) for each in args.compare)
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
        bench = Bench(ControlPlane(Path(folder), kubernetes_tools(), processes))
        bench.plane.start(with_controllers=False)
        print("The node agent on 8 emulated cards: idle {:.1f}%, {:.0f} MiB".format(*bench.agent()))
        for nodes in sorted(args.nodes):
            bench.grow(nodes)
            _latencies(bench, _OWN | (peers if nodes == 1000 else {}))
            if nodes == 1000:
                print("\n`slicewise top`: {:.2f} s beside kubectl's {:.2f} s".format(*bench.top_s()))
                _bursts(bench, {name: command for name, command in (_OWN | peers).items() if name != _BARE})
            else:
                _upkeep(bench)


if __name__ == "__main__":
    main(sys.argv[1:])
