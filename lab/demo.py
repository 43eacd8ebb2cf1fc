"""The demo: a real control plane on loopback, our real services, and emulated nodes."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from rich.console import Console
from rich.text import Text

from lab._sleepers import sleep_s
from lab.assets import asset
from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.processes import Processes, run
from lab.release import Release
from lab.report import Json, print_report, why_not_running
from lab.tools import kubernetes_tools
from placement.state.inventory import read_inventory
from protocol import keys
from protocol.dra.names import CLAIMS
from protocol.objects import Node
from vendors.catalog import every_family

_NODES = (
    ("node-a", "2xA100-40GB"),
    ("node-b", "2xT4"),
    ("node-c", "1xA30"),
    ("node-d", "1xA30@mig"),
    ("node-e", "4xMLU290@topology-aware"),
    ("node-f", "2xH100-80GB@foreign"),
    ("node-g", "3xL4"),
    ("node-h", "3xL4"),
    ("node-i", "2xAscend910B3@vendor"),
)
_QUIET_S = 2.0  # Long enough for a controller to make its pods.
_LONGEST_WAIT_S = 30.0
_IDLE_AFTER_S = 10.0
_LONGEST_TEMP_DIR = 40  # Leaves room for the sockets' paths.


def run_demo(manifests: Sequence[Path], *, keep: bool) -> None:
    """Raises LabError. However it ends, no process or file is left."""
    for path in manifests:
        if not os.access(path, os.F_OK):
            raise LabError(f"{path} does not exist; give a manifest or a folder of them")
    console = Console(highlight=False)
    tools = kubernetes_tools()
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR else "/tmp"
    with tempfile.TemporaryDirectory(prefix="slicewise-", dir=parent) as folder, Processes(Path(folder)) as processes:
        try:
            plane = ControlPlane(Path(folder), tools, processes)
            _start(plane, console)
            folders = ["", "gangs", *(["dra"] if plane.serves_dra() else [])]
            applied = _apply(plane, manifests or [asset("examples") / folder for folder in folders], console)
            with console.status("Waiting for the pods"):
                pods = _settled_pods(plane)
            claims = plane.client.get(CLAIMS)["items"] if plane.serves_dra() else []
            print_report(console, every_family(), plane.client.get("/api/v1/nodes")["items"], pods, claims)
            if not manifests:
                applied &= _show_queues(plane, console) and _show_winnings(plane, console)
            if keep:
                _stay_up(plane, console)
            if not applied:
                raise LabError("not every manifest could be applied; see kubectl's message above")
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.


def _start(plane: ControlPlane, console: Console) -> None:
    console.print("Starting etcd and the Kubernetes control plane on loopback")
    plane.start()
    console.print(f"Starting Slicewise and {len(_NODES)} emulated nodes")
    scheduler = {"preemption": True, "resizeNamespaces": ["*"], "queues": {"existingConfigMap": "queues"}}
    values = {"vendors": ["ascend"], "dra": {"enabled": plane.serves_dra()}}
    release = Release(plane, {**values, "scheduler": {**scheduler, "usage": {"interval": "2s"}}})
    release.start_nodes(dict(_NODES), idle_after_s=_IDLE_AFTER_S, dra=plane.serves_dra())

    def nodes_are_up() -> bool:
        nodes = msgspec.convert(plane.client.get("/api/v1/nodes")["items"], list[Node])
        return len(_NODES) == sum(map(_has_cards, nodes))

    plane.processes.wait_for("the nodes' cards", nodes_are_up)
    # Only now, so that ties between idle nodes go by name, and no share takes the MIG card from the example for it.
    release.start_scheduler()
    release.start_kube_scheduler()
    release.wait_until_ready()


def _has_cards(node: Node) -> bool:
    families = every_family()
    inventory = read_inventory(node, families)
    if "gpu" not in node.metadata.labels and not inventory.devices:  # Our plugin does not run there.
        return any(family.foreign_devices(node) for family in families.values())
    return bool(inventory.devices) and not inventory.closed


def _show_queues(plane: ControlPlane, console: Console) -> bool:
    teams, borrow, reclaim = sorted((asset("examples") / "queues").iterdir())
    for heading, manifests in (("Team vision borrows", [teams, borrow]), ("Team speech reclaims", [reclaim])):
        if not _apply(plane, manifests, console, is_quiet=True):
            return False
        with console.status("Waiting for the pods"):
            _settled_pods(plane)
        _show_command(plane, console, heading, "queue")
    for event in plane.client.get("/api/v1/events?fieldSelector=reason=Reclaimed")["items"]:
        victim = event["involvedObject"]
        console.print(Text(f"{victim['namespace']}/{victim['name']} was {event['message']}"), soft_wrap=True)
    return True


def _show_winnings(plane: ControlPlane, console: Console) -> bool:
    for namespace in ("speech", "vision"):
        plane.client.delete(f"/apis/apps/v1/namespaces/{namespace}/deployments")
    with console.status("Waiting for the pods"):
        _settled_pods(plane)
        if not _apply(plane, [asset("examples") / "moves"], console, is_quiet=True):
            return False
        _settled_pods(plane)
    _show_command(plane, console, "A node is freed", "defrag", "--empty-nodes", "--price=0.80", "--apply")
    pods = plane.client.get("/api/v1/namespaces/vision/pods")["items"]
    nodes = [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"]
    console.print(f"The replicas now run on {' and '.join(nodes)}.")
    _show_command(plane, console, "Emulated cards do no work", "idle", "--for=10s", "--namespace=default")
    _show_command(plane, console, "The bill", "usage", "--since=1d", "--price=H100=4,A100=2,0.80")
    return True


def _show_command(plane: ControlPlane, console: Console, heading: str, *words: str) -> None:
    output = run([sys.executable, "-m", "slicewise", *words, f"--kubeconfig={plane.kubeconfig}"])
    console.print(Text(f"\n{heading}: slicewise {' '.join(words)}", style="bold"))
    console.print(Text(output.rstrip()), soft_wrap=True)


def _apply(plane: ControlPlane, manifests: Sequence[Path], console: Console, *, is_quiet: bool = False) -> bool:
    command = [str(plane.tools / "kubectl"), "apply", *(f"--filename={path.absolute()}" for path in manifests)]
    done = subprocess.run(command, env=plane.tool_env, capture_output=True, text=True, errors="replace")
    if not is_quiet:
        console.print(f"Objects applied: {len(done.stdout.splitlines())}")
    if done.stderr:
        console.print(Text(done.stderr.strip(), style="yellow"), soft_wrap=True)
    return done.returncode == 0


def _settled_pods(plane: ControlPlane) -> list[Json]:
    started = changed = time.monotonic()
    pods: list[Json] = []
    while True:
        before = pods
        pods, now = list(plane.client.get("/api/v1/pods")["items"]), time.monotonic()
        changed = changed if pods == before else now
        if (all(map(_is_decided, pods)) and now - changed > _QUIET_S) or now - started > _LONGEST_WAIT_S:
            return pods
        time.sleep(0.2)


def _is_decided(pod: Json) -> bool:
    phase = pod["status"]["phase"]
    if phase == "Running":
        seconds = sleep_s(pod)
        return seconds is None or seconds > _LONGEST_WAIT_S / 3
    has_room_held = phase == "Pending" and keys.NOMINATION in pod["metadata"].get("annotations", {})
    return phase == "Succeeded" or (bool(why_not_running(pod)) and not has_room_held)


def _stay_up(plane: ControlPlane, console: Console) -> None:
    console.print("\nThe cluster stays up until Ctrl-C. In another terminal:")
    for line in (
        f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}",
        f'export PATH={shlex.quote(str(plane.tools))}:"$PATH"',
        "kubectl get pods -o wide",
    ):
        console.print(Text(f"  {line}"), soft_wrap=True)
    plane.processes.wait_for("Ctrl-C", lambda: None, timeout_s=float("inf"))
