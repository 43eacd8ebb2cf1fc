"""A file of queues that somebody wants to try."""

from pathlib import Path

from protocol.errors import InputError
from protocol.queues.config import QueueConfig
from protocol.queues.reading import read_queues
from vendors.common.userfile import read_text


def read_queues_file(path: Path) -> QueueConfig:
    """Raises InputError."""
    text = read_text(path)
    try:
        return read_queues(text)
    except InputError as error:
        raise InputError(f"{path} {error}") from None
