"""Emulated cards. A layout file is read again at each poll, so editing it can fail a card or bring it back."""

import hashlib
import uuid
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from protocol.errors import InputError
from protocol.topology import NUMA, ONE_LINK, Place, distance
from vendors.common.driver import DeviceUse, DriverError, Process
from vendors.common.layout import CardGroup, emulated_place, one_by_one, read_layout
from vendors.common.units import MIB
from vendors.nvidia.hardware.cards import Card
from vendors.nvidia.hardware.identity import Identity

MODELS: Mapping[str, tuple[str, int]] = MappingProxyType(
    {
        "T4": ("Tesla T4", 15360),
        "L4": ("NVIDIA L4", 23034),
        "A30": ("NVIDIA A30", 24576),
        "A100-40GB": ("NVIDIA A100-SXM4-40GB", 40960),
        "A100-80GB": ("NVIDIA A100-SXM4-80GB", 81920),
        "H100-80GB": ("NVIDIA H100 80GB HBM3", 81559),
    }
)

_NVLINKS = {"A30": 4, "A100-40GB": 12, "A100-80GB": 12, "H100-80GB": 18}
_GENERATIONS = {"T4": ("Turing", (7, 5)), "L4": ("Ada Lovelace", (8, 9)), "H100-80GB": ("Hopper", (9, 0))}
_AMPERE = "Ampere", (8, 0)
_DRIVER_VERSION, _CUDA_VERSION = "580.95.05", 13000
_PATH_STRENGTHS = (50, 20, 20, 10)  # By distance.


class EmulatedCards:
    def __init__(self, layout: str, *, node_name: str, other_models: Collection[str] = ()) -> None:
        """Raises InputError."""
        self._other_models = other_models
        self._layout = layout
        self._node_name = node_name
        self._cards()

    def read(self) -> Sequence[Card]:
        try:
            return self._cards()
        except InputError as error:
            raise DriverError(str(error)) from None

    def limit_cgroup(self, uuid: str, cgroup: Path, limit_bytes: int | None) -> bool:
        return False

    def close(self) -> None:
        pass

    def _cards(self) -> list[Card]:
        groups = one_by_one(read_layout(self._layout, models=MODELS, other_models=self._other_models))
        digests = (hashlib.sha256(f"{self._node_name}/{index}".encode()).digest() for index in range(len(groups)))
        ids = [f"GPU-{uuid.UUID(bytes=digest[:16])}" for digest in digests]
        places = [emulated_place(groups, index) for index in range(len(groups))]
        cards = []
        for index, group in enumerate(groups):
            name, usual_memory_mib = MODELS[group.model]
            architecture, compute_capability = _GENERATIONS.get(group.model, _AMPERE)
            pcie_root = f"pci0000:{0x80 * int(places[index][NUMA]) % 0x100:02x}"
            card = Card(
                ids[index],
                index,
                name=name,
                memory_mib=group.memory_mib or usual_memory_mib,
                numa=int(places[index][NUMA]),
                fault=group.fault,
                processes=(Process(None, group.foreign_mib),) if group.foreign_mib else (),
                use=DeviceUse("", group.foreign_mib * MIB, busy_percent=group.busy_percent, memory_busy_percent=0),
                driver_version=_DRIVER_VERSION,
                compute_capability=compute_capability,
                identity=Identity("Nvidia", architecture, _CUDA_VERSION, f"0000:{index + 1:02x}:00.0", pcie_root),
                place=places[index],
                links={other_id: _strength(groups, places, index, other) for other, other_id in enumerate(ids)},
            )
            cards.append(card)
        return cards


def _strength(cards: Sequence[CardGroup], places: Sequence[Place], one: int, other: int) -> int:
    path_strength = _PATH_STRENGTHS[distance(places[one], places[other])]
    return ONE_LINK * _nvlinks(cards, one, other) + path_strength


def _nvlinks(cards: Sequence[CardGroup], one: int, other: int) -> int:
    """Unless the layout says otherwise, A30s are bridged in pairs, and the other linked models share NVSwitches."""
    first, second = cards[one], cards[other]
    if first.link_group is not None:
        return _NVLINKS.get(first.model, 1) if first.link_group == second.link_group else 0
    if first.model != second.model:
        return 0
    if first.model == "A30" and one // 2 != other // 2:
        return 0
    return _NVLINKS.get(first.model, 0)
