"""The size of a claim's share: as `capacity.requests`, and as the opaque `Share` config that stands for those."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from protocol.dra.names import API_VERSION
from protocol.errors import InputError, quoted
from protocol.quantity import Quantity, parse_quantity, whole_quantity
from protocol.text import INT32_MAX

SHARE = "Share"
MEMORY, CORES = "memory", "cores"

_MIB = 2**20
_ALL_CORES = 100
_EXAMPLE = "such as {memory: 4Gi, cores: 30}"


class Size(NamedTuple):
    """None is what the claim leaves out."""

    memory_mib: int | None = None
    cores: int | None = None

    @property
    def is_share(self) -> bool:
        return self != Size()


def plain_capacity(requests: Mapping[str, Quantity]) -> dict[str, str]:
    """Without the domains, which may be a peer's. Raises InputError."""
    plain = {}
    for name, value in requests.items():
        short_name = name.rpartition("/")[2]
        if short_name not in (MEMORY, CORES):
            raise InputError(f"capacity {quoted(name)} cannot be asked for; ask for memory and cores, {_EXAMPLE}")
        if short_name in plain:
            raise InputError(f"capacity {short_name} is asked for under two names; keep one")
        plain[short_name] = str(value)
    return plain


def size_of(amounts: Mapping[str, Quantity]) -> Size:
    """Raises InputError."""
    memory, cores = amounts.get(MEMORY), amounts.get(CORES)
    return Size(None if memory is None else _memory_mib(memory), None if cores is None else _cores(cores))


def share_parameters(amounts: Mapping[str, str]) -> dict[str, str]:
    return dict(sorted({"apiVersion": API_VERSION, "kind": SHARE, **amounts}.items()))


def read_share(parameters: object) -> Size:
    """From any opaque parameters that a claim or a class has for our driver. Raises InputError."""
    cure = f"write {{apiVersion: {API_VERSION}, kind: {SHARE}, memory: 4Gi, cores: 30}}"
    if not isinstance(parameters, dict) or parameters.get("kind") != SHARE:
        kind = parameters.get("kind") if isinstance(parameters, dict) else None
        raise InputError(f"config of kind {quoted(kind)} is not for a claim to have; {cure}")
    if parameters.get("apiVersion") != API_VERSION:
        raise InputError(f"a {SHARE} has apiVersion {quoted(parameters.get('apiVersion'))}; {cure}")
    if unknown := parameters.keys() - {"apiVersion", "kind", MEMORY, CORES}:
        raise InputError(f"a {SHARE} has no field {quoted(min(unknown))}; {cure}")
    return size_of(parameters)


def _memory_mib(value: Quantity) -> int:
    size_bytes = parse_quantity(value)
    if size_bytes < _MIB:
        meant = f"{size_bytes}Mi" if size_bytes > 0 and size_bytes.denominator == 1 else "4Gi"
        raise InputError(f"memory {quoted(value)} is in bytes, and less than 1Mi; write it with a unit, as in {meant}")
    if size_bytes > INT32_MAX * _MIB:
        raise InputError(f"memory {quoted(value)} is more than any card has; write the size of one, as in 4Gi")
    return math.ceil(size_bytes / _MIB)


def _cores(value: Quantity) -> int:
    cores = whole_quantity(value)
    if cores is None or cores > _ALL_CORES:
        raise InputError(f"cores {quoted(value)} is no percentage of a card; write a whole number from 0 to 100")
    return cores
