"""A node without Kubernetes: the real driver code hands containers their files, and clients run under those."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from protocol.devices import Amount, Grant
from tests.builders import as_pod, container, pod
from vendors.common.driver import Occupancy, Tenant
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.limits.files import read_limits, read_usage, rewrite_limits

MIB = 2**20
OK, OUT_OF_MEMORY = 0, 2


class Client:
    """tests/fake_cuda/client.c, or another program that answers lines."""

    def __init__(self, command, env, errors):
        self.errors = errors
        with errors.open("w") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            self.process = subprocess.Popen(command, env=env, text=True, bufsize=1, **pipes)

    def send(self, *words):
        self.process.stdin.write(" ".join(map(str, words)) + "\n")

    def answer(self):
        line = self.process.stdout.readline()
        assert line, f"it ended with {self.process.wait()}: {self.errors.read_text()}"
        return [int(word) for word in line.split()]

    def ask(self, *words):
        self.send(*words)
        return self.answer()

    def do(self, *words):
        """Returns the numbers after the status, which must be success."""
        status, *numbers = self.ask(*words)
        assert status == OK, f"{words} gave {status}: {self.errors.read_text()}"
        return numbers

    def alloc(self, mib, kind="plain"):
        return self.do("alloc", kind, int(mib * MIB))[0]

    def refuses(self, mib, kind="plain"):
        return self.ask("alloc", kind, int(mib * MIB))[0] == OUT_OF_MEMORY

    def free_mib(self):
        return self.do("info")[0] / MIB

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        """A sanitizer's finding shows in the exit status."""
        was_killed = self.process.poll() == -9
        try:
            rest = self.process.communicate(timeout=20)[0]
        finally:
            self.kill()
        assert was_killed or (self.process.returncode, rest) == (0, ""), self.errors.read_text()


class Box:
    """One container."""

    def __init__(self, node, tenant, handover):
        self.node, self.tenant, self.handover = node, tenant, handover
        self.folder = next((Path(m.host_path) for m in handover.mounts if m.container_path.endswith("/vgpu")), None)
        if self.folder and node.library:
            shutil.copy(node.library, self.folder / "libvgpu.so")

    @property
    def env(self):
        preloads = [*self.node.preloads, self.folder / "libvgpu.so"] if self.folder else self.node.preloads
        return {**self.node.env, self.node.preload_variable: " ".join(map(str, preloads))}

    def start(self, *route, opened=(0,), **variables):
        errors = self.node.folder / f"stderr-{time.monotonic_ns()}"
        client = Client([*self.node.launcher, self.node.client, *route], {**self.env, **variables}, errors)
        self.node.undo.callback(client.close)
        for ordinal in opened:
            client.do("open", ordinal)
        return client

    def limits(self):
        return read_limits(self.folder / "limits")

    def usage(self, position=0):
        return read_usage(self.folder / "usage", len(self.tenant.grants)).cards[position]

    def rewrite(self, **fields):
        limits = self.limits()
        rewrite_limits(self.folder / "limits", limits._replace(cards=[c._replace(**fields) for c in limits.cards]))


class Node:
    def __init__(self, folder, source, client, *, env, library=None, launcher=()):
        """`library` replaces the one that ships. A `launcher` runs a program with what $LIMITER names preloaded."""
        self.folder, self.source, self.client, self.env = folder, source, client, env
        self.library, self.launcher, self.preloads = library, launcher, []
        self.preload_variable = "LIMITER" if launcher else "LD_PRELOAD"
        self.undo = ExitStack()
        self.undo.callback(source.close)
        self.boxes = []
        self.now_ns = time.monotonic_ns
        self.configure()

    def configure(self, driver=None, **limits):
        """As when the agent restarts with other settings."""
        settings = DriverSettings(limits=LimitSettings(self.folder / "containers", **limits), **driver or {})
        self.driver = NvidiaDriver(self.source, Nvidia().names, settings, lambda: self.now_ns())
        self.devices = self.driver.poll()

    def box(self, *mibs, cores=0, cards=None, namespace="default", **env):
        fields = {"env": [{"name": name, "value": str(value)} for name, value in env.items()]}
        record = as_pod(pod(container(**fields), name=f"p{len(self.boxes)}"))
        record.metadata.namespace = namespace
        indexes = cards or range(len(mibs))
        grants = [Grant(self.devices[i].id, Amount(1, mib, 10 * cores)) for i, mib in zip(indexes, mibs, strict=True)]
        tenant = Tenant(record, "main", grants)
        self.boxes.append(Box(self, tenant, self.driver.hand_over(tenant)))
        return self.boxes[-1]

    def supervise(self):
        self.devices = self.driver.poll()
        tenants = [box.tenant for box in self.boxes]
        return self.driver.supervise(Occupancy(tenants, frozenset(each.pod.metadata.uid for each in tenants)))

    def compete(self, jobs, *, seconds, clock=None, supervised=True):
        """Each job is a box, a route and the arguments of `work`. Returns the percent of the time that each got.

        With a `clock`, the library of virtual_time.c, everything runs on that.
        """
        sleep = time.sleep
        if clock:
            (self.folder / "clock").write_bytes((len(jobs) + 1).to_bytes(8, sys.byteorder))
            virtual = ctypes.CDLL(shutil.copy(clock, self.folder))  # A copy, since it keeps its place in a static.
            virtual.virtual_now.restype = ctypes.c_int64
            virtual.virtual_join()
            self.now_ns = virtual.virtual_now
            self.preloads.append(clock)
            sleep = lambda length: virtual.virtual_sleep(ctypes.c_int64(length * 10**9))  # noqa: E731
        clients = [box.start(*route, opened=range(len(box.tenant.grants))) for box, route, *_ in jobs]
        for client, (_, _, how, kernel_us, batch, *idle_us) in zip(clients, jobs, strict=True):
            client.send("work", how, kernel_us, batch, seconds * 1000, *idle_us)
            client.send("leave" if clock else "use 0")
        for _ in range(seconds):
            sleep(1)
            if supervised:
                self.supervise()
        if clock:
            virtual.virtual_leave()
        answers = [(client.answer(), client.answer())[0] for client in clients]
        assert [status for status, _ in answers] == [OK] * len(jobs)
        return [done_us / seconds / 10_000 for _, done_us in answers]


def plain_env():
    return {name: value for name, value in os.environ.items() if name not in ("LD_PRELOAD", "CUDA_VISIBLE_DEVICES")}
