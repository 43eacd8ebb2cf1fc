"""`slicewise device-plugin`: the node agent."""

import asyncio
import logging
import os
import signal
import socket
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from deviceplugin.agent import Agent
from deviceplugin.metrics import serving_metrics
from deviceplugin.rpc import KubeletDir
from kube.api import Api
from protocol.errors import InputError
from slicewise.sockets import listen
from slicewise.startup import start_up
from vendors.nvidia.cards import CardSource
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.emulated import EmulatedCards
from vendors.nvidia.family import Nvidia, NvidiaSettings
from vendors.nvidia.health import XidRules
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.limits.files import CorePolicy
from vendors.nvidia.listing import Listing
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.nvidia.mig.nvml import NvmlMig
from vendors.nvidia.mps.link import MpsSettings
from vendors.nvidia.nvml import NvmlCards
from vendors.nvidia.sharing import Sharing

log = logging.getLogger(__name__)


def run(args: Namespace) -> int:
    if not args.node_name:
        raise InputError("the node's name is missing; give --node-name or set NODE_NAME")
    start_up(args)
    if args.vgpu and args.resource_vgpu in ("", args.resource_name):
        raise InputError("--vgpu has no resource to serve; leave it out, or give --resource-vgpu a name of its own")
    args.state_dir = args.state_dir or args.kubelet_dir / "slicewise"
    asyncio.run(_serve(args, _cards(args)))
    return 0


def _limits(args: Namespace) -> LimitSettings:
    return LimitSettings(
        folder=args.limiter_dir or args.state_dir / "containers",
        observe_only=args.observe_only,
        core_policy=CorePolicy.DISABLE if args.disable_core_limit else CorePolicy[args.gpu_core_policy.upper()],
        opt_out_namespaces=frozenset(args.opt_out_namespaces),
        cgroup_root=args.cgroup_root if args.cgroup_limits and not args.emulate else None,
    )


def _mps(args: Namespace) -> MpsSettings:
    folder = args.mps_dir or args.state_dir / "mps"
    return MpsSettings(folder, folder / "shm" if args.emulate else args.mps_shm_dir, is_emulated=bool(args.emulate))


def _metrics_listener(args: Namespace) -> socket.socket | None:
    """The default port may be taken, as by a second agent on one machine. That is no reason to serve no pods."""
    try:
        return listen(args.metrics_bind_address, flag="--metrics-bind-address")
    except InputError as error:
        if "metrics_bind_address" in args.given:
            raise
        log.warning("no metrics are served: %s", error)
        return None


def _driver_root(args: Namespace) -> Path:
    """As we see it."""
    return Path(args.driver_root_ctr_path if os.access(args.driver_root_ctr_path, os.F_OK) else args.nvidia_driver_root)


def _cards(args: Namespace) -> CardSource:
    root = _driver_root(args)
    if args.emulate:
        return EmulatedCards(args.emulate, node_name=args.node_name)
    disable, enable = (os.environ.get(f"DP_{switch}_HEALTHCHECKS", "") for switch in ("DISABLE", "ENABLE"))
    return NvmlCards(
        rules=XidRules.parse(disable=disable, enable=enable),
        driver_root=root if root.name else None,  # For "/", the loader's own search is the better one.
        fallback_memory_mib=args.preconfigured_device_memory,
    )


def _driver(args: Namespace, cards: CardSource) -> NvidiaDriver:
    root = _driver_root(args)
    listing = Listing(
        strategies=args.device_list_strategy,
        by_index=args.device_id_strategy == "index",
        pass_device_specs=args.pass_device_specs,
        cdi_annotation_prefix=args.cdi_annotation_prefix,
        cdi_folder=args.cdi_dir,
        cdi_hook=args.nvidia_cdi_hook_path,
        driver_root=args.nvidia_driver_root,
        dev_root=args.dev_root or (args.nvidia_driver_root if os.access(root / "dev", os.F_OK) else Path("/")),
        mounted_root=root,
    )
    settings = DriverSettings(
        sharing=Sharing(args.device_split_count, args.device_memory_scaling, args.device_cores_scaling, args.vgpu or 0),
        listing=listing,
        hidden=frozenset(args.filter_devices),
        disable_core_limit=args.disable_core_limit,
        log_level=args.libcuda_log_level,
        hook_path=args.hook_path.rstrip("/"),
        features=tuple(name for name in ("GDRCOPY", "GDS", "MOFED") if getattr(args, f"{name.lower()}_enabled")),
        mode=args.operating_mode or args.mode,
        card_modes=args.card_modes,
        limits=_limits(args),
        mps=_mps(args),
        mig=EmulatedMig(cards, args.state_dir / "emulated-mig.json")
        if args.emulate
        else NvmlMig(root if root.name else None),
        mig_strategy=args.mig_strategy,
    )
    family = Nvidia(NvidiaSettings(count_resource=args.resource_name, fraction_resource=args.resource_vgpu))
    return NvidiaDriver(cards, family.names, settings)


async def _serve(args: Namespace, cards: CardSource) -> None:
    async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout) as api:
        agent = Agent(
            api,
            [_driver(args, cards)],
            node_name=args.node_name,
            kubelet=KubeletDir(args.kubelet_dir, args.kubelet_socket),
            state_dir=args.state_dir,
        )
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, agent.stop)
        loop.add_signal_handler(signal.SIGHUP, agent.restart)
        listener = _metrics_listener(args)
        metrics = listener and serving_metrics(listener, args.node_name, agent.monitors, legacy=args.legacy_metrics)
        async with metrics or nullcontext():
            await agent.run()
