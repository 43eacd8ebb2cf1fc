"""What our processes cost beside their work: starting, idling, following the cluster."""

import json
import re
import sys
import time
import uuid
from functools import partial
from statistics import median
from timeit import repeat
from typing import Any

import msgspec

from benchmarks import fleet
from benchmarks.bench import Bench
from benchmarks.contender import Contender, cpu_seconds, idle_percent, resident_mib, running
from kube.api import Api
from kube.watch import UNFINISHED_PODS
from lab.client import Client
from lab.processes import free_ports, run

_PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}}
_POD_EVENTS = 2000


def show_scheduler(bench: Bench, command: str) -> None:
    raw_s = _raw_list_s(bench)
    with running(bench.plane, command) as contender:
        ready = f"ready in {contender.ready_s:.1f} s beside a raw list's {raw_s:.1f} s"
        idle, event_us = idle_percent(contender.pid), _event_cost_us(bench, contender)
        memory = f"{resident_mib(contender.pid):.0f} MiB"
        print(f"\nSlicewise: {ready}; {memory}; idle {idle:.1f}%; {event_us:.0f} µs a pod event")
        for what, asks in (("A refusal", {"memory_mib": 99_999}), ("Soft preferences", {"affinity": _PREFERENCE})):
            print("{}: {:.0f} ms at first, then {:.1f} ms".format(what, *_every_node_ms(bench, contender, **asks)))
    print(f"Its longest stall while it lists: {_longest_stall_ms(bench, command):.0f} ms", flush=True)


def show_top(bench: Bench) -> None:
    """Beside kubectl's tables of the same nodes and pods."""
    top = partial(run, [sys.executable, "-m", "slicewise", "top"], env=bench.plane.tool_env)
    kubectl = partial(bench.plane.kubectl, "get", "nodes,pods", "--all-namespaces")
    top_s, kubectl_s = (median(repeat(each, number=1, repeat=bench.runs)) for each in (top, kubectl))
    print(f"\n`slicewise top`: {top_s:.2f} s beside kubectl's {kubectl_s:.2f} s")


def show_agent(bench: Bench) -> None:
    plane, name = bench.plane, fleet.node_name(bench.nodes)
    nodes = [sys.executable, "-m", "lab.nodes", plane.kubeconfig, "", plane.folder, f"{name}="]
    plane.processes.start("kubelet", list(map(str, nodes)))
    flags = [f"--kubeconfig={plane.kubeconfig}", f"--node-name={name}", f"--kubelet-dir={plane.folder / name}"]
    flags += ["--emulate=8xA100-80GB", "--metrics-bind-address=127.0.0.1:0"]
    pid = plane.processes.start("agent", [sys.executable, "-m", "slicewise", "device-plugin", *flags]).pid
    time.sleep(8)
    print(f"The node agent on 8 emulated cards: idle {idle_percent(pid):.1f}%, {resident_mib(pid):.0f} MiB")
    for process in ("agent", "kubelet"):
        plane.processes.stop(process)
    plane.client.delete(f"/api/v1/nodes/{name}")


def _raw_list_s(bench: Bench) -> float:
    async def read(api: Api) -> None:
        for path, query in (("/api/v1/nodes", {}), ("/api/v1/pods", {"fieldSelector": UNFINISHED_PODS})):
            token: list[bytes] = [b""]
            while token:
                page = await api.get(path, msgspec.Raw, query={**query, "limit": "500", "continue": token[0].decode()})
                token = re.findall(rb'"continue":"([^"]+)"', bytes(memoryview(page)[:1000]))

    started = time.monotonic()
    bench.api(read)
    return time.monotonic() - started


def _every_node_ms(bench: Bench, contender: Contender, **asks: Any) -> tuple[float, float]:
    """For a pod that needs each node's verdict: the first of its shape, and the median of those after it."""
    names = list(map(fleet.node_name, range(bench.nodes)))
    pods = [fleet.pod(f"p{number}", 0, namespace="default", **asks) for number in range(50)]
    for pod in pods:
        pod["metadata"]["uid"] = str(uuid.uuid4())
    bodies = (json.dumps({"Pod": pod, "NodeNames": names}).encode() for pod in pods)
    first, *later = (1000 * contender.call("/filter", body)[0] for body in bodies)
    return first, median(later)


def _event_cost_us(bench: Bench, contender: Contender) -> float:
    paths = {f"/api/v1/namespaces/default/pods/held-{n % 20}-{n * 7 % bench.nodes}" for n in range(_POD_EVENTS)}
    change = {"metadata": {"labels": {"touched": uuid.uuid4().hex}}}
    before = cpu_seconds(contender.pid)
    bench.api(lambda api: fleet.in_parallel(api.patch(path, change, msgspec.Raw) for path in paths))
    time.sleep(1)
    return 1e6 * (cpu_seconds(contender.pid) - before) / len(paths)


def _longest_stall_ms(bench: Bench, command: str) -> float:
    """Of the webhook, while the scheduler lists everything."""
    plane, [port] = bench.plane, free_ports(1)
    words = command.format(kubeconfig=plane.kubeconfig, address=f"127.0.0.1:{port}", metrics="127.0.0.1:0").split()
    process, client = plane.processes.start("listing", words), Client(f"http://127.0.0.1:{port}")
    plane.processes.wait_for("the listener", lambda: client.get("/healthz"))
    contender, longest = Contender(process.pid, port, 0), 0.0
    while contender.call("/filter", b'{"Pod":{},"NodeNames":["a"]}')[1]["Error"]:
        longest = max(longest, contender.call("/webhook", b"{}")[0])
        time.sleep(0.01)
    plane.processes.stop("listing")
    return 1000 * longest
