"""Device memory that is held by processes of no pod that was given the device."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from protocol.devices import Amount
from vendors.common.driver import Process

STEP_MIB = 64

_POD_IN_CGROUP = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")


def foreign_memory(
    processes: Mapping[str, Sequence[Process]],
    loads_by_pod: Mapping[str, Mapping[str, Amount]],
    proc: Path = Path("/proc"),
) -> dict[str, int]:
    """A process's cgroup tells its pod. What we cannot look up counts only as far as it passes what is booked."""
    foreign = {}
    for device_id, running in processes.items():
        holders = {uid: loads[device_id] for uid, loads in loads_by_pod.items() if device_id in loads}
        if foreign_mib := _foreign_mib(running, holders, proc):
            foreign[device_id] = foreign_mib
    return foreign


def _foreign_mib(processes: Sequence[Process], holders: Mapping[str, Amount], proc: Path) -> int:
    """On one device. `holders` is by the pods' UIDs."""
    foreign_mib = unknown_mib = 0
    for pid, memory_mib in processes:
        try:
            if pid is None or _pod_of(pid, proc) not in holders:
                foreign_mib += memory_mib
        except OSError:
            unknown_mib += memory_mib
    booked_mib = sum(load.memory_mib for load in holders.values())
    return foreign_mib + max(unknown_mib - booked_mib, 0)


def _pod_of(pid: int, proc: Path) -> str | None:
    """Its UID. Raises OSError."""
    found = _POD_IN_CGROUP.search((proc / f"{pid}/cgroup").read_text(errors="replace"))
    return found[1].replace("_", "-") if found else None


def worth_reporting(reported: Mapping[str, int], measured: Mapping[str, int]) -> bool:
    """Each report is a write to the node, so small changes wait."""
    if reported.keys() != measured.keys():
        return True
    return any(abs(measured[key] - reported[key]) >= STEP_MIB for key in measured)
