"""Emulated nodes, many to a process: `python -m lab.nodes ADMIN_KUBECONFIG PLUGIN_KUBECONFIG DIR NAME=LAYOUT...`.

An empty ADMIN_KUBECONFIG leaves out the kubelets, and an empty LAYOUT that node's plugin. A LAYOUT may end in @MODE.
"""

import asyncio
import logging
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from deviceplugin.agent import Agent
from deviceplugin.rpc import KubeletDir
from kube.api import Api
from lab.kubelet import StandInKubelet
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.emulated import EmulatedCards
from vendors.nvidia.family import Nvidia
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.mig.emulated import EmulatedMig


async def run_nodes(admin_kubeconfig: str, plugin_kubeconfig: str, folder: str, *nodes: str) -> None:
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        for name, _, layout in (node.partition("=") for node in nodes):
            root = Path(folder) / name
            if admin_kubeconfig:
                api = await stack.enter_async_context(Api.connect(admin_kubeconfig))
                tasks.create_task(StandInKubelet(api, name, KubeletDir(root)).run())
            if layout:
                api = await stack.enter_async_context(Api.connect(plugin_kubeconfig))
                layout, _, mode = layout.partition("@")
                cards = EmulatedCards(layout, node_name=name)
                settings = DriverSettings(
                    mode=mode or DriverSettings.mode,
                    limits=LimitSettings(root / "state/containers"),
                    mig=EmulatedMig(cards, root / "state/emulated-mig.json"),
                )
                driver = NvidiaDriver(cards, Nvidia().names, settings)
                tasks.create_task(
                    Agent(api, [driver], node_name=name, kubelet=KubeletDir(root), state_dir=root / "state").run()
                )


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    asyncio.run(run_nodes(*sys.argv[1:]))
