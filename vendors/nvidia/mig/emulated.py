"""MIG on emulated cards, by the real cards' rules. Instances are kept in a file; deleting that is a reboot."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import msgspec

from vendors.common.atomic import replace_file
from vendors.common.driver import DriverError
from vendors.nvidia.hardware.cards import CardSource
from vendors.nvidia.mig.hardware import SUFFIXES, ComputeInstance, GpuInstance, Shape


def _seven_slices(memory_mib: tuple[int, int, int, int], multiprocessors: tuple[int, ...]) -> tuple[Shape, ...]:
    eighth, quarter, half, whole = memory_mib
    one, wide_one, two, three, four, seven = multiprocessors
    return (
        Shape(0, 1, eighth, one, 7, 1, tuple(range(7))),
        Shape(1, 2, quarter, two, 3, 2, (0, 2, 4)),
        Shape(2, 3, half, three, 2, 4, (0, 4)),
        Shape(3, 4, half, four, 1, 4, (0,)),
        Shape(4, 7, whole, seven, 1, 8, (0,)),
        Shape(7, 1, eighth, one, 1, 1, tuple(range(7))),
        Shape(9, 1, quarter, wide_one, 4, 2, (0, 2, 4, 6)),
    )


def shapes_of(name: str) -> tuple[Shape, ...]:
    if "A30" in name:
        return (
            Shape(0, 1, 5952, 14, 4, 1, (0, 1, 2, 3)),
            Shape(1, 2, 11968, 28, 2, 2, (0, 2)),
            Shape(3, 4, 24000, 56, 1, 4, (0,)),
            Shape(7, 1, 5952, 14, 1, 1, (0, 1, 2, 3)),
            Shape(8, 2, 11968, 28, 1, 2, (0, 2)),
        )
    if "H100" in name:
        return _seven_slices((9984, 20096, 40448, 81152), (16, 26, 32, 60, 64, 132))
    memory_mib = (4864, 9856, 19968, 40192) if "40GB" in name else (9856, 19968, 40192, 80384)
    return _seven_slices(memory_mib, (14, 14, 28, 42, 56, 98)) if "A100" in name else ()


class EmulatedMig:
    def __init__(self, cards: CardSource, path: Path) -> None:
        self._cards = cards
        self._path = path
        self._lock = Lock()

    def is_on(self, card: str) -> bool | None:
        return card in self._load() if self.shapes(card) else None

    def switch_on(self, card: str) -> None:
        with self._changing(card):
            pass

    def shapes(self, card: str) -> Sequence[Shape]:
        return next((shapes_of(found.name) for found in self._cards.read() if found.uuid == card), ())

    def instances(self, card: str) -> Sequence[GpuInstance]:
        return self._load().get(card, [])

    def create_gpu_instance(self, card: str, shape: Shape, start: int) -> int:
        shapes = self.shapes(card)
        if shape not in shapes:
            raise DriverError(f"cannot create a GPU instance of {card}: GPU is lost")
        sizes = {known.nvml_index: known.size for known in shapes}
        with self._changing(card) as instances:
            end = start + shape.size
            overlaps = any(start < other.start + sizes[other.nvml_index] and other.start < end for other in instances)
            lacks_engines = shape.nvml_index in SUFFIXES and any(other.nvml_index in SUFFIXES for other in instances)
            if start not in shape.starts or overlaps or lacks_engines:
                raise DriverError(f"cannot create a GPU instance of {card}: Insufficient Resources")
            instances.append(GpuInstance(8 * shapes.index(shape) + start, shape.nvml_index, start))
            return instances[-1].id

    def create_compute_instance(self, card: str, outer_id: int, shape: Shape) -> None:
        name = f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{card}/{outer_id}')}"
        self._set_inner(card, outer_id, (ComputeInstance(0, shape.slice_count, name),))

    def destroy_compute_instance(self, card: str, outer_id: int, inner_id: int) -> None:
        self._set_inner(card, outer_id, ())

    def destroy_gpu_instance(self, card: str, outer_id: int) -> None:
        with self._changing(card) as instances:
            if any(outer.id == outer_id and outer.inner for outer in instances):
                raise DriverError(f"cannot destroy a GPU instance of {card}: In use by another client")
            instances[:] = [outer for outer in instances if outer.id != outer_id]

    def _set_inner(self, card: str, outer_id: int, inner: tuple[ComputeInstance, ...]) -> None:
        with self._changing(card) as instances:
            instances[:] = [outer._replace(inner=inner) if outer.id == outer_id else outer for outer in instances]

    def _load(self) -> dict[str, list[GpuInstance]]:
        try:
            version, cards = msgspec.json.decode(self._path.read_bytes(), type=tuple[int, dict[str, list[GpuInstance]]])
        except (OSError, msgspec.MsgspecError):
            return {}
        return cards if version == 1 else {}

    @contextmanager
    def _changing(self, card: str) -> Iterator[list[GpuInstance]]:
        with self._lock:
            cards = self._load()
            yield cards.setdefault(card, [])
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                replace_file(self._path, msgspec.json.encode((1, cards)))
            except OSError as error:
                raise DriverError(f"cannot write {self._path}: {error.strerror}") from None
