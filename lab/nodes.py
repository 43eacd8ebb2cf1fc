"""Emulated nodes, many to a process: `python -m lab.nodes ADMIN_KUBECONFIG PLUGIN_KUBECONFIG DIR NAME=LAYOUT...`.

An empty ADMIN_KUBECONFIG leaves out the kubelets, and an empty LAYOUT that node's plugin. A LAYOUT may end in @MODE.
With @foreign, a stand-in for NVIDIA's plugin runs in place of ours, and with COUNTxFAMILY@vendor one for that
family's. $LAB_IDLE_AFTER_S stands for `--idle-after`, and $LAB_DRA for `--dra`.
"""

import asyncio
import logging
import os
import sys
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import uvloop

from deviceplugin.agent import Agent
from deviceplugin.node.rpc import KubeletDir
from deviceplugin.node.settings import AgentSettings
from kube.api import Api
from lab import _vendor_plugin
from lab._claims import cdi_folder
from lab._whole_cards import WholeCardPlugin
from lab.kubelet import StandInKubelet
from protocol.devices import FOREIGN_MODE
from vendors.cambricon.driver import MluSettings
from vendors.cambricon.emulated import MODELS as MLU_MODELS
from vendors.cambricon.factory import emulated_mlus
from vendors.catalog import VENDORS
from vendors.common.driver import Driver
from vendors.common.node import NodeSetup, emulated_models
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import MODELS as NVIDIA_MODELS
from vendors.nvidia.hardware.emulated import EmulatedCards
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.rdma.driver import RdmaDriver
from vendors.rdma.nics import MODELS as NIC_MODELS
from vendors.rdma.nics import emulated_nics


async def run_nodes(
    admin_kubeconfig: str, plugin_kubeconfig: str, folder: str, *nodes: str, settings: AgentSettings | None = None
) -> None:
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        for node in nodes:
            name, _, layout_and_mode = node.partition("=")
            layout, _, mode = layout_and_mode.partition("@")
            root = Path(folder) / name
            theirs: WholeCardPlugin | _vendor_plugin.VendorPlugin | None = None
            if mode == FOREIGN_MODE:
                theirs = WholeCardPlugin(name, layout, KubeletDir(root))
            elif mode == _vendor_plugin.MODE:  # The admission policy does not know its account.
                api = await stack.enter_async_context(Api.connect(admin_kubeconfig))
                theirs = _vendor_plugin.VendorPlugin(api, name, layout, KubeletDir(root))
            if admin_kubeconfig:
                api = await stack.enter_async_context(Api.connect(admin_kubeconfig))
                labels = theirs.node_labels if theirs else None
                tasks.create_task(StandInKubelet(api, name, KubeletDir(root), labels=labels).run())
            if theirs:
                tasks.create_task(theirs.run())
            elif layout:
                api = await stack.enter_async_context(Api.connect(plugin_kubeconfig))
                drivers = emulated_drivers(
                    name, layout, mode, state=root / "state", dra=bool(settings and settings.dra)
                )
                agent = Agent(
                    api, drivers, node_name=name, kubelet=KubeletDir(root), state_dir=root / "state", settings=settings
                )
                tasks.create_task(agent.run())


def emulated_drivers(name: str, layout: str, mode: str, *, state: Path, dra: bool = False) -> list[Driver]:
    node = NodeSetup(name, state, layout, all_models=emulated_models(VENDORS))
    others = node.all_models
    drivers: list[Driver] = []
    if node.emulates(NVIDIA_MODELS):
        cards = EmulatedCards(layout, node_name=name, other_models=others)
        settings = DriverSettings(
            mode=mode or DriverSettings.mode,
            limits=LimitSettings(state / "containers"),
            mig=EmulatedMig(cards, state / "emulated-mig.json"),
            listing=Listing(cdi_folder=cdi_folder(state.parent), assume_cdi=dra),  # The stand-in kubelet applies specs.
            serves_claims=dra,
        )
        drivers.append(NvidiaDriver(cards, Nvidia().names, settings))
    if node.emulates(MLU_MODELS):
        mlu_settings = MluSettings(mode or MluSettings.mode)
        drivers.append(emulated_mlus(layout, mlu_settings, node_name=name, state_dir=state, other_models=others))
    if node.emulates(NIC_MODELS):
        drivers.append(RdmaDriver(partial(emulated_nics, layout, other_models=others)))
    return drivers


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    idle_after_s = float(os.environ.get("LAB_IDLE_AFTER_S", AgentSettings.idle_after_s))
    agents = AgentSettings(idle_after_s=idle_after_s, dra="LAB_DRA" in os.environ)
    uvloop.run(run_nodes(*sys.argv[1:], settings=agents))
