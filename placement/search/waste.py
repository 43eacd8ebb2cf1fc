"""The `least-waste` policy: a placement costs what it adds to its node's waste. See docs/concepts/policies.md."""

import copy
from collections import Counter, OrderedDict
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from placement.fit.fitter import Fitter
from placement.search.table import Columns, Mask, RoomTable
from protocol.family import Families
from protocol.refusals import Refusal
from protocol.requests import PodShape, Request, Selector

MAX_SHAPES = 512
MAX_SIZES = 48
MAX_REFIT_GAP = 1000

_REACH_FLOOR = 0.1  # Lower, and one rare shape on scarce hardware outweighs all others.
_NEGLIGIBLE_CHANGE = 0.01
_REMEMBERED_SHAPES = 8192
_CACHED_SHAPES = 512
_CHUNK = 512  # Columns at a time, which keeps the arrays in the processor's cache.
_NEVER = np.float32(2)

Floats = NDArray[np.float32]


class _Workload(NamedTuple):
    """The shapes seen so far. Those that differ only in host or in allowed models have one *size*."""

    cpu: Floats
    memory: Floats
    allowed: Mask
    """By kind and shape."""
    weights: Floats
    """By shape and size; each shape has its weight in its own size."""
    shares: Floats
    """By kind and size: the part of each card that it takes."""
    cards: Floats
    cpu_per_card: float


class _Costs(NamedTuple):
    """By column."""

    stamps: NDArray[np.int64]
    costs: Floats
    rows: NDArray[np.uint8]


class WasteModel:
    def __init__(self, table: RoomTable) -> None:
        self._table = table
        self._counts: Counter[PodShape] = Counter()
        self._seen = self._refit_at = 0
        self._workload: _Workload | None = None
        self._shapes: list[PodShape] = []
        self._capacities = np.zeros((2, 0), dtype=np.float32)
        self._cache: OrderedDict[PodShape, _Costs] = OrderedDict()
        self._origin: WasteModel | None = None

    def on_copy(self, table: RoomTable) -> "WasteModel":
        """A model for a copy of the table. It starts from what this one knows, and changes none of that."""
        twin = copy.copy(self)
        twin._table, twin._origin = table, self
        twin._counts, twin._cache = self._counts.copy(), OrderedDict()
        twin._refit_at = self._seen + 1
        return twin

    def _inherited(self, shape: PodShape) -> _Costs | None:
        origin = self._origin
        while origin and origin._workload is self._workload:
            if known := origin._cache.get(shape):
                return _Costs(known.stamps.copy(), known.costs.copy(), known.rows.copy())
            origin = origin._origin
        return None

    def observe(self, shape: PodShape) -> None:
        if shape.request:
            self._counts[shape] += 1
            self._seen += 1
            if len(self._counts) > _REMEMBERED_SHAPES:
                self._counts = Counter(dict(self._counts.most_common(_REMEMBERED_SHAPES // 2)))

    def costs(self, fitter: Fitter, possible: Mask) -> tuple[Floats, NDArray[np.uint8]]:
        """For each node that is `possible`: the least cost there, and the row of the card that has it."""
        table, shape, width = self._table, fitter.shape, len(possible)
        if self._workload is None or self._seen >= self._refit_at or len(table.kinds) != self._capacities.shape[1]:
            self._refit(fitter.families)
        if shape not in self._cache and (inherited := self._inherited(shape)):
            self._cache[shape] = inherited
        if (known := self._cache.get(shape)) is None or len(known.stamps) != len(table.stamps):
            size = len(table.stamps)
            known = self._cache[shape] = _Costs(
                np.zeros(size, np.int64), np.zeros(size, np.float32), np.zeros(size, np.uint8)
            )
            if len(self._cache) > _CACHED_SHAPES:
                self._cache.popitem(last=False)
        self._cache.move_to_end(shape)
        stale = np.flatnonzero(possible & (known.stamps[:width] != table.stamps[:width]))
        for start in range(0, len(stale), _CHUNK):
            columns = stale[start : start + _CHUNK]
            known.costs[columns], known.rows[columns] = self._work_out(fitter, columns)
            known.stamps[columns] = table.stamps[columns]
        return known.costs[:width], known.rows[:width]

    def _work_out(self, fitter: Fitter, columns: Columns) -> tuple[Floats, NDArray[np.intp]]:
        """Arrays are by card, node and size."""
        table, workload, (request, host) = self._table, self._workload, fitter.shape
        assert workload is not None
        kinds, memory, compute = table.kind_ids[:, columns], table.memory[:, columns], table.compute[:, columns]
        cpu, host_memory = table.host_cpu[columns].astype(np.float32), table.host_memory[columns].astype(np.float32)
        free, shares = self._free(kinds, memory, compute), workload.shares[kinds[0]]
        has_room = (free[:, :, None] >= shares).astype(np.float32)
        usable = has_room * free[:, :, None]
        room, total, all_free = has_room.sum(axis=0), usable.sum(axis=0), free.sum(axis=0)
        before = self._waste(kinds[0], cpu, host_memory, room[None], total[None], all_free[None])[0]

        cpu, host_memory = cpu - np.float32(host.cpu_milli), host_memory - np.float32(host.memory_mib)
        if request is None:
            after = self._waste(kinds[0], cpu, host_memory, room[None], total[None], all_free[None])[0]
            return after - before, np.zeros(len(columns), dtype=np.intp)
        need = table.need(fitter, request)
        memory_left, compute_left = memory - need.memory[kinds].astype(np.int64), compute - need.compute[kinds]
        fits = (memory_left >= 0) & (compute_left >= 0)
        left = self._free(kinds, np.where(table.slots[:, columns] > 1, memory_left, 0), compute_left)
        still_has = (left[:, :, None] >= shares).astype(np.float32)
        changes = [still_has - has_room, still_has * left[:, :, None] - usable, left - free]
        if need.devices > 1:  # It takes the fullest cards that fit.
            order = np.where(fits, free, _NEVER).argsort(axis=0, kind="stable")
            taken = (order.argsort(axis=0) < need.devices).astype(np.float32)
            changes = [np.einsum("cn,cn...->n...", taken, each)[None] for each in changes]
        after = self._waste(kinds[0], cpu, host_memory, room + changes[0], total + changes[1], all_free + changes[2])
        if need.devices > 1:
            return after[0] - before, order[0]
        after[~fits] = np.inf
        return after.min(axis=0) - before, after.argmin(axis=0)

    def _waste(
        self, kinds: NDArray[np.intp], cpu: Floats, memory: Floats, room: Floats, usable: Floats, free: Floats
    ) -> Floats:
        """`room` counts the cards that have room for each size, and `usable` is all that is free on those."""
        workload = self._workload
        assert workload is not None
        weights = _hosted(workload, kinds, cpu, memory).astype(np.float32) @ workload.weights
        expected = np.einsum("cng,ng->cn", usable * (room >= workload.cards), weights)
        waste: Floats = free - expected
        if workload.cpu_per_card:
            waste += free * free / (free + np.maximum(cpu, 0) / np.float32(workload.cpu_per_card) + np.float32(1e-9))
        return waste

    def _free(self, kinds: NDArray[np.intp], memory: NDArray[np.integer], compute: NDArray[np.integer]) -> Floats:
        """The part of each card that is free: the lesser of its memory's and its compute's."""
        capacities = self._capacities[:, kinds]
        parts = np.minimum(memory.astype(np.float32) / capacities[0], compute.astype(np.float32) / capacities[1])
        free: Floats = np.maximum(parts, 0)
        return free

    def _refit(self, families: Families) -> None:
        table = self._table
        self._refit_at = self._seen + min(max(self._seen // 2, 1), MAX_REFIT_GAP)
        capacities = [
            (kind.capacity.memory_mib or np.inf, kind.capacity.compute_milli or np.inf) for kind in table.kinds
        ]
        has_new_kinds = len(capacities) != self._capacities.shape[1]
        self._capacities = np.array(capacities, dtype=np.float32).reshape(-1, 2).T

        popular = dict(self._counts.most_common(MAX_SHAPES))
        sizes: Counter[Request] = Counter()
        for shape, count in popular.items():
            sizes[_size_of(shape)] += count
        places = {size: place for place, size in enumerate(sorted(dict(sizes.most_common(MAX_SIZES)), key=repr))}
        shapes = [shape for shape in self._counts if shape in popular and _size_of(shape) in places]
        workload = self._describe(shapes, places, families)
        counts = np.array([self._counts[shape] for shape in shapes], dtype=np.float32)
        reach = self._reach(workload)
        weights = np.where(reach > 0, counts / (reach + _REACH_FLOOR) ** 2, 0)
        shares = np.where(workload.shares < _NEVER, workload.shares, np.nan)
        cards = workload.weights @ (np.nan_to_num(np.fmin.reduce(shares, initial=np.nan)) * workload.cards)
        workload = workload._replace(
            weights=(workload.weights * (weights / (weights.sum() or 1))[:, None]).astype(np.float32),
            cpu_per_card=float(counts @ workload.cpu / (counts @ cards or 1)),
        )
        old = self._workload
        if old is None or has_new_kinds or shapes != self._shapes or _has_moved(old, workload):
            self._workload, self._shapes = workload, shapes
            self._cache.clear()

    def _describe(self, shapes: list[PodShape], places: dict[Request, int], families: Families) -> _Workload:
        """With every weight 1."""
        kinds = self._table.kinds
        shares = np.full((len(kinds), len(places)), _NEVER)
        selectors = {shape.request.selector for shape in shapes if shape.request}
        allowed = np.zeros((len(kinds), len(shapes)), dtype=np.bool_)
        for kind_id, kind in enumerate(kinds):
            for size, place in places.items():
                if size.family == kind.family and not isinstance(
                    offers := families[size.family].offers(kind, size), Refusal
                ):
                    cost = np.array(offers[0].cost[1:3], dtype=np.float32)
                    shares[kind_id, place] = max((cost / self._capacities[:, kind_id]).max(), np.float32(1e-6))
            takes = {selector: selector.allows_model(kind.model) for selector in selectors}
            allowed[kind_id] = [shape.request is not None and takes[shape.request.selector] for shape in shapes]
        weights = np.zeros((len(shapes), len(places)), dtype=np.float32)
        weights[np.arange(len(shapes)), [places[_size_of(shape)] for shape in shapes]] = 1
        cpu, memory = np.array([shape.host for shape in shapes], dtype=np.float32).reshape(-1, 2).T.copy()
        return _Workload(cpu, memory, allowed, weights, shares, np.array([s.count for s in places], np.float32), 0.0)

    def _reach(self, workload: _Workload) -> Floats:
        """For each shape, the part of all that is free which lies on nodes where it fits."""
        table, reached, everything = self._table, np.zeros(len(workload.cpu), dtype=np.float32), 0.0
        for start in range(0, len(table.names) if table.kinds else 0, _CHUNK):
            part = slice(start, min(start + _CHUNK, len(table.names)))
            kinds = table.kind_ids[:, part]
            free = self._free(kinds, table.memory[:, part], table.compute[:, part])
            has_cards = (free[:, :, None] >= workload.shares[kinds[0]]).sum(axis=0) >= workload.cards
            hosted = _hosted(workload, kinds[0], table.host_cpu[part], table.host_memory[part])
            reached += free.sum(axis=0) @ (has_cards.astype(np.float32) @ workload.weights.T * hosted)
            everything += float(free.sum())
        return reached / np.float32(everything or 1)


def _hosted(workload: _Workload, kinds: NDArray[np.intp], cpu: NDArray[np.number], memory: NDArray[np.number]) -> Mask:
    """By node and shape."""
    hosted: Mask = workload.allowed[kinds]
    hosted &= cpu[:, None] >= workload.cpu
    hosted &= memory[:, None] >= workload.memory
    return hosted


def _has_moved(old: _Workload, new: _Workload) -> bool:
    """If not, the costs that have been worked out are kept."""
    is_same_ratio = abs(new.cpu_per_card - old.cpu_per_card) <= _NEGLIGIBLE_CHANGE * old.cpu_per_card
    return not is_same_ratio or float(np.abs(new.weights - old.weights).sum()) > _NEGLIGIBLE_CHANGE


def _size_of(shape: PodShape) -> Request:
    assert shape.request is not None
    return structs.replace(shape.request, selector=Selector(), same_numa=False)
