"""The node agent's parts, put together: one plugin for each driver that finds devices."""

import asyncio
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from deviceplugin.kubelet.allocator import Allocator
from deviceplugin.kubelet.endpoint import Endpoint
from deviceplugin.kubelet.service import PluginService
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.foreign import foreign_memory
from deviceplugin.node.instances import instances_of
from deviceplugin.node.lifecycle import LifeCycle
from deviceplugin.node.monitor import Monitor
from deviceplugin.node.publisher import Publisher
from deviceplugin.node.reporter import Reporter
from deviceplugin.node.resizes import Resizes
from deviceplugin.node.rpc import LONGEST_SOCKET_PATH, KubeletDir
from deviceplugin.node.runtime_watch import RuntimeWatch
from deviceplugin.node.settings import AgentSettings
from deviceplugin.node.status import StatusWriter
from deviceplugin.node.surveyor import Surveyor
from deviceplugin.node.view import NodeView
from kube.api import Api
from kube.events import EventWriter
from kube.waiting import wait_for_change
from protocol import keys
from protocol.devices import Device
from protocol.errors import InputError
from vendors.common.driver import Driver, DriverError

log = logging.getLogger(__name__)

_POLL_S = 1.0
_LOOK_FOR_KUBELET_S = 0.05
_REMINDER_S = 60.0
_LAST_POD_S = 2.0
_FIRST_NODE_S = 5.0
_HUNG_S = 180.0


class Agent:
    def __init__(
        self,
        api: Api,
        drivers: Sequence[Driver],
        *,
        node_name: str,
        kubelet: KubeletDir,
        state_dir: Path,
        settings: AgentSettings | None = None,
    ) -> None:
        self._settings = settings = settings or AgentSettings()
        self._api = api
        self._drivers = drivers
        self._kubelet = kubelet
        self._state_dir = state_dir
        for driver in drivers:
            self._check_sockets(driver)
        self._view = NodeView(api, node_name, self._kubelet)
        self._reporter = Reporter(api, self._view)
        self._events = EventWriter(api, component="slicewise-device-plugin")
        self._checkpoint = checkpoint = Checkpoint(
            state_dir, labels=settings.kept_labels, annotations=settings.kept_annotations
        )
        self._allocator = Allocator(self._view, checkpoint, self._reporter, [driver.names for driver in drivers])
        self._surveyor = Surveyor(api, self._view, self._allocator, checkpoint, [driver.names for driver in drivers])
        self.monitors = [Monitor(self._view, driver) for driver in drivers]
        self._runtime = RuntimeWatch(settings.runtime_socket)
        self._status = StatusWriter(api, self._view)
        self._polled_at: dict[str, float] = {}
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

    def report_config_problem(self, problem: str) -> None:
        self._status.config_problem = problem

    def why_unwell(self) -> str:
        """Only what a restart may cure. A node that cannot serve says so in its annotations instead."""
        hung = [family for family, at in self._polled_at.items() if time.monotonic() - at > _HUNG_S]
        return f"the driver of the {hung[0]} devices has not answered for {_HUNG_S:.0f} s" if hung else ""

    async def run(self) -> None:
        """Raises InputError for settings that the hardware turns out not to allow."""
        parts = self._view, self._reporter, self._events, self._surveyor, self._runtime, self._status
        try:
            async with asyncio.TaskGroup() as tasks:
                helpers = [tasks.create_task(each.run()) for each in parts]
                runs = map(self._run_driver, self._drivers, self.monitors, self._nudges)
                await asyncio.gather(*map(tasks.create_task, runs))  # In the group, so that one's error ends all.
                for helper in helpers:
                    helper.cancel()
        except* InputError as errors:
            raise errors.exceptions[0] from None

    def _check_sockets(self, driver: Driver) -> None:
        for name in driver.sockets.values():
            if len(bytes(socket := self._kubelet.plugins / name)) > LONGEST_SOCKET_PATH:
                raise InputError(f"{socket} is too long for a socket; give a shorter --kubelet-dir")

    def _nudge(self) -> None:
        for nudge in self._nudges:
            nudge.set()

    async def _run_driver(self, driver: Driver, monitor: Monitor, nudge: asyncio.Event) -> None:
        try:
            if driver.needs_runtime:
                await self._learn_runtime()
            if devices := await self._discover(driver, nudge):
                await self._serve(driver, monitor, devices, nudge)
        finally:
            driver.close()

    async def _learn_runtime(self) -> None:
        await self._runtime.ask()
        if self._view.node is None:
            self._view.node_changed.append(node_seen := asyncio.Event())
            await wait_for_change(node_seen, at_most_s=_FIRST_NODE_S)

    async def _poll(self, driver: Driver) -> Sequence[Device]:
        """Raises DriverError."""
        self._polled_at[driver.names.family] = time.monotonic()
        driver.set_runtime(self._runtime.runtime(self._view.runtime_version))
        devices = await asyncio.to_thread(driver.poll)
        self._status.set_family(driver.names.family, driver.status())
        return devices

    async def _discover(self, driver: Driver, nudge: asyncio.Event) -> Sequence[Device]:
        remind_at = 0.0
        while not self._stopping:
            try:
                return await self._poll(driver)
            except DriverError as error:
                self._status.set_undiscovered(driver.names.family, str(error))
                if time.monotonic() >= remind_at:
                    remind_at = time.monotonic() + _REMINDER_S
                    log.warning("no %s devices yet, and will keep trying: %s", driver.names.family, error)
            await wait_for_change(nudge, at_most_s=2 * _POLL_S)
        return ()

    async def _serve(self, driver: Driver, monitor: Monitor, devices: Sequence[Device], nudge: asyncio.Event) -> None:
        self._check_sockets(driver)
        _log_changes((), devices)
        life_cycle = self._life_cycle(driver)
        services = [
            PluginService(driver, resource, self._allocator, life_cycle, devices, self._settings, self._events)
            for resource in driver.sockets
        ]
        endpoints = [Endpoint(each, self._kubelet, socket_name=driver.sockets[each.resource]) for each in services]
        publisher = Publisher(self._api, self._view, driver.names, self._settings)
        resizes = Resizes(self._api, self._view, self._checkpoint, driver)
        restarts, topology = self._restarts, driver.topology()

        def announce() -> None:
            publisher.set_devices(devices, topology._replace(kubelet_aligns=self._settings.numa_topology))
            self._surveyor.set_devices(driver.names.family, devices, topology)
            for service in services:
                service.set_devices(devices)

        announce()
        try:
            if life_cycle:
                life_cycle.on_survey = publisher.set_instances
                await life_cycle.tidy()  # Our first word must not be that every place is free.
            await asyncio.gather(*map(Endpoint.maintain, endpoints))  # The kubelet must know us before pods are sent.
            async with asyncio.TaskGroup() as tasks:
                publishing = tasks.create_task(publisher.run())
                while not self._stopping:
                    polled = await self._poll(driver), driver.topology()
                    if polled != (devices, topology):
                        _log_changes(devices, polled[0])
                        devices, topology = polled
                        announce()
                    processes = driver.processes()
                    if self._view.knows_its_pods:
                        loads = self._view.loads_by_pod(driver.names) if any(processes.values()) else {}
                        publisher.set_foreign_memory(foreign_memory(processes, loads))
                    await monitor.run_round(devices)
                    await resizes.run_round(devices, monitor.latest.shares)
                    self._surveyor.set_uses(monitor.latest.devices)
                    await self._reporter.note(driver.take_notes())
                    if life_cycle:
                        await life_cycle.tidy()
                    if restarts != self._restarts:
                        restarts = self._restarts
                        await asyncio.gather(*map(Endpoint.stop, endpoints))
                    await asyncio.gather(*map(Endpoint.maintain, endpoints))
                    await _rest(endpoints, nudge)
                publishing.cancel()
            await publisher.sign_off()
            await self._wait_for_last_pod()
        finally:
            await asyncio.gather(*map(Endpoint.stop, endpoints))

    def _life_cycle(self, driver: Driver) -> LifeCycle | None:
        instances = instances_of(driver, self._state_dir)
        if instances is None:
            return None
        return LifeCycle(instances, self._view, self._reporter, driver.names, to_clear=driver.devices_to_clear)

    async def _wait_for_last_pod(self) -> None:
        """A held lock means that a pod is on its way to us, and the kubelet would fail it if we left now."""
        deadline = time.monotonic() + _LAST_POD_S
        while time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            if (node := self._view.node) is None or keys.NODE_LOCK not in node.metadata.annotations:
                return


async def _rest(endpoints: Sequence[Endpoint], nudge: asyncio.Event) -> None:
    """Until the next poll. A kubelet that restarts is met at once: if it admits its pods before we have registered,
    it fails those whose init containers had a device.
    """
    until = time.monotonic() + _POLL_S
    while not all(endpoint.is_connected for endpoint in endpoints) and not nudge.is_set() and time.monotonic() < until:
        await asyncio.sleep(_LOOK_FOR_KUBELET_S)
        await asyncio.gather(*(endpoint.maintain() for endpoint in endpoints if endpoint.has_new_kubelet()))
    await wait_for_change(nudge, at_most_s=max(until - time.monotonic(), 0))


def _log_changes(before: Sequence[Device], after: Sequence[Device]) -> None:
    for device in after:
        if device not in before and device.healthy:
            log.info("%s is healthy: %s, %d MiB", device.id, device.kind.model, device.kind.capacity.memory_mib)
        elif device not in before:
            log.warning("%s is withdrawn: %s", device.id, device.fault)
