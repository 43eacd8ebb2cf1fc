"""The assignment annotations: `<id>,<family>,<MiB>,<cores>:` per device, and `;` after each container."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from protocol.devices import MILLI_PER_CORE, Amount, Grant
from protocol.errors import InputError, quoted
from protocol.objects import Pod
from protocol.text import parse_count

Segment = tuple[Grant, ...]

_LONGEST_KEPT = 100


def encode_segments(segments: Iterable[Sequence[Grant]], *, family: str) -> str:
    return encode_typed_segments([(family, grant) for grant in segment] for segment in segments)


def encode_typed_segments(segments: Iterable[Sequence[tuple[str, Grant]]]) -> str:
    """Each grant comes with what to write for its type."""
    pieces = []
    for segment in segments:
        for type_name, grant in segment:
            pieces.append(f"{grant.device_id},{type_name},{grant.cost.memory_mib},{grant.cost.cores}:")
        pieces.append(";")
    return "".join(pieces)


def encode_for_pod(pod: Pod, grants: Mapping[str, Sequence[Grant]], *, family: str) -> str:
    """One segment per container, init containers first; empty for those that `grants` does not name."""
    return encode_segments((grants.get(container.name, ()) for container, _ in pod.containers()), family=family)


def decode_segments(value: str) -> list[Segment]:
    """Only the segments that name a device: HAMi's releases disagree on empty ones, so position means nothing."""
    segments = []
    for text in value.split(";"):
        grants = []
        for piece in text.split(":"):
            if piece and (grant := _grant(piece)):
                grants.append(grant)
        if grants:
            segments.append(tuple(grants))
    return segments


def _grant(piece: str) -> Grant | None:
    device_id, comma, rest = piece.partition(",")
    if not comma:
        return None
    if rest.count(",") < 2:
        raise InputError(f"{quoted(piece)} is not of the form ID,TYPE,MIB,CORES")
    # HAMi v2.5 to v2.9 append a MIG slot in brackets. With no id, it is v2.4's placeholder for no devices.
    device_id = device_id.strip().partition("[")[0]
    if not device_id:
        return None
    return Grant(sys.intern(device_id), _shared_cost(rest) if len(rest) <= _LONGEST_KEPT else _cost(rest))


@lru_cache(maxsize=1024)
def _shared_cost(fields: str) -> Amount:
    return _cost(fields)


def _cost(fields: str) -> Amount:
    _, memory_mib, cores, *_ = fields.split(",")
    return Amount(
        slots=1, memory_mib=parse_count(memory_mib.strip()), compute_milli=parse_count(cores.strip()) * MILLI_PER_CORE
    )
