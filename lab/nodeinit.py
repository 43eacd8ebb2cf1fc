"""The first process of the real node's namespaces: `python -m lab.nodeinit DIR KUBELET_COMMAND...`.

Like systemd, it starts the kubelet and containerd again when they are killed.
When this process dies, the kernel ends all the others.
"""

import os
import socket
import sys
import time
from pathlib import Path

from lab.errors import LabError
from lab.isolation import isolate_mounts
from lab.processes import Command, Processes, run

NODE_NAME = "node-1"


def main(folder: Path, kubelet: list[str]) -> None:
    socket.sethostname(NODE_NAME)
    isolate_mounts(folder)
    os.environ["PATH"] = f"{folder}/runtime:{os.environ['PATH']}"
    services: dict[str, Command] = {
        "containerd": ["containerd", "--config", folder / "containerd.toml"],
        "kubelet": kubelet,
    }
    processes = Processes(folder)
    processes.start("containerd", services["containerd"])
    processes.wait_for("containerd", lambda: run(["ctr", "version"]))
    for archive in sorted((folder / "images").iterdir()):
        run(["ctr", "--namespace=k8s.io", "images", "import", archive])
    processes.start("kubelet", kubelet)
    while True:
        ended, status = os.wait()  # Orphans are ours to reap, too.
        for name, command in services.items():
            if processes[name].pid != ended:
                continue
            if name == "containerd" and not os.WIFSIGNALED(status):
                raise LabError(f"containerd exited:\n{processes.log(name)[-2000:]}")
            time.sleep(0.5)
            processes.start(name, command)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
