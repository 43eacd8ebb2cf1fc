"""Whether a real card, or one of its MIG instances, is fit for new pods."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal

import msgspec
import pynvml

from vendors.common.atomic import replace_file
from vendors.common.boot import read_boot_id
from vendors.nvidia.hardware.health import Quarantine, XidRules

log = logging.getLogger(__name__)

InstanceIds = tuple[int, int | None]

_NO_INSTANCE = 0xFFFFFFFF
_RECOVERY_ACTION_XID = 154
_RESET_XIDS = frozenset({46, 62, 64, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158})
"""Those for which NVIDIA's Xid catalog prescribes a reset, and which no application causes."""

_RESET = "stop all that uses the card, our plugin too, and run `nvidia-smi --gpu-reset`"
_REBOOT = "the driver says that it needs a reboot; drain the node, and reboot it"
_RECOVERIES = MappingProxyType(
    {
        pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET: f"the driver says that it needs a reset; {_RESET}",
        pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET: f"the driver says that it needs a reset when idle; {_RESET}",
        pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P: "the driver waits for its peer-to-peer traffic to end; end its pods",
        pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT: _REBOOT,
        pynvml.NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT: _REBOOT,
    }
)


class _Mark(msgspec.Struct):
    version: Literal[1]
    xid: int
    boot_id: str


class _ResetMarks:
    """The Xids that call for a reset, for drivers that do not say when one is due.

    Nothing tells of a reset either. So a mark is a file, which outlives us, until a reboot or until it is deleted.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._unsaved: dict[str, int] = {}

    def add(self, uuid: str, xid: int) -> None:
        if self._folder is None:
            self._unsaved[uuid] = xid
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            replace_file(self._folder / uuid, msgspec.json.encode(_Mark(1, xid, read_boot_id())))
        except OSError as error:
            log.warning("a restart will forget that %s needs a reset: %s", uuid, error)
            self._unsaved[uuid] = xid

    def fault(self, uuid: str) -> str:
        if xid := self._unsaved.get(uuid):
            return f"critical error Xid {xid} calls for a reset; {_RESET}"
        if self._folder is None:
            return ""
        path = self._folder / uuid
        with suppress(OSError, msgspec.MsgspecError):
            mark = msgspec.json.decode(path.read_bytes(), type=_Mark)
            if mark.boot_id == read_boot_id():
                return f"critical error Xid {mark.xid} calls for a reset; reboot, or reset the card and delete {path}"
        return ""


class CardHealth:
    """What asks NVML raises NVMLError if the card is lost."""

    def __init__(self, rules: XidRules, clock: Callable[[], float], marks_folder: Path | None) -> None:
        self._rules = rules
        self._quarantine = Quarantine(clock)
        self._marks = _ResetMarks(marks_folder)
        self._struck_instances: dict[str, set[InstanceIds]] = {}

    def take(self, event: Any) -> None:
        xid = event.eventData
        if event.eventType != pynvml.nvmlEventTypeXidCriticalError or not self._rules.is_critical(xid):
            return
        uuid = pynvml.nvmlDeviceGetUUID(event.device)
        if xid in _RESET_XIDS and _recovery_action(event.device) is None:
            self._marks.add(uuid, xid)
        if ids := _instance_named_by(event):
            outer_id, _ = ids
            log.warning("critical error Xid %d in GPU instance %d of %s", xid, outer_id, uuid)
            self._struck_instances.setdefault(uuid, set()).add(ids)
            self._quarantine.report(f"{uuid}/{ids}", xid)
        else:
            self._quarantine.report(uuid, xid)

    def fault(self, uuid: str, handle: Any) -> str:
        if self._rules.off:
            return ""
        action = _recovery_action(handle)
        if action and self._rules.is_critical(_RECOVERY_ACTION_XID):
            unknown = f"the driver asks for recovery action {action}; do what `nvidia-smi -q` names as that"
            return _RECOVERIES.get(action, unknown)
        after_xid = self._quarantine.fault(uuid, needs_reset=lambda: _has_rows_to_remap(handle))
        if action is not None:
            return after_xid
        if _has_rows_to_remap(handle):  # Its Xid may have come before we started.
            return after_xid or f"rows of its memory have failed and are not remapped; {_RESET}"
        return self._marks.fault(uuid) or after_xid

    def instance_faults(self, uuid: str) -> dict[InstanceIds, str]:
        faults = {}
        for ids in self._struck_instances.get(uuid, ()):
            if fault := self._quarantine.fault(f"{uuid}/{ids}", needs_reset=lambda: False):
                faults[ids] = fault
        return faults


def _recovery_action(handle: Any) -> int | None:
    """None if the driver does not tell, as older ones do not."""
    try:
        [field] = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    except pynvml.NVMLError:
        return None
    return int(field.value.uiVal) if field.nvmlReturn == pynvml.NVML_SUCCESS else None


def _has_rows_to_remap(handle: Any) -> bool:
    try:
        _, _, is_pending, has_failed = pynvml.nvmlDeviceGetRemappedRows(handle)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return False
    return bool(is_pending or has_failed)


def _instance_named_by(event: Any) -> InstanceIds | None:
    if event.gpuInstanceId == _NO_INSTANCE:
        return None
    try:
        mode, _ = pynvml.nvmlDeviceGetMigMode(event.device)
    except pynvml.NVMLError:
        return None
    if mode != pynvml.NVML_DEVICE_MIG_ENABLE:
        return None
    inner_id = None if event.computeInstanceId == _NO_INSTANCE else event.computeInstanceId
    return event.gpuInstanceId, inner_id
