"""The assignment annotations: `<id>,<family>,<MiB>,<cores>:` per device, and `;` after each container."""

from collections.abc import Iterable, Mapping, Sequence

from protocol.devices import MILLI_PER_CORE, Amount, Grant
from protocol.errors import InputError, quoted
from protocol.objects import Pod
from protocol.text import parse_count

Segment = tuple[Grant, ...]


def encode_segments(segments: Iterable[Sequence[Grant]], *, family: str) -> str:
    return "".join(
        "".join(f"{grant.device_id},{family},{grant.cost.memory_mib},{grant.cost.cores}:" for grant in segment) + ";"
        for segment in segments
    )


def encode_for_pod(pod: Pod, grants: Mapping[str, Sequence[Grant]], *, family: str) -> str:
    """One segment per container, init containers first; empty for those that `grants` does not name."""
    return encode_segments((grants.get(container.name, ()) for container, _ in pod.containers()), family=family)


def decode_segments(value: str) -> list[Segment]:
    """Only the segments that name a device: HAMi's releases disagree on empty ones, so position means nothing."""
    segments = (
        tuple(grant for piece in segment.split(":") if (grant := _grant(piece))) for segment in value.split(";")
    )
    return [segment for segment in segments if segment]


def _grant(piece: str) -> Grant | None:
    if "," not in piece:
        return None
    fields = [field.strip() for field in piece.split(",")]
    if len(fields) < 4:
        raise InputError(f"{quoted(piece)} is not of the form ID,TYPE,MIB,CORES")
    device_id = fields[0].partition("[")[0]  # HAMi v2.5 to v2.9 append a MIG slot in brackets.
    if not device_id:
        return None  # HAMi v2.4's placeholder for a container without devices.
    return Grant(device_id, Amount(1, parse_count(fields[2]), parse_count(fields[3]) * MILLI_PER_CORE))
