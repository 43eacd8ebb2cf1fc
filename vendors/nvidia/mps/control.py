"""NVIDIA's control program, as the daemon and as the way to talk to it."""

import os
import shutil
import signal
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from protocol.errors import quoted
from vendors.common.driver import DriverError
from vendors.nvidia.mps._output import DaemonOutput
from vendors.nvidia.mps.folder import MpsFolder

PROGRAM = "nvidia-cuda-mps-control"

_NO_DAEMON = "Cannot find MPS control daemon process"


class Control:
    def __init__(self, folder: MpsFolder, *, multi_user: bool = False, timeout_s: float = 3.0) -> None:
        self._folder = folder
        self._multi_user = multi_user
        self._timeout_s = timeout_s
        self._daemon: subprocess.Popen[bytes] | None = None
        self._output = DaemonOutput(folder.root / "daemon.out")

    @property
    def has_exited(self) -> bool:
        return self._daemon is not None and self._daemon.poll() is not None

    def start(self, uuids: Collection[str]) -> None:
        """In the foreground, so that we know its id: the file that names it is writable by clients."""
        try:
            for folder in (self._folder.pipes, self._folder.logs):
                folder.mkdir(parents=True, exist_ok=True)
                folder.chmod(0o1777)  # The server runs as its first client's user.
            flags = ["-f", "-M"] if self._multi_user else ["-f"]
            with self._output.open_anew() as output:
                self._daemon = subprocess.Popen(
                    [_program(), *flags],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={**self._environment(), "CUDA_VISIBLE_DEVICES": ",".join(sorted(uuids))},
                    start_new_session=True,
                )
        except OSError as error:
            raise DriverError(f"cannot start {PROGRAM}: {error}") from None

    def probe(self) -> None:
        """Raises DriverError, like every question."""
        answer = self._ask("get_default_active_thread_percentage")
        try:
            float(answer)
        except ValueError:
            raise DriverError(f"{PROGRAM} answered {quoted(answer)}") from None

    def take_messages(self) -> list[str]:
        """What the daemon and its servers have printed since the last call."""
        return self._output.take()

    def why_it_exited(self) -> str:
        """The cause and the cure."""
        messages = self.take_messages()
        if self._multi_user and _NO_DAEMON in messages:  # With a flag that it does not know, it acts as a client.
            return "this driver's MPS has no multi-user mode; unset devicePlugin.mps.multiUser, or get a newer driver"
        last_words = f" after {quoted(messages[-1])}" if messages else ""
        return f"{PROGRAM} has exited{last_words}; see the log of `slicewise mps-daemon`"

    def servers(self) -> list[str]:
        """Their process ids, also while they start."""
        return self._ask_for_ids("get_server_list")

    def start_server(self) -> bool:
        """Whether the daemon took the order. The server makes way when a client of another user comes."""
        return not self._ask(f"start_server -uid {os.geteuid()}")

    def has_clients(self) -> bool:
        return any(self._ask_for_ids(f"get_client_list {server}") for server in self.servers())

    def stop(self) -> None:
        """Its servers go too, since one that is left would keep the next from the cards."""
        with suppress(DriverError):
            self._ask("quit")
        if self._daemon is not None:
            with suppress(subprocess.TimeoutExpired):
                self._daemon.wait(self._timeout_s / 3)
            with suppress(ProcessLookupError):
                os.killpg(self._daemon.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self._daemon.wait(self._timeout_s)
            self._daemon = None

    def _ask_for_ids(self, command: str) -> list[str]:
        return [word for word in self._ask(command).split() if word.isdecimal()]

    def _ask(self, command: str) -> str:
        try:
            done = subprocess.run(
                [_program()],
                input=f"{command}\n",
                env=self._environment(),
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self._timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise DriverError(f"{PROGRAM} does not answer") from None
        except OSError as error:
            raise DriverError(f"cannot run {PROGRAM}: {error}") from None
        if done.returncode:
            raise DriverError(f"{PROGRAM} failed with {quoted((done.stderr or done.stdout).strip())}")
        return done.stdout.strip()

    def _environment(self) -> dict[str, str]:
        folders = {"CUDA_MPS_PIPE_DIRECTORY": self._folder.pipes, "CUDA_MPS_LOG_DIRECTORY": self._folder.logs}
        return {**os.environ, **{name: str(folder) for name, folder in folders.items()}}


def _program() -> Path:
    if (path := shutil.which(PROGRAM)) is None:
        raise DriverError(f"{PROGRAM} is not on the PATH; it comes with the driver, so check the runtime class")
    return Path(path)
