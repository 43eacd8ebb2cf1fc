"""The pods to expect, as arrays.

A *shape* is what one pod asks for. Shapes that differ only in host, or in the models that they allow, have one *size*.
A *part* is a fraction of one card, from 0 to 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from placement.search.table import Mask
from protocol.requests import PodShape

Floats = NDArray[np.float32]
KindIds = NDArray[np.intp]

NEVER = np.float32(2)
"""A part that no card has free."""


@dataclass(frozen=True, eq=False)
class Workload:
    shapes: list[PodShape]
    host_cpu: Floats
    """By shape, like `host_memory`."""
    host_memory: Floats
    allows: Mask
    """By kind and shape."""
    size_of_shape: NDArray[np.intp]
    parts: Floats
    """By kind and size: what it takes of each card."""
    card_counts: Floats
    """By size."""
    card_memory: Floats
    """By kind, like `card_compute`: all that one has. It is infinite for a kind with none."""
    card_compute: Floats
    shape_weights: Floats
    cpu_per_card: float = 0.0

    @cached_property
    def weights(self) -> Floats:
        """By shape and size. Each shape has its weight in its own size, and 0 in the others."""
        weights = np.zeros((len(self.shapes), len(self.card_counts)), dtype=np.float32)
        weights[np.arange(len(self.shapes)), self.size_of_shape] = self.shape_weights
        return weights

    @cached_property
    def for_mixed_nodes(self) -> "Workload":
        """The same, where shapes that allow different kinds have different sizes.

        A node of one kind takes a shape or does not. On a mixed node, that has to be asked of each card.
        """
        sizes: dict[tuple[int, bytes], int] = {}
        first_shapes: list[int] = []
        size_of_shape: list[int] = []
        for shape, size in enumerate(self.size_of_shape.tolist()):
            key = (size, self.allows[:, shape].tobytes())
            if key not in sizes:
                sizes[key] = len(sizes)
                first_shapes.append(shape)
            size_of_shape.append(sizes[key])

        former_sizes = self.size_of_shape[first_shapes]
        return replace(
            self,
            allows=np.ones_like(self.allows),
            size_of_shape=np.array(size_of_shape, dtype=np.intp),
            parts=np.where(self.allows[:, first_shapes], self.parts[:, former_sizes], NEVER),
            card_counts=self.card_counts[former_sizes],
        )

    def free_parts(self, kinds: KindIds, memory: NDArray[np.integer], compute: NDArray[np.integer]) -> Floats:
        """The part of each card that is free: the lesser of its memory's and its compute's."""
        of_memory = memory.astype(np.float32) / self.card_memory[kinds]
        of_compute = compute.astype(np.float32) / self.card_compute[kinds]
        free: Floats = np.maximum(np.minimum(of_memory, of_compute), 0)
        return free

    def hosted(self, node_kinds: KindIds, cpu: NDArray[np.number], memory: NDArray[np.number]) -> Mask:
        """By node and shape: whether it allows the node's cards, and finds its CPU and memory there."""
        hosted: Mask = self.allows.take(node_kinds, axis=0)
        hosted &= cpu[:, None] >= self.host_cpu
        hosted &= memory[:, None] >= self.host_memory
        return hosted
