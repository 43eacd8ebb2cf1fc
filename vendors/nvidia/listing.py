"""The ways of telling the container runtime which cards a container gets."""

import os
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from vendors.cdi import spec_name, write_spec
from vendors.driver import OCCUPANCY_LAG_S, DeviceNode, Handover, Mount
from vendors.nvidia.cards import LIBRARY_FOLDERS, Card
from vendors.nvidia.family import VISIBLE_DEVICES

_CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"
CDI_FILE = spec_name(_CDI_KIND)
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
    mig_minors: Path = Path("/proc/driver/nvidia-caps/mig-minors")

    @property
    def uses_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.strategies)

    def hand_over(self, cards: Sequence[Card]) -> Handover:
        """Raises OSError."""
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
            own = dict.fromkeys(node for card in cards for node in self._own_node(card))
            handover.device_nodes += [*self._control_nodes(cards), *own]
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
        return str(card.index) if self.by_index and not card.instance else card.uuid

    def _own_node(self, card: Card) -> list[DeviceNode]:
        if card.minor is None:
            return []
        paths = [f"dev/nvidia{card.minor}"]
        if card.instance:
            minors = dict(line.split() for line in self.mig_minors.read_text().splitlines())
            outer = f"gpu{card.minor}/gi{card.instance[0]}"
            keys = f"{outer}/access", f"{outer}/ci{card.instance[1]}/access"
            paths += [f"dev/nvidia-caps/nvidia-cap{minors[key]}" for key in keys if key in minors]
        return list(map(self._node, paths))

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


class CdiSpec:
    """It lists the devices that pods hold, and goes with the last of them. Its methods raise OSError."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._lock = Lock()
        self._held: dict[str, Card] = {}
        self._recent: dict[str, tuple[float, Card]] = {}
        self._written: list[tuple[object, ...]] | None = None

    def add(self, cards: Sequence[Card]) -> None:
        with self._lock:
            self._recent |= {card.uuid: (time.monotonic(), card) for card in cards}
            self._write()

    def keep(self, cards: Sequence[Card]) -> None:
        with self._lock:
            self._held = {card.uuid: card for card in cards}
            fresh = {key: each for key, each in self._recent.items() if time.monotonic() - each[0] < OCCUPANCY_LAG_S}
            self._recent = fresh
            self._write()

    def _write(self) -> None:
        cards = list(({key: card for key, (_, card) in self._recent.items()} | self._held).values())
        described: list[tuple[object, ...]] = [(c.uuid, c.index, c.minor, c.driver_version, c.instance) for c in cards]
        if described != self._written:
            self._listing.write_cdi_spec(cards)
            self._written = described
