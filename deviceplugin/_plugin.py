"""What serves the devices of one driver: its sockets, its annotations and its hardware instances."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from deviceplugin.dra.front import Remains, dra_front
from deviceplugin.kubelet.allocator import Allocator
from deviceplugin.kubelet.endpoint import Endpoint
from deviceplugin.kubelet.service import PluginService
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.instances.claims import instances_of
from deviceplugin.node.instances.lifecycle import LifeCycle
from deviceplugin.node.reports.activity import ActivityReporter
from deviceplugin.node.reports.device_reporter import DeviceReporter
from deviceplugin.node.reports.pod_use import PodUseReporter
from deviceplugin.node.reports.publisher import Publisher
from deviceplugin.node.reports.reporter import Reporter
from deviceplugin.node.reports.status import StatusWriter
from deviceplugin.node.rpc import LONGEST_SOCKET_PATH, KubeletDir
from deviceplugin.node.runtime_watch import RuntimeWatch
from deviceplugin.node.settings import AgentSettings
from deviceplugin.node.usage.foreign import foreign_memory
from deviceplugin.node.usage.monitor import Monitor
from deviceplugin.node.usage.resizes import Resizes
from deviceplugin.node.view import NodeView
from kube.api import Api
from kube.events import EventWriter
from protocol.devices import Device
from protocol.errors import InputError
from vendors.common.driver import Driver

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SharedParts:
    """What a node has once, however many drivers it runs."""

    api: Api
    kubelet: KubeletDir
    state_dir: Path
    settings: AgentSettings
    view: NodeView
    checkpoint: Checkpoint
    allocator: Allocator
    runtime: RuntimeWatch
    reporter: Reporter
    device_reporter: DeviceReporter
    pod_use: PodUseReporter
    activity: ActivityReporter
    status: StatusWriter
    events: EventWriter


def check_sockets(driver: Driver, kubelet: KubeletDir) -> None:
    """Raises InputError."""
    for name in driver.sockets.values():
        socket = kubelet.plugins / name
        if len(bytes(socket)) > LONGEST_SOCKET_PATH:
            raise InputError(f"{socket} is too long for a socket; give a shorter --kubelet-dir")


class Plugin:
    def __init__(self, driver: Driver, devices: Sequence[Device], monitor: Monitor, parts: SharedParts) -> None:
        """After the driver's first poll, which may have named more sockets. Raises InputError."""
        check_sockets(driver, parts.kubelet)
        settings = parts.settings
        self.publisher = Publisher(parts.api, parts.view, driver.names, settings)
        self._driver = driver
        self._monitor = monitor
        self._parts = parts
        self._topology = driver.topology()
        self._resizes = Resizes(parts.api, parts.view, parts.checkpoint, driver, timings=settings.timings)
        self._life_cycle = self._make_life_cycle()
        self._dra = self._make_dra_front()
        self._devices = devices = self._as_offered(devices)
        _log_changes((), devices)
        self._services: list[PluginService] = []
        self._endpoints: list[Endpoint] = []
        for resource, name in driver.sockets.items():
            service = PluginService(
                driver, resource, parts.allocator, self._life_cycle, devices, settings, parts.events
            )
            self._services.append(service)
            self._endpoints.append(Endpoint(service, parts.kubelet, socket_name=name, timings=settings.timings))
        self._announce()

    def set_devices(self, devices: Sequence[Device]) -> None:
        """After each poll."""
        devices, topology = self._as_offered(devices), self._driver.topology()
        if devices == self._devices and topology == self._topology:
            return
        _log_changes(self._devices, devices)
        self._devices = devices
        self._topology = topology
        self._announce()

    async def supervise(self) -> None:
        """Measures what is used, applies new sizes, and reports."""
        self._report_foreign_memory()
        await self._monitor.run_round(self._devices)
        await self._resizes.run_round(self._devices, self._monitor.latest.shares)
        self._parts.device_reporter.set_uses(self._monitor.latest.devices)
        self._parts.pod_use.set_shares(self._driver.names.family, self._monitor.latest.shares)
        self._parts.activity.add_samples(self._driver.names.family, self._monitor.samples)
        self._parts.reporter.note_later(self._driver.take_notes())

    async def serve_claims(self) -> None:
        if self._dra:
            await self._dra.run(self._parts.settings.timings)

    async def tidy_instances(self) -> None:
        if self._life_cycle:
            await self._life_cycle.tidy()

    @property
    def is_connected(self) -> bool:
        return all(endpoint.is_connected for endpoint in self._endpoints)

    async def stay_registered(self) -> None:
        await asyncio.gather(*(endpoint.maintain() for endpoint in self._endpoints))

    async def meet_new_kubelet(self) -> None:
        await asyncio.gather(*(endpoint.maintain() for endpoint in self._endpoints if endpoint.has_new_kubelet()))

    async def close_sockets(self) -> None:
        await asyncio.gather(*(endpoint.stop() for endpoint in self._endpoints))

    async def close(self) -> None:
        await self.close_sockets()
        if self._dra:
            await self._dra.close(self._parts.settings.timings)
        await self._resizes.close()
        if self._life_cycle:
            await self._life_cycle.close()

    def _make_life_cycle(self) -> LifeCycle | None:
        driver, parts = self._driver, self._parts
        instances = instances_of(driver, parts.state_dir)
        if instances is None:
            return None
        life_cycle = LifeCycle(
            instances,
            parts.view,
            parts.reporter,
            driver.names,
            to_clear=driver.devices_to_clear,
            timings=parts.settings.timings,
        )
        life_cycle.on_survey = self.publisher.set_instances
        return life_cycle

    def _make_dra_front(self) -> Remains | None:
        parts, driver = self._parts, self._driver.for_claims()
        if driver is None or not (parts.settings.dra or parts.checkpoint.claims()):
            return None
        return dra_front(
            parts.api,
            parts.view,
            parts.checkpoint,
            driver,
            self._life_cycle,
            is_on=parts.settings.dra,
            registry=parts.kubelet.plugin_registry,
            state_dir=parts.state_dir,
            timings=parts.settings.timings,
        )

    def _as_offered(self, devices: Sequence[Device]) -> Sequence[Device]:
        if self._dra is None:
            return devices
        self._parts.status.dra_problem = self._dra.problem
        return self._dra.as_offered(devices)

    def _announce(self) -> None:
        kubelet_aligns = self._parts.settings.numa_topology
        self.publisher.set_devices(self._devices, self._topology._replace(kubelet_aligns=kubelet_aligns))
        self._parts.device_reporter.set_devices(self._driver.names.family, self._devices, self._topology)
        for service in self._services:
            service.set_devices(self._devices)

    def _report_foreign_memory(self) -> None:
        view = self._parts.view
        if not view.knows_its_pods:
            return
        processes = self._driver.processes()
        loads = view.loads_by_pod(self._driver.names) if any(processes.values()) else {}
        self.publisher.set_foreign_memory(foreign_memory(processes, loads))


def _log_changes(before: Sequence[Device], after: Sequence[Device]) -> None:
    for device in after:
        if device in before:
            continue
        if device.healthy:
            log.info("%s is healthy: %s, %d MiB", device.id, device.kind.model, device.kind.capacity.memory_mib)
        else:
            log.warning("%s is withdrawn: %s", device.id, device.fault)
