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
        foreign_mib = unknown_mib = 0
        for pid, memory_mib in running:
            try:
                pod = _POD_IN_CGROUP.search((proc / f"{pid}/cgroup").read_text()) if pid is not None else None
            except OSError:
                unknown_mib += memory_mib
                continue
            if pod is None or pod[1].replace("_", "-") not in holders:
                foreign_mib += memory_mib
        foreign_mib += max(unknown_mib - sum(load.memory_mib for load in holders.values()), 0)
        if foreign_mib:
            foreign[device_id] = foreign_mib
    return foreign


def worth_reporting(reported: Mapping[str, int], measured: Mapping[str, int]) -> bool:
    """Each report is a write to the node, so small changes wait."""
    return reported.keys() != measured.keys() or any(abs(measured[key] - reported[key]) >= STEP_MIB for key in measured)
