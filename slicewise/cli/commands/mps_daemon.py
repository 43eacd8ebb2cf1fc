"""`slicewise mps-daemon`: the supervisor of NVIDIA's MPS control daemon."""

import os
import signal
import threading
from argparse import Namespace
from pathlib import Path

from msgspec import Struct

from protocol.errors import InputError
from slicewise.config.records import settings_from
from slicewise.serving.logs import start_logging
from vendors.nvidia.mps.control import Control
from vendors.nvidia.mps.folder import MpsFolder
from vendors.nvidia.mps.modes import ComputeModes
from vendors.nvidia.mps.supervisor import Supervisor

_STEP_S = 1.0


class _Flags(Struct, frozen=True):
    mps_dir: Path
    shm_dir: Path | None
    multi_user: bool
    driver_root_ctr_path: Path


def run(args: Namespace) -> int:
    """A signal ends only the supervisor: the cards stay in MPS mode, for the next one."""
    flags = settings_from(args, _Flags)
    start_logging(debug=False, verbosity=0)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())

    supervisor = _supervisor(flags)
    if flags.shm_dir:
        _open_to_all(flags.shm_dir)
    try:
        while not stopping.is_set():
            supervisor.step()
            stopping.wait(_STEP_S)
    except OSError as error:
        raise InputError(f"cannot write to {flags.mps_dir}: {error.strerror}; give a writable --mps-dir") from None
    return 0


def _supervisor(flags: _Flags) -> Supervisor:
    root = flags.driver_root_ctr_path if os.access(flags.driver_root_ctr_path, os.F_OK) else None
    if root:
        # Debian keeps the server in sbin.
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{root}/usr/bin:{root}/usr/sbin"
    folder = MpsFolder(flags.mps_dir)
    return Supervisor(folder, Control(folder, multi_user=flags.multi_user), ComputeModes(root))


def _open_to_all(shm_dir: Path) -> None:
    """The kubelet makes a host folder writable only by root."""
    try:
        shm_dir.chmod(0o1777)
    except OSError as error:
        raise InputError(f"cannot open {shm_dir} to all users: {error.strerror}; check --shm-dir") from None
