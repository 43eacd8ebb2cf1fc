"""What a pod adds to each node's waste: to the free room there that the pods to come cannot use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement.search.least_waste.batch import Batch
from placement.search.least_waste.workload import NEVER, Floats
from placement.search.needs import Need
from placement.search.table import Mask
from protocol.requests import Host

_TINY = np.float32(1e-9)  # So that a node with nothing free does not divide by 0.


class _Room(NamedTuple):
    """What is free, by case and node. A case is one card, or the whole node after one way to place the pod."""

    free: Floats
    cards: Floats
    """Also by size: how many cards have room for it."""
    usable: Floats
    """Also by size: all that is free on those cards."""

    def plus(self, other: "_Room") -> "_Room":
        return _Room(self.free + other.free, self.cards + other.cards, self.usable + other.usable)

    def minus(self, other: "_Room") -> "_Room":
        return _Room(self.free - other.free, self.cards - other.cards, self.usable - other.usable)

    def summed(self) -> "_Room":
        """All the cards, as one case."""
        return _Room(self.free.sum(axis=0)[None], self.cards.sum(axis=0)[None], self.usable.sum(axis=0)[None])

    def summed_over(self, is_taken: Mask) -> "_Room":
        """The cards that are taken, as one case."""
        counts = is_taken.astype(np.float32)
        return _Room(
            free=np.einsum("cn,cn->n", counts, self.free)[None],
            cards=np.einsum("cn,cns->ns", counts, self.cards)[None],
            usable=np.einsum("cn,cns->ns", counts, self.usable)[None],
        )


def least_costs(batch: Batch, need: Need | None, host: Host) -> tuple[Floats, NDArray[np.intp]]:
    """For each node: the least that the pod can add, and the row of the card where it does. `need` is for its cards."""
    cards_now = _room_by_card(batch, batch.free)
    node_now = cards_now.summed()
    waste_now = _waste(batch, node_now, batch.host_cpu, batch.host_memory)[0]

    cpu_left = batch.host_cpu - np.float32(host.cpu_milli)
    memory_left = batch.host_memory - np.float32(host.memory_mib)
    if need is None:
        waste_after = _waste(batch, node_now, cpu_left, memory_left)[0]
        return waste_after - waste_now, np.zeros(len(batch.columns), dtype=np.intp)

    fits, free_after = _free_after(batch, need)
    change_by_card = _room_by_card(batch, free_after).minus(cards_now)

    if need.devices > 1:  # It takes the fullest cards that fit.
        fullest_first = np.where(fits, batch.free, NEVER).argsort(axis=0, kind="stable")
        is_taken = fullest_first.argsort(axis=0) < need.devices
        node_after = node_now.plus(change_by_card.summed_over(is_taken))
        waste_after = _waste(batch, node_after, cpu_left, memory_left)[0]
        return waste_after - waste_now, fullest_first[0]

    waste_by_card = _waste(batch, node_now.plus(change_by_card), cpu_left, memory_left)
    waste_by_card[~fits] = np.inf
    return waste_by_card.min(axis=0) - waste_now, waste_by_card.argmin(axis=0)


def _room_by_card(batch: Batch, free: Floats) -> _Room:
    free_by_size = free[:, :, None]
    cards = (free_by_size >= batch.parts).astype(np.float32)
    return _Room(free, cards, cards * free_by_size)


def _free_after(batch: Batch, need: Need) -> tuple[Mask, Floats]:
    """By card and node: whether the pod fits, and the part that it would leave free."""
    memory_left = batch.memory - need.memory[batch.kinds].astype(np.int64)
    compute_left = batch.compute - need.compute[batch.kinds]
    fits = (memory_left >= 0) & (compute_left >= 0)
    memory_left[batch.slots <= 1] = 0  # Once the last slot is taken, nobody can use the rest.
    return fits, batch.workload.free_parts(batch.kinds, memory_left, compute_left)


def _waste(batch: Batch, room: _Room, cpu: Floats, memory: Floats) -> Floats:
    """By case and node, in cards."""
    workload = batch.workload
    hosted = workload.hosted(batch.node_kinds, cpu, memory)
    size_weights = hosted.astype(np.float32) @ workload.weights
    usable = np.where(room.cards >= workload.card_counts, room.usable, np.float32(0))
    expected_use = np.einsum("cns,ns->cn", usable, size_weights)
    waste: Floats = room.free - expected_use

    if workload.cpu_per_card:  # Cards are also stranded where too little CPU is left to feed them.
        cards_fed = np.maximum(cpu, 0) / np.float32(workload.cpu_per_card)
        waste += room.free * room.free / (room.free + cards_fed + _TINY)
    return waste
