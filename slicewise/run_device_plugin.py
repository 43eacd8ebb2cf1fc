"""`slicewise device-plugin`: the node agent."""

import asyncio
import logging
import signal
import socket
from argparse import Namespace
from contextlib import nullcontext

from deviceplugin.agent import Agent
from deviceplugin.metrics import serving_metrics
from deviceplugin.rpc import KubeletDir
from deviceplugin.settings import AgentSettings
from kube.api import Api
from protocol.errors import InputError
from protocol.policy import Affinity
from slicewise.drivers import drivers_for
from slicewise.sockets import listen
from slicewise.startup import start_up
from vendors.driver import Driver

log = logging.getLogger(__name__)


def run(args: Namespace) -> int:
    if not args.node_name:
        raise InputError("the node's name is missing; give --node-name or set NODE_NAME")
    start_up(args)
    if args.vgpu and args.resource_vgpu in ("", args.resource_name):
        raise InputError("--vgpu has no resource to serve; leave it out, or give --resource-vgpu a name of its own")
    args.state_dir = args.state_dir or args.kubelet_dir / "slicewise"
    asyncio.run(_serve(args, drivers_for(args)))
    return 0


def _metrics_listener(args: Namespace) -> socket.socket | None:
    """The default port may be taken, as by a second agent on one machine. That is no reason to serve no pods."""
    try:
        return listen(args.metrics_bind_address, flag="--metrics-bind-address")
    except InputError as error:
        if "metrics_bind_address" in args.given:
            raise
        log.warning("no metrics are served: %s", error)
        return None


async def _serve(args: Namespace, drivers: list[Driver]) -> None:
    async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout) as api:
        agent = Agent(
            api,
            drivers,
            node_name=args.node_name,
            kubelet=KubeletDir(args.kubelet_dir, args.kubelet_socket),
            state_dir=args.state_dir,
            settings=AgentSettings(
                numa_topology=args.enable_numa_topology,
                preferred_allocation=args.enable_get_preferred_allocation,
                numa_alignment=Affinity(args.numa_alignment),
                link_scores=args.enable_topology_score,
                text_register=args.register_format == "text",
                kept_labels=args.checkpoint_labels,
                kept_annotations=args.checkpoint_annotations,
            ),
        )
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, agent.stop)
        loop.add_signal_handler(signal.SIGHUP, agent.restart)
        listener = _metrics_listener(args)
        metrics = listener and serving_metrics(listener, args.node_name, agent.monitors, legacy=args.legacy_metrics)
        async with metrics or nullcontext():
            await agent.run()
