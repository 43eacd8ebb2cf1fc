"""The cluster on which extenders are measured, and the rules that keep the measuring fair."""

import asyncio
import json
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import yaml

from benchmarks import fleet
from benchmarks.contender import Contender, Entrant, cpu_seconds, running
from kube.api import Api
from lab.assets import asset
from lab.controlplane import ControlPlane
from protocol import keys

T = TypeVar("T")

RUNS = 3

_QUIET_CORES = 0.3
_LONGEST_SETTLING_S = 30.0
_LONGEST_WARM_UP_S = 600.0


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def show_heads(*heads: str) -> None:
    print()
    show(*heads)
    show(*["---"] * len(heads))


def in_turns(items: Sequence[T], runs: int) -> Iterator[T]:
    """Each once in every run, and another goes first each time."""
    for run in range(runs):
        first = run % len(items)
        yield from (*items[first:], *items[:first])


class Bench:
    def __init__(self, plane: ControlPlane, *, runs: int = RUNS) -> None:
        self.plane = plane
        self.runs = runs
        self.nodes = 0

    def api(self, work: Callable[[Api], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with Api.connect(str(self.plane.kubeconfig), timeout_s=300) as api:
                return await work(api)

        return asyncio.run(connected())

    def grow(self, nodes: int) -> None:
        self.api(partial(fleet.grow, numbers=range(self.nodes, nodes)))
        self.nodes = nodes
        print(f"\n{nodes} nodes and {nodes * fleet.PODS_PER_NODE} pods", flush=True)

    @contextmanager
    def namespace(self) -> Iterator[str]:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        self.plane.client.post("/api/v1/namespaces", {"metadata": {"name": name}})
        yield name
        self.api(lambda api: api.delete(f"/api/v1/namespaces/{name}/pods", {"gracePeriodSeconds": 0}))
        for node in self.plane.client.get("/api/v1/nodes")["items"]:
            if keys.NODE_LOCK in node["metadata"]["annotations"]:
                unlocked = {"metadata": {"annotations": {keys.NODE_LOCK: None}}}
                self.plane.client.patch(f"/api/v1/nodes/{node['metadata']['name']}", unlocked)

    def filter_body(self, entrant: Entrant, namespace: str, number: int, names: str) -> bytes:
        """For a new pod. `names` is the JSON of the candidates."""
        pod = fleet.pod(f"p{number}", number, namespace=namespace)
        pod["metadata"]["uid"] = str(uuid.uuid4())
        if entrant.is_peer:  # It may write to the pod.
            pod = self.plane.client.post(f"/api/v1/namespaces/{namespace}/pods", pod)
        return f'{{"Pod":{json.dumps(pod)},"Nodes":null,"NodeNames":{names}}}'.encode()

    @contextmanager
    def warmed_up(self, entrant: Entrant) -> Iterator[Contender]:
        """An extender may call itself ready while it still reads the cluster. This waits until it knows the nodes."""
        with running(self.plane, entrant.command, name=f"extender-{entrant.name}") as contender:
            deadline = time.monotonic() + _LONGEST_WARM_UP_S
            with self.namespace() as namespace:
                for number in range(self.nodes - 1, -1, -max(self.nodes // 20, 1)):
                    body = self.filter_body(entrant, namespace, number, json.dumps([fleet.node_name(number)]))
                    while not (answer := contender.call("/filter", body)[1]).get("NodeNames"):
                        if time.monotonic() > deadline:
                            raise SystemExit(f"{entrant.name} refuses a pod that fits: {str(answer)[:300]}")
                        time.sleep(1)
            self.settle(contender)
            yield contender

    def start_kube_scheduler(self, contender: Contender) -> None:
        """With the chart's configuration, but no limit on its rate of requests."""
        plane, template = self.plane, "templates/kube-scheduler-config.yaml"
        rendered = yaml.safe_load(plane.helm("template", asset("charts/slicewise"), "--show-only", template))
        config = yaml.safe_load(rendered["data"]["config.yaml"])
        config["leaderElection"] = {"leaderElect": False}
        config["clientConnection"] = {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000}
        url = f"http://127.0.0.1:{contender.port}"
        for extender in config["extenders"]:
            extender |= {"urlPrefix": url, "prioritizeVerb": "", "preemptVerb": ""}
        (path := plane.folder / "kube-scheduler.yaml").write_text(yaml.safe_dump(config))
        plane.processes.start("kube-scheduler", [plane.tools / "kube-scheduler", "--config", path, "--secure-port=0"])

    def settle(self, contender: Contender) -> None:
        """Until the extender and the API server have finished what went before."""
        pids = contender.pid, self.plane.processes["kube-apiserver"].pid
        deadline = time.monotonic() + _LONGEST_SETTLING_S
        while time.monotonic() < deadline:
            before = sum(map(cpu_seconds, pids))
            time.sleep(1)
            if sum(map(cpu_seconds, pids)) - before < _QUIET_CORES:
                return
        print(f"(still busy after {_LONGEST_SETTLING_S:g} s)", flush=True)
