"""The least that a request takes of each kind of device, in the form that the room table compares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from protocol.devices import Kind
from protocol.refusals import Refusal
from protocol.requests import Request
from protocol.text import INT32_MAX

MOST_ROOM = INT32_MAX - 1
"""Larger amounts are cut to this."""
_IMPOSSIBLE = MOST_ROOM + 1


class Need(NamedTuple):
    """What a request takes at least of one device of each kind, and on how many devices."""

    memory: NDArray[np.int32]
    compute: NDArray[np.int32]
    devices: int
    same_memory: int | None
    """The one value of `memory`, if it has only one; like `same_compute`."""
    same_compute: int | None


class _Known(NamedTuple):
    kinds: Sequence[Kind]
    need: Need


def need_of(fitter: Fitter, request: Request, kinds: Sequence[Kind]) -> Need:
    """The fitter keeps it for as long as it is asked with this very list of kinds, which must not change."""
    known: _Known | None = fitter.needs.get(request)
    if known is None or known.kinds is not kinds:
        known = _Known(kinds, _work_out(fitter, request, kinds))
        fitter.needs[request] = known
    return known.need


def _work_out(fitter: Fitter, request: Request, kinds: Sequence[Kind]) -> Need:
    least_memory: dict[int, int] = {}
    least_compute: dict[int, int] = {}
    devices = request.count
    for kind_id, kind in enumerate(kinds):
        if kind.family != request.family:
            continue
        offers = fitter.offers(kind, request)
        if isinstance(offers, Refusal):
            continue
        least_memory[kind_id] = min(MOST_ROOM, *(offer.cost.memory_mib for offer in offers))
        least_compute[kind_id] = min(MOST_ROOM, *(offer.cost.compute_milli for offer in offers))
        if any(offer.cost.mask for offer in offers):
            devices = 1  # One card can serve several partitions.

    # Its memory rules out a kind that cannot serve. Its compute is like the others', since one value compares faster.
    usual_compute = min(least_compute.values(), default=0)
    memory = [least_memory.get(kind_id, _IMPOSSIBLE) for kind_id in range(len(kinds))]
    compute = [least_compute.get(kind_id, usual_compute) for kind_id in range(len(kinds))]
    return Need(
        memory=np.array(memory, np.int32),
        compute=np.array(compute, np.int32),
        devices=devices,
        same_memory=_only_value(memory),
        same_compute=_only_value(compute),
    )


def _only_value(values: list[int]) -> int | None:
    return values[0] if len(set(values)) == 1 else None
