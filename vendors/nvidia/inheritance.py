"""The containers that HAMi's plugin started. They keep its library and its files, and no monitor directs them now."""

import os
import stat
import struct
from contextlib import suppress
from pathlib import Path

_MAGIC = 19920718
_INT32 = struct.Struct("<i")
_LAYOUTS = ((2_008_952, 2_008_904), (1_197_896, 1_197_888))
"""Newest first: the least size of a file, and where its monitor writes a negative number to block the container."""


def clear_blocks(containers: Path) -> list[Path]:
    """Return the files that were blocked. Nothing else in them is touched."""
    return [path for path in containers.glob("*_*/*.cache") if _clear_block(path)]


def _clear_block(path: Path) -> bool:
    """The container can write to its folder, so no link or pipe of its making is followed."""
    with suppress(OSError, struct.error):
        file = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(file)
            place = next((place for size, place in _LAYOUTS if status.st_size >= size), 0)
            has_known_layout = place and stat.S_ISREG(status.st_mode) and _read(file, 0) == _MAGIC
            if has_known_layout and _read(file, place) < 0:
                return os.pwrite(file, _INT32.pack(0), place) > 0
        finally:
            os.close(file)
    return False


def _read(file: int, place: int) -> int:
    return int(_INT32.unpack(os.pread(file, _INT32.size, place))[0])
