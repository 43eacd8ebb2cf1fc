"""One card, and programs on it. Their shares are handed over and supervised by the node agent's own code."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from protocol.devices import Amount, Grant
from protocol.objects import Pod
from vendors.common.driver import Occupancy, ShareUse, Tenant
from vendors.nvidia.hardware.cards import Card, CardSource
from vendors.nvidia.limits.enforcer import Enforcer, LimitSettings

_ROUND_S = 1.0  # The agent's.
_LONGEST_COMPLAINT = 400


class ProgramError(Exception):
    pass


class Program:
    """A process of program.py. Its methods raise ProgramError."""

    def __init__(self, env: Mapping[str, str], undo: ExitStack, deadline: float) -> None:
        self._deadline = deadline
        self._stderr = undo.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        command = [sys.executable, "-P", "-m", "vendors.nvidia._selftest.program"]
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr, bufsize=0
        )
        undo.enter_context(self._process)
        undo.callback(self.kill)

    def send(self, *words: object) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(words).encode() + b"\n")
        except BrokenPipeError:
            raise self._ended() from None

    def has_answered(self, within_s: float) -> bool:
        assert self._process.stdout
        left_s = self._deadline - time.monotonic()
        if left_s <= 0:
            raise ProgramError("the time for the test ran out; look for Xid errors in the kernel's log")
        return bool(select.select([self._process.stdout], [], [], min(within_s, left_s))[0])

    def answer(self) -> Any:
        assert self._process.stdout
        while not self.has_answered(_ROUND_S):
            continue
        if not (line := self._process.stdout.readline()):
            raise self._ended()
        answer = json.loads(line)
        if "error" in answer:
            raise ProgramError(answer["error"])
        return answer["result"]

    def ask(self, *words: object) -> Any:
        self.send(*words)
        return self.answer()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _ended(self) -> ProgramError:
        status = self._process.wait()
        self._stderr.seek(0)
        last_words = " ".join(self._stderr.read().split())[-_LONGEST_COMPLAINT:]
        return ProgramError(f"the test program ended with status {status}: {last_words}")


class Share(NamedTuple):
    tenant: Tenant
    library: Path


class Stage:
    """For one check. All that it starts ends with `undo`."""

    def __init__(self, card: Card, source: CardSource, folder: Path, undo: ExitStack, deadline: float) -> None:
        self.card = card
        self._source = source
        self._undo = undo
        self._deadline = deadline
        self._enforcer = Enforcer(LimitSettings(folder), source, seen_at="/vgpu")
        self._tenants: list[Tenant] = []

    def share(self, memory_mib: int, cores: int = 0) -> Share:
        name = f"selftest-{len(self._tenants)}"
        pod = msgspec.convert({"metadata": {"name": name, "uid": name}, "spec": {"containers": []}}, Pod)
        tenant = Tenant(pod, "main", [Grant(self.card.uuid, Amount(1, memory_mib, 10 * cores))])
        self._tenants.append(tenant)
        mounts = self._enforcer.hand_over(tenant, throttled=True)
        folder = next(mount.host_path for mount in mounts if mount.container_path == "/vgpu")
        return Share(tenant, Path(folder) / "libvgpu.so")

    def launch(self, share: Share | None) -> Program:
        """With no share, it runs without the limiter."""
        env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "CUDA_VISIBLE_DEVICES": self.card.uuid,
            "CUDA_CACHE_DISABLE": "1",
            "LD_PRELOAD": str(share.library) if share else "",
        }
        return Program(env, self._undo, self._deadline)

    def start(self, share: Share | None) -> Program:
        """The same, with a context."""
        program = self.launch(share)
        program.ask("open")
        return program

    def read_card(self) -> Card:
        return next((card for card in self._source.read() if card.uuid == self.card.uuid), self.card)

    def supervise(self) -> Sequence[ShareUse]:
        return self._enforcer.supervise(Occupancy(self._tenants, None), {self.card.uuid: self.read_card()})

    def supervise_until_answered(self, programs: Sequence[Program]) -> list[Any]:
        for program in programs:
            while not program.has_answered(_ROUND_S):
                self.supervise()
        return [program.answer() for program in programs]
