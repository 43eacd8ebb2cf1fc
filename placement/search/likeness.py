"""Nodes that refuse a pod for the same cause, found on the table. Only the best of them then needs the exact fit."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.builds import Build, Builds
from placement.search.needs import MOST_ROOM
from placement.search.table import Columns, Mask, RoomTable
from placement.state.quota import Allowance, over_quota
from protocol.accounting.usage import usage_of
from protocol.devices import MILLI_PER_CORE, Amount, Grant, Offer
from protocol.objects import Role
from protocol.refusals import Reason, Refusal
from protocol.requests import Request

FEWEST_TO_GROUP = 8
LARGE_CLUSTER = 64
"""From so many nodes on, groups may be rough: all refuse, but some might have named another cause or container."""

_MOST_SIZES = 8  # Each takes a pass over the table.
_SLOTS, _MEMORY, _CORES = range(3)  # What a card lacks first. A later one is a nearer miss.

_Cells = NDArray[np.int32]


class Alike(NamedTuple):
    """Both are places among the columns that were asked about."""

    members: Columns
    nearest: Columns
    """Those of them that are nearest to fitting."""


def groups(
    table: RoomTable, builds: Builds, fitter: Fitter, allowances: Sequence[Allowance], columns: Columns
) -> Iterator[Alike]:
    """Of the nodes that certainly do not fit. The others are in no group.

    The table may change meanwhile, and what is yielded then holds for the columns that have not.
    """
    claims = fitter.demand.claims
    if len(claims) > 1 and len(table.columns) < LARGE_CLUSTER:
        return
    fewest = FEWEST_TO_GROUP if len(claims) == 1 else 1  # Several containers can take hundreds of tries on one node.
    if len(columns) < fewest or not 0 < len({claim.request for claim in claims}) <= _MOST_SIZES:
        return
    selectors = {claim.request.selector for claim in claims}
    listed_ids = chain.from_iterable(selector.ids | selector.not_ids for selector in selectors)
    for build, places in builds.among(columns, without_ids=listed_ids):
        if len(places) >= fewest:
            for alike in _Sorting(table, build, fitter, columns[places]).groups(allowances):
                yield Alike(places[alike.members], places[alike.nearest])


class _Sorting:
    """Of nodes of one build, none of which has a card that the pod lists. The arrays are by card and node."""

    def __init__(self, table: RoomTable, build: Build, fitter: Fitter, columns: Columns) -> None:
        self._table = table
        self._build = build
        self._fitter = fitter
        self._columns = columns
        self._is_left = np.ones(len(columns), dtype=np.bool_)

    def groups(self, allowances: Sequence[Allowance]) -> Iterator[Alike]:
        claims = self._fitter.demand.claims
        for request in dict.fromkeys(claim.request for claim in claims):
            if self._is_left.any():
                yield from self._by_itself(request)
        if len(self._table.columns) < LARGE_CLUSTER or not self._is_left.any():
            return
        if len(claims) > 1:
            yield from self._not_together()
        if allowances and self._is_over_quota(allowances):
            yield from self._take(self._is_left, -self._table.fullness[self._columns])

    def _take(self, is_member: Mask, nearness: NDArray[np.number] | None = None) -> Iterator[Alike]:
        members = np.flatnonzero(is_member & self._is_left)
        if len(members) == 0:
            return
        self._is_left[members] = False
        if nearness is None:
            yield Alike(members, members)
        else:
            of_members = nearness[members]
            yield Alike(members, members[of_members == of_members.max()])

    # One container

    def _by_itself(self, request: Request) -> Iterator[Alike]:
        fitter, build = self._fitter, self._build
        has_own_rules = request.family in fitter.families_that_pick_tenants | fitter.families_that_pick_sets
        if request.family not in build.families:
            return self._take(self._is_left)
        if request.family != build.kind.family or request.in_proportion or has_own_rules:
            return iter(())
        offers = fitter.offers(build.kind, request)
        if isinstance(offers, Refusal) and offers.reason is Reason.CARD_MEMORY:
            return self._take(self._is_left, -self._table.fullness[self._columns])  # Its figure is of what is free.
        if isinstance(offers, Refusal) or request.selector.ids:
            return self._take(self._is_left)
        if fitter.needs_idle_cards:
            return self._take(np.logical_and.reduce(self._slots < build.kind.capacity.slots))
        if build.kind.profiles:
            return self._without_a_place(offers)
        if len(build.rows) < request.count:
            return self._take(self._is_left)
        if len(offers) != 1 or offers[0].cost.slots != 1:
            return iter(())
        return self._by_shortfall(request, offers[0])

    def _without_a_place(self, offers: Sequence[Offer]) -> Iterator[Alike]:
        taken = self._cells(self._table.masks)
        has_no_place = np.ones(len(self._columns), dtype=np.bool_)
        for mask in {offer.cost.mask for offer in offers}:
            has_no_place &= (taken & mask).all(axis=0)
        return self._take(has_no_place)

    def _by_shortfall(self, request: Request, offer: Offer) -> Iterator[Alike]:
        """It follows `shortfall` in placement/fit/shortfalls.py."""
        slots, memory, compute, cost = self._slots, self._memory, self._compute, offer.cost
        has_slot = slots > 0
        has_memory = has_slot & (memory >= cost.memory_mib)
        has_room = has_memory & (compute >= cost.compute_milli)

        # The table cannot tell the figures of an over-booked card, nor judge one that has room but no cores at all.
        is_unclear = (has_slot & (memory < 0)) | (has_room & (compute == 0))
        if offer.needs_idle:
            is_unclear |= has_room & (slots < self._build.kind.capacity.slots)
        fitting = has_room.sum(axis=0, dtype=np.int32)
        is_refused = (fitting < request.count) & ~is_unclear.any(axis=0)
        if not is_refused.any():
            return

        lacks_cores, lacks_memory = has_memory & ~has_room, has_slot & ~has_memory
        lacking = np.select([lacks_cores.any(axis=0), lacks_memory.any(axis=0)], [_CORES, _MEMORY], _SLOTS)
        free_cores = compute.max(axis=0, where=lacks_cores, initial=0) // MILLI_PER_CORE
        free_mib = memory.max(axis=0, where=lacks_memory, initial=0)
        nearness = np.select([fitting > 0, lacking == _CORES, lacking == _MEMORY], [fitting, free_cores, free_mib], 0)
        for lack in (_SLOTS, _MEMORY, _CORES):
            for some_fit in (fitting == 0, fitting > 0):
                yield from self._take(is_refused & some_fit & (lacking == lack), nearness)

    # The whole pod

    def _not_together(self) -> Iterator[Alike]:
        """For each size, the cards must have as many places as the running containers need of it, or of larger ones."""
        running = [claim.request for claim in self._fitter.demand.claims if claim.role is not Role.INIT]
        costs = [(request.count, self._least_cost(request)) for request in running]
        for size in dict.fromkeys(cost for _, cost in costs if cost.slots and not self._build.kind.profiles):
            needed = sum(count for count, cost in costs if size.within(cost))
            places = self._slots // size.slots
            for free, taken in ((self._memory, size.memory_mib), (self._compute, size.compute_milli)):
                if taken:
                    places = np.minimum(places, np.maximum(free, 0) // min(taken, MOST_ROOM))
            all_places = places.sum(axis=0, dtype=np.int32)
            yield from self._take(all_places < needed, all_places)
        may_fit = self._table.possible(self._fitter, check_hosts=False)[self._columns]
        yield from self._take(~may_fit, -self._table.fullness[self._columns])

    def _is_over_quota(self, allowances: Sequence[Allowance]) -> bool:
        """As `least_usage`, but on these cards it is known what a percentage or a slice comes to."""
        demand, on_one_device = self._fitter.demand, []
        for claim in demand.claims:
            count, cost = claim.request.count, self._least_cost(claim.request)
            on_one_device.append((Grant("", Amount(0, count * cost.memory_mib, count * cost.compute_milli)),))
        return over_quota(allowances, usage_of(demand, tuple(on_one_device), self._fitter.families)) is not None

    def _least_cost(self, request: Request) -> Amount:
        """On one of these cards. It is nothing for a request of other devices."""
        kind = self._build.kind
        offers = self._fitter.offers(kind, request) if request.family == kind.family else ()
        if isinstance(offers, Refusal) or not offers:
            return Amount()
        return Amount(
            slots=min(offer.cost.slots for offer in offers),
            memory_mib=min(offer.cost.memory_mib for offer in offers),
            compute_milli=min(offer.cost.compute_milli for offer in offers),
        )

    @cached_property
    def _slots(self) -> _Cells:
        return self._cells(self._table.slots)

    @cached_property
    def _memory(self) -> _Cells:
        return self._cells(self._table.memory)

    @cached_property
    def _compute(self) -> _Cells:
        return self._cells(self._table.compute)

    def _cells(self, of_all_nodes: _Cells) -> _Cells:
        return of_all_nodes.take(self._build.rows, axis=0).take(self._columns, axis=1)
