"""Which of the driver's files a container needs, in the layouts that distributions and clouds install."""

import os
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from vendors.nvidia.delivery.host_folder import HostFolder
from vendors.nvidia.hardware.cards import LIBRARY_FOLDERS

_BUNDLES = ("usr/local/nvidia", "home/kubernetes/bin/nvidia")
_BUNDLE_IN_CONTAINER = "/usr/local/nvidia"
_LIBRARIES_WITH_OWN_VERSION = ("libnvidia-nvvm70.so.*", "libnvidia-egl-*.so.*.*")
_XORG_FOLDERS = ("nvidia/xorg", "xorg/modules/drivers", "xorg/modules/extensions")
_PROGRAM_FOLDERS = ("usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin", "usr/lib/nvidia/current")
_PROGRAMS = (
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
    "nvidia-xconfig",
)
_CONFIG_FOLDERS = ("etc", "usr/local/share", "usr/share", "")
_CONFIGS = (  # Where loaders look in a container, the folder below that, and the files' names.
    ("/usr/share", "glvnd/egl_vendor.d", "*_nvidia.json"),
    ("/usr/share", "egl/egl_external_platform.d", "*_nvidia_*.json"),
    ("/usr/share", "nvidia", "nvoptix.bin"),
    ("/usr/share", "X11/xorg.conf.d", "*nvidia*.conf"),
    ("/etc", "OpenCL/vendors", "nvidia.icd"),
    ("/etc", "vulkan/icd.d", "nvidia_icd.json"),
    ("/etc", "vulkan/icd.d", f"nvidia_icd.{platform.machine()}.json"),
    ("/etc", "vulkan/icd.d", "nvidia_layers.json"),
    ("/etc", "vulkan/implicit_layer.d", "nvidia_layers.json"),
)
_SOCKETS = ("nvidia-persistenced/socket", "nvidia-fabricmanager/socket")
_EXPECTED_LINKS = {  # Programs open these names, whether or not the host has them.
    "libcuda": ("libcuda.so.1", "libcuda.so"),
    "libnvidia-ml": ("libnvidia-ml.so.1",),
    "libnvidia-opticalflow": ("libnvidia-opticalflow.so",),
    "libGLX_nvidia": ("libGLX_indirect.so.0",),
    "libnvidia-allocator": ("gbm/nvidia-drm_gbm.so",),
    "libnvidia-vulkan-producer": ("libnvidia-vulkan-producer.so",),
    "libglxserver_nvidia": ("libglxserver_nvidia.so",),
}


@dataclass(frozen=True)
class DriverFiles:
    """The keys are paths in a container."""

    files: dict[str, str]
    """To the path on the host, like `sockets`."""
    sockets: dict[str, str]
    links: dict[str, str]
    """To the key in `files` of the library that it stands for."""
    library_folders: list[str]
    is_bundle: bool
    """Whether they go to /usr/local/nvidia, as on GKE, where CUDA's images look with no help from a hook."""


def has_library(root: HostFolder, name: str) -> bool:
    return bool(_folders_with(_bundle(root) or root, name))


def find_driver_files(root: HostFolder, version: str) -> DriverFiles | None:
    """None if there is no libcuda of that version."""
    bundle = _bundle(root)
    base = bundle or root
    prefix = _BUNDLE_IN_CONTAINER if bundle else ""
    with_libcuda = _folders_with(base, f"libcuda.so.{version}")
    if not with_libcuda:
        return None
    # Debian spreads the driver over two folders.
    folders = dict.fromkeys(with_libcuda + _folders_with(base, f"lib*.so.{version}"))
    libraries = _real_files(
        base,
        [*folders, *(f"{folder}/vdpau" for folder in folders)],
        (f"lib*.so.{version}", *_LIBRARIES_WITH_OWN_VERSION),
    )
    modules = _real_files(
        base,
        [f"{folder}/{below}" for folder in (*folders, "usr/lib", "usr/lib64") for below in _XORG_FOLDERS],
        ("nvidia_drv.so", f"libglxserver_nvidia.so.{version}"),
    )
    loaded = [*libraries, *modules]
    return DriverFiles(
        files={
            **{f"{prefix}/{path}": base.host_path(path) for path in loaded},
            **dict(_programs(base, f"{prefix}/bin" if bundle else "/usr/bin")),
            **dict(_firmware(base, version)),
            **dict(_configs(base)),
        },
        sockets=dict(_sockets(root)),
        links={f"{prefix}/{link}": f"{prefix}/{library}" for link, library in _links(base, loaded)},
        library_folders=sorted({f"{prefix}/{PurePosixPath(path).parent}" for path in libraries}),
        is_bundle=bundle is not None,
    )


def _bundle(root: HostFolder) -> HostFolder | None:
    """A folder that holds only the driver, in lib64 and bin. A driver in the system's own folders wins."""
    if str(root.on_host).endswith(_BUNDLES):
        return root if root.find("lib64", "libcuda.so.*") else None
    if _folders_with(root, "libcuda.so.*.*"):
        return None
    return next((root.below(folder) for folder in _BUNDLES if root.find(f"{folder}/lib64", "libcuda.so.*")), None)


def _folders_with(root: HostFolder, pattern: str) -> list[str]:
    """Folders that link to each other count once."""
    for folders in (LIBRARY_FOLDERS, _loader_folders(root)):
        real = dict.fromkeys(root.resolve(folder) for folder in folders if not folder.startswith(_BUNDLES))
        if found := [folder for folder in real if root.find(folder, pattern)]:
            return found
    return []


def _loader_folders(root: HostFolder) -> Iterator[str]:
    for config in root.find("etc/ld.so.conf.d", "*.conf"):
        with suppress(OSError):
            yield from re.findall(r"^\s*/([^\s#]+)", root.seen(config).read_text(errors="replace"), re.MULTILINE)


def _real_files(root: HostFolder, folders: Iterable[str], patterns: Iterable[str]) -> list[str]:
    found = (path for folder in folders for pattern in patterns for path in root.find(folder, pattern))
    return sorted(set(map(root.resolve, found)))


def _links(root: HostFolder, libraries: list[str]) -> Iterator[tuple[str, str]]:
    """Those beside each library on the host, and those that programs expect."""
    for library in libraries:
        path = PurePosixPath(library)
        stem = path.name.partition(".so")[0]
        on_host = [link for link in root.find(str(path.parent), f"{stem}.so*") if root.resolve(link) == library]
        expected = [str(path.parent / name) for name in _EXPECTED_LINKS.get(stem, ())]
        yield from ((link, library) for link in (*on_host, *expected) if link not in libraries)


def _programs(root: HostFolder, folder_in_container: str) -> Iterator[tuple[str, str]]:
    for name in _PROGRAMS:
        if path := next(filter(root.has, (f"{folder}/{name}" for folder in _PROGRAM_FOLDERS)), None):
            yield f"{folder_in_container}/{name}", root.host_path(path)


def _firmware(root: HostFolder, version: str) -> Iterator[tuple[str, str]]:
    kernel = os.uname().release
    for below in (f"updates/{kernel}", "updates", kernel, ""):
        for path in root.find(f"lib/firmware/{below}/nvidia/{version}", "*.bin"):
            yield f"/{path}", root.host_path(path)


def _configs(root: HostFolder) -> Iterator[tuple[str, str]]:
    for in_container, below, pattern in _CONFIGS:
        for folder in reversed(_CONFIG_FOLDERS):  # So that the first folder wins.
            for path in root.find(str(PurePosixPath(folder, below)), pattern):
                yield f"{in_container}/{below}/{PurePosixPath(path).name}", root.host_path(path)


def _sockets(root: HostFolder) -> Iterator[tuple[str, str]]:
    for name in _SOCKETS:
        if path := next(filter(root.has, (f"run/{name}", f"var/run/{name}")), None):
            yield f"/run/{name}", root.host_path(path)
