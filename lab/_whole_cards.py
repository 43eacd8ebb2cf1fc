"""A stand-in for NVIDIA's plugin: `python -m lab._whole_cards NODE_NAME LAYOUT KUBELET_DIR`.

It gives out emulated cards whole, by the ids that our agent has for them, and never talks to the API server.
"""

import asyncio
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from deviceplugin.node import rpc
from lab._plain_plugin import PlainPlugin
from vendors.nvidia.hardware.emulated import EmulatedCards

_RESOURCE = "nvidia.com/gpu"


class WholeCardPlugin:
    def __init__(self, node_name: str, layout: str, folder: rpc.KubeletDir) -> None:
        self._cards = EmulatedCards(layout, node_name=node_name).read()
        self._folder = folder

    @property
    def node_labels(self) -> dict[str, str]:
        """Those that GPU Feature Discovery would set."""
        card = self._cards[0]
        return {"nvidia.com/gpu.product": card.name.replace(" ", "-"), "nvidia.com/gpu.memory": str(card.memory_mib)}

    async def run(self) -> None:
        ids = [card.uuid for card in self._cards]
        await PlainPlugin(_RESOURCE, ids, self._serve, self._folder, "whole-cards.sock").run()

    async def _serve(self, ids: Sequence[str]) -> dict[str, str]:
        return {"NVIDIA_VISIBLE_DEVICES": ",".join(ids)}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # A container's first process would ignore it.
    name, cards, kubelet_dir = sys.argv[1:]
    asyncio.run(WholeCardPlugin(name, cards, rpc.KubeletDir(Path(kubelet_dir))).run())
