"""One extender under measurement: its process, and calls to it over a connection that stays open."""

import json
import os
import re
import select
import shlex
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from lab.client import Client
from lab.controlplane import ControlPlane
from lab.processes import free_ports


class Entrant(NamedTuple):
    name: str
    command: str
    locks: bool = True
    """Whether it takes node locks, which the plugins then release."""
    is_peer: bool = False


def resident_mib(pid: int, field: str = "VmHWM") -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / os.sysconf(
        "SC_CLK_TCK"
    )


def idle_percent(pid: int, seconds: float = 20) -> float:
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - before) / seconds


class Contender:
    def __init__(self, pid: int, port: int, ready_s: float) -> None:
        self.pid, self.port, self.ready_s = pid, port, ready_s
        self._socket: socket.socket | None = None

    def call(self, path: str, body: bytes) -> tuple[float, Any]:
        """The seconds from the first byte sent to the last received, and the answer."""
        if self._socket is None or select.select([self._socket], [], [], 0)[0]:  # It has closed an idle one.
            self._socket = socket.create_connection(("127.0.0.1", self.port))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        headers = f"Host: bench\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        head = f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n"
        request, answer, started = head.encode() + body, b"", time.perf_counter()
        self._socket.sendall(request)
        while (content := _whole_body(answer)) is None:
            if not (more := self._socket.recv(2**20)):
                raise ConnectionError(f"the extender hung up on {path}")
            answer += more
        return time.perf_counter() - started, json.loads(content)


def _whole_body(answer: bytes) -> bytes | None:
    head, _, rest = answer.partition(b"\r\n\r\n")
    if length := re.search(rb"(?i)content-length: (\d+)\r\n", head + b"\r\n"):
        return rest if len(rest) >= int(length[1]) and answer.count(b"\r\n\r\n") else None
    return b"".join(rest.split(b"\r\n")[1::2]) if rest.endswith(b"\r\n0\r\n\r\n") else None


@contextmanager
def running(
    plane: ControlPlane, command: str, env: Mapping[str, str] | None = None, *, name: str = "extender"
) -> Iterator[Contender]:
    """`command` may name {kubeconfig}, {address} and {metrics}. It is ready when its /readyz says so."""
    port, metrics = free_ports(2)
    places = {"kubeconfig": plane.kubeconfig, "address": f"127.0.0.1:{port}", "metrics": f"127.0.0.1:{metrics}"}
    started = time.monotonic()
    words = [word.format(**places) for word in shlex.split(command)]
    process = plane.processes.start(name, words, env={"KUBECONFIG": str(plane.kubeconfig), **(env or {})})
    try:
        client = Client(f"http://127.0.0.1:{port}")
        plane.processes.wait_for("the extender", lambda: client.get("/readyz") is not None, timeout_s=600)
        yield Contender(process.pid, port, time.monotonic() - started)
    finally:
        plane.processes.stop(name)
