"""The life of one driver in the agent: find its devices, serve them round after round, and sign off."""

import asyncio
import logging
from collections.abc import Sequence

from deviceplugin._plugin import Plugin, SharedParts
from deviceplugin.node.adoption import Adoption
from deviceplugin.node.arrival import arrive
from deviceplugin.node.usage.monitor import Monitor
from kube.waiting import wait_for_change
from protocol import keys
from protocol.devices import Device
from vendors.common.driver import Driver, DriverError

log = logging.getLogger(__name__)


class DriverRunner:
    def __init__(self, driver: Driver, parts: SharedParts) -> None:
        self.monitor = Monitor(parts.view, driver)
        self._driver = driver
        self._family = driver.names.family
        self._parts = parts
        self._timings = parts.settings.timings
        self._clock = self._timings.clock
        self._polled_at_s: float | None = None
        self._is_stopping = False
        self._wants_restart = False
        self._nudge = asyncio.Event()
        self._registration_nudge = asyncio.Event()
        self._problems: dict[str, str] = {}

    def stop(self) -> None:
        self._is_stopping = True
        self._nudge.set()
        self._registration_nudge.set()

    def restart(self) -> None:
        self._wants_restart = True
        self._nudge.set()
        self._registration_nudge.set()

    def why_unwell(self) -> str:
        hung_s = self._timings.hung_s
        if self._polled_at_s is not None and self._clock() - self._polled_at_s > hung_s:
            return f"the driver of the {self._family} devices has not answered for {hung_s:.0f} s"
        return ""

    async def run(self) -> None:
        """Until it is stopped. Raises InputError."""
        try:
            if self._driver.needs_runtime:
                await self._learn_runtime()
            if devices := await self._discover():
                await self._serve(Plugin(self._driver, devices, self.monitor, self._parts))
        finally:
            self._driver.close()

    async def _learn_runtime(self) -> None:
        await self._parts.runtime.ask()
        if self._parts.view.node is None:
            node_seen = asyncio.Event()
            self._parts.view.node_changed.append(node_seen)
            await wait_for_change(node_seen, at_most_s=self._timings.first_node_s)

    async def _discover(self) -> Sequence[Device]:
        """Nothing, if we are stopped first."""
        remind_at_s = 0.0
        while not self._is_stopping:
            try:
                return await self._poll()
            except DriverError as error:
                self._parts.status.set_undiscovered(self._family, str(error))
                if self._clock() >= remind_at_s:
                    remind_at_s = self._clock() + self._timings.discovery_reminder_s
                    log.warning("no %s devices yet, and will keep trying: %s", self._family, error)
            await wait_for_change(self._nudge, at_most_s=self._timings.discovery_retry_s)
        return ()

    async def _poll(self) -> Sequence[Device]:
        """Raises DriverError."""
        self._polled_at_s = self._clock()
        self._driver.set_runtime(self._parts.runtime.runtime(self._parts.view.runtime_version))
        devices = await asyncio.to_thread(self._driver.poll)
        self._parts.status.set_family(self._family, self._driver.status())
        return devices

    async def _serve(self, plugin: Plugin) -> None:
        self._wants_restart = False
        parts, names = self._parts, self._driver.names
        adoption = Adoption(parts.api, parts.view, self._driver, self._timings)
        try:
            if self._driver.adopts and not parts.checkpoint.uids():
                await arrive(
                    parts.api, parts.view, names, adoption, self._timings, is_stopping=lambda: self._is_stopping
                )
                if self._is_stopping:
                    return
            await plugin.tidy_instances()  # Our first word must not be that every place is free.
            await plugin.stay_registered()  # The kubelet must know us before pods are sent.
            async with asyncio.TaskGroup() as tasks:
                jobs = [plugin.publisher.run, plugin.serve_claims, *([adoption.run] if self._driver.adopts else [])]
                helping = [tasks.create_task(job()) for job in jobs]
                tasks.create_task(self._stay_registered(plugin))
                while not self._is_stopping:
                    await self._run_round(plugin)
                    await wait_for_change(self._nudge, at_most_s=self._timings.poll_s)
                for task in helping:
                    task.cancel()
            await plugin.publisher.sign_off()
            await self._wait_for_last_pod()
        finally:
            await plugin.close()

    async def _run_round(self, plugin: Plugin) -> None:
        plugin.set_devices(await self._poll())
        for step in (plugin.supervise, plugin.tidy_instances):
            try:
                await step()
            except Exception as error:  # These read what pods and their processes write. The others must be served.
                if self._problems.get(step.__name__) != repr(error):
                    log.exception("a round of the %s driver broke", self._family)
                self._problems[step.__name__] = repr(error)

    async def _stay_registered(self, plugin: Plugin) -> None:
        """Apart from the rounds, which a silent kubelet must not hold up."""
        while not self._is_stopping:
            if self._wants_restart:
                self._wants_restart = False
                await plugin.close_sockets()
            await plugin.stay_registered()
            await self._look_out_for_kubelet(plugin)

    async def _look_out_for_kubelet(self, plugin: Plugin) -> None:
        """For one round. A kubelet that restarts is met at once: if it admits its pods before we have registered,
        it fails those whose init containers had a device.
        """
        nudge = self._registration_nudge
        until_s = self._clock() + self._timings.poll_s
        while not plugin.is_connected and not nudge.is_set() and self._clock() < until_s:
            await asyncio.sleep(self._timings.kubelet_look_s)
            await plugin.meet_new_kubelet()
        await wait_for_change(nudge, at_most_s=max(until_s - self._clock(), 0))

    async def _wait_for_last_pod(self) -> None:
        """A held lock means that a pod is on its way to us, and the kubelet would fail it if we left now."""
        deadline_s = self._clock() + self._timings.last_pod_s
        while self._clock() < deadline_s:
            await asyncio.sleep(self._timings.last_pod_look_s)
            node = self._parts.view.node
            if node is None or keys.NODE_LOCK not in node.metadata.annotations:
                return
