"""Nodes that refuse a pod for the same cause, found on the table. Only the best of them then needs the exact fit."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.table import Mask, RoomTable
from placement.state.node import NodeState
from protocol.devices import MILLI_PER_CORE, Kind, Offer
from protocol.refusals import Refusal
from protocol.requests import Request

_FEWEST_TO_GROUP = 8
_SLOTS, _MEMORY, _CORES = range(3)  # What a card lacks first. A later one is a nearer miss.


class _Build(NamedTuple):
    """Of a node whose cards are all alike and sound. Such nodes differ only in what is used of them."""

    kind: Kind
    withheld_mib: int
    rows: tuple[int, ...]
    families: frozenset[str]


class Alike(NamedTuple):
    nearest: str
    """To fitting; and of those that are equally near, the last by name."""
    names: list[str]


class Likeness:
    def __init__(self, table: RoomTable) -> None:
        self._table = table
        self._builds: list[_Build] = []
        self._build_ids: dict[_Build, int] = {}
        self._build_id_by_node: dict[str, int] = {}

    def put(self, node: NodeState) -> None:
        """After a change in its inventory, or in whether it is closed."""
        build = _build_of(node)
        if build is None:
            self._build_id_by_node.pop(node.name, None)
            return
        if build not in self._build_ids:
            self._build_ids[build] = len(self._builds)
            self._builds.append(build)
        self._build_id_by_node[node.name] = self._build_ids[build]

    def groups(self, fitter: Fitter, names: Iterable[str]) -> list[Alike]:
        """Of those among `names` that certainly do not fit. The other nodes are in no group."""
        if not _is_simple(fitter):
            return []
        names_by_build: dict[int | None, list[str]] = {}
        build_id_of = self._build_id_by_node.get
        for name in names:
            names_by_build.setdefault(build_id_of(name), []).append(name)
        groups: list[Alike] = []
        for build_id, of_build in names_by_build.items():
            if build_id is not None and len(of_build) >= _FEWEST_TO_GROUP:
                groups += self._groups_of(self._builds[build_id], fitter, of_build)
        return groups

    def _groups_of(self, build: _Build, fitter: Fitter, names: list[str]) -> Iterable[Alike]:
        request, everyone = fitter.demand.claims[0].request, [Alike(max(names), names)]
        if request.family not in build.families:
            return everyone
        if request.family != build.kind.family:
            return ()
        offers = fitter.offers(build.kind, request)
        if isinstance(offers, Refusal) or len(build.rows) < request.count:
            return everyone
        if len(offers) != 1 or offers[0].cost.slots != 1:
            return ()
        return self._by_shortfall(build, request, offers[0], names)

    def _by_shortfall(self, build: _Build, request: Request, offer: Offer, names: list[str]) -> Iterator[Alike]:
        """The arrays are by card and node, and follow `shortfall` in placement/fit/shortfalls.py."""
        table, cost = self._table, offer.cost
        cells = np.ix_(build.rows, [table.columns[name] for name in names])
        slots, memory, compute = table.slots[cells], table.memory[cells], table.compute[cells]
        has_slot = slots > 0
        has_memory = has_slot & (memory >= cost.memory_mib)
        has_room = has_memory & (compute >= cost.compute_milli)

        # The table cannot tell the figures of an over-booked card, nor judge one that has room but no cores at all.
        is_unclear = (has_slot & (memory < 0)) | (has_room & (compute == 0))
        if offer.needs_idle:
            is_unclear |= has_room & (slots < build.kind.capacity.slots)
        fitting = has_room.sum(axis=0)
        is_refused = (fitting < request.count) & ~is_unclear.any(axis=0)

        lacks_cores, lacks_memory = has_memory & ~has_room, has_slot & ~has_memory
        lacking = np.select([lacks_cores.any(axis=0), lacks_memory.any(axis=0)], [_CORES, _MEMORY], _SLOTS)
        free_cores = np.where(lacks_cores, compute // MILLI_PER_CORE, 0).max(axis=0)
        free_mib = np.where(lacks_memory, memory, 0).max(axis=0)
        nearness = np.select([fitting > 0, lacking == _CORES, lacking == _MEMORY], [fitting, free_cores, free_mib], 0)

        all_names = np.array(names, dtype=object)
        for lack in (_SLOTS, _MEMORY, _CORES):
            for some_fit in (fitting == 0, fitting > 0):
                members = is_refused & some_fit & (lacking == lack)
                if members.any():
                    yield _alike(all_names, members, nearness)


def _alike(names: NDArray[np.object_], members: Mask, nearness: NDArray[np.integer]) -> Alike:
    is_nearest = members & (nearness == nearness[members].max())
    return Alike(max(names[is_nearest].tolist()), names[members].tolist())


def _is_simple(fitter: Fitter) -> bool:
    """Whether only amounts tell one card of a kind from another."""
    if len(fitter.demand.claims) != 1 or fitter.needs_idle_cards:
        return False
    request = fitter.demand.claims[0].request
    has_own_rules = request.family in fitter.families_that_pick_tenants or request.family in fitter.families_that_rank
    names_cards = request.selector.ids or request.selector.not_ids
    return not (has_own_rules or names_cards or request.profiles or request.in_proportion)


def _build_of(node: NodeState) -> _Build | None:
    inventory = node.inventory
    rows = tuple(row for row, device in enumerate(inventory.devices) if device.kind.capacity.memory_mib)
    if not rows or inventory.cordoned or inventory.instances:
        return None
    first = inventory.devices[rows[0]]
    families = frozenset(device.kind.family for device in inventory.devices)
    if first.kind.profiles or inventory.closed or node.closed_to(first.kind.family):
        return None
    for device in inventory.devices:
        is_other = not device.kind.capacity.memory_mib and device.kind.family != first.kind.family
        if not is_other and (device.fault or device.kind != first.kind or device.withheld_mib != first.withheld_mib):
            return None
    return _Build(first.kind, first.withheld_mib, rows, families)
