"""Many pods at once through a real kube-scheduler, each until its node has served it."""

import asyncio
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import msgspec

from benchmarks import fleet
from benchmarks.bench import Bench, in_turns, show, show_heads
from benchmarks.contender import Contender, Entrant, cpu_seconds
from benchmarks.stand_in import StandInNodes
from kube.api import Api, node_path

_MANY = 2000
_FEW = 50
_LONGEST_S = 30.0
"""A burst that is cut short there is rated by what it had served."""
_BACKOFF_S = 4.5
"""After it, kube-scheduler tries a waiting pod as soon as a node changes."""
_PROCESSES = ("kube-apiserver", "etcd", "kube-scheduler")


class _Burst(NamedTuple):
    served: int
    seconds: float
    lock_writes: int
    cpu_s: Sequence[float]
    """Of `_PROCESSES`, the extender and the stand-in."""
    failed_binds: int = 0

    @property
    def rate(self) -> float:
        return self.served / self.seconds


def compare(bench: Bench, entrants: Sequence[Entrant]) -> None:
    """One extender runs at a time. The first is the yardstick."""
    many: dict[Entrant, list[_Burst]] = {entrant: [] for entrant in entrants}
    few: dict[Entrant, list[_Burst]] = {entrant: [] for entrant in entrants}
    for entrant in in_turns(entrants, bench.runs):
        # Each meets its own plugin. HAMi's answers no handshake, and answers would keep its scheduler asking.
        bench.api(partial(fleet.set_plugins, numbers=range(bench.nodes), are_ours=not entrant.is_peer))
        with bench.warmed_up(entrant) as contender:
            run = _Run(bench, entrant, contender)
            many[entrant].append(run.on_all_nodes())
            few[entrant].append(run.on_one_node())
    bench.api(partial(fleet.set_plugins, numbers=range(bench.nodes), are_ours=False))
    _show(f"{_MANY:,} pods", many)
    _show(f"{_FEW} pods for one node", few)


def _show(what: str, bursts: dict[Entrant, list[_Burst]]) -> None:
    yardstick = next(iter(bursts.values()))
    cpu_heads = (f"CPU ms a pod: {name}" for name in (*_PROCESSES, "extender", "stand-in"))
    show_heads(what, "A second", "Each run", "Of the first's", "Failed binds", "Lock writes a pod", *cpu_heads)
    for entrant, runs in bursts.items():
        served = max(sum(run.served for run in runs), 1)
        show(
            entrant.name,
            f"{median(run.rate for run in runs):.1f}",
            ", ".join(f"{run.rate:.1f}" for run in runs),
            f"{median(run.rate for run in runs) / median(run.rate for run in yardstick):.0%}",
            sum(run.failed_binds for run in runs),
            f"{sum(run.lock_writes for run in runs) / served:.2f}",
            *(f"{1000 * sum(each) / served:.1f}" for each in zip(*(run.cpu_s for run in runs), strict=True)),
        )


class _Run:
    def __init__(self, bench: Bench, entrant: Entrant, contender: Contender) -> None:
        self._bench = bench
        self._plane = bench.plane
        self._entrant = entrant
        self._contender = contender

    def on_all_nodes(self) -> _Burst:
        """The pods wait for kube-scheduler to start. The clock starts when the first has been served."""

        async def burst(api: Api, namespace: str) -> _Burst:
            async with StandInNodes(api, namespace, self._entrant) as nodes:
                await _create_pods(api, namespace, _MANY)
                await asyncio.to_thread(self._bench.settle, self._contender)
                self._bench.start_kube_scheduler(self._contender)
                await nodes.until(1, at_most_s=120)
                return await self._measure(nodes, _MANY)

        return self._in_a_namespace(burst)

    def on_one_node(self) -> _Burst:
        """The pods wait for a label on the node. The clock starts when it has been set."""
        label = {"burst": uuid.uuid4().hex}

        async def burst(api: Api, namespace: str) -> _Burst:
            async with StandInNodes(api, namespace, self._entrant) as nodes:
                await _create_pods(api, namespace, _FEW, memory_mib=100, nodeSelector=label)
                self._bench.start_kube_scheduler(self._contender)
                await until_all_were_tried(api, namespace)
                await asyncio.sleep(_BACKOFF_S)
                await asyncio.to_thread(self._bench.settle, self._contender)
                await api.patch(node_path(fleet.node_name(0)), {"metadata": {"labels": label}}, msgspec.Raw)
                return await self._measure(nodes, _FEW)

        return self._in_a_namespace(burst)

    def _in_a_namespace(self, burst: Callable[..., Awaitable[_Burst]]) -> _Burst:
        with self._bench.namespace() as namespace:
            result = self._bench.api(partial(burst, namespace=namespace))
            log = self._plane.processes.log("kube-scheduler")
            self._plane.processes.stop("kube-scheduler")
            (self._plane.folder / "kube-scheduler.log").unlink()
        return result._replace(failed_binds=log.count("Error scheduling pod"))

    async def _measure(self, nodes: StandInNodes, count: int) -> _Burst:
        pids = [*(self._plane.processes[name].pid for name in _PROCESSES), self._contender.pid, os.getpid()]
        cpu_before, served_before, started = list(map(cpu_seconds, pids)), nodes.served, time.monotonic()
        await nodes.until(count, at_most_s=_LONGEST_S)
        seconds = time.monotonic() - started
        cpu_s = [cpu_seconds(pid) - before for pid, before in zip(pids, cpu_before, strict=True)]
        return _Burst(nodes.served - served_before, seconds, nodes.lock_writes, cpu_s)


async def _create_pods(api: Api, namespace: str, count: int, **asks: Any) -> None:
    pods = (fleet.pod(f"p{number}", number, namespace=namespace, **asks) for number in range(count))
    await fleet.in_parallel(api.create(f"/api/v1/namespaces/{namespace}/pods", pod) for pod in pods)


async def until_all_were_tried(api: Api, namespace: str) -> None:
    async with asyncio.timeout(120):
        while True:
            pods = await api.get(f"/api/v1/namespaces/{namespace}/pods", dict[str, Any])
            if all(pod["status"].get("conditions") for pod in pods["items"]):
                return
            await asyncio.sleep(0.5)
