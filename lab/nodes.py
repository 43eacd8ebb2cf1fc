"""Emulated nodes, many to a process: `python -m lab.nodes ADMIN_KUBECONFIG PLUGIN_KUBECONFIG DIR NAME=LAYOUT...`.

An empty ADMIN_KUBECONFIG leaves out the kubelets, and an empty LAYOUT that node's plugin. A LAYOUT may end in @MODE.
"""

import asyncio
import logging
import sys
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from deviceplugin.agent import Agent
from deviceplugin.node.rpc import KubeletDir
from kube.api import Api
from lab.kubelet import StandInKubelet
from vendors.cambricon.driver import MluSettings
from vendors.common.driver import Driver
from vendors.emulation import ALL_MODELS, MLU_MODELS, NIC_MODELS, NVIDIA_MODELS, emulated_mlus, has_any
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import EmulatedCards
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.rdma.driver import RdmaDriver
from vendors.rdma.nics import emulated_nics


async def run_nodes(admin_kubeconfig: str, plugin_kubeconfig: str, folder: str, *nodes: str) -> None:
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        for name, _, layout in (node.partition("=") for node in nodes):
            root = Path(folder) / name
            if admin_kubeconfig:
                api = await stack.enter_async_context(Api.connect(admin_kubeconfig))
                tasks.create_task(StandInKubelet(api, name, KubeletDir(root)).run())
            if layout:
                api = await stack.enter_async_context(Api.connect(plugin_kubeconfig))
                drivers = emulated_drivers(name, *layout.partition("@")[::2], state=root / "state")
                tasks.create_task(
                    Agent(api, drivers, node_name=name, kubelet=KubeletDir(root), state_dir=root / "state").run()
                )


def emulated_drivers(name: str, layout: str, mode: str, *, state: Path) -> list[Driver]:
    drivers: list[Driver] = []
    if has_any(layout, NVIDIA_MODELS):
        cards = EmulatedCards(layout, node_name=name, other_models=ALL_MODELS)
        settings = DriverSettings(
            mode=mode or DriverSettings.mode,
            limits=LimitSettings(state / "containers"),
            mig=EmulatedMig(cards, state / "emulated-mig.json"),
        )
        drivers.append(NvidiaDriver(cards, Nvidia().names, settings))
    if has_any(layout, MLU_MODELS):
        drivers.append(emulated_mlus(layout, MluSettings(mode or MluSettings.mode), node_name=name, state_dir=state))
    if has_any(layout, NIC_MODELS):
        drivers.append(RdmaDriver(partial(emulated_nics, layout, other_models=ALL_MODELS)))
    return drivers


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    asyncio.run(run_nodes(*sys.argv[1:]))
