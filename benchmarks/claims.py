"""A burst of pods with DRA claims, with us and without, on the same ResourceSlices: `python -m benchmarks.claims`."""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from benchmarks import fleet
from benchmarks.bench import RUNS, Bench, in_turns, show, show_heads
from benchmarks.contender import cpu_seconds
from deviceplugin.dra.slices import Gates, publish, slices_of
from kube.api import Api
from kube.watch import Mirror, Watcher
from lab.controlplane import ControlPlane
from lab.nodes import emulated_drivers
from lab.processes import Processes
from lab.release import NAME, Release
from lab.tools import kubernetes_tools
from protocol.codecs.register import encode_register
from protocol.dra import names
from protocol.objects import Object

Json = dict[str, Any]

_ALONE, _WITH_US = "kube-scheduler alone", "With Slicewise"
_LAYOUT = "8xA100-80GB"
_LONGEST_S = 120.0
_WEBHOOKS = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}-webhook"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100, help="of 8 cards each")
    parser.add_argument("--pods", type=int, default=600)
    parser.add_argument("--runs", type=int, default=RUNS)
    args = parser.parse_args()
    for has_gate in (False, True):
        with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
            plane = ControlPlane(Path(folder), kubernetes_tools(), processes)
            plane.feature_gates = f"DRAConsumableCapacity={has_gate}"
            if not has_gate and int(plane.kubectl("version", "--client").split(".")[1]) >= 37:
                plane.feature_gates += ",DRAFractionalCapacityRange=false"
            plane.start(with_controllers=False)
            _compare(Bench(plane, runs=args.runs), Gates(has_gate), nodes=args.nodes, pods=args.pods)


def _compare(bench: Bench, gates: Gates, *, nodes: int, pods: int) -> None:
    plane = bench.plane
    release = Release(plane, {"dra": {"enabled": True}, "scheduler": {"leaderElect": False, "replicas": 1}})
    for collection, body in _nodes_and_slices(plane.folder, nodes, gates):
        plane.client.post(collection, body)
    rates: dict[str, list[float]] = {_ALONE: [], _WITH_US: []}
    cpu_ms: dict[str, list[list[float]]] = {_ALONE: [], _WITH_US: []}
    for entrant in in_turns(list(rates), bench.runs):
        rate, spent_ms = _burst(bench, release, pods, is_ours=entrant == _WITH_US)
        rates[entrant].append(rate)
        cpu_ms[entrant].append(spent_ms)

    what = f"{pods} pods on {nodes} nodes, consumable capacity {'on' if gates.consumable_capacity else 'off'}"
    cpu_heads = (f"CPU ms a pod: {name}" for name in ("kube-apiserver", "kube-scheduler", "extender"))
    show_heads(what, "A second", "Each run", "Of the first's", *cpu_heads)
    for entrant, runs in rates.items():
        each_run, ratio = ", ".join(f"{rate:.1f}" for rate in runs), median(runs) / median(rates[_ALONE])
        spent = (f"{median(each):.1f}" for each in zip(*cpu_ms[entrant], strict=True))
        show(entrant, f"{median(runs):.1f}", each_run, f"{ratio:.0%}", *spent)


def _nodes_and_slices(folder: Path, count: int, gates: Gates) -> Iterator[tuple[str, Json]]:
    """As our agent would publish them. No kubelet runs."""
    for name in map(fleet.node_name, range(count)):
        (driver,) = emulated_drivers(name, _LAYOUT, "", state=folder / name / "state")
        devices, of_claims = driver.poll(), driver.for_claims()
        assert of_claims
        slots = sum(device.kind.capacity.slots for device in devices)
        resources = {"cpu": "96", "memory": "1Ti", "pods": "250", driver.names.count_resource: str(slots)}
        metadata = {"name": name, "annotations": {driver.names.register: encode_register(devices)}}
        yield "/api/v1/nodes", {"metadata": metadata, "status": {"capacity": resources, "allocatable": resources}}
        (published,) = slices_of(publish(devices, of_claims, gates), gates)
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": names.DRIVER, "nodeName": name, "pool": pool, "devices": published}
        yield names.SLICES, {"metadata": {"name": name}, "spec": spec}


def _burst(bench: Bench, release: Release, pods: int, *, is_ours: bool) -> tuple[float, list[float]]:
    """The pods and claims wait for kube-scheduler to start. The clock starts when the first pod is bound."""
    plane, processes = bench.plane, bench.plane.processes
    plane.kubectl("apply", "--filename=-", stdin=release.applied)
    if is_ours:
        release.start_scheduler()
        release.wait_until_ready()
    else:
        plane.client.delete(_WEBHOOKS)
        time.sleep(1)  # Until the API server has stopped calling it.
    with bench.namespace() as namespace:
        bench.api(partial(_create, namespace=namespace, count=pods))
        _start_kube_scheduler(plane, release, is_ours=is_ours)
        pids = [processes[name].pid for name in ("kube-apiserver", "kube-scheduler", "scheduler") if name in processes]
        rate, spent_ms = bench.api(partial(_measure, namespace=namespace, count=pods, pids=pids))
        for name in ("kube-scheduler", "scheduler")[: len(pids) - 1]:
            processes.stop(name)
        bench.api(partial(_delete_claims, namespace=namespace, count=pods))
    return rate, [*spent_ms, 0.0][:3]


def _start_kube_scheduler(plane: ControlPlane, release: Release, *, is_ours: bool) -> None:
    """With the chart's configuration, but no limit on its rate of requests."""
    files = (each.get("data", {}) for each in yaml.safe_load_all(release.applied) if each["kind"] == "ConfigMap")
    config = yaml.safe_load(next(data["config.yaml"] for data in files if "config.yaml" in data))
    config["clientConnection"] = {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000}
    config["extenders"] = [each | {"urlPrefix": release.extender.url} for each in config["extenders"] if is_ours]
    (path := plane.folder / "kube-scheduler.yaml").write_text(yaml.safe_dump(config))
    flags = "--secure-port=0", f"--feature-gates={plane.feature_gates}"
    plane.processes.start("kube-scheduler", [plane.tools / "kube-scheduler", "--config", path, *flags])


async def _create(api: Api, *, namespace: str, count: int) -> None:
    exactly = {"deviceClassName": names.DRIVER, "capacity": {"requests": {"memory": "8Gi", "cores": "10"}}}
    wanted = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    main = {"name": "main", "image": "none", "resources": {"claims": [{"name": "gpu"}]}}

    async def create_both(name: str) -> None:
        await api.create(_claims_of(namespace), {"metadata": {"name": name}, "spec": wanted})
        entries = [{"name": "gpu", "resourceClaimName": name}]
        spec = {"schedulerName": fleet.SCHEDULER, "containers": [main], "resourceClaims": entries}
        await api.create(f"/api/v1/namespaces/{namespace}/pods", {"metadata": {"name": name}, "spec": spec})

    await fleet.in_parallel(create_both(f"p{number}") for number in range(count))


async def _measure(api: Api, *, namespace: str, count: int, pids: list[int]) -> tuple[float, list[float]]:
    bound = Mirror[Object]()
    watcher = Watcher(api, f"/api/v1/namespaces/{namespace}/pods", Object, bound, fields="spec.nodeName!=")
    watching = asyncio.create_task(watcher.run())

    async def until(enough: int) -> tuple[float, int, list[float]]:
        for _ in range(int(_LONGEST_S * 100)):
            if len(bound.items) >= enough:
                break
            await asyncio.sleep(0.01)
        return time.monotonic(), len(bound.items), list(map(cpu_seconds, pids))

    (started_s, at_first, cpu_before), (ended_s, at_last, cpu_after) = await until(1), await until(count)
    watching.cancel()
    await asyncio.wait([watching])
    served = max(at_last - at_first, 1)
    spent_ms = [1000 * (after - before) / served for before, after in zip(cpu_before, cpu_after, strict=True)]
    return served / (ended_s - started_s), spent_ms


async def _delete_claims(api: Api, *, namespace: str, count: int) -> None:
    """No controller runs, to take their finalizers off."""
    paths = (f"{_claims_of(namespace)}/p{number}" for number in range(count))
    await fleet.in_parallel(api.patch(path, {"metadata": {"finalizers": None}}, Object) for path in paths)
    await api.delete(_claims_of(namespace), {})


def _claims_of(namespace: str) -> str:
    return f"{names.GROUP}/namespaces/{namespace}/resourceclaims"


if __name__ == "__main__":
    main()
