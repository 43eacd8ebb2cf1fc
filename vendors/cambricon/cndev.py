"""Real cards, through libcndev.so in API 5 or 6."""

import ctypes
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import Structure, byref, c_char_p, c_int32
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

from protocol.topology import NUMA
from vendors.cambricon import structs
from vendors.cambricon.hardware import Mlu, SmluInstance, SmluProfile, instance_handle
from vendors.common.driver import DriverError
from vendors.common.pci import pci_folder, pci_place
from vendors.common.units import MIB

S = TypeVar("S", bound=Structure)

_LIBRARY = "libcndev.so"
_FOLDERS = ("usr/local/neuware/lib64", "usr/lib64", "usr/lib", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu")
_SPARE_BYTES = 4096  # Structs grow between releases.
_INSUFFICIENT_SPACE = 9
_PROHIBITED = 2
_SURVEY_INTERVAL_S = 30.0


class _CndevError(DriverError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def find_library(root: Path) -> Path | None:
    return next((path for folder in _FOLDERS if (path := root / folder / _LIBRARY).exists()), None)


class Cndev:
    def __init__(
        self, root: Path, *, sysfs: Path, check_health: bool = True, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._root = root
        self._sysfs = sysfs
        self._check_health = check_health
        self._clock = clock
        self._lock = RLock()
        self._library: ctypes.CDLL | None = None
        self._api = 5
        self._surveyed: dict[int, Mlu] = {}
        self._survey_at = 0.0

    def read(self) -> Sequence[Mlu]:
        with self._lock:
            try:
                count = self._get("cndevGetDeviceCount", structs.Number).value
            except DriverError:
                self.close()
                raise
            is_due = self._clock() >= self._survey_at
            if is_due:
                self._survey_at = self._clock() + _SURVEY_INTERVAL_S
            cards = [self._card(slot, survey=is_due) for slot in range(count)]
            return [card for card in cards if card]

    def switch_smlu_on(self, slot: int) -> None:
        device = self._device(slot)
        if self._api < 6:
            raise DriverError(f"{_LIBRARY} has API 5, and sMLU needs 6; upgrade the driver")
        if not self._get("cndevGetSMLUMode", structs.Number, device).value:
            self._call("cndevSetSMLUMode", byref(structs.Number(self._api, 1)), device)

    def profiles(self, slot: int) -> Sequence[SmluProfile]:
        device = self._device(slot)
        listed = self._get("cndevGetSMluProfileIdInfo", structs.SmluProfileIds, device)
        profiles = []
        for profile_id in listed.ids[: listed.count]:
            raw = self._get("cndevGetSMluProfileInfo", structs.SmluProfile, profile_id, device)
            profiles.append(SmluProfile(raw.id, raw.cores[0], raw.bytes[0] // MIB, raw.room))
        return profiles

    def create_profile(self, slot: int, cores: int, memory_mib: int) -> int:
        device, made = self._device(slot), c_int32()
        size = structs.SmluSet(self._api, cores, memory_mib * MIB)
        self._call("cndevCreateSMluProfileInfo", byref(size), byref(made), device)
        return made.value

    def destroy_profile(self, slot: int, profile_id: int) -> None:
        self._call("cndevDestroySMluProfileInfo", profile_id, self._device(slot))

    def instances(self, slot: int) -> Sequence[SmluInstance]:
        device, count = self._device(slot), c_int32(16)
        while True:
            found = (structs.Smlu * count.value)()
            found[0].version = self._api
            try:
                self._call("cndevGetAllSMluInstanceInfo", byref(count), found, device)
                break
            except _CndevError as error:
                if error.status != _INSUFFICIENT_SPACE or count.value <= len(found):
                    raise
        return [_instance(raw) for raw in found[: count.value]]

    def create_instance(self, slot: int, profile_id: int, name: str) -> None:
        text = ctypes.create_string_buffer(name.encode(), 100)
        self._call("cndevCreateSMluInstanceByProfileId", byref(c_int32()), profile_id, self._device(slot), text)

    def destroy_instance(self, slot: int, instance_id: int) -> None:
        self._call("cndevDestroySMluInstanceByHandle", instance_handle(slot, instance_id))

    def close(self) -> None:
        with self._lock:
            if self._library:
                self._library.cndevRelease()
            self._library, self._survey_at = None, 0.0

    def _card(self, slot: int, *, survey: bool) -> Mlu | None:
        """A card that has never been readable is left out."""
        known = self._surveyed.get(slot)
        try:
            device = self._device(slot)
            if survey or known is None:
                known = self._surveyed[slot] = self._survey(slot, device)
            return replace(known, used_mib=self._memory(device).used, fault=self._fault(device))
        except DriverError as error:
            fault = str(error) if self._check_health else ""
            return replace(known, fault=fault) if known else None

    def _survey(self, slot: int, device: int) -> Mlu:
        serials = self._get("cndevGetCardSN", structs.Serials, device)
        address, place = "", {}
        with suppress(DriverError):
            pci = self._pcie(device)
            address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.{pci.function:x}"
            place = pci_place(self._sysfs, pci_folder(self._sysfs, address))
        with suppress(DriverError):
            place[NUMA] = str(max(self._get("cndevGetNUMANodeIdByDevId", structs.Number, device).value, 0))
        return Mlu(
            id=f"MLU-{_text(self._get('cndevGetUUID', structs.Uuid, device).uuid)}",
            slot=slot,
            model=_text(self._function("cndevGetCardNameStringByDevId", c_char_p)(device) or b""),
            memory_mib=self._memory(device).total,
            serial=serials.card,
            motherboard=serials.motherboard,
            place=place,
            peers=self._peers(device),
            pci_address=address,
        )

    def _pcie(self, device: int) -> Any:
        if self._api < 6:
            return self._get("cndevGetPCIeInfo", structs.Pcie5, device)
        return self._get("cndevGetPCIeInfoV2", structs.Pcie6, device)

    def _memory(self, device: int) -> Any:
        if self._api < 6:
            return self._get("cndevGetMemoryUsage", structs.Memory5, device)
        return self._get("cndevGetMemoryUsageV2", structs.Memory6, device)

    def _fault(self, device: int) -> str:
        if not self._check_health:
            return ""
        if not self._get("cndevGetCardHealthState", structs.Health6, device).value:
            return "its driver reports it as unhealthy"
        with suppress(DriverError):
            if self._api >= 6 and self._get("cndevGetComputeMode", structs.Number, device).value == _PROHIBITED:
                return "its compute mode is PROHIBITED"
        return ""

    def _peers(self, device: int) -> Counter[str]:
        peers: Counter[str] = Counter()
        with suppress(DriverError):
            for port in range(self._function("cndevGetMLULinkPortNumber")(device)):
                with suppress(DriverError):
                    if self._is_link_up(device, port):
                        peers[self._peer_id(device, port)] += 1
        return peers

    def _is_link_up(self, device: int, port: int) -> bool:
        if self._api < 6:
            return bool(self._get("cndevGetMLULinkStatus", structs.Link5, device, port).state)
        return bool(self._get("cndevGetMLULinkStatusV2", structs.Link6, device, port).state)

    def _peer_id(self, device: int, port: int) -> str:
        kind = structs.Remote5 if self._api < 6 else structs.Remote6
        remote = self._get("cndevGetMLULinkRemoteInfo", kind, device, port)
        return f"MLU-{_text(remote.uuid)}"

    def _device(self, slot: int) -> int:
        self._open()
        if self._api < 6:
            return slot
        handle = c_int32()
        self._call("cndevGetDeviceHandleByIndex", slot, byref(handle))
        return handle.value

    def _get(self, name: str, kind: type[S], *arguments: object) -> S:
        self._open()
        answer = kind.from_buffer(bytearray(ctypes.sizeof(kind) + _SPARE_BYTES))
        if hasattr(kind, "version"):
            answer.version = self._api
        self._call(name, byref(answer), *arguments)
        return answer

    def _call(self, name: str, *arguments: object) -> None:
        with self._lock:
            if status := self._function(name)(*arguments):
                cause = _text(self._function("cndevGetErrorString", c_char_p)(status) or b"")
                raise _CndevError(f"{name} failed with {status}: {cause}", status)

    def _function(self, name: str, result: Any = c_int32) -> Any:
        try:
            function = getattr(self._open(), name)
        except AttributeError:
            raise _CndevError(f"{_LIBRARY} has no {name}; upgrade Cambricon's driver") from None
        function.restype = result
        return function

    def _open(self) -> ctypes.CDLL:
        with self._lock:
            if self._library is None:
                try:
                    library = ctypes.CDLL(str(find_library(self._root) or _LIBRARY))
                    status = library.cndevInit(0)
                except (OSError, AttributeError) as error:
                    cure = f"install Cambricon's driver and {self._root / _FOLDERS[0] / _LIBRARY}"
                    raise DriverError(f"cannot load {_LIBRARY}: {error}; {cure}") from None
                if status:
                    raise DriverError(f"cndevInit failed with {status}; check that Cambricon's driver is loaded")
                self._library = library
                self._api = 6 if hasattr(library, "cndevGetDeviceHandleByIndex") else 5
            return self._library


def _instance(raw: Any) -> SmluInstance:
    return SmluInstance(
        id=raw.id,
        profile_id=raw.profile_id,
        name=_text(raw.name),
        cores=raw.cores[0],
        memory_mib=raw.bytes[0] // MIB,
        device_node=_text(raw.device_node),
    )


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace").strip()
