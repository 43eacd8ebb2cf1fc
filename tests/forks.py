"""Starts `python -m MODULE` as a fork of a process that has imported our libraries, which saves a second each time.

The tests start some two hundred of our own processes. The demo's tests and the real node's start them the slow way.
"""

import ctypes
import multiprocessing.forkserver
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lab.errors import LabError
from lab.processes import Processes, without_proxies

_PR_SET_PDEATHSIG = 1

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["tests.forks_preload"])


class Fork:
    """As much of `subprocess.Popen` as the lab and the tests use."""

    def __init__(self, module, arguments, *, env, cwd, stdout, stderr):
        self._module = module
        words = [str(argument) for argument in arguments]
        self._process = _FORK_SERVER.Process(target=_become, args=(module, words, env, cwd, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self._module, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkingProcesses(Processes):
    def __init__(self, log_dir):
        super().__init__(log_dir)
        multiprocessing.forkserver.ensure_running()  # It imports while the control plane starts.

    def start(self, name, command, *, env=None):
        env = env or {}
        is_python_module = list(command[:2]) == [sys.executable, "-m"]
        needs_the_loader = any(variable.startswith("LD_") for variable in env)
        if not is_python_module or needs_the_loader:
            return super().start(name, command, env=env)
        _, _, module, *arguments = command
        log = self._log_dir / f"{name}.log"
        log.touch()
        fork = Fork(module, arguments, env=without_proxies() | env, cwd=self._log_dir, stdout=log, stderr=log)
        self._running[name] = fork
        return fork


def run_slicewise(*arguments, env=None, timeout_s=120):
    """Like `subprocess.run` with `capture_output` and `text`. `env` is the whole environment."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        environment = dict(os.environ if env is None else env)
        fork = Fork("slicewise", arguments, env=environment, cwd=Path.cwd(), stdout=stdout, stderr=stderr)
        try:
            status = fork.wait(timeout_s)
        finally:
            fork.kill()
        return subprocess.CompletedProcess(arguments, status, stdout.read_text(), stderr.read_text())


def output_of(*arguments):
    """Like `lab.processes.run`."""
    done = run_slicewise(*arguments)
    if done.returncode:
        raise LabError(f"slicewise failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def die_with_parent():
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _become(module, arguments, env, cwd, stdout, stderr):
    """Runs in the fork. Like any process of the lab, it has a session of its own and dies with its parent."""
    os.setsid()
    die_with_parent()
    for descriptor, path in ((1, stdout), (2, stderr)):
        with path.open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in env.items()})
    time.tzset()
    sys.argv[1:] = arguments
    sys.modules.pop(module, None)  # It is run anew, as __main__.
    runpy.run_module(module, run_name="__main__", alter_sys=True)
