"""The host's device nodes and programs that a container is given."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vendors.cambricon.modes import SPLIT_PROGRAM, SPLIT_SLOTS
from vendors.common.driver import DeviceNode, DriverError, Handover, Mount

_PER_CARD = ("cambr-msgq:", "cambr-rpc:", "cmsg_ctrl", "commu", "cambricon_ipcm")
_CONSOLE = "ttyMS"


@dataclass(frozen=True)
class Host:
    """What asks for a file that is missing raises DriverError."""

    mounted_root: Path = Path("/")
    """Where we see `root`."""
    root: Path = Path("/")
    console: bool = False
    cnmon: str = ""

    def cards(self, slots: Sequence[int]) -> Handover:
        """They are numbered from 0 in the container."""
        handover = self._common()
        wanted = (*_PER_CARD, _CONSOLE) if self.console else _PER_CARD
        prefixes = [*self._present(*wanted), "cambricon_dev"]
        for position, slot in enumerate(slots):
            for prefix in prefixes:
                handover.device_nodes.append(self._node(f"{prefix}{position}", f"{prefix}{slot}"))
        return handover

    def virtual_functions(self, functions: Sequence[tuple[int, int]]) -> Handover:
        """Each is a card's slot and the number of one of its functions."""
        handover = self._common()
        prefixes = [*self._present("commu"), "cambricon_dev"]
        for position, (slot, number) in enumerate(functions):
            for prefix in prefixes:
                handover.device_nodes.append(self._node(f"{prefix}{position}", f"{prefix}{slot}vf{number}"))
        return handover

    def split(self, slots: Sequence[int], memory_gib: int) -> Handover:
        handover = self.cards(slots)
        handover.device_nodes += map(self._node, self._present("cambricon-split"))
        handover.mounts.append(self.program(SPLIT_PROGRAM))
        handover.env = {
            "CAMBRICON_SPLIT_ENABLE": "1",
            SPLIT_SLOTS: ",".join(map(str, slots)),
            "CAMBRICON_SPLIT_MEMS": str(memory_gib),
        }
        return handover

    def instance(self, slot: int, device_node: str) -> Handover:
        """Its card keeps the host's number, which the instance's own node refers to."""
        names = [*self._present("cambricon_ctl", "cambricon_gdr"), f"cambricon_dev{slot}"]
        if self._present("cambricon_ipcm"):
            names.append(f"cambricon_ipcm{slot}")
        names.append(device_node.removeprefix("/dev/"))
        return Handover(mounts=self._cnmon(), device_nodes=list(map(self._node, names)))

    def program(self, path: str) -> Mount:
        if not os.access(self.mounted_root / path[1:], os.F_OK):
            raise DriverError(f"{path} is missing on the host; install it from Cambricon's driver package")
        return Mount(path, str(self.root / path[1:]))

    def _common(self) -> Handover:
        shared = Mount("/dev/cambricon/", f"{self.root / 'dev/cambricon'}/", read_only=False)
        return Handover(
            mounts=[shared, *self._cnmon()], device_nodes=list(map(self._node, self._present("cambricon_ctl")))
        )

    def _cnmon(self) -> list[Mount]:
        return [Mount(self.cnmon, self.cnmon)] if self.cnmon else []

    def _present(self, *prefixes: str) -> list[str]:
        return [prefix for prefix in prefixes if any((self.mounted_root / "dev").glob(f"{prefix}*"))]

    def _node(self, name: str, host_name: str = "") -> DeviceNode:
        return DeviceNode(f"/dev/{name}", str(self.root / "dev" / (host_name or name)))
