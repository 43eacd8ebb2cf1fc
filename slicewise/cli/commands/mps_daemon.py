"""`slicewise mps-daemon`: the supervisor of NVIDIA's MPS control daemon."""

import os
import signal
import threading
from argparse import Namespace

from protocol.errors import InputError
from slicewise.serving.logs import start_logging
from vendors.nvidia.mps.control import Control
from vendors.nvidia.mps.folder import MpsFolder
from vendors.nvidia.mps.modes import ComputeModes
from vendors.nvidia.mps.supervisor import Supervisor

_STEP_S = 1.0


def run(args: Namespace) -> int:
    """A signal ends only the supervisor: the cards stay in MPS mode, for the next one."""
    start_logging(debug=False, verbosity=0)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())

    root = args.driver_root_ctr_path if os.access(args.driver_root_ctr_path, os.F_OK) else None
    if root:
        # Debian keeps the server in sbin.
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{root}/usr/bin:{root}/usr/sbin"
    folder = MpsFolder(args.mps_dir)
    supervisor = Supervisor(folder, Control(folder, multi_user=args.multi_user), ComputeModes(root))
    try:
        if args.shm_dir:
            args.shm_dir.chmod(0o1777)  # The kubelet makes a host folder writable only by root.
    except OSError as error:
        raise InputError(f"cannot open {args.shm_dir} to all users: {error.strerror}; check --shm-dir") from None
    try:
        while not stopping.is_set():
            supervisor.step()
            stopping.wait(_STEP_S)
    except OSError as error:
        raise InputError(f"cannot write to {args.mps_dir}: {error.strerror}; give a writable --mps-dir") from None
    return 0
