"""The ways of telling the container runtime which cards a container gets."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vendors.common.cdi import GUARD_LIFTED, Edits, spec_name, write_spec
from vendors.common.driver import DeviceNode, Handover, Mount
from vendors.nvidia.delivery import device_nodes as nodes
from vendors.nvidia.delivery.driver_files import find_driver_files
from vendors.nvidia.delivery.hooks import HookProgram, find_hook_program
from vendors.nvidia.delivery.host_folder import HostFolder
from vendors.nvidia.family import VISIBLE_DEVICES
from vendors.nvidia.hardware.cards import Card

_CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"
CDI_FILE = spec_name(_CDI_KIND)
_VOLUME_ROOT = "/var/run/nvidia-container-devices"
_EMULATED_NODES = "/dev/emulated-gpus"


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
    dev_root: Path | None = Path("/")
    """None is the driver's root once that has a dev/, which a driver container may bring after we have started."""
    mounted_root: Path = Path("/")
    """Where we see `driver_root`."""
    mig_minors: Path = Path("/proc/driver/nvidia-caps/mig-minors")
    host_root: Path | None = None
    """Where we see the host's root, if we do."""
    proc: Path = Path("/proc")
    sysfs: Path = Path("/sys")
    features: tuple[str, ...] = ()
    """Of GDRCOPY, GDS and MOFED: those whose devices go into the CDI spec."""
    assume_cdi: bool = False
    lifts_guard: bool = False
    """Whether the CDI spec has GUARD_LIFTED."""

    @property
    def uses_cdi(self) -> bool:
        return any(strategy.startswith("cdi-") for strategy in self.strategies)

    @property
    def driver(self) -> HostFolder:
        return HostFolder(self.driver_root, self.mounted_root)

    @property
    def devices(self) -> HostFolder:
        """The host's folder above dev/. Where that is not mounted, our own nodes stand for the host's."""
        on_host = self.dev_root or (self.driver_root if self.driver.has("dev/nvidiactl") else Path("/"))
        if on_host == self.driver_root:
            return self.driver
        if self.host_root is None:
            return HostFolder(on_host, Path("/"))
        return HostFolder(on_host, self.host_root / str(on_host).lstrip("/"))

    def hook_program(self) -> HookProgram | None:
        """None if the host is seen to have none."""
        if self.host_root is None:
            return HookProgram(self.cdi_hook)
        return find_hook_program(HostFolder(Path("/"), self.host_root), self.cdi_hook)

    def hand_over(self, cards: Sequence[Card]) -> Handover:
        """Raises OSError."""
        ids = [self._id(card) for card in cards]
        cdi_names = [f"{_CDI_KIND}={name}" for name in ids]
        handover = Handover()
        if "envvar" in self.strategies:
            handover.env[VISIBLE_DEVICES] = ",".join(ids)
        if "volume-mounts" in self.strategies:
            handover.env[VISIBLE_DEVICES] = _VOLUME_ROOT
            handover.mounts += [Mount(f"{_VOLUME_ROOT}/{name}", "/dev/null") for name in ids]
        if "cdi-annotations" in self.strategies:
            key = f"{self.cdi_annotation_prefix}nvidia-device-plugin_{uuid.uuid4()}"
            handover.annotations[key] = ",".join(cdi_names)
        if "cdi-cri" in self.strategies:
            handover.cdi_devices += cdi_names
        if self.pass_device_specs:
            handover.device_nodes += self._device_specs(_real(cards))
        return handover

    def write_cdi_spec(self, cards: Sequence[Card]) -> None:
        """Raises OSError."""
        edits, common = self.edits_for(cards)
        if self.lifts_guard:
            common.setdefault("mounts", []).append(GUARD_LIFTED)
        write_spec(self.cdi_folder, _CDI_KIND, dict(zip(map(self._id, cards), edits, strict=True)), common)

    def edits_for(self, cards: Sequence[Card]) -> tuple[list[Edits], dict[str, list[object]]]:
        """CDI's edits for each card, and for any of them. Raises OSError."""
        real = _real(cards)
        hook = self.hook_program() if real else None
        # "void" keeps NVIDIA's runtime from adding the cards that the image's own variable names.
        edits: list[Edits] = [{"env": [f"{VISIBLE_DEVICES}=void"], **self._edits_of(card, hook)} for card in cards]
        return edits, self._edits_of_driver(real[0].driver_version, hook) if real else {}

    def _id(self, card: Card) -> str:
        return str(card.index) if self.by_index and not card.instance else card.uuid

    def _device_specs(self, cards: Sequence[Card]) -> list[DeviceNode]:
        if not cards:
            return []
        own = dict.fromkeys(path for card in cards for path in self._nodes_on_host(card))
        host = self.devices.on_host
        return [DeviceNode(f"/{path}", str(host / path)) for path in (*self._controls(), *own)]

    def _controls(self) -> list[str]:
        return list(filter(self.devices.has, nodes.CONTROL_NODES))

    def _nodes_on_host(self, card: Card) -> list[str]:
        """The kubelet's way of passing a node fails if the host lacks it, as it may for a new MIG device.

        Those are left to the CDI spec, or to NVIDIA's runtime, which makes them.
        """
        capabilities = list(nodes.capability_minors(card, self.mig_minors))
        if self.uses_cdi or self.devices.seen_at != Path("/"):  # Else we cannot see what the host has.
            capabilities = list(filter(self.devices.has, capabilities))
        return [f"dev/nvidia{card.minor}", *capabilities]

    def _edits_of(self, card: Card, hook: HookProgram | None) -> Edits:
        if card.minor is None:
            return {"deviceNodes": [{"path": f"{_EMULATED_NODES}/{card.uuid}", "hostPath": "/dev/null"}]}
        devices = self.devices
        graphics = nodes.graphics_nodes(card, devices, self.proc, self.sysfs)
        listed = [self._node(path) for path in (f"dev/nvidia{card.minor}", *graphics)]
        major = nodes.capability_major(self.proc)
        for path, minor in nodes.capability_minors(card, self.mig_minors).items():
            # Given by its numbers, a node need not exist on the host.
            by_numbers = {"path": f"/{path}", "type": "c", "major": major, "minor": minor}
            listed.append(by_numbers if major else self._node(path))
        by_path = {link: devices.resolve(link) for link in devices.find("dev/dri/by-path", "pci-*")}
        links = {f"/{link}": f"/{node}" for link, node in by_path.items() if node in graphics}
        # Like the variable's `void`, for a runtime that takes its list from mounts.
        no_others = {} if "volume-mounts" in self.strategies else {f"{_VOLUME_ROOT}/void": "/dev/null"}
        return {
            "deviceNodes": listed,
            "mounts": _mounts(no_others, "ro"),
            "hooks": hook.for_links(links) if hook else [],
        }

    def _edits_of_driver(self, version: str, hook: HookProgram | None) -> dict[str, list[object]]:
        driver = find_driver_files(self.driver, version)
        if driver is None:
            raise OSError(f"there is no libcuda.so.{version} under {self.driver_root}")
        of_features = nodes.feature_nodes(self.devices, self.features)
        files = dict(driver.files)
        if hook is None:  # Nothing can make links, so each library is mounted under its other names too.
            files |= {link: driver.files[library] for link, library in driver.links.items()}
        if "GDS" in self.features and nodes.feature_nodes(self.devices, ["GDS"]):
            for_gds = filter(self.driver.has, ("run/udev", "etc/cufile.json"))
            files |= {f"/{path}": self.driver.host_path(path) for path in for_gds}
        return {
            "env": [f"NVIDIA_CTK_LIBCUDA_DIR={os.pathsep.join(driver.library_folders)}"],
            "deviceNodes": [self._node(path) for path in (*self._controls(), *of_features)],
            "mounts": [*_mounts(files, "ro"), *_mounts(driver.sockets, "noexec")],
            "hooks": list(hook.for_driver(driver, version)) if hook else [],
        }

    def _node(self, path: str) -> Edits:
        return {"path": f"/{path}", "hostPath": str(self.devices.on_host / path)}


def _real(cards: Sequence[Card]) -> list[Card]:
    """Emulated cards have no node of their own, and no driver."""
    return [card for card in cards if card.minor is not None]


def _mounts(host_paths: Mapping[str, str], option: str) -> list[Edits]:
    return [
        {"hostPath": host_path, "containerPath": path, "options": [option, "nosuid", "nodev", "bind"]}
        for path, host_path in host_paths.items()
    ]
