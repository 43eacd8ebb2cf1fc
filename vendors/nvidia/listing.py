"""The ways of telling the container runtime which cards a container gets."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vendors.cdi import write_spec
from vendors.driver import DeviceNode, Handover, Mount
from vendors.nvidia.cards import LIBRARY_FOLDERS, Card
from vendors.nvidia.family import VISIBLE_DEVICES

_CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"
_VOLUME_ROOT = "/var/run/nvidia-container-devices"
_CONTROL_NODES = ("dev/nvidiactl", "dev/nvidia-uvm", "dev/nvidia-uvm-tools", "dev/nvidia-modeset")


@dataclass(frozen=True)
class Listing:
    strategies: tuple[str, ...] = ("envvar",)
    by_index: bool = False
    pass_device_specs: bool = False
    cdi_annotation_prefix: str = "cdi.k8s.io/"
    cdi_folder: Path = Path("/var/run/cdi")
    cdi_hook: str = "/usr/bin/nvidia-cdi-hook"
    driver_root: Path = Path("/")
    """On the host, like `dev_root`."""
    dev_root: Path = Path("/")
    mounted_root: Path = Path("/")
    """Where we see `driver_root`."""

    @property
    def uses_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.strategies)

    def hand_over(self, cards: Sequence[Card]) -> Handover:
        ids = [self._id(card) for card in cards]
        cdi_names = [f"{_CDI_KIND}={each}" for each in ids]
        handover = Handover()
        if "envvar" in self.strategies:
            handover.env[VISIBLE_DEVICES] = ",".join(ids)
        if "volume-mounts" in self.strategies:
            handover.env[VISIBLE_DEVICES] = _VOLUME_ROOT
            handover.mounts += [Mount(f"{_VOLUME_ROOT}/{each}", "/dev/null") for each in ids]
        if "cdi-annotations" in self.strategies:
            handover.annotations[f"{self.cdi_annotation_prefix}nvidia-device-plugin_{uuid.uuid4()}"] = ",".join(
                cdi_names
            )
        if "cdi-cri" in self.strategies:
            handover.cdi_devices += cdi_names
        if self.pass_device_specs:
            handover.device_nodes += [*self._control_nodes(cards), *(n for card in cards for n in self._own_node(card))]
        return handover

    def write_cdi_spec(self, cards: Sequence[Card]) -> None:
        """Raises OSError."""

        def as_edits(nodes: list[DeviceNode]) -> list[dict[str, str]]:
            return [{"path": node.container_path, "hostPath": node.host_path} for node in nodes]

        # "void" keeps NVIDIA's runtime from adding the cards that the image's own variable names.
        devices = {
            self._id(card): {"env": [f"{VISIBLE_DEVICES}=void"], "deviceNodes": as_edits(self._own_node(card))}
            for card in cards
        }
        libraries = self._libraries(cards[0].driver_version if cards else "")
        programs = ["usr/bin/nvidia-smi"] if libraries and (self.mounted_root / "usr/bin/nvidia-smi").exists() else []
        folders = [f"--folder=/{folder}" for folder in sorted({library.rpartition("/")[0] for library in libraries})]
        hook = {
            "hookName": "createContainer",
            "path": self.cdi_hook,
            "args": ["nvidia-cdi-hook", "update-ldcache", *folders],
        }
        common = {
            "deviceNodes": as_edits(self._control_nodes(cards)),
            "mounts": [
                {
                    "hostPath": str(self.driver_root / file),
                    "containerPath": f"/{file}",
                    "options": ["ro", "nosuid", "nodev", "bind"],
                }
                for file in (*libraries, *programs)
            ],
            "hooks": [hook] if libraries else [],
        }
        write_spec(self.cdi_folder, _CDI_KIND, devices, common)

    def _id(self, card: Card) -> str:
        return str(card.index) if self.by_index else card.uuid

    def _own_node(self, card: Card) -> list[DeviceNode]:
        return [] if card.minor is None else [self._node(f"dev/nvidia{card.minor}")]

    def _control_nodes(self, cards: Sequence[Card]) -> list[DeviceNode]:
        if all(card.minor is None for card in cards):
            return []  # Emulated cards have none.
        roots = self.mounted_root, Path("/")
        return [self._node(path) for path in _CONTROL_NODES if any(os.access(root / path, os.F_OK) for root in roots)]

    def _node(self, path: str) -> DeviceNode:
        return DeviceNode(f"/{path}", str(self.dev_root / path))

    def _libraries(self, version: str) -> list[str]:
        """The driver's libraries are those that carry its version. Folders that link to each other count once."""
        root = self.mounted_root.resolve()
        found = {
            path.resolve()
            for folder in LIBRARY_FOLDERS
            if version
            for path in (root / folder).glob(f"lib*.so.{version}")
        }
        return sorted(str(path.relative_to(root)) for path in found if path.is_relative_to(root))
