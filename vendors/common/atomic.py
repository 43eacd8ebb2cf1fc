"""Replacing a file so that a reader sees all of the old or all of the new."""

import os
from pathlib import Path


def replace_file(path: Path, content: bytes, *, durable: bool = False) -> None:
    """`durable` waits for the disk. Raises OSError."""
    draft = path.with_suffix(".tmp")
    with draft.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
    if durable:  # The new name is in the folder, which a power cut could else take back.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
