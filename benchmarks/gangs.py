"""Gangs beside single pods, through a real kube-scheduler. Each clock runs from the first pod's creation."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import median

from benchmarks import fleet
from benchmarks.bench import Bench, in_turns, show, show_heads
from benchmarks.bursts import until_all_were_tried
from benchmarks.contender import Contender, Entrant
from benchmarks.stand_in import StandInNodes
from kube.api import Api

_GANG = 256
_SINGLES = 600
_WAITING_GANGS, _WAITING_SIZE = 100, 8
_LONGEST_S = 120.0
_RETOLD_S = 8.0
"""By then each waiting member has been told why."""

_MakePods = Callable[[str], Iterable[fleet.Json]]


def compare(bench: Bench, entrant: Entrant) -> None:
    bench.api(partial(fleet.set_plugins, numbers=range(bench.nodes), are_ours=True))
    with bench.warmed_up(entrant) as contender:
        bench.start_kube_scheduler(contender)
        run = _Run(bench, entrant, contender)
        run.seconds(_GANG)  # kube-scheduler reads the cluster meanwhile.
        few, many = f"{_GANG} single pods", f"{_SINGLES} single pods"
        beside = partial(run.seconds, _SINGLES)
        cases = {
            few: (few, partial(run.seconds, _GANG)),
            f"A gang of {_GANG}": (few, partial(run.seconds, _GANG, is_gang=True)),
            many: (many, beside),
            f"While {_WAITING_GANGS} gangs of {_WAITING_SIZE} wait": (many, partial(beside, waiting=_waiting_gangs)),
            "While as many single pods wait": (many, partial(beside, waiting=_waiting_singles)),
        }
        seconds: dict[str, list[float]] = {name: [] for name in cases}
        for name in in_turns(list(cases), bench.runs):
            seconds[name].append(cases[name][1]())
        bench.plane.processes.stop("kube-scheduler")
    bench.api(partial(fleet.set_plugins, numbers=range(bench.nodes), are_ours=False))

    show_heads("Until all are served", "Seconds", "Each run", "Times the single pods alone")
    for name, (yardstick, _) in cases.items():
        runs, ratio = seconds[name], median(seconds[name]) / median(seconds[yardstick])
        show(name, f"{median(runs):.1f}", ", ".join(f"{each:.1f}" for each in runs), f"{ratio:.2f}")


class _Run:
    def __init__(self, bench: Bench, entrant: Entrant, contender: Contender) -> None:
        self._bench = bench
        self._entrant = entrant
        self._contender = contender

    def seconds(self, count: int, *, is_gang: bool = False, waiting: _MakePods | None = None) -> float:
        async def burst(api: Api, namespace: str) -> float:
            async with StandInNodes(api, namespace, self._entrant) as nodes:
                if waiting:
                    await _create(api, waiting(namespace))
                    await until_all_were_tried(api, namespace)
                    await asyncio.sleep(_RETOLD_S)
                await asyncio.to_thread(self._bench.settle, self._contender)
                pods = [fleet.pod(f"p{number}", 3, namespace=namespace) for number in range(count)]
                started = time.monotonic()
                await _create(api, (_in_gang(pod, "large", count) for pod in pods) if is_gang else pods)
                await nodes.until(count, at_most_s=_LONGEST_S)
                if nodes.served != count:
                    raise SystemExit(f"{nodes.served} pods were served, instead of {count}")
                return time.monotonic() - started

        with self._bench.namespace() as namespace:
            return self._bench.api(partial(burst, namespace=namespace))


def _waiting_gangs(namespace: str) -> Iterator[fleet.Json]:
    """Half of them fit no card. The others fit many nodes in part, but ask for one. Each has a size of its own."""
    for gang in range(_WAITING_GANGS):
        for rank in range(_WAITING_SIZE):
            memory_mib = (90000 if gang % 2 else 81000) + gang
            pod = fleet.pod(f"g{gang}-{rank}", 0, namespace=namespace, memory_mib=memory_mib)
            yield _in_gang(pod, f"g{gang}", _WAITING_SIZE, within="" if gang % 2 else "hostname")


def _waiting_singles(namespace: str) -> Iterator[fleet.Json]:
    for number in range(_WAITING_GANGS * _WAITING_SIZE):
        yield fleet.pod(f"w{number}", 0, namespace=namespace, memory_mib=90000 + number // _WAITING_SIZE)


def _in_gang(pod: fleet.Json, name: str, size: int, *, within: str = "") -> fleet.Json:
    annotations = {"slicewise.io/gang-size": str(size), "slicewise.io/gang-within": within}
    pod["metadata"] |= {"labels": {"slicewise.io/gang": name}, "annotations": annotations}
    return pod


async def _create(api: Api, pods: Iterable[fleet.Json]) -> None:
    await fleet.in_parallel(api.create(f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods", pod) for pod in pods)
