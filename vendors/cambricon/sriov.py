"""Setting a card's number of virtual functions."""

import time
from pathlib import Path

from protocol.errors import InputError
from vendors.common.driver import DriverError

SETTLE_S = 1.0


def set_virtual_functions(folder: Path, wanted: int, *, settle_s: float = SETTLE_S) -> None:
    """Raises InputError if the card cannot have so many. After a DriverError it has as many as before."""
    try:
        most = int((folder / "sriov_totalvfs").read_text())
        before = int((folder / "sriov_numvfs").read_text())
    except (OSError, ValueError) as error:
        raise DriverError(f"cannot read its SR-IOV settings: {error}; enable SR-IOV in the firmware") from None
    if wanted > most:
        raise InputError(f"--virtualization-num {wanted} is too many for card {folder.name}; use 1 to {most}")
    try:
        _change(folder / "sriov_numvfs", wanted, settle_s)
    except (OSError, ValueError) as error:
        try:
            _change(folder / "sriov_numvfs", before, settle_s)
            outcome = f"it has {before}, as before"
        except (OSError, ValueError) as failure:
            outcome = f"nor can its {before} be restored: {failure}"
        raise DriverError(f"cannot give it {wanted} virtual functions: {error}; {outcome}") from None


def _change(file: Path, wanted: int, settle_s: float) -> None:
    """The kernel changes the number only from 0."""
    now = int(file.read_text())
    if now == wanted:
        return
    steps = (0, wanted) if now and wanted else (wanted,)
    for step in steps:
        file.write_text(f"{step}\n")
        time.sleep(settle_s)
        now = int(file.read_text())
        if now != step:
            raise ValueError(f"it has {now} after {step} was written")
