"""A one-node cluster with a real kubelet and containerd. Its addresses exist only in a private network."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lab._containerd import CNI_PLUGINS, WITH_CDI, Containerd
from lab._debian import why_no_debian_packages
from lab.controlplane import API_SERVICE_IP, ControlPlane
from lab.images import BUSYBOX as BUSYBOX  # Released under this module too.
from lab.isolation import child_cgroups, private_network
from lab.nodeinit import NODE_NAME
from lab.processes import Processes, run

_ADDRESS = "198.51.100.1"
_POD_RANGE = "198.51.100.0/24"
_BRIDGE = "lab0"
_PROGRAMS = ("buildah", "ip", "iptables", "runc", "unshare")
_JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs"; shift; done; shift; exec "$@"'


def why_no_real_node() -> str:
    if os.geteuid() != 0:
        return "a real kubelet needs root"
    missing = [program for program in _PROGRAMS if not shutil.which(program)]
    missing += [] if (CNI_PLUGINS / "bridge").exists() else ["the CNI plugins"]
    return (
        f"a real kubelet needs {', '.join(missing)}; .ci/run lists the packages"
        if missing
        else why_no_debian_packages()
    )


@contextmanager
def real_cluster(
    folder: Path, tools: Path, images: Sequence[Path], *, runtime: Containerd = WITH_CDI
) -> Iterator[ControlPlane]:
    """The calling thread is inside the private network, and can fetch nothing, for as long as the cluster lives."""
    node = folder / NODE_NAME
    _write_configuration(node, images)
    runtime.install(node)
    with private_network(), child_cgroups() as cgroups, Processes(folder) as processes:
        run(["ip", "link", "add", _BRIDGE, "type", "bridge"])
        run(["ip", "address", "add", f"{_ADDRESS}/24", "dev", _BRIDGE])
        run(["ip", "link", "set", _BRIDGE, "up"])
        plane = ControlPlane(folder, tools, processes, address=_ADDRESS)
        plane.start()
        _route_api_service(plane.port)

        namespaces = ["unshare", "--mount", "--pid", "--uts", "--cgroup", "--fork", "--kill-child", "--mount-proc"]
        kubelet = [
            *(str(tools / "kubelet"), f"--config={node}/kubelet.json", f"--kubeconfig={plane.kubeconfig}"),
            *(f"--node-ip={_ADDRESS}", f"--cert-dir={node}/pki", "--node-labels=gpu=on"),
        ]
        init = [sys.executable, "-m", "lab.nodeinit", str(node), *kubelet]
        processes.start("node", ["sh", "-ec", _JOIN_CGROUPS, "sh", *cgroups, "--", *namespaces, *init])

        def is_ready() -> bool:
            plane.client.get("/api/v1/namespaces/default/serviceaccounts/default")
            return not plane.client.get(f"/api/v1/nodes/{NODE_NAME}")["spec"].get("taints")

        processes.wait_for("the node", is_ready, timeout_s=120)
        yield plane


def change_runtime(plane: ControlPlane, runtime: Containerd) -> None:
    """As an administrator would: install it and restart it, while the containers run on."""
    node = plane.folder / NODE_NAME
    runtime.install(node)
    [pid] = find_in_node(plane, str(node / "containerd.toml"))
    os.kill(pid, signal.SIGKILL)


def find_in_node(plane: ControlPlane, *words: str) -> list[int]:
    """The ids of the node's processes, containers included, that have all these words in their command line."""
    found, pending = [], [plane.processes["node"].pid]
    while pending:
        process = Path(f"/proc/{pending.pop()}")
        try:
            arguments = (process / "cmdline").read_text(errors="replace").split("\0")
            pending += [int(pid) for file in process.glob("task/*/children") for pid in file.read_text().split()]
        except OSError:
            continue
        if set(words) <= set(arguments) and "lab.nodeinit" not in arguments:
            found.append(int(process.name))
    return found


def _route_api_service(port: int) -> None:
    """What kube-proxy would do for the one Service that pods here call."""
    iptables = shutil.which("iptables-legacy") or "iptables"
    rule = ["-d", API_SERVICE_IP, "-p", "tcp", "--dport", "443", "-j", "DNAT", "--to-destination", f"{_ADDRESS}:{port}"]
    run([iptables, "-t", "nat", "-A", "PREROUTING", *rule])


def _write_configuration(node: Path, images: Sequence[Path]) -> None:
    for folder in ("cni", "images"):
        (node / folder).mkdir(parents=True)
    for image in images:
        (node / "images" / image.name).symlink_to(image)

    addresses = {"type": "host-local", "subnet": _POD_RANGE, "gateway": _ADDRESS, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {
        "cniVersion": "0.4.0",
        "name": "lab",
        "plugins": [{"type": "bridge", "bridge": _BRIDGE, "ipam": addresses}],
    }
    (node / "cni/lab.conflist").write_text(json.dumps(network))

    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failCgroupV1": False,
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": False,
        "nodeStatusUpdateFrequency": "2s",  # For the tests that wait for what the node advertises.
        "resolvConf": "",
        "topologyManagerPolicy": "best-effort",
        "volumePluginDir": str(node / "flex"),
    }
    (node / "kubelet.json").write_text(json.dumps(kubelet))
