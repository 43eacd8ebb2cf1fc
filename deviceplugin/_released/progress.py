from deviceplugin.kubelet.progress import (
    UNASSIGNED,
    AllocationError,
    Call,
    Progress,
    check_counts,
    check_room,
    progress_of,
    refusal,
)
from deviceplugin.node.timings import WATCH_LAG_S

__all__ = [
    "UNASSIGNED",
    "WATCH_LAG_S",
    "AllocationError",
    "Call",
    "Progress",
    "check_counts",
    "check_room",
    "progress_of",
    "refusal",
]
