"""Child processes that log to files, and that never outlive us."""

import ctypes
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from lab.errors import LabError

T = TypeVar("T")

Command = Sequence[str | Path]

_PR_SET_PDEATHSIG = 1
_LOG_TAIL_BYTES = 1500


def free_ports(count: int) -> list[int]:
    """For the next minute the kernel gives them to no one who asks for any port, so clusters can start side by side."""
    return [_reserve_port() for _ in range(count)]


def _reserve_port() -> int:
    """Closing our end first leaves the port in TIME_WAIT, where a server with SO_REUSEADDR can still bind it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        port: int = server.getsockname()[1]
    return port


def run(
    command: Command, *, stdin: str | None = None, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    """Return the command's output, or raise LabError with its complaint."""
    done = subprocess.run(
        command, input=stdin or "", capture_output=True, text=True, env={**os.environ, **(env or {})}, cwd=cwd
    )
    if done.returncode:
        raise LabError(f"{Path(command[0]).name} failed: {(done.stderr or done.stdout).strip()[-4000:]}")
    return done.stdout


def without_proxies() -> dict[str, str]:
    """The cluster's parts talk only to each other."""
    return {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


class Processes:
    def __init__(self, log_dir: Path) -> None:
        self._log_dir = log_dir
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self._running)):
            self.stop(name)

    def __contains__(self, name: str) -> bool:
        return name in self._running

    def __getitem__(self, name: str) -> subprocess.Popen[bytes]:
        return self._running[name]

    def start(self, name: str, command: Command, *, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """In a session of its own, so that Ctrl-C reaches only us and we choose the order of stopping."""
        prctl = ctypes.CDLL(None).prctl
        with (self._log_dir / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._log_dir,
                env={**without_proxies(), **(env or {})},
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        return self._running[name]

    def stop(self, name: str, how: signal.Signals = signal.SIGKILL) -> int:
        process = self._running.pop(name)
        process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            return process.wait(timeout=40)
        process.kill()
        return process.wait()

    def log(self, name: str) -> str:
        return (self._log_dir / f"{name}.log").read_text(errors="replace")

    def wait_for(self, what: str, probe: Callable[[], T | None], *, timeout_s: float = 60) -> T:
        """Poll until the probe returns something true. A LabError from it means "not yet"."""
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                if result := probe():
                    return result
                last_word = ""
            except LabError as error:
                last_word = f": {error}"
            for name, process in self._running.items():
                if process.poll() is not None:
                    raise LabError(f"{name} exited with {process.returncode}:\n{self.log(name)[-_LOG_TAIL_BYTES:]}")
            if time.monotonic() > deadline:
                raise LabError(f"gave up waiting for {what} after {timeout_s:g} s{last_word}")
            time.sleep(0.1)
