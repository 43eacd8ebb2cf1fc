"""`slicewise device-plugin`: the node agent."""

import asyncio
import logging
import signal
import socket
from argparse import Namespace
from contextlib import nullcontext

from deviceplugin.agent import Agent
from deviceplugin.node.metrics import serving_metrics
from deviceplugin.node.monitor import Monitor
from deviceplugin.node.rpc import KubeletDir
from deviceplugin.node.settings import AgentSettings
from kube.api import Api
from protocol.errors import InputError
from protocol.policy import Affinity
from slicewise.cli.drivers import drivers_for
from slicewise.cli.node_config import NodeConfig
from slicewise.serving.sockets import listen
from slicewise.serving.startup import start_up as start_up  # Released under this module too.
from slicewise.serving.startup import start_up_in_steps
from vendors.common.driver import Driver

log = logging.getLogger(__name__)


def run(args: Namespace) -> int:
    if not args.node_name:
        raise InputError("the node's name is missing; give --node-name or set NODE_NAME")
    args.state_dir = args.state_dir or args.kubelet_dir / "slicewise"
    config = NodeConfig(start_up_in_steps(args), check=_drivers)
    asyncio.run(_serve(args, _drivers(args), config))
    return 0


def _drivers(args: Namespace) -> list[Driver]:
    if args.vgpu and args.resource_vgpu in ("", args.resource_name):
        raise InputError("--vgpu has no resource to serve; leave it out, or give --resource-vgpu a name of its own")
    return drivers_for(args)


def _metrics_listener(args: Namespace) -> socket.socket | None:
    """The default port may be taken, as by a second agent on one machine. That is no reason to serve no pods."""
    try:
        return listen(args.metrics_bind_address, flag="--metrics-bind-address")
    except InputError as error:
        if "metrics_bind_address" in args.given:
            raise
        log.warning("no metrics are served: %s", error)
        return None


async def _serve(args: Namespace, drivers: list[Driver], config: NodeConfig) -> None:
    async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout, context=args.context) as api:
        agents = _Agents(api, args, drivers, config)
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, agents.stop)
        loop.add_signal_handler(signal.SIGHUP, lambda: agents.current.restart())
        listener = _metrics_listener(args)
        metrics = listener and serving_metrics(
            listener,
            args.node_name,
            agents.monitors,
            legacy=args.legacy_metrics,
            why_unwell=lambda: agents.current.why_unwell(),
        )
        async with metrics or nullcontext():
            await agents.run()


class _Agents:
    """One agent after another, each with the node's settings of its time."""

    def __init__(self, api: Api, settings: Namespace, drivers: list[Driver], config: NodeConfig) -> None:
        self.monitors: list[Monitor] = []
        self._api = api
        self._config = config
        self._stopping = False
        self._begin(settings, drivers)

    def stop(self) -> None:
        self._stopping = True
        self.current.stop()

    async def run(self) -> None:
        """New settings that turn out not to work give way to the last that did. Raises InputError."""
        following = await self._run_until_change()
        while following is not None and not self._stopping:
            log.info("starting again, since the node's settings have changed")
            proven, tried = self._settings, following
            try:
                following = await self._run_with(tried)
            except InputError as error:
                self._config.refuse(tried, str(error))
                following = None if self._stopping else await self._run_with(proven)

    async def _run_with(self, settings: Namespace) -> Namespace | None:
        self._begin(settings, _drivers(settings))
        return await self._run_until_change()

    async def _run_until_change(self) -> Namespace | None:
        """The next settings, or None if we were stopped."""
        agent = self.current
        change = asyncio.create_task(self._config.wait_for_other(self._settings, agent.report_config_problem))
        change.add_done_callback(lambda _: agent.stop())
        try:
            await agent.run()
            return change.result() if change.done() else None
        finally:
            change.cancel()

    def _begin(self, args: Namespace, drivers: list[Driver]) -> None:
        self.current = Agent(
            self._api,
            drivers,
            node_name=args.node_name,
            kubelet=KubeletDir(args.kubelet_dir, args.kubelet_socket, args.pod_resources_dir),
            state_dir=args.state_dir,
            settings=AgentSettings(
                numa_topology=args.enable_numa_topology,
                preferred_allocation=args.enable_get_preferred_allocation,
                numa_alignment=Affinity(args.numa_alignment),
                link_scores=args.enable_topology_score,
                text_register=args.register_format == "text",
                kept_labels=args.checkpoint_labels,
                kept_annotations=args.checkpoint_annotations,
                runtime_socket=args.runtime_socket,
            ),
        )
        self._settings = args
        self.monitors[:] = self.current.monitors
