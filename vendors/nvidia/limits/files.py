"""The files `limits` and `usage`.

limiter/base/formats.h is the library's side of them, and docs/reference/stored-formats.md the format.
"""

import fcntl
import mmap
import os
import stat
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

FORMAT_VERSION = 1
MAX_PROCESSES = 1024

_LIMITS_MAGIC, _USAGE_MAGIC = b"SWLIMITS", b"SWUSAGE\0"
_HEADER = struct.Struct("<8sIIQQ32x")
_CARD_LIMITS = struct.Struct("<64s7Q8x")
_CARD_USAGE = struct.Struct("<6Q16x")
_WORD = 8
_SLOTS_BYTES = MAX_PROCESSES * _WORD
_CARD_USAGE_BYTES = _CARD_USAGE.size + 2 * _SLOTS_BYTES
_FLOCK = struct.Struct("hhqqi4x")
_ABSURD_BYTES = 2**50


class CorePolicy(IntEnum):
    DEFAULT = 0
    FORCE = 1
    DISABLE = 2


class Command(IntEnum):
    RUN = 0
    THROTTLE = 1
    PAUSE = 2


class CardLimits(NamedTuple):
    uuid: str
    memory_bytes: int
    cores: int
    turn: int = 0
    """Where in each period the container's time is renewed, in percent."""
    command: Command = Command.RUN
    cost_permille: int = 1000
    expires_ns: int = 0
    """When the two fields above lapse, on the monotonic clock."""
    seen_launch_ns: int = 0
    """Once this is the usage file's `last_launch_ns`, the next launch notes a new one."""


class Limits(NamedTuple):
    cards: tuple[CardLimits, ...]
    observe_only: bool = False
    core_policy: CorePolicy = CorePolicy.DEFAULT


class CardUsage(NamedTuple):
    held_bytes: int = 0
    context_bytes: int = 0
    last_launch_ns: int = 0
    measured_ns: int = 0
    refusals: int = 0
    delays: int = 0


class Usage(NamedTuple):
    cards: Sequence[CardUsage]
    pids: Mapping[int, int]
    """The live processes by slot, as the kernel names them to us."""


class DamagedError(Exception):
    pass


def encode_limits(limits: Limits) -> bytes:
    header = _HEADER.pack(_LIMITS_MAGIC, FORMAT_VERSION, len(limits.cards), limits.observe_only, limits.core_policy)
    return header + b"".join(_CARD_LIMITS.pack(card.uuid.encode(), *card[1:]) for card in limits.cards)


def read_limits(path: Path) -> Limits:
    """Raises OSError and DamagedError."""
    data = path.read_bytes()
    _, observe_only, policy = _read_header(data, _LIMITS_MAGIC, _CARD_LIMITS.size)
    try:
        cards = tuple(
            CardLimits(uuid.rstrip(b"\0").decode(), memory, cores, turn, Command(command), *rest)
            for uuid, memory, cores, turn, command, *rest in _CARD_LIMITS.iter_unpack(data[_HEADER.size :])
        )
        return Limits(cards, bool(observe_only), CorePolicy(policy))
    except ValueError as error:
        raise DamagedError(str(error)) from None


def rewrite_limits(path: Path, limits: Limits) -> None:
    """For the same cards. Running processes have the file mapped, so it is changed in place, a whole word at a time."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped, memoryview(mapped).cast("Q") as words:
        for index, word in enumerate(memoryview(encode_limits(limits)).cast("Q")):
            if words[index] != word:
                words[index] = word


def empty_usage(card_count: int) -> bytes:
    return _HEADER.pack(_USAGE_MAGIC, FORMAT_VERSION, card_count, 0, 0) + bytes(card_count * _CARD_USAGE_BYTES)


def read_usage(path: Path, card_count: int) -> Usage:
    """The container can do anything to this file, so it is read and never mapped. Raises OSError and DamagedError."""
    size = _HEADER.size + card_count * _CARD_USAGE_BYTES
    with _open_untrusted(path) as file:
        if os.fstat(file).st_size > size:
            os.ftruncate(file, size)  # No quota counts this file against the pod.
        data = os.pread(file, size, 0)
        count, slots_touched, _ = _read_header(data, _USAGE_MAGIC, _CARD_USAGE_BYTES)
        if count != card_count:
            raise DamagedError(f"it is for {count} cards, not {card_count}")
        holders = {slot: _lock_holder(file, slot, 1) for slot in range(min(slots_touched, MAX_PROCESSES))}
    pids = {slot: pid for slot, pid in holders.items() if pid is not None}

    def total(start: int) -> int:
        held = memoryview(data)[start : start + _SLOTS_BYTES].cast("Q")
        return min(sum(held[slot] for slot in pids), _ABSURD_BYTES)

    cards = []
    for start in range(_HEADER.size, size, _CARD_USAGE_BYTES):
        last_launch_ns, _, measured_ns, _, refusals, delays = _CARD_USAGE.unpack_from(data, start)
        held = total(start + _CARD_USAGE.size)
        by_contexts = total(start + _CARD_USAGE.size + _SLOTS_BYTES)
        cards.append(CardUsage(held, min(by_contexts, held), last_launch_ns, measured_ns, refusals, delays))
    return Usage(cards, pids)


def is_in_use(usage: Path) -> bool:
    try:
        with _open_untrusted(usage) as file:
            return _lock_holder(file, 0, MAX_PROCESSES) is not None
    except (OSError, DamagedError):
        return False


@contextmanager
def _open_untrusted(path: Path) -> Iterator[int]:
    file = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)  # A lease would make us wait.
    try:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            raise DamagedError("it is not a plain file")
        yield file
    finally:
        os.close(file)


def _lock_holder(file: int, start: int, length: int) -> int | None:
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0)
    kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))
    return None if kind == fcntl.F_UNLCK else int(pid)


def _read_header(data: bytes, magic: bytes, card_bytes: int) -> tuple[int, int, int]:
    if len(data) < _HEADER.size or not data.startswith(magic):
        raise DamagedError("it does not start with its header")
    _, version, count, first_word, second_word = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise DamagedError(f"it has format version {version}, and we read {FORMAT_VERSION}")
    if len(data) != _HEADER.size + count * card_bytes:
        raise DamagedError(f"{len(data)} bytes are not the size for {count} cards")
    return count, first_word, second_word
