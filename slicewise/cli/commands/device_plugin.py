"""`slicewise device-plugin`: the node agent."""

import asyncio
import logging
import signal
import socket
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from deviceplugin.agent import Agent
from deviceplugin.node.rpc import KubeletDir
from deviceplugin.node.settings import AgentSettings
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.usage.metrics import serving_metrics
from deviceplugin.node.usage.monitor import Monitor
from kube.api import Api
from protocol.errors import InputError
from protocol.policy import Affinity
from slicewise.cli.drivers import drivers_for
from slicewise.cli.node_config import NodeConfig
from slicewise.config.connection import Connection, connect
from slicewise.config.records import settings_from
from slicewise.serving.sockets import listen
from slicewise.serving.startup import start_up_in_steps
from vendors.common.driver import Driver
from vendors.common.flags import Address

log = logging.getLogger(__name__)


class _Flags(Connection, frozen=True):
    node_name: str
    kubelet_dir: Path
    kubelet_socket: Path | None
    pod_resources_dir: Path | None
    state_dir: Path
    runtime_socket: Path | None
    checkpoint_labels: tuple[str, ...]
    checkpoint_annotations: tuple[str, ...]
    metrics_bind_address: Address
    legacy_metrics: bool
    register_format: str
    enable_numa_topology: bool
    enable_get_preferred_allocation: bool
    enable_topology_score: bool
    numa_alignment: Affinity
    idle_after: float
    dra: bool
    given: frozenset[str]
    """The flags that are on the command line."""


class _Setup(NamedTuple):
    """What one agent runs with."""

    args: Namespace
    """To compare with what the node config says later."""
    flags: _Flags
    drivers: list[Driver]


def run(args: Namespace, *, timings: Timings = DEFAULT_TIMINGS) -> int:
    if not args.node_name:
        raise InputError("the node's name is missing; give --node-name or set NODE_NAME")
    args.state_dir = args.state_dir or args.kubelet_dir / "slicewise"
    config = NodeConfig(start_up_in_steps(args), check=_setup, round_s=timings.node_config_round_s)
    asyncio.run(_serve(_setup(args), config, timings))
    return 0


def _setup(args: Namespace) -> _Setup:
    """Raises InputError."""
    if args.vgpu and args.resource_vgpu in ("", args.resource_name):
        raise InputError("--vgpu has no resource to serve; leave it out, or give --resource-vgpu a name of its own")
    return _Setup(args, settings_from(args, _Flags), drivers_for(args))


async def _serve(setup: _Setup, config: NodeConfig, timings: Timings) -> None:
    flags = setup.flags
    async with connect(flags) as api:
        agents = _Agents(api, setup, config, timings)
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, agents.stop)
        loop.add_signal_handler(signal.SIGHUP, lambda: agents.current.restart())
        listener = _metrics_listener(flags)
        metrics = listener and serving_metrics(
            listener,
            flags.node_name,
            agents.monitors,
            legacy=flags.legacy_metrics,
            why_unwell=lambda: agents.current.why_unwell(),
        )
        async with metrics or nullcontext():
            await agents.run()


def _metrics_listener(flags: _Flags) -> socket.socket | None:
    """The default port may be taken, as by a second agent on one machine. That is no reason to serve no pods."""
    try:
        return listen(flags.metrics_bind_address, flag="--metrics-bind-address")
    except InputError as error:
        if "metrics_bind_address" in flags.given:
            raise
        log.warning("no metrics are served: %s", error)
        return None


class _Agents:
    """One agent after another, each with the node's settings of its time."""

    def __init__(self, api: Api, setup: _Setup, config: NodeConfig, timings: Timings) -> None:
        self.monitors: list[Monitor] = []
        self._api = api
        self._config = config
        self._timings = timings
        self._stopping = False
        self._begin(setup)

    def stop(self) -> None:
        self._stopping = True
        self.current.stop()

    async def run(self) -> None:
        """New settings that turn out not to work give way to the last that did. Raises InputError."""
        changed = await self._run_until_change()
        while changed is not None and not self._stopping:
            log.info("starting again, since the node's settings have changed")
            proven = self._args
            tried = changed
            try:
                changed = await self._run_with(tried)
            except InputError as error:
                self._config.refuse(tried, str(error))
                changed = None if self._stopping else await self._run_with(proven)

    async def _run_with(self, args: Namespace) -> Namespace | None:
        self._begin(_setup(args))
        return await self._run_until_change()

    async def _run_until_change(self) -> Namespace | None:
        """The next settings, or None if we were stopped."""
        agent = self.current
        change = asyncio.create_task(self._config.wait_for_other(self._args, agent.report_config_problem))
        change.add_done_callback(lambda _: agent.stop())
        try:
            await agent.run()
            return change.result() if change.done() else None
        finally:
            change.cancel()

    def _begin(self, setup: _Setup) -> None:
        flags = setup.flags
        self.current = Agent(
            self._api,
            setup.drivers,
            node_name=flags.node_name,
            kubelet=KubeletDir(flags.kubelet_dir, flags.kubelet_socket, flags.pod_resources_dir),
            state_dir=flags.state_dir,
            settings=_agent_settings(flags, self._timings),
        )
        self._args = setup.args
        self.monitors[:] = self.current.monitors


def _agent_settings(flags: _Flags, timings: Timings) -> AgentSettings:
    return AgentSettings(
        numa_topology=flags.enable_numa_topology,
        preferred_allocation=flags.enable_get_preferred_allocation,
        numa_alignment=flags.numa_alignment,
        link_scores=flags.enable_topology_score,
        text_register=flags.register_format == "text",
        kept_labels=flags.checkpoint_labels,
        kept_annotations=flags.checkpoint_annotations,
        runtime_socket=flags.runtime_socket,
        timings=timings,
        idle_after_s=flags.idle_after,
        dra=flags.dra,
    )
