"""From the pods seen so far to a workload."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from placement.search.least_waste.batch import batches
from placement.search.least_waste.workload import NEVER, Floats, Workload
from placement.search.table import Mask, RoomTable
from placement.steps import Steps
from protocol.devices import Kind
from protocol.family import Families
from protocol.refusals import Refusal
from protocol.requests import PodShape, Request, Selector

MAX_SHAPES = 512
MAX_SIZES = 48

_REACH_FLOOR = 0.1  # Lower, and one rare shape on scarce hardware outweighs all others.
_LEAST_PART = np.float32(1e-6)  # Even a request for nothing has no room on a full card.


def learn_workload(seen: Counter[PodShape], table: RoomTable, families: Families) -> Steps[Workload]:
    """A shape weighs more the more often it comes, and the less of the cluster it can use."""
    shapes, sizes = _most_common(seen)
    yield
    workload = _unweighted(shapes, sizes, table.kinds, families)
    yield
    counts = np.array([seen[shape] for shape in shapes], dtype=np.float32)
    reach = yield from _reach(workload, table)
    weights = np.where(reach > 0, counts / (reach + _REACH_FLOOR) ** 2, 0)
    weights /= weights.sum() or 1
    return replace(workload, shape_weights=weights.astype(np.float32), cpu_per_card=_cpu_per_card(workload, counts))


def differs(old: Workload, new: Workload, *, by_more_than: float) -> bool:
    if old.shapes != new.shapes or len(old.card_memory) != len(new.card_memory):
        return True
    cpu_change = abs(new.cpu_per_card - old.cpu_per_card)
    weight_change = float(np.abs(new.shape_weights - old.shape_weights).sum())
    return cpu_change > by_more_than * old.cpu_per_card or weight_change > by_more_than


def _most_common(seen: Counter[PodShape]) -> tuple[list[PodShape], list[Request]]:
    """The shapes and sizes that are worth the work. Their order does not follow their counts, so it seldom changes."""
    common_shapes = dict(seen.most_common(MAX_SHAPES))
    size_of = {shape: _size_of(shape) for shape in common_shapes}
    size_counts: Counter[Request] = Counter()
    for shape, count in common_shapes.items():
        size_counts[size_of[shape]] += count
    common_sizes = dict(size_counts.most_common(MAX_SIZES))
    shapes = [shape for shape in seen if size_of.get(shape) in common_sizes]
    return shapes, sorted(common_sizes, key=repr)


def _unweighted(shapes: list[PodShape], sizes: list[Request], kinds: Sequence[Kind], families: Families) -> Workload:
    parts = np.zeros((len(kinds), len(sizes)), dtype=np.float32)
    for kind_id, kind in enumerate(kinds):
        parts[kind_id] = [_part_taken(size, kind, families) for size in sizes]
    index_of_size = {size: index for index, size in enumerate(sizes)}
    return Workload(
        shapes=shapes,
        host_cpu=np.array([shape.host.cpu_milli for shape in shapes], dtype=np.float32),
        host_memory=np.array([shape.host.memory_mib for shape in shapes], dtype=np.float32),
        allows=_allows(shapes, kinds),
        size_of_shape=np.array([index_of_size[_size_of(shape)] for shape in shapes], dtype=np.intp),
        parts=parts,
        card_counts=np.array([size.count for size in sizes], dtype=np.float32),
        card_memory=np.array([_divisor(kind.capacity.memory_mib) for kind in kinds], dtype=np.float32),
        card_compute=np.array([_divisor(kind.capacity.compute_milli) for kind in kinds], dtype=np.float32),
        shape_weights=np.ones(len(shapes), dtype=np.float32),
    )


def _part_taken(size: Request, kind: Kind, families: Families) -> np.float32:
    if size.family != kind.family:
        return NEVER
    offers = families[size.family].offers(kind, size)
    if isinstance(offers, Refusal):
        return NEVER
    cost = offers[0].cost
    of_memory = np.float32(cost.memory_mib) / _divisor(kind.capacity.memory_mib)
    of_compute = np.float32(cost.compute_milli) / _divisor(kind.capacity.compute_milli)
    return max(of_memory, of_compute, _LEAST_PART)


def _divisor(capacity: int) -> np.float32:
    return np.float32(capacity or np.inf)


def _allows(shapes: list[PodShape], kinds: Sequence[Kind]) -> Mask:
    selectors = [_request_of(shape).selector for shape in shapes]
    distinct_selectors = set(selectors)
    allows = np.zeros((len(kinds), len(shapes)), dtype=np.bool_)
    for kind_id, kind in enumerate(kinds):
        verdicts = {selector: selector.allows_model(kind.model) for selector in distinct_selectors}
        allows[kind_id] = [verdicts[selector] for selector in selectors]
    return allows


def _reach(workload: Workload, table: RoomTable) -> Steps[Floats]:
    """For each shape, how much of all that is free lies on nodes where it fits, from 0 to 1."""
    reached = np.zeros(len(workload.shapes), dtype=np.float32)
    if not table.kinds:
        return reached
    all_free = 0.0
    for batch in batches(table, workload, np.arange(len(table.names))):
        cards_with_room = (batch.free[:, :, None] >= batch.parts).sum(axis=0)
        has_cards_for_size = cards_with_room >= batch.workload.card_counts
        fits = batch.workload.hosted(batch.node_kinds, batch.host_cpu, batch.host_memory)
        fits &= has_cards_for_size[:, batch.workload.size_of_shape]
        reached += batch.free.sum(axis=0) @ fits.astype(np.float32)
        all_free += float(batch.free.sum())
        yield
    return reached / np.float32(all_free or 1)


def _cpu_per_card(workload: Workload, counts: Floats) -> float:
    """Over all the pods seen. Each takes its part of the kind of which it takes least."""
    least_parts = workload.parts.min(axis=0, initial=NEVER)
    least_parts[least_parts == NEVER] = 0
    cards_by_size = least_parts * workload.card_counts
    all_cards = counts @ cards_by_size[workload.size_of_shape]
    all_cpu = counts @ workload.host_cpu
    return float(all_cpu / (all_cards or 1))


def _request_of(shape: PodShape) -> Request:
    assert shape.request is not None, "only pods that ask for cards are counted"
    return shape.request


def _size_of(shape: PodShape) -> Request:
    return structs.replace(_request_of(shape), selector=Selector(), same_numa=False)
