"""The node agent's parts, put together: one plugin for each driver that finds devices."""

import asyncio
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from deviceplugin.allocator import Allocator
from deviceplugin.checkpoint import Checkpoint
from deviceplugin.endpoint import Endpoint
from deviceplugin.foreign import foreign_memory
from deviceplugin.instances import Instances
from deviceplugin.lifecycle import LifeCycle
from deviceplugin.monitor import Monitor
from deviceplugin.publisher import Publisher
from deviceplugin.reporter import Reporter
from deviceplugin.rpc import KubeletDir
from deviceplugin.service import PluginService
from deviceplugin.view import NodeView
from kube.api import Api
from kube.waiting import wait_for_change
from protocol import keys
from protocol.devices import Device
from protocol.errors import InputError
from vendors.driver import Driver, DriverError

log = logging.getLogger(__name__)

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_POLL_S = 1.0
_REMINDER_S = 60.0
_LAST_POD_S = 2.0
_LONGEST_SOCKET_PATH = 107


class Agent:
    def __init__(
        self, api: Api, drivers: Sequence[Driver], *, node_name: str, kubelet: KubeletDir, state_dir: Path
    ) -> None:
        self._api = api
        self._drivers = drivers
        self._kubelet = kubelet
        self._state_dir = state_dir
        for name in (name for driver in drivers for name in driver.sockets.values()):
            if len(bytes(socket := self._kubelet.plugins / name)) > _LONGEST_SOCKET_PATH:
                raise InputError(f"{socket} is too long for a socket; give a shorter --kubelet-dir")
        self._view = NodeView(api, node_name, self._kubelet)
        self._reporter = Reporter(api, self._view)
        self._allocator = Allocator(self._view, Checkpoint(state_dir), self._reporter, [d.names for d in drivers])
        self.monitors = [Monitor(self._view, driver) for driver in drivers]
        self._stopping = False
        self._restarts = 0
        self._nudges = [asyncio.Event() for _ in drivers]

    def stop(self) -> None:
        """`run` returns once calls in progress have finished, the sockets are gone and the drivers are closed."""
        self._stopping = True
        self._nudge()

    def restart(self) -> None:
        """Serve and register anew."""
        self._restarts += 1
        self._nudge()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            helpers = [tasks.create_task(self._view.run()), tasks.create_task(self._reporter.run())]
            await asyncio.gather(*map(self._run_driver, self._drivers, self.monitors, self._nudges))
            for helper in helpers:
                helper.cancel()

    def _nudge(self) -> None:
        for nudge in self._nudges:
            nudge.set()

    async def _run_driver(self, driver: Driver, monitor: Monitor, nudge: asyncio.Event) -> None:
        try:
            if devices := await self._discover(driver, nudge):
                await self._serve(driver, monitor, devices, nudge)
        finally:
            driver.close()

    async def _discover(self, driver: Driver, nudge: asyncio.Event) -> Sequence[Device]:
        remind_at = 0.0
        while not self._stopping:
            try:
                return await asyncio.to_thread(driver.poll)
            except DriverError as error:
                if time.monotonic() >= remind_at:
                    remind_at = time.monotonic() + _REMINDER_S
                    log.warning("no %s devices yet, and will keep trying: %s", driver.names.family, error)
            await wait_for_change(nudge, at_most_s=2 * _POLL_S)
        return ()

    async def _serve(self, driver: Driver, monitor: Monitor, devices: Sequence[Device], nudge: asyncio.Event) -> None:
        _log_changes((), devices)
        life_cycle = self._life_cycle(driver)
        services = [
            PluginService(driver, resource, self._allocator, life_cycle, devices) for resource in driver.sockets
        ]
        endpoints = [Endpoint(each, self._kubelet, socket_name=driver.sockets[each.resource]) for each in services]
        publisher = Publisher(self._api, self._view, driver.names, devices)
        restarts = self._restarts
        try:
            if life_cycle:
                life_cycle.on_survey = publisher.set_instances
                await life_cycle.tidy()  # Our first word must not be that every place is free.
            await asyncio.gather(*map(Endpoint.maintain, endpoints))  # The kubelet must know us before pods are sent.
            async with asyncio.TaskGroup() as tasks:
                publishing = tasks.create_task(publisher.run())
                while not self._stopping:
                    if (polled := await asyncio.to_thread(driver.poll)) != devices:
                        _log_changes(devices, polled)
                        devices = polled
                        publisher.set_devices(devices)
                        for service in services:
                            service.set_devices(devices)
                    processes = driver.processes()
                    if self._view.knows_its_pods:
                        loads = self._view.loads_by_pod(driver.names) if any(processes.values()) else {}
                        publisher.set_foreign_memory(foreign_memory(processes, loads))
                    await monitor.run_round(devices)
                    if life_cycle:
                        await life_cycle.tidy()
                    if restarts != self._restarts:
                        restarts = self._restarts
                        await asyncio.gather(*map(Endpoint.stop, endpoints))
                    await asyncio.gather(*map(Endpoint.maintain, endpoints))
                    await wait_for_change(nudge, at_most_s=_POLL_S)
                publishing.cancel()
            await publisher.sign_off()
            await self._wait_for_last_pod()
        finally:
            await asyncio.gather(*map(Endpoint.stop, endpoints))

    def _life_cycle(self, driver: Driver) -> LifeCycle | None:
        if driver.partitioner is None:
            return None
        path = self._state_dir / f"instances-{driver.names.family.lower()}.json"
        instances = Instances(driver.partitioner, path, boot_id=_BOOT_ID.read_text().strip())
        return LifeCycle(instances, self._view, self._reporter, driver.names)

    async def _wait_for_last_pod(self) -> None:
        """A held lock means that a pod is on its way to us, and the kubelet would fail it if we left now."""
        deadline = time.monotonic() + _LAST_POD_S
        while time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            if (node := self._view.node) is None or keys.NODE_LOCK not in node.metadata.annotations:
                return


def _log_changes(before: Sequence[Device], after: Sequence[Device]) -> None:
    for device in after:
        if device not in before and device.healthy:
            log.info("%s is healthy: %s, %d MiB", device.id, device.kind.model, device.kind.capacity.memory_mib)
        elif device not in before:
            log.warning("%s is withdrawn: %s", device.id, device.fault)
