"""Real cards, through NVML."""

import ctypes
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pynvml

from protocol.topology import NUMA, Place
from vendors.common.driver import DeviceUse, DriverError, Process
from vendors.common.pci import pci_folder, pci_place, pci_root
from vendors.common.units import MIB
from vendors.nvidia.hardware.cards import LIBRARY_FOLDERS, UNREADABLE, Card, is_unreadable
from vendors.nvidia.hardware.health import XidRules
from vendors.nvidia.hardware.identity import ARCHITECTURES, BRANDS, Identity
from vendors.nvidia.hardware.links import read_links
from vendors.nvidia.hardware.recovery import CardHealth

log = logging.getLogger(__name__)

T = TypeVar("T")

_LIBRARY = "libnvidia-ml.so.1"
_REOPEN_INTERVAL_S = 10.0
_SURVEY_INTERVAL_S = 30.0
_EVENTS_PER_READ = 1000
_NO_LIMIT = 2**64 - 1


class _Memory(NamedTuple):
    physical_mib: int
    reserved_mib: int = 0
    used_bytes: int | None = None


class NvmlCards:
    def __init__(
        self,
        *,
        rules: XidRules,
        driver_root: Path | None = None,
        fallback_memory_mib: int = 0,
        sysfs: Path = Path("/sys"),
        clock: Callable[[], float] = time.monotonic,
        marks_folder: Path | None = None,
    ) -> None:
        """`marks_folder` is for remembering the cards that need a reset."""
        self._rules = rules
        self._driver_root = driver_root
        self._fallback_memory_mib = fallback_memory_mib
        self._driver_version = ""
        self._sysfs = sysfs
        self._clock = clock
        self._health = CardHealth(rules, clock, marks_folder)
        self._open = False
        self._reopen_at: float | None = None
        self._events: Any = None
        self._subscribed: set[str] = set()
        self._last_seen: dict[int, Card] = {}
        self._complaints: set[str] = set()
        self._sampled_until_us: dict[str, int] = {}
        self._surveyed: dict[str, int] = {}
        self._survey_at = 0.0
        self._places: dict[str, Place] = {}
        self._identities: dict[str, Identity] = {}
        self._links: dict[str, dict[str, int]] = {}

    def read(self) -> Sequence[Card]:
        # Handles go stale when a card leaves the bus or the driver is reloaded; only a new session sees it return.
        if self._reopen_at is not None and self._clock() >= self._reopen_at:
            self.close()
        try:
            self._ensure_open()
            self._take_events()
            cards = [self._card(index) for index in range(pynvml.nvmlDeviceGetCount())]
            return self._placed([card for card in cards if card])
        except pynvml.NVMLError as error:
            self.close()
            raise DriverError(
                f"NVIDIA's driver cannot be used ({error}); install the driver and NVIDIA's container toolkit, "
                "and check the runtime class and the driver root"
            ) from None

    def limit_cgroup(self, uuid: str, cgroup: Path, limit_bytes: int | None) -> bool:
        # No soft limit: it would have to be taken back before the cgroup goes, and the ledger keeps the room anyway.
        limits = pynvml.c_nvmlSetMemoryLimits_v1_t(bytes(cgroup), 0, _NO_LIMIT if limit_bytes is None else limit_bytes)
        try:
            handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            return _if_supported(lambda: pynvml.nvmlDeviceSetMemoryLimits_v1(handle, limits) is None, False)
        except pynvml.NVMLError as error:
            raise DriverError(f"NVML refuses the cgroup's: {error}; it needs root and CAP_SYS_ADMIN") from None

    def close(self) -> None:
        if self._events is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._events)
        if self._open:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
        self._open = False
        self._events = None
        self._reopen_at = None
        self._subscribed.clear()

    def _ensure_open(self) -> None:
        if self._open:
            return
        load_library(self._driver_root)
        pynvml.nvmlInit()
        self._open = True
        self._driver_version = _if_supported(pynvml.nvmlSystemGetDriverVersion, "")
        if not self._rules.off:
            self._events = _if_supported(pynvml.nvmlEventSetCreate, None)

    def _card(self, index: int) -> Card | None:
        """One that cannot be read is given as it was last seen, with a fault."""
        try:
            card = self._read_card(index)
        except pynvml.NVMLError as error:
            self._reopen_soon()
            if known := self._last_seen.get(index):
                return replace(known, fault=f"{UNREADABLE}: {error}")
            self._complain(f"card {index} is left out, because NVML cannot read it: {error}")
            return None
        if card:  # Its index may have shifted.
            self._last_seen = {at: seen for at, seen in self._last_seen.items() if seen.uuid != card.uuid}
            self._last_seen[index] = card
        return card

    def _read_card(self, index: int) -> Card | None:
        """Raises NVMLError."""
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        memory = _if_supported(lambda: _memory(handle), _Memory(self._fallback_memory_mib))
        if not memory.physical_mib:
            self._complain(f"card {index} is left out: NVML cannot report its memory; set preConfiguredDeviceMemory")
            return None
        self._subscribe(uuid, handle)
        compute_mode = _if_told(lambda: pynvml.nvmlDeviceGetComputeMode(handle), None)
        return Card(
            uuid=uuid,
            index=index,
            name=pynvml.nvmlDeviceGetName(handle),
            memory_mib=memory.physical_mib,
            reserved_mib=memory.reserved_mib,
            fault=self._health.fault(uuid, handle),
            instance_faults=self._health.instance_faults(uuid),
            minor=_if_supported(lambda: pynvml.nvmlDeviceGetMinorNumber(handle), None),
            driver_version=self._driver_version,
            processes=_processes(handle),
            use=self._use(uuid, handle, memory),
            compute_capability=_if_told(lambda: pynvml.nvmlDeviceGetCudaComputeCapability(handle), (0, 0)),
            is_exclusive=compute_mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
        )

    def _use(self, uuid: str, handle: Any, memory: _Memory) -> DeviceUse:
        since_us = self._sampled_until_us.get(uuid, 0)
        samples: list[Any] = _if_told(lambda: pynvml.nvmlDeviceGetProcessUtilization(handle, since_us), [])
        self._sampled_until_us[uuid] = max((sample.timeStamp for sample in samples), default=since_us)
        rates = _if_told(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle), None)
        return DeviceUse(
            memory_bytes=memory.used_bytes,
            busy_percent=rates.gpu if rates else None,
            memory_busy_percent=rates.memory if rates else None,
            busy_percent_by_pid=_busy_percent_by_pid(samples),
        )

    def _placed(self, cards: list[Card]) -> list[Card]:
        """The links take hundreds of calls, so they are read only now and then, or when the cards change."""
        readable = {card.uuid: card.index for card in cards if not is_unreadable(card)}
        if readable != self._surveyed or self._clock() >= self._survey_at:
            self._surveyed = readable
            self._survey_at = self._clock() + _SURVEY_INTERVAL_S
            self._survey(readable)
        placed = []
        for card in cards:
            place = self._places.get(card.uuid, {})
            links = self._links.get(card.uuid, {})
            identity = self._identities.get(card.uuid, card.identity)
            placed.append(replace(card, numa=int(place.get(NUMA, 0)), place=place, links=links, identity=identity))
        return placed

    def _survey(self, indexes: Mapping[str, int]) -> None:
        handles = {}
        for uuid, index in indexes.items():
            if handle := _if_told(partial(pynvml.nvmlDeviceGetHandleByIndex, index), None):
                handles[uuid] = handle
        for uuid, links in read_links(handles).items():
            self._links[uuid] = {**self._links.get(uuid, {}), **links}  # A lost card keeps its place.
            if pci := _if_told(partial(pynvml.nvmlDeviceGetPciInfo, handles[uuid]), None):
                self._places[uuid] = pci_place(self._sysfs, pci_folder(self._sysfs, pci.busId))
            self._identities[uuid] = _identity(handles[uuid], pci_folder(self._sysfs, pci.busId) if pci else None)

    def _subscribe(self, uuid: str, handle: Any) -> None:
        if self._events is not None and uuid not in self._subscribed:
            kind = pynvml.nvmlEventTypeXidCriticalError
            _if_supported(lambda: pynvml.nvmlDeviceRegisterEvents(handle, kind, self._events), None)
            self._subscribed.add(uuid)

    def _take_events(self) -> None:
        """A failure here withdraws nothing by itself: a card that is really lost also fails when it is read."""
        if not self._subscribed:
            return
        for _ in range(_EVENTS_PER_READ):
            try:
                self._health.take(pynvml.nvmlEventSetWait_v2(self._events, 0))
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_TIMEOUT:
                    self._reopen_soon()
                return

    def _reopen_soon(self) -> None:
        self._reopen_at = self._reopen_at or self._clock() + _REOPEN_INTERVAL_S

    def _complain(self, message: str) -> None:
        if message not in self._complaints:
            self._complaints.add(message)
            log.warning("%s", message)


def load_library(driver_root: Path | None) -> None:
    """pynvml asks for the library by its bare name, which the loader then matches to the copy loaded here."""
    if driver_root is None:
        return
    paths = [driver_root / folder / _LIBRARY for folder in LIBRARY_FOLDERS]
    if path := next((path for path in paths if os.access(path, os.F_OK)), None):
        try:
            ctypes.CDLL(str(path))
        except OSError as error:
            raise DriverError(f"cannot load {path}: {error}; check the driver root") from None


@contextmanager
def opened_card(driver_root: Path | None, uuid: str, purpose: str) -> Iterator[Any]:
    """A handle in a session of its own. NVML's errors become DriverError."""
    load_library(driver_root)
    try:
        pynvml.nvmlInit()
        try:
            yield pynvml.nvmlDeviceGetHandleByUUID(uuid)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        cure = "; it needs root and CAP_SYS_ADMIN" if error.value == pynvml.NVML_ERROR_NO_PERMISSION else ""
        raise DriverError(f"cannot {purpose} of {uuid}: {error}{cure}") from None


def _memory(handle: Any) -> _Memory:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
    except (pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_NotSupported, pynvml.NVMLError_ArgumentVersionMismatch):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)  # An old driver does not tell what it keeps.
        return _Memory(memory.total // MIB, used_bytes=memory.used)
    physical_mib = memory.total // MIB
    usable_mib = (memory.total - memory.reserved) // MIB
    return _Memory(physical_mib, physical_mib - usable_mib, memory.used)


def _processes(handle: Any) -> tuple[Process, ...]:
    """A card whose processes cannot be listed still works."""
    memory_mib: dict[int, int] = {}
    for ask in (pynvml.nvmlDeviceGetComputeRunningProcesses_v3, pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3):
        with suppress(pynvml.NVMLError):
            memory_mib |= {process.pid: (process.usedGpuMemory or 0) // MIB for process in ask(handle)}
    return tuple(Process(pid, mib) for pid, mib in memory_mib.items())


def _busy_percent_by_pid(samples: Sequence[Any]) -> dict[int, int]:
    percents_by_pid = defaultdict(list)
    for sample in samples:
        if sample.pid and sample.smUtil <= 100:  # The driver pads the list with empty samples.
            percents_by_pid[sample.pid].append(sample.smUtil)
    means = {pid: round(sum(percents) / len(percents)) for pid, percents in percents_by_pid.items()}
    return {pid: mean for pid, mean in means.items() if mean}


def _identity(handle: Any, folder: Path | None) -> Identity:
    """`folder` is its own in sysfs."""
    brand = _if_told(partial(pynvml.nvmlDeviceGetBrand, handle), 0)
    return Identity(
        brand=BRANDS[brand] if brand < len(BRANDS) else BRANDS[0],
        architecture=ARCHITECTURES.get(_if_told(partial(pynvml.nvmlDeviceGetArchitecture, handle), 0), "Unknown"),
        cuda_version=_if_told(pynvml.nvmlSystemGetCudaDriverVersion, 0),
        bus_id=folder.name if folder else "",
        pcie_root=pci_root(folder) if folder else "",
    )


def _if_told(call: Callable[[], T], otherwise: T) -> T:
    """For figures without which a card still works."""
    try:
        return call()
    except pynvml.NVMLError:
        return otherwise


def _if_supported(call: Callable[[], T], otherwise: T) -> T:
    try:
        return call()
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND):
            return otherwise
        raise
