"""The first process of the real node's namespaces: `python -m lab.nodeinit DIR KUBELET_COMMAND...`.

Like systemd, it starts the kubelet again whenever that ends. When this process dies, the kernel ends all the others.
"""

import os
import socket
import sys
import time
from pathlib import Path

from lab.errors import LabError
from lab.isolation import isolate_mounts
from lab.processes import Processes, run

NODE_NAME = "node-1"


def main(folder: Path, kubelet: list[str]) -> None:
    socket.sethostname(NODE_NAME)
    isolate_mounts(folder)
    processes = Processes(folder)
    processes.start("containerd", ["containerd", "--config", folder / "containerd.toml"])
    processes.wait_for("containerd", lambda: run(["ctr", "version"]))
    for archive in sorted((folder / "images").iterdir()):
        run(["ctr", "--namespace=k8s.io", "images", "import", archive])
    while True:
        pid = processes.start("kubelet", kubelet).pid
        while (ended := os.wait()[0]) != pid:  # Orphans are ours to reap, too.
            if ended == processes["containerd"].pid:
                raise LabError(f"containerd exited:\n{processes.log('containerd')[-2000:]}")
        time.sleep(0.5)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
