"""`slicewise device-plugin`: the node agent."""

import asyncio
import os
import signal
from argparse import Namespace
from pathlib import Path

from deviceplugin.agent import Agent
from deviceplugin.rpc import KubeletDir
from kube.api import Api
from protocol.errors import InputError
from slicewise.startup import start_up
from vendors.nvidia.cards import CardSource
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.emulated import EmulatedCards
from vendors.nvidia.family import Nvidia, NvidiaSettings
from vendors.nvidia.health import XidRules
from vendors.nvidia.listing import Listing
from vendors.nvidia.nvml import NvmlCards
from vendors.nvidia.sharing import Sharing


def run(args: Namespace) -> int:
    if not args.node_name:
        raise InputError("the node's name is missing; give --node-name or set NODE_NAME")
    start_up(args)
    asyncio.run(_serve(args, _driver(args)))
    return 0


def _cards(args: Namespace, root: Path) -> CardSource:
    if args.emulate:
        return EmulatedCards(args.emulate, node_name=args.node_name)
    disable, enable = (os.environ.get(f"DP_{switch}_HEALTHCHECKS", "") for switch in ("DISABLE", "ENABLE"))
    return NvmlCards(
        rules=XidRules.parse(disable=disable, enable=enable),
        driver_root=root if root.name else None,  # For "/", the loader's own search is the better one.
        fallback_memory_mib=args.preconfigured_device_memory,
    )


def _driver(args: Namespace) -> NvidiaDriver:
    root = args.driver_root_ctr_path if os.access(args.driver_root_ctr_path, os.F_OK) else args.nvidia_driver_root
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
        sharing=Sharing(args.device_split_count, args.device_memory_scaling, args.device_cores_scaling),
        listing=listing,
        hidden=frozenset(args.filter_devices),
        disable_core_limit=args.disable_core_limit,
        log_level=args.libcuda_log_level,
        hook_path=args.hook_path.rstrip("/"),
        features=tuple(name for name in ("GDRCOPY", "GDS", "MOFED") if getattr(args, f"{name.lower()}_enabled")),
    )
    return NvidiaDriver(_cards(args, root), Nvidia(NvidiaSettings(count_resource=args.resource_name)).names, settings)


async def _serve(args: Namespace, driver: NvidiaDriver) -> None:
    async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout) as api:
        state_dir = args.state_dir or args.kubelet_dir / "slicewise"
        agent = Agent(
            api,
            [driver],
            node_name=args.node_name,
            kubelet=KubeletDir(args.kubelet_dir, args.kubelet_socket),
            state_dir=state_dir,
        )
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, agent.stop)
        loop.add_signal_handler(signal.SIGHUP, agent.restart)
        await agent.run()
