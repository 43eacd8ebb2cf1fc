"""Emulated cards, and a folder that stands in for their host's files. Deleting `smlu.json` there is a reboot."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from types import MappingProxyType

import msgspec

from protocol.errors import InputError
from vendors.cambricon.hardware import Mlu, SmluInstance, SmluProfile
from vendors.cambricon.modes import SPLIT_PROGRAM
from vendors.common.atomic import replace_file
from vendors.common.driver import DriverError
from vendors.common.layout import CardGroup, emulated_place, one_by_one, read_layout

MODELS = MappingProxyType({"MLU290": 32768, "MLU370-X8": 24576})

_VIRTUAL_FUNCTIONS = 4
_OWN_NODES = {
    "MLU290": ("cambr-msgq:{}", "cambr-rpc:{}", "cmsg_ctrl{}", "commu{}", "ttyMS{}"),
    "MLU370-X8": ("cambricon_ipcm{}", "ttyMS{}"),
}


class _Smlus(msgspec.Struct):
    profiles: dict[int, tuple[int, int]] = msgspec.field(default_factory=dict)
    instances: list[SmluInstance] = msgspec.field(default_factory=list)


class EmulatedMlus:
    def __init__(
        self, layout: str, root: Path, *, node_name: str, other_models: Collection[str] = (), check_health: bool = True
    ) -> None:
        """Raises InputError."""
        self._layout = layout
        self._root = root
        self._node_name = node_name
        self._other_models = other_models
        self._check_health = check_health
        self._lock = RLock()
        self._furnished: set[int] = set()
        self._cards()

    def read(self) -> Sequence[Mlu]:
        try:
            cards = self._cards()
            for card in cards:
                self._furnish(card)
        except (InputError, OSError) as error:
            raise DriverError(str(error)) from None
        return cards

    def switch_smlu_on(self, slot: int) -> None:
        pass

    def profiles(self, slot: int) -> Sequence[SmluProfile]:
        smlus = self._load().get(slot, _Smlus())
        free_cores = 100 - sum(instance.cores for instance in smlus.instances)
        free_mib = self.read()[slot].memory_mib - sum(instance.memory_mib for instance in smlus.instances)
        return [
            SmluProfile(profile_id, cores, memory_mib, room=min(free_cores // cores, free_mib // memory_mib))
            for profile_id, (cores, memory_mib) in smlus.profiles.items()
        ]

    def create_profile(self, slot: int, cores: int, memory_mib: int) -> int:
        with self._changing(slot) as smlus:
            profile_id = _lowest_free(smlus.profiles, 0)
            smlus.profiles[profile_id] = cores, memory_mib
            return profile_id

    def destroy_profile(self, slot: int, profile_id: int) -> None:
        with self._changing(slot) as smlus:
            smlus.profiles.pop(profile_id, None)

    def instances(self, slot: int) -> Sequence[SmluInstance]:
        return self._load().get(slot, _Smlus()).instances

    def create_instance(self, slot: int, profile_id: int, name: str) -> None:
        with self._changing(slot) as smlus:
            instance_id = _lowest_free([instance.id for instance in smlus.instances], 1)
            node = f"cambricon-caps/cap_dev{slot}_mi{instance_id}"
            self._add_node(node)
            cores, memory_mib = smlus.profiles[profile_id]
            smlus.instances.append(SmluInstance(instance_id, profile_id, name, cores, memory_mib, f"/dev/{node}"))

    def destroy_instance(self, slot: int, instance_id: int) -> None:
        with self._changing(slot) as smlus:
            smlus.instances = [instance for instance in smlus.instances if instance.id != instance_id]

    def close(self) -> None:
        pass

    def _cards(self) -> list[Mlu]:
        groups = one_by_one(read_layout(self._layout, models=MODELS, other_models=self._other_models))
        digests = (hashlib.sha256(f"{self._node_name}/mlu/{slot}".encode()).digest() for slot in range(len(groups)))
        ids = [f"MLU-{uuid.UUID(bytes=digest[:16])}" for digest in digests]
        return [
            Mlu(
                id=ids[slot],
                slot=slot,
                model=group.model,
                memory_mib=group.memory_mib or MODELS[group.model],
                serial=0x1000 + (slot // 2 if group.model == "MLU370-X8" else slot),
                motherboard=0x2000 + slot // 4,
                place=emulated_place(groups, slot),
                peers=+Counter({peer: _links(groups, slot, other) for other, peer in enumerate(ids)}),
                pci_address=f"0000:{slot + 1:02x}:00.0",
                fault=group.fault if self._check_health else "",
            )
            for slot, group in enumerate(groups)
        ]

    def _furnish(self, card: Mlu) -> None:
        if card.slot in self._furnished:
            return
        functions = [
            f"{name}{{}}vf{k}" for name in ("cambricon_dev", "commu") for k in range(1, _VIRTUAL_FUNCTIONS + 1)
        ]
        for name in ("cambricon_ctl", "cambricon-split", "cambricon_dev{}", *_OWN_NODES[card.model], *functions):
            self._add_node(name.format(card.slot))
        (self._root / "dev/cambricon").mkdir(exist_ok=True)
        pci = f"sys/bus/pci/devices/{card.pci_address}"
        files = {f"{pci}/sriov_totalvfs": f"{_VIRTUAL_FUNCTIONS}\n", f"{pci}/sriov_numvfs": "0\n"}
        for name, text in (files | {SPLIT_PROGRAM[1:]: "#!/bin/sh\n"}).items():
            path = self._root / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
                path.chmod(0o755)
        self._furnished.add(card.slot)

    def _add_node(self, name: str) -> None:
        """Container runtimes follow the link, so a real container starts with it."""
        path = self._root / "dev" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.symlink_to("/dev/null")

    def _load(self) -> dict[int, _Smlus]:
        try:
            return msgspec.json.decode((self._root / "smlu.json").read_bytes(), type=tuple[int, dict[int, _Smlus]])[1]
        except (OSError, msgspec.MsgspecError):
            return {}

    @contextmanager
    def _changing(self, slot: int) -> Iterator[_Smlus]:
        with self._lock:
            cards = self._load()
            try:
                yield cards.setdefault(slot, _Smlus())
                replace_file(self._root / "smlu.json", msgspec.json.encode((1, cards)))
            except OSError as error:
                raise DriverError(f"cannot write under {self._root}: {error.strerror}") from None


def _lowest_free(taken: Collection[int], first: int) -> int:
    return next(number for number in range(first, first + len(taken) + 1) if number not in taken)


def _links(cards: Sequence[CardGroup], one: int, other: int) -> int:
    """Eight cards are one group. An MLU290 has six ports: four around its motherboard, and two to the next one.
    An MLU370-X8 has four: two to its twin, and one to each neighbouring board.
    """
    first, second = cards[one], cards[other]
    if one // 8 != other // 8 or (first.model, first.link_group) != (second.model, second.link_group):
        return 0
    low, high = sorted((one % 8, other % 8))
    apart = high - low
    if first.model == "MLU290":
        if low // 4 == high // 4:
            return 2 if apart in (1, 3) else 0
        return 1 if apart % 4 in (0, 1) else 0
    if low // 2 == high // 2:
        return 2 if apart else 0
    return 1 if apart in (2, 6) else 0
