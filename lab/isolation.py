"""Private namespaces and cgroups, so that a real kubelet can run without changing the machine."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from lab.errors import LabError
from lab.processes import run

_CLONE_NEWNET = 0x40000000

# The kubelet writes these unless it finds them so.
_KERNEL_SETTINGS = (
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
)


class _Hierarchy(NamedTuple):
    target: Path
    kind: str
    options: str


@contextmanager
def private_network() -> Iterator[None]:
    """Move this thread, and so the threads and processes that it starts, into a network of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as original:
        if libc.unshare(_CLONE_NEWNET):
            raise LabError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            run(["ip", "link", "set", "lo", "up"])
            yield
        finally:
            libc.setns(original.fileno(), _CLONE_NEWNET)


@contextmanager
def child_cgroups() -> Iterator[list[Path]]:
    """A new cgroup under ours in each hierarchy. They, and all made in them, are removed at the end."""
    ours = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    children: list[Path] = []
    try:
        for target, kind, options in _hierarchies():
            mounted = set(options.split(",")) if kind == "cgroup" else {""}
            path = next(path for controllers, path in ours.items() if set(controllers.split(",")) <= mounted)
            child = target / path.lstrip("/") / f"slicewise-lab-{os.getpid()}"
            child.mkdir()
            children.append(child)
            for name in ("cpuset.cpus", "cpuset.mems") if "cpuset" in mounted else ():
                (child / name).write_text((child.parent / name).read_text())  # Else it admits no process.
        yield children
    finally:
        for child in children:
            _remove_cgroup(child)


def isolate_mounts(folder: Path) -> None:
    """For the first process of new mount, PID and cgroup namespaces. What the node stores goes under `folder`."""
    hierarchies = _hierarchies()
    run(["mount", "-t", "sysfs", "sysfs", "/sys"])
    if all(hierarchy.target != Path("/sys/fs/cgroup") for hierarchy in hierarchies):
        run(["mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup"])
    for target, kind, options in hierarchies:
        target.mkdir(exist_ok=True)
        run(["mount", "-t", kind, "-o", options, kind, target])

    _show_two_numa_nodes(folder / "numa")
    for path in ("/run", "/dev/shm"):
        run(["mount", "-t", "tmpfs", "tmpfs", path])
    for path in ("var/lib/kubelet", "var/lib/containerd", "var/lib/cni", "var/log"):
        for root in (folder, Path("/")):
            (root / path).mkdir(parents=True, exist_ok=True)
        run(["mount", "--bind", folder / path, f"/{path}"])
    for setting, value in _KERNEL_SETTINGS:
        stand_in = folder / setting.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        run(["mount", "--bind", stand_in, f"/proc/sys/{setting}"])
    run(["mount", "--make-rshared", "/"])


def _show_two_numa_nodes(stand_in: Path) -> None:
    """The kubelet reads only these files. The second node has no CPUs."""
    for number, distances in enumerate(("10 20", "20 10")):
        (node := stand_in / f"node{number}").mkdir(parents=True)
        (node / "meminfo").write_text(f"Node {number} MemTotal: 8388608 kB\n")
        (node / "distance").write_text(f"{distances}\n")
    for cpu in Path("/sys/devices/system/cpu").glob("cpu[0-9]*"):
        (stand_in / "node0" / cpu.name).symlink_to(cpu)
    run(["mount", "--bind", stand_in, "/sys/devices/system/node"])


def _hierarchies() -> list[_Hierarchy]:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return [
        _Hierarchy(Path(target), kind, options)
        for _, target, kind, options, *_ in mounts
        if kind in ("cgroup", "cgroup2")
    ]


def _remove_cgroup(cgroup: Path) -> None:
    """A cgroup stays busy until its killed processes have been reaped."""
    deadline = time.monotonic() + 20
    while cgroup.exists():
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
        if time.monotonic() > deadline:
            raise LabError(f"cannot remove cgroup {cgroup}")
        time.sleep(0.02)
