"""The node agent's parts, put together: one plugin for each driver that finds devices."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from deviceplugin._plugin import SharedParts, check_sockets
from deviceplugin._runner import DriverRunner
from deviceplugin.kubelet.allocator import Allocator
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.reports.activity import ActivityReporter
from deviceplugin.node.reports.device_reporter import DeviceReporter
from deviceplugin.node.reports.pod_use import PodUseReporter
from deviceplugin.node.reports.reporter import Reporter
from deviceplugin.node.reports.status import StatusWriter
from deviceplugin.node.rpc import KubeletDir
from deviceplugin.node.runtime_watch import RuntimeWatch
from deviceplugin.node.settings import AgentSettings
from deviceplugin.node.view import NodeView
from kube.api import Api
from kube.events import EventWriter
from protocol.errors import InputError
from vendors.common.driver import Driver

log = logging.getLogger(__name__)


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
        """Raises InputError."""
        for driver in drivers:
            check_sockets(driver, kubelet)
        settings = settings or AgentSettings()
        timings = settings.timings
        families = [driver.names for driver in drivers]
        view = NodeView(api, node_name, kubelet, timings=timings)
        reporter = Reporter(api, view, timings=timings)
        checkpoint = Checkpoint(state_dir, labels=settings.kept_labels, annotations=settings.kept_annotations)
        view.prepared_claims = checkpoint.claims
        allocator = Allocator(view, checkpoint, reporter, families, timings=timings)
        # The report shows who holds each device, so the checkpoint is brought up to date first.
        device_reporter = DeviceReporter(api, view, checkpoint, families, before_round=allocator.tidy, timings=timings)
        self._parts = SharedParts(
            api=api,
            kubelet=kubelet,
            state_dir=state_dir,
            settings=settings,
            view=view,
            checkpoint=checkpoint,
            allocator=allocator,
            runtime=RuntimeWatch(settings.runtime_socket, timings=timings),
            reporter=reporter,
            device_reporter=device_reporter,
            pod_use=PodUseReporter(api, view, timings),
            activity=ActivityReporter(api, view, timings, idle_after_s=settings.idle_after_s),
            status=StatusWriter(api, view, timings=timings),
            events=EventWriter(api, component="slicewise-device-plugin"),
        )
        self._runners = [DriverRunner(driver, self._parts) for driver in drivers]
        self.monitors = [runner.monitor for runner in self._runners]

    def stop(self) -> None:
        """`run` returns once calls in progress have finished, the sockets are gone and the drivers are closed."""
        for runner in self._runners:
            runner.stop()

    def restart(self) -> None:
        """Serve and register anew."""
        for runner in self._runners:
            runner.restart()

    def report_config_problem(self, problem: str) -> None:
        self._parts.status.config_problem = problem

    def why_unwell(self) -> str:
        """Only what a restart may cure. A node that cannot serve says so in its annotations instead."""
        for runner in self._runners:
            if reason := runner.why_unwell():
                return reason
        return ""

    async def run(self) -> None:
        """Raises InputError for settings that the hardware turns out not to allow."""
        parts = self._parts
        reporters = parts.reporter, parts.events, parts.device_reporter, parts.pod_use, parts.activity, parts.status
        helpers = parts.view, parts.runtime, *reporters
        try:
            async with asyncio.TaskGroup() as tasks:  # One's error ends all.
                helping = [tasks.create_task(helper.run()) for helper in helpers]
                serving = [tasks.create_task(runner.run()) for runner in self._runners]
                await asyncio.gather(*serving)
                for task in helping:
                    task.cancel()
        except* InputError as errors:
            raise errors.exceptions[0] from None
