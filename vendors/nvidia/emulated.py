"""Emulated cards. A layout file is read again at each poll, so editing it can fail a card or bring it back."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from protocol.errors import InputError
from vendors.driver import DeviceUse, DriverError, Process
from vendors.layout import read_layout
from vendors.nvidia.cards import Card

MODELS: Mapping[str, tuple[str, int]] = MappingProxyType(
    {
        "T4": ("Tesla T4", 15360),
        "A30": ("NVIDIA A30", 24576),
        "A100-40GB": ("NVIDIA A100-SXM4-40GB", 40960),
        "A100-80GB": ("NVIDIA A100-SXM4-80GB", 81920),
        "H100-80GB": ("NVIDIA H100 80GB HBM3", 81559),
    }
)


class EmulatedCards:
    def __init__(self, layout: str, *, node_name: str) -> None:
        """Raises InputError."""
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
        groups = [group for group in read_layout(self._layout, models=MODELS) for _ in range(group.count)]
        cards = []
        for index, group in enumerate(groups):
            name, memory_mib = MODELS[group.model]
            # Servers with four cards or more put half of them on each socket.
            usual_numa = 2 * index // len(groups) if len(groups) >= 4 else 0
            numa = usual_numa if group.numa is None else group.numa
            digest = hashlib.sha256(f"{self._node_name}/{index}".encode()).digest()
            card_id = f"GPU-{uuid.UUID(bytes=digest[:16])}"
            strangers = (Process(None, group.foreign_mib),) if group.foreign_mib else ()
            memory_mib = group.memory_mib or memory_mib
            use = DeviceUse(memory_bytes=group.foreign_mib * 2**20, busy_percent=0, memory_busy_percent=0)
            cards.append(Card(card_id, index, name, memory_mib, numa, group.fault, processes=strangers, use=use))
        return cards
