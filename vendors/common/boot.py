"""Telling one boot of the host from the next, for what a reboot undoes."""

from pathlib import Path

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def read_boot_id() -> str:
    """Raises OSError."""
    return _BOOT_ID.read_text().strip()
