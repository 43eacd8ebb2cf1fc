from deviceplugin.kubelet.progress import (
    UNASSIGNED,
    WATCH_LAG_S,
    AllocationError,
    Call,
    Progress,
    check_counts,
    check_room,
    progress_of,
    refusal,
)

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
